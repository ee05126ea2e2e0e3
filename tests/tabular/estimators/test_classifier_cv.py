import itertools

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_wine, make_moons
from sklearn.metrics import accuracy_score, make_scorer, recall_score
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

from lcnn import LCNNClassifier, LCNNClassifierCV
from lcnn.data.sampling.splitting import create_folds
from lcnn.tabular.training.config import CandidateConfig

SMALL_GRID = {"hidden_layer_sizes": [(), (16,)], "max_iter": [30]}


@pytest.mark.parametrize("n_rows", [300, 2500], ids=["all_folds", "screening"])
def test_seed_determines_model_regardless_of_n_jobs_and_loose_time_limit(n_rows):
    X, y = make_moons(n_rows, noise=0.3, random_state=0)
    options = [{"n_jobs": 1}, {"n_jobs": 3, "time_limit": 3600}, {"random_state": 1}]
    expected, same_seed_proba, other_seed_proba = (
        LCNNClassifierCV(**{"random_state": 0} | params).fit(X, y).predict_proba(X)
        for params in options
    )
    np.testing.assert_array_equal(same_seed_proba, expected)
    assert not np.array_equal(other_seed_proba, expected)


def test_folds_of_sorted_labels_are_shuffled_and_stratified():
    labels = np.repeat([0, 1, 2], [100, 50, 3])
    folds = create_folds(5, labels, None, seed=0)
    assert sorted(np.concatenate([fold.test_rows for fold in folds])) == list(range(153))
    for train, test in folds:
        assert np.bincount(labels[test])[:2].tolist() == [20, 10]
        assert np.ptp(test[labels[test] == 0]) > 50
        assert sorted([*train, *test]) == list(range(153))


