import numpy as np
import pytest
from sklearn.datasets import make_classification, make_moons
from sklearn.model_selection import GroupKFold, KFold

from lcnn import LCNNClassifierCV
from lcnn.tabular.model_selection.ensemble_weights import EnsembleWeights
from lcnn.theory.calibration import Calibration


@pytest.mark.parametrize(("n_rows", "n_tables"), [(100, 12), (2000, 2)])
def test_estimate_is_at_chance_on_random_labels(n_rows, n_tables):
    rng, estimates = np.random.default_rng(0), []
    for _ in range(n_tables):
        X, y = rng.normal(size=(n_rows, 10)), np.arange(n_rows) % 2
        estimates.append(LCNNClassifierCV(random_state=0).fit(X, y).estimate_[:4])
    accuracy, log_loss, majority_rate, n_scored_rows = np.mean(estimates, axis=0)
    assert accuracy == pytest.approx(0.5, abs=2.5 * 0.5 / np.sqrt(n_scored_rows * n_tables))
    assert log_loss > np.log(2) - 0.01
    assert majority_rate == pytest.approx(0.5)


def test_estimate_and_oof_proba_match_accuracy_on_new_rows():
    X, y = make_classification(6000, 10, n_informative=5, flip_y=0.2, random_state=0)
    model = LCNNClassifierCV(random_state=0).fit(X[:2500], y[:2500])
    accuracy = model.score(X[2500:], y[2500:])
    assert model.estimate_.accuracy == pytest.approx(accuracy, abs=0.03)
    assert (model.oof_proba_.argmax(axis=1) == y[:2500]).mean() == pytest.approx(accuracy, abs=0.03)
    results = model.cv_results_
    assert set(results["n_folds"]) == {1, 5}, "screening eliminates some candidates after one fold"
    assert results["weight"].sum() == pytest.approx(1)
    assert not results["weight"][results["n_folds"] == 1].any()


@pytest.mark.parametrize("cv", [5, None, GroupKFold(4)])
def test_groups_prevent_near_duplicates_from_inflating_estimate(cv):
    rng, groups = np.random.default_rng(0), np.arange(400) // 5
    X, y = rng.normal(size=(80, 8))[groups], rng.integers(2, size=80)[groups]
    X += 1e-3 * rng.normal(size=X.shape)
    shuffled_folds = KFold(5, shuffle=True, random_state=0)
    assert LCNNClassifierCV(shuffled_folds, random_state=0).fit(X, y).estimate_.accuracy > 0.9
    grouped = LCNNClassifierCV(cv, random_state=0).fit(
        X, y, groups=[f"g{group}" for group in groups]
    )
    assert grouped.estimate_.accuracy < 0.68


def test_estimate_scores_no_row_with_calibration_fitted_on_it(monkeypatch):
    X, y = make_moons(200, noise=0.3, random_state=0)
    fit_calibration, combine_probabilities = Calibration.fit, EnsembleWeights.combine_probabilities
    calibration_row_counts, scored_and_calibration_row_counts = [], []

    def record_calibration(self, logits, *args):
        if self.penalty:  # A mixture's calibration has no penalty.
            calibration_row_counts.append(len(logits))
        return fit_calibration(self, logits, *args)

    def record_scoring(self, proba):
        scored_and_calibration_row_counts.append((proba.shape[1], calibration_row_counts[-1]))
        return combine_probabilities(self, proba)

    monkeypatch.setattr(Calibration, "fit", record_calibration)
    monkeypatch.setattr(EnsembleWeights, "combine_probabilities", record_scoring)
    grid = {"hidden_layer_sizes": [(), (16,)], "max_iter": [30]}
    LCNNClassifierCV(candidates=grid, random_state=0).fit(X, y)
    assert scored_and_calibration_row_counts[-5:] == [(40, 160)] * 5
