import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lcnn
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows


def mix_values(rng, values, other_values, fraction):
    return np.where(rng.random(len(values)) < fraction, other_values, values)


CROWDED_SAMPLERS = {
    "sentinel": lambda rng, size: mix_values(rng, rng.normal(50, 10, size), 9999999, 0.3),
    "negative sentinel": lambda rng, size: mix_values(rng, rng.random(size), -1e308, 0.6),
    "dominant sentinel": lambda rng, size: mix_values(rng, rng.normal(size=size), 99999, 0.9),
    "12 decades": lambda rng, size: 10 ** rng.uniform(-12, 0, size),
    "300 decades": lambda rng, size: 10 ** rng.uniform(-300, 0, size),
    "signed decades": lambda rng, size: rng.choice([-1, 1], size) * 10 ** rng.uniform(0, 9, size),
    "zero-inflated": lambda rng, size: mix_values(rng, 10 ** rng.uniform(-9, 0, size), 0, 0.5),
    "clusters": lambda rng, size: 1e9 * rng.integers(5, size=size) + rng.normal(size=size),
}


def fit_encoder(numbers):
    return Encoder.fit(ParsedRows.from_matrix(numbers), [])


def encode_column(encoder, values):
    return encoder.transform(ParsedRows.from_matrix(values[:, None])).dense[:, 0]


@pytest.mark.parametrize("name", CROWDED_SAMPLERS)
def test_encoder_is_monotone_and_separates_values_by_rank(name):
    rng = np.random.default_rng(0)
    encoder = fit_encoder(CROWDED_SAMPLERS[name](rng, 4000)[:, None])
    new_values = np.unique(CROWDED_SAMPLERS[name](rng, 4000))
    encoded = encode_column(encoder, np.r_[-np.inf, new_values, np.inf])
    assert np.diff(encoded).min() >= -1e-6
    twentieth = len(encoded) // 20
    assert (encoded[twentieth:] - encoded[:-twentieth]).min() > 0.003
    assert encode_column(encoder, np.array([np.nan])) == 0


@pytest.mark.parametrize("row_count", [30, 300, 3000])
def test_encoder_maps_no_evenly_spread_feature(row_count):
    rng = np.random.default_rng(0)
    features = [
        rng.normal(size=row_count),
        rng.random(row_count),
        rng.exponential(size=row_count),
        rng.poisson(2, row_count),
        rng.integers(2, size=row_count),
        mix_values(rng, rng.normal(size=row_count), 0, 0.8),
    ]
    assert fit_encoder(np.column_stack(features)).parameter_count == 2 * len(features)


def test_quantile_map_is_small_and_stores_no_rare_value():
    values = CROWDED_SAMPLERS["sentinel"](np.random.default_rng(0), 4000)
    encoder = fit_encoder(values[:, None])
    assert encoder.parameter_count <= 20
    assert not np.isin(encoder.quantile_map.knot_inputs, values[values < 1000]).any()


def test_encoder_maps_sparse_feature_and_preserves_zeros():
    values = np.sort(CROWDED_SAMPLERS["zero-inflated"](np.random.default_rng(0), 1000))
    matrix = sparse.csr_array(np.column_stack([0 * values, values > 0, values]))
    encoded = fit_encoder(matrix).transform(ParsedRows.from_matrix(matrix)).sparse.toarray()[:, 1]
    assert_array_equal(encoded == 0, values == 0)
    assert np.diff(encoded[values > 0][::25]).min() > 0.003


@pytest.mark.parametrize(
    ("name", "threshold", "max_error"), [("sentinel", 50, 0.01), ("12 decades", 1e-10, 0.01)]
)
def test_classifier_learns_threshold_in_crowded_feature(name, threshold, max_error):
    values = CROWDED_SAMPLERS[name](np.random.default_rng(0), 4000)[:, None]
    labels = values[:, 0] > threshold
    model = lcnn.LCNNClassifier(random_state=0).fit(values[:2000], labels[:2000])
    assert 1 - model.score(values[2000:], labels[2000:]) < max_error


@pytest.fixture(scope="module")
def crowded_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: sample(rng, 600) for name, sample in CROWDED_SAMPLERS.items()})
    y = (X["12 decades"] < 1e-8) | (X["sentinel"] < 40)
    X = X.mask(rng.random(X.shape) < 0.03)
    X.insert(2, "plain", rng.normal(size=600))
    X["color"] = rng.choice(["red", "green", "blue"], 600)
    return X, y, lcnn.LCNNClassifier(random_state=0).fit(X, y)


def test_quantile_map_survives_saving_and_any_batch(crowded_table, tmp_path):
    X, _, model = crowded_table
    lcnn.save(model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_allclose(loaded.predict_proba(X[:1]), model.predict_proba(X)[:1], atol=1e-5)


def test_quantile_map_matches_in_onnx(crowded_table, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, _, model = crowded_table
    lcnn.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(None, {name: X[[name]].to_numpy() for name in X})
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)


def test_compress_keeps_only_knots_of_used_columns(crowded_table):
    X, y, model = crowded_table
    student = lcnn.compress(model, X, y, max_parameters=120, random_state=0)
    assert student.n_parameters_ <= 120
    assert student.score(X, y) > 0.9