@pytest.mark.parametrize(
    ("cv", "n_tested_rows"),
    [
        (RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), 200),
        (ShuffleSplit(1, test_size=50, random_state=0), 50),
        (TimeSeriesSplit(3), 150),
        ([(np.arange(120), np.arange(120, 200))], 80),
    ],
)
def test_cv_accepts_any_splitter(cv, n_tested_rows):
    X, y = make_moons(200, noise=0.1, random_state=0)
    model = LCNNClassifierCV(cv, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9
    assert np.isclose(model.oof_proba_.sum(axis=1), 1).sum() == n_tested_rows
    assert model.estimate_.n_rows == n_tested_rows


def test_splitter_can_split_by_column(mixed_table):
    class MembershipSplitter:
        def split(self, X, y, groups):
            yield np.flatnonzero(X["member"]), np.flatnonzero(~X["member"])

    model = LCNNClassifierCV(MembershipSplitter(), candidates=SMALL_GRID).fit(*mixed_table)
    np.testing.assert_array_equal(np.isnan(model.oof_proba_[:, 0]), mixed_table[0]["member"])


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "roc_auc_ovo", "neg_brier_score"])
def test_probability_scorer_handles_class_with_one_row(scoring):
    X, y = load_wine(return_X_y=True)
    y[0] = 3
    model = LCNNClassifierCV(scoring=scoring, candidates=SMALL_GRID, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95 and model.estimate_.accuracy > 0.9


def test_steps_ignore_labels_of_zero_weight_rows():
    X, y = make_moons(600, noise=0.3, random_state=0)
    has_weight = np.arange(600) % 3 == 0
    model = LCNNClassifierCV(KFold(3), candidates=LCNNClassifier(encoding="steps"), random_state=0)
    model.candidates.set_params(early_stopping=False, max_iter=5)
    expected = model.fit(X, y, has_weight).oof_proba_
    np.testing.assert_array_equal(model.fit(X, y * has_weight, has_weight).oof_proba_, expected)


@pytest.mark.parametrize(
    "candidates",
    [SMALL_GRID, [{"hidden_layer_sizes": ()}, LCNNClassifier((16,), early_stopping=False)]],
)
def test_custom_candidates_are_ranked_and_weighted(candidates):
    X, y = make_moons(600, noise=0.1, random_state=0)
    model = LCNNClassifierCV(candidates=candidates, random_state=0).fit(X, y)
    assert model.cv_results_["rank_test_score"].tolist() == [2, 1]
    assert model.cv_results_["weight"][1] > 0.9
    assert LCNNClassifier(**model.best_params_, random_state=0).fit(X, y).score(X, y) > 0.97


def test_members_store_their_candidates_config():
    model = LCNNClassifierCV(random_state=0).fit(*make_moons(200, noise=0.3, random_state=0))
    member_indices = np.flatnonzero(model.cv_results_["weight"])
    expected = [CandidateConfig(**model.cv_results_["params"][index]) for index in member_indices]
    assert [member.config for member in model.model_.members] == expected


def test_identity_candidates_callable_gives_default_model():
    X, y = make_moons(2500, noise=0.3, random_state=0)
    expected = LCNNClassifierCV(random_state=0).fit(X, y).predict_proba(X)
    model = LCNNClassifierCV(candidates=lambda defaults: defaults, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_candidates_from_callable_are_scaled_up():
    def replace_defaults(defaults):
        return [{"hidden_layer_sizes": 8, "max_iter": 2, "complexity_penalty": 0}]

    model = LCNNClassifierCV(candidates=replace_defaults, random_state=0)
    searched = model.fit(*make_moons(2500, noise=0.1, random_state=0)).cv_results_["params"]
    assert [params["max_iter"] for params in searched[:3]] == [2, 5, 2]
    assert {params["complexity_penalty"] for params in searched} == {0}


def test_diverging_candidate_is_skipped_unless_it_is_the_only_one():
    X, y = make_moons(100, random_state=0)
    diverging_params = {"learning_rate": 1e15}
    model = LCNNClassifierCV(candidates=[diverging_params, {}]).fit(X, y)
    assert model.cv_results_["weight"].tolist() == [0, 1]
    with pytest.raises(ValueError, match="diverged"):
        LCNNClassifierCV(candidates=[diverging_params]).fit(X, y)


def test_scoring_selects_ensemble():
    X, y = make_moons(400, noise=0.1, random_state=0)
    y = np.array(["no", "yes"])[y]

    def compute_error_rate(estimator, X, y):
        return np.mean(estimator.predict(X) != y)

    def compute_cv_results(scoring):
        model = LCNNClassifierCV(scoring=scoring, candidates=SMALL_GRID, random_state=0)
        return model.fit(X, y).cv_results_

    assert compute_cv_results(compute_error_rate)["weight"].tolist() == [1, 0]
    by_accuracy = compute_cv_results("accuracy")
    np.testing.assert_allclose(by_accuracy["mean_test_score"], 1 - by_accuracy["error"])
    by_name = compute_cv_results("recall")
    by_scorer = compute_cv_results(make_scorer(recall_score, pos_label="yes"))
    np.testing.assert_array_equal(by_name["mean_test_score"], by_scorer["mean_test_score"])
    assert compute_cv_results("roc_auc")["mean_test_score"].min() > 0.9


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_time_limit_ends_unbounded_search(n_jobs):
    X, y = make_moons(500, noise=0.1, random_state=0)
    endless_grid = {"max_iter": [10**11], "dropout": [0, 0.1]}
    model = LCNNClassifierCV(candidates=endless_grid, time_limit=1, n_jobs=n_jobs).fit(X, y)
    assert model.cv_results_["n_folds"].tolist() == [5, 0]
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("n_rows", [200, 3000])
def test_tiny_time_limit_still_gives_model(n_rows):
    X, y = make_moons(n_rows, noise=0.1, random_state=0)
    assert LCNNClassifierCV(time_limit=1e-6, random_state=0).fit(X, y).score(X, y) > 0.7


def test_progress_increases_to_one():
    fractions = []
    LCNNClassifierCV().fit(*make_moons(2500, noise=0.1), progress=fractions.append)
    assert all(0 < before <= after for before, after in itertools.pairwise(fractions))
    assert len(fractions) > 10 and fractions[-1] == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cv": 1}, "cv must"),
        ({"time_limit": -1}, "time_limit"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": "f1"}, "'f1' cannot score 3 classes"),
        ({"scoring": accuracy_score}, "make_scorer"),
        ({"scoring": lambda model, X, y: 0, "class_weight": "balanced"}, "sample_weight"),
        ({"cv": [(np.arange(100), np.arange(90, 178))]}, "tests rows it trains on"),
        ({"cv": KFold(3)}, "sorted by class"),
        ({"candidates": []}, "empty"),
        ({"candidates": lambda defaults: []}, "empty"),
        ({"candidates": lambda defaults: [{"encoding": None}]}, "cannot return encoding=None"),
        ({"candidates": [{"drop_out": 0.1}]}, "drop_out"),
        ({"candidates": {"encoding": [None, "bins"]}}, "all or none"),
    ],
)
def test_fit_names_invalid_parameter(params, message):
    with pytest.raises(ValueError, match=message):
        LCNNClassifierCV(**params).fit(*load_wine(return_X_y=True))


def test_dask_cluster_gives_local_model_and_receives_data_once(monkeypatch):
    from dask.distributed import Client, LocalCluster

    X, y = make_moons(2100, noise=0.3, random_state=0)
    local = LCNNClassifierCV(random_state=0).fit(X, y)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        scattered, scatter = [], client.scatter

        def record_scatter(objects, **kwargs):
            scattered.extend(objects)
            return scatter(objects, **kwargs)

        monkeypatch.setattr(client, "scatter", record_scatter)
        with joblib.parallel_config(backend="dask"):
            remote = LCNNClassifierCV(random_state=0).fit(X, y)
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    np.testing.assert_array_equal(remote.predict_proba(X), local.predict_proba(X))
    assert len(task_counts) == 2 and min(task_counts.values()) > 0
    assert [type(item).__name__ for item in scattered] == ["SearchContext"]
