import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import lcnn
from lcnn import LCNNClassifier, LCNNClassifierCV
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.inference.ensemble import EnsembleModel
from lcnn.theory.calibration import Calibration

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

FAST_PARAMS = {"max_iter": 8, "random_state": 0}


def convert_to_floats(series):
    if pd.api.types.is_datetime64_any_dtype(series):
        return (series - pd.Timestamp(0, unit="s")).dt.total_seconds().to_numpy()
    return series.to_numpy(float, na_value=np.nan)


def convert_to_strings(series):
    return np.array(["" if pd.isna(cell) else str(cell) for cell in series], object)


class OnnxPredictor:
    """Exports a model, then predicts using only the exported file."""

    def __init__(self, model, directory, packed=False):
        path = directory / "model.onnx"
        lcnn.to_onnx(model, path, packed=packed)
        onnx.checker.check_model(path, full_check=True)
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = 1
        self.packed = packed
        self.session = onnxruntime.InferenceSession(path, session_options)
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def predict_proba(self, X):
        feed = self._build_feed(X) if isinstance(X, pd.DataFrame) else {"X": X}
        (probabilities,) = self.session.run(None, feed)
        assert probabilities.min() > 0
        return probabilities

    def _build_feed(self, frame):
        feed = {}
        if not self.packed:
            frame = frame.rename(columns=json.loads(self.metadata.get("renamed_inputs", "{}")))
        for tensor in self.session.get_inputs():
            names = json.loads(self.metadata[tensor.name]) if self.packed else [tensor.name]
            convert = convert_to_strings if tensor.type == "tensor(string)" else convert_to_floats
            feed[tensor.name] = np.column_stack([convert(frame[name]) for name in names])
        return feed


def assert_probabilities_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def assert_export_matches_model(model, X, directory, packed=False):
    probabilities = OnnxPredictor(model, directory, packed).predict_proba(X)
    assert_probabilities_close(probabilities, model.predict_proba(X))
    expected = model.model_.compute_reference_proba(model.schema_.parse_rows(X))
    assert_probabilities_close(probabilities, expected)


def perturb_table(frame):
    """Return a copy with missing values, unseen categories, outliers and distant dates."""
    rng, X = np.random.default_rng(1), frame.copy().astype({"count": float, "member": object})
    X["joined"] = X["joined"].dt.as_unit("s")
    shift_seconds = rng.integers(-8e9, 8e9, len(X)) * (X.index % 2).to_numpy()
    X["joined"] += shift_seconds.astype("m8[s]")
    X.loc[:7, "amount"] = [1e300, -1e300, np.inf, -np.inf, 1e20, 0, -5, 1e-300]
    X.loc[8:15, "city"] = ["Rome", "OSLO", " Lima", "pune ", "?", "N/A", "NA", "0:Oslo"]
    X.loc[16:18, "member"] = ["maybe", "1", "FALSE"]
    X["constant"] = rng.normal(size=len(X))
    return X.mask(rng.random(X.shape) < 0.1)


@pytest.mark.parametrize("seed", range(16))
def test_export_matches_predict_proba_for_any_network(mixed_table, tmp_path, seed):
    X, y = mixed_table
    rng = np.random.default_rng(seed)
    y = np.char.add(y, rng.integers([1, 1, 2, 20][seed % 4], size=len(y)).astype(str))
    model = LCNNClassifier(
        [(), (12,), (8, 8)][seed % 3],
        ["relu", "silu", "tanh", "logistic"][seed // 4],
        loss=["log", "squared"][seed // 4 % 2 ^ seed % 2],
        complexity_penalty=rng.choice([0, 1e-5, 0.01, 1]),
        encoding=rng.choice(["scaled", "bins", "steps", "bins+steps"]),
        calibration=["auto", "auto", "inverse", "auto", None][seed % 5],
        **FAST_PARAMS,
    ).fit(X, y)
    X_test = pd.concat([X, perturb_table(X)]) if seed == 0 else perturb_table(X)
    assert_export_matches_model(model, X_test, tmp_path)


@pytest.mark.parametrize("max_zero_count", [0, 30_000])
def test_export_merges_heterogeneous_members(tmp_path, monkeypatch, max_zero_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(300, 3))).add_prefix("x")
    X["left"], X["right"] = rng.choice(list("abcd"), (2, 300))
    y = np.where(X["left"] == X["right"], 2, X["x0"] / X["x1"] > 1)
    member_params = [
        {"hidden_layer_sizes": (5,), "encoding": "bins", "feature_generators": ["arithmetic"]},
        {"hidden_layer_sizes": (4, 3), "activation": "silu", "feature_generators": "all"},
        {"hidden_layer_sizes": (7,), "encoding": "steps", "feature_generators": ["crosses"]},
        {"hidden_layer_sizes": (), "complexity_penalty": 0},
        {"hidden_layer_sizes": (6,), "loss": "squared"},
    ]
    estimators = [LCNNClassifier(**params, **FAST_PARAMS).fit(X, y) for params in member_params]
    members = [replace(estimator.model_.members[0], weight=0.2) for estimator in estimators]
    members[0] = replace(members[0], networks=members[0].networks + members[1].networks)
    estimator = estimators[0]
    estimator.model_ = EnsembleModel(estimator.model_.encoder, members, Calibration(0.01))
    assert len(estimator.model_.derived_features) > 1
    for name in ("_MAX_FIRST_LAYER_ZEROS", "_MAX_LATER_LAYER_ZEROS"):
        monkeypatch.setattr(f"lcnn.tabular.onnx.networks.{name}", max_zero_count)
    assert_export_matches_model(estimator, X, tmp_path)


@pytest.mark.parametrize("coefficient", [0.01, 1.3])
def test_export_composes_linear_calibrations(mixed_table, tmp_path, coefficient):
    X, y = mixed_table
    estimator = LCNNClassifier(**FAST_PARAMS).fit(X, y)
    inner = Calibration(0, linear=20, inverse=0, offsets=[0.5, -0.2])
    outer = Calibration(0, linear=coefficient, inverse=0, offsets=[-0.1, 0.1])
    members = [replace(estimator.model_.members[0], calibration=inner)]
    estimator.model_ = EnsembleModel(estimator.model_.encoder, members, outer)
    assert_export_matches_model(estimator, X, tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_export_matches_loaded_ensemble_on_batch_and_single_row(mixed_table, tmp_path, packed):
    X, y = mixed_table
    lcnn.save(LCNNClassifierCV(2, n_jobs=1, random_state=0).fit(X, y), tmp_path / "model.lcnn")
    model, X_test = lcnn.load(tmp_path / "model.lcnn"), perturb_table(X)
    predictor = OnnxPredictor(model, tmp_path, packed)
    for batch in (X_test, X_test[:1]):
        assert_probabilities_close(predictor.predict_proba(batch), model.predict_proba(batch))
    input_names = {tensor.name for tensor in predictor.session.get_inputs()}
    assert input_names == ({"numbers", "texts"} if packed else set(X) - {"id"})
    assert json.loads(predictor.metadata["classes"]) == ["no", "yes"]


@pytest.mark.parametrize("packed", [False, True])
def test_export_of_compressed_model_requires_only_selected_columns(mixed_table, tmp_path, packed):
    X, y = mixed_table
    model = lcnn.compress(LCNNClassifier(**FAST_PARAMS).fit(X, y), X, y, max_parameters=40)
    X_test = perturb_table(X)[model.compression_["columns"]]
    assert X_test.shape[1] < 5
    assert_export_matches_model(model, X_test, tmp_path, packed)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-60), (1e60, 1e60)])
