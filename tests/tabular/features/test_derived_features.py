import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn import LCNNClassifier, LCNNClassifierCV
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.derived import group_statistics
from lcnn.tabular.features.derived.features import GENERATOR_NAMES, get_derived_features

FAST_PARAMS = {"hidden_layer_sizes": (16,), "max_iter": 12, "early_stopping": False}


def fit_classifier(X, y, generators="all", **params):
    params = FAST_PARAMS | {"feature_generators": generators, "random_state": 0} | params
    return LCNNClassifier(**params).fit(X, y)


def get_fast_candidates(default_candidates):
    return [FAST_PARAMS, FAST_PARAMS | {"encoding": "bins+steps"}]


def draw_labels(logits, rng):
    return (rng.random(len(logits)) < 1 / (1 + np.exp(-np.asarray(logits)))).astype(int)


def list_source_names(model):
    features = get_derived_features(model.model_.networks[0])
    sources = features.get_source_columns(model.schema_)
    return [{model.schema_.columns[index].name for index in columns} for columns in sources]


def build_table(generator, n_rows=4000):
    """Return a table whose label only a feature of `generator` explains, and its columns."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.normal(size=n_rows) for name in "uv"})
    if generator == "values":
        X["a"] = rng.integers(200, size=n_rows)
        return X, draw_labels(3 * rng.normal(size=200)[X["a"]], rng), {"a"}
    if generator in ("crosses", "subsets"):
        shape = (15, 15) if generator == "crosses" else (4, 4, 4, 4)
        codes = dict(zip("abcd", rng.integers(shape[0], size=(len(shape), n_rows)), strict=False))
        logits = 3 * rng.normal(size=shape)[*codes.values()]
        return X.assign(**codes), draw_labels(logits, rng), set(codes)
    if generator == "arithmetic":
        X["a"] = rng.lognormal(sigma=2, size=n_rows)
        X["b"] = X["a"] * (1 + 0.001 * (logits := 3 * rng.normal(size=n_rows)))
        return X, draw_labels(logits, rng), {"a", "b"}
    X["a"] = codes = rng.permutation(np.arange(400).repeat(rng.choice([4, 24], 400)))[:n_rows]
    if generator == "counts":
        return X, draw_labels(np.where(np.bincount(codes)[codes] > 8, -2.0, 4), rng), {"a"}
    means = rng.normal(size=400)[codes]
    X["u"] += means
    return X, draw_labels(3 * (X["u"].to_numpy() - means), rng), {"a"}


@pytest.fixture(scope="module")
def table():
    """Three classes that depend on a cross of a number and a category, and on a ratio."""
    rng, n_rows = np.random.default_rng(0), 2400
    stores, products = rng.integers(4, size=n_rows), rng.integers(60, size=n_rows)
    costs, margins = rng.lognormal(sigma=2, size=n_rows), rng.normal(size=n_rows)
    logits = 2 * rng.normal(size=(4, 60, 3))[stores, products] + margins[:, None] * [2, 0, -2]
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=n_rows),
            "color": rng.choice(["red", "green", "blue"], n_rows),
            "store": np.where(stores > 0, stores * 0.1, np.nan),
            "product": [f"p{product}" for product in products],
            "cost": costs,
            "price": costs * (1 + 0.01 * margins),
        }
    )
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.fixture(scope="module")
def ensemble(table):
    model = LCNNClassifierCV(candidates=get_fast_candidates, n_jobs=1, random_state=0).fit(*table)
    assert any(
        features.tables and features.arithmetic for features in model.model_.derived_features
    )
    return model


@pytest.fixture(scope="module")
def unusual_rows(table):
    X = table[0][:300].copy()
    X.loc[::7, "product"], X.loc[1::7, "product"] = "unseen", None
    X.loc[::5, "store"], X.loc[1::5, "store"] = -1e30, 0.25
    X.loc[::4, "cost"], X.loc[1::8, "cost"], X.loc[::8, "price"] = 0, np.nan, 0
    return X


@pytest.mark.parametrize("generator", GENERATOR_NAMES)
def test_generator_finds_its_pattern(generator):
    X, y, expected_sources = build_table(generator)
    model = fit_classifier(X[:3000], y[:3000], [generator])
    baseline = fit_classifier(X[:3000], y[:3000], None)
    assert expected_sources in list_source_names(model)
    assert model.score(X[3000:], y[3000:]) > baseline.score(X[3000:], y[3000:]) + 0.025


def test_search_treats_integer_codes_as_categories():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(300, size=6000), 2 * rng.normal(size=300)
    X = pd.DataFrame({"zip": rng.choice(90_000, 300, replace=False)[codes] + 10_000})
    X["age"], y = rng.normal(size=6000), draw_labels(effects[codes], rng)
    model = LCNNClassifierCV(candidates=get_fast_candidates, random_state=0).fit(X[:4000], y[:4000])
    optimal_accuracy = np.mean((effects[codes] > 0)[4000:] == y[4000:])
    assert model.score(X[4000:], y[4000:]) > optimal_accuracy - 0.04


@pytest.mark.parametrize("n_rows", [600, 2500])
def test_random_labels_give_estimate_at_chance(n_rows):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(size, size=n_rows) for size in range(3, 42, 3)])
    y = rng.permutation(n_rows) % 2
    model = LCNNClassifierCV(
        candidates=[FAST_PARAMS | {"feature_generators": "all"}], random_state=0
    ).fit(X, y)
    assert model.model_.derived_features
    assert model.estimate_.accuracy < 0.5 + 1.5 / np.sqrt(n_rows)
    assert model.estimate_.log_loss > np.log(2) - 3 / n_rows


def test_fold_features_ignore_test_labels(table):
    X, y = table

    def fit_fold(labels):
        data = LCNNClassifier()._encode_training_set(X, labels, None, scale=True)
        cache = GeneratorCache(data.dataset, data.feature_source)
        return cache.fit_derived_inputs(GENERATOR_NAMES, 24, np.arange(1800))

    expected, actual = fit_fold(y), fit_fold(np.r_[y[:1800], y[:1799:-1]])
    assert actual.features == expected.features
    np.testing.assert_array_equal(actual.values, expected.values)


def test_search_adds_no_variant_without_evidence():
    rng = np.random.default_rng(0)
    X = rng.integers(10, size=(500, 5))
    model = LCNNClassifierCV(candidates=get_fast_candidates, random_state=0)
    all_params = model.fit(X, draw_labels(X[:, 0] - 4.5, rng)).cv_results_["params"]
    assert not any("feature_generators" in params for params in all_params)


def test_search_uses_only_the_given_generators(table):
    model = LCNNClassifierCV(candidates=get_fast_candidates, random_state=0)
    X, y = table[0][:1000], table[1][:1000]
    model.set_params(feature_generators=["arithmetic"]).fit(X, y)
    assert {bool(features.tables) for features in model.model_.derived_features} == {False}
    assert not model.set_params(feature_generators=None).fit(X, y).model_.derived_features


def test_statistics_exclude_the_rows_of_a_group():
    rng = np.random.default_rng(0)
    patients = np.arange(3000) // 10
    X = pd.DataFrame({"height": rng.normal(size=300)[patients], "test": rng.normal(size=3000)})
    y = draw_labels(2 * X["test"] + 3 * rng.normal(size=300)[patients], rng)
    model = LCNNClassifier(**FAST_PARAMS, feature_generators=["values"], random_state=0)
    assert not model.fit(X, y, groups=patients).model_.derived_features


def test_number_of_jobs_does_not_change_model(table, ensemble):
    model = LCNNClassifierCV(candidates=get_fast_candidates, n_jobs=2, random_state=0).fit(*table)
    assert model.n_parameters_ == ensemble.n_parameters_
    np.testing.assert_array_equal(model.predict_proba(table[0]), ensemble.predict_proba(table[0]))


def test_probabilities_do_not_depend_on_batch(ensemble, unusual_rows):
    expected = ensemble.predict_proba(unusual_rows)
    single_rows = [ensemble.predict_proba(unusual_rows[row : row + 1])[0] for row in range(20)]
    np.testing.assert_allclose(single_rows, expected[:20], atol=1e-4)
    large_batch = ensemble.predict_proba(pd.concat([unusual_rows] * 60))
    np.testing.assert_allclose(large_batch[-300:], expected, atol=1e-4)


def test_float32_number_has_same_group(ensemble, table):
    X = table[0][:200]
    actual = ensemble.predict_proba(X.astype({"store": np.float32}))
    np.testing.assert_allclose(actual, ensemble.predict_proba(X), atol=1e-3)


def test_model_file_and_pickle_keep_predictions(ensemble, unusual_rows, tmp_path):
    lcnn.save(ensemble, tmp_path / "model.lcnn")
    expected = ensemble.predict_proba(unusual_rows)
    for model in (lcnn.load(tmp_path / "model.lcnn"), pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_array_equal(model.predict_proba(unusual_rows), expected)
        assert model.n_parameters_ == ensemble.n_parameters_


def test_predict_command_needs_no_numba(ensemble, table, tmp_path):
    lcnn.save(ensemble, tmp_path / "model.lcnn")
    table[0][:5].to_csv(tmp_path / "rows.csv", index=False)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "lcnn",
        "predict",
        "model.lcnn",
        "rows.csv",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "derived.group_tables" in result.stderr
    assert "numba" not in result.stderr


@pytest.mark.parametrize("packed", [False, True])
def test_onnx_matches_model(ensemble, unusual_rows, tmp_path, packed):
    onnxruntime = pytest.importorskip("onnxruntime")
    lcnn.to_onnx(ensemble, tmp_path / "model.onnx", packed=packed)
    numbers = unusual_rows.select_dtypes("number")
    texts = unusual_rows[["color", "product"]].fillna("").astype(object)
    feed = {name: frame[[name]].to_numpy() for frame in (numbers, texts) for name in frame}
    feed = {"numbers": numbers.to_numpy(), "texts": texts.to_numpy()} if packed else feed
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(actual, ensemble.predict_proba(unusual_rows), atol=1e-4)


@pytest.mark.parametrize("max_parameters", [60, 3000])
def test_compressed_model_keeps_useful_features(table, ensemble, tmp_path, max_parameters):
    model = lcnn.compress(ensemble, *table, max_parameters=max_parameters)
    assert model.n_parameters_ <= max_parameters
    assert {"cost", "price"} in list_source_names(model)
    assert ({"store", "product"} in list_source_names(model)) == (max_parameters > 60)
    assert model.score(*table) > model.compression_["accuracy"] - 0.05
    lcnn.save(model, tmp_path / "small.lcnn")
    actual = lcnn.load(tmp_path / "small.lcnn").predict_proba(
        table[0][model.compression_["columns"]]
    )
    np.testing.assert_array_equal(actual, model.predict_proba(table[0]))


def test_generated_features_name_their_columns(ensemble):
    assert {"cost / price", "statistics by store & product"} <= {*ensemble.generated_features_}


def test_tables_are_bounded_and_omit_rare_numbers(monkeypatch):
    monkeypatch.setattr(group_statistics, "MAX_TABLE_SIZE", 3 * 150)
    X, y, _ = build_table("values")
    X.loc[:1, "a"] = 12345
    features = get_derived_features(fit_classifier(X, y, ["values"]).model_.networks[0])
    (table,) = features.tables
    assert 100 < len(table.hashes) <= 150
    monkeypatch.undo()
    model = fit_classifier(X, y, ["values"])
    values = model.model_.derived_features[0].transform(model.schema_.parse_rows(X, "the model"))
    assert not values[:2].any()
    assert values[2:].any(axis=1).mean() > 0.99


def test_recurring_rows_keep_their_labels():
    rng = np.random.default_rng(0)
    patterns, pattern_labels = rng.integers(12, size=(400, 6)), rng.integers(2, size=400)
    indices = rng.integers(400, size=1500)
    X, y = patterns[indices], pattern_labels[indices] ^ (rng.random(1500) < 0.1)
    assert fit_classifier(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.75


def test_screening_finds_peers_whose_effect_depends_on_row():
    rng, n_pairs = np.random.default_rng(0), 2000
    is_second = np.tile([False, True], n_pairs)
    clients = rng.integers(40, size=(n_pairs, 3)).repeat(2, axis=0)
    X = pd.DataFrame(clients, columns=list("abc")).assign(call=is_second, u=rng.normal(size=4000))
    X["u"] = X["u"].to_numpy()[::2].repeat(2) + 0.01 * rng.normal(size=4000)
    y = draw_labels(X["u"], rng)
    # The two labels of a client agree if `u` is near 0, and differ otherwise.
    y[is_second] = y[~is_second] ^ (abs(X["u"][is_second]) > 0.7)
    assert {"a", "b", "c"} in list_source_names(fit_classifier(X, y, ["crosses"]))


def test_diagnosis_reads_derived_inputs(ensemble, table):
    assert lcnn.diagnose(ensemble, *table).n_rows == len(table[1])


def test_replaced_one_hot_inputs_have_no_weight(table):
    weights = fit_classifier(*table).coefs_[0]
    assert not weights[-61:].any()
    assert weights[-65:-62].any(axis=1).all()


@pytest.mark.parametrize("value", ["crosses", ["cross"], True, [None]])
def test_invalid_generators_are_rejected(make_estimator, table, value):
    with pytest.raises(ValueError, match=r"feature_generators must be None, 'all', or a list"):
        make_estimator(feature_generators=value).fit(*table)


def test_keeping_one_fold_of_features_gives_same_model(monkeypatch):
    X, y, _ = build_table("arithmetic", n_rows=400)
    model = LCNNClassifierCV(candidates=get_fast_candidates, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    assert model.cv_results_["params"][-1]["feature_generators"]
    monkeypatch.setattr("lcnn.tabular.features.cache.MAX_CACHED_ROWS", 0)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