def test_export_preserves_precision_beyond_float32(tmp_path, offset, scale):
    standard_values = np.random.default_rng(0).normal(size=(100, 2))
    X = offset + scale * standard_values
    model = LCNNClassifier((8,), **FAST_PARAMS).fit(X, standard_values[:, 0] > 0)
    assert_export_matches_model(model, X, tmp_path)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_export_matches_at_boundaries_of_steep_steps(tmp_path, dtype):
    values = np.sort(np.random.default_rng(0).normal(size=30_000)).astype(dtype)
    X, y = values[:, None], np.arange(len(values)) // 1500 % 2
    model = LCNNClassifier((8,), encoding="steps", max_iter=3, random_state=0).fit(X, y)
    assert get_feature_generator(model.model_.members[0].networks[0]).max_slope > 5000
    probabilities = OnnxPredictor(model, tmp_path).predict_proba(X.astype(float))
    assert_probabilities_close(probabilities, model.predict_proba(X))
    expected = model.model_.compute_reference_proba(model.schema_.parse_rows(X))
    assert_probabilities_close(probabilities, expected)


@pytest.mark.parametrize("encoding", ["scaled", None])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_export_accepts_array_as_single_input(tmp_path, container, encoding):
    X, X_test = np.random.default_rng(0).normal(size=(2, 100, 6)).clip(0)
    X[:, 2], X_test[::7, 1] = 0, np.nan
    model = LCNNClassifier((8,), encoding=encoding, **FAST_PARAMS).fit(container(X), X[:, 0] > 0)
    probabilities = OnnxPredictor(model, tmp_path).predict_proba(X_test)
    assert_probabilities_close(probabilities, model.predict_proba(container(X_test)))


@pytest.mark.parametrize("column_names", [["city"], ["city", "member"], ["joined"], ["amount"]])
def test_export_supports_table_of_single_column_type(mixed_table, tmp_path, column_names):
    X, y = mixed_table
    model = LCNNClassifier((8,), encoding="bins", **FAST_PARAMS).fit(X[column_names], y)
    assert_export_matches_model(model, perturb_table(X)[column_names], tmp_path)


def test_export_handles_name_collisions_large_offsets_and_year_boundaries(tmp_path):
    rng = np.random.default_rng(0)
    dates = [f"{year}-{day}" for year in (1900, 1969, 2000, 2024) for day in ("01-01", "12-31")]
    X = pd.DataFrame(
        {
            "probabilities": 1e9 + rng.normal(size=200),
            "constant0": pd.to_datetime(rng.choice(dates, 200)),
            "größe / 大小": pd.to_datetime(rng.integers(2e9, size=200), unit="s"),
            "Concat0": rng.choice(["a", "A", "é", "None"], 200),
        }
    )
    model = LCNNClassifier((8,), **FAST_PARAMS).fit(X, X["probabilities"] > 1e9)
    assert_export_matches_model(model, X, tmp_path)


def test_to_onnx_rejects_unfitted_model(tmp_path):
    with pytest.raises(NotFittedError):
        lcnn.to_onnx(LCNNClassifier(), tmp_path / "model.onnx")
    with pytest.raises(TypeError, match="expects a fitted LCNNClassifier"):
        lcnn.to_onnx(object(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
