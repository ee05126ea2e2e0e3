from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, rel_entr

import lcnn
from lcnn.tabular.inference.merged_model import MergedModel
from lcnn.tabular.model_selection import merging


def make_noisy_table(row_count, seed=0):
    """Return a frame, its labels, and the true probabilities of both classes."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    frame["color"] = rng.choice(["red", "green", "blue"], row_count)
    proba = expit(frame["a"] - abs(frame["b"]) + (frame["color"] == "red")).to_numpy()
    return frame, rng.random(row_count) < proba, np.column_stack([1 - proba, proba])


@pytest.fixture(scope="module")
def merged():
    return lcnn.LCNNClassifierCV(random_state=0).fit(*make_noisy_table(600)[:2])


@pytest.fixture(scope="module")
def unmerged():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(merging, "MAX_RELATIVE_DIVERGENCE", 0)
        return lcnn.LCNNClassifierCV(random_state=0).fit(*make_noisy_table(600)[:2])


def test_merged_network_is_smaller_and_as_close_to_the_true_probabilities(merged, unmerged):
    frame, _, expected = make_noisy_table(3000, seed=1)
    merged_divergence, unmerged_divergence = (
        rel_entr(expected, model.predict_proba(frame)).sum(axis=1).mean()
        for model in (merged, unmerged)
    )
    assert len(merged.model_.networks) == 1 < len(unmerged.model_.networks)
    assert merged.n_parameters_ < unmerged.n_parameters_ / 3
    assert merged_divergence < unmerged_divergence + 0.003
    assert merged.estimate_ == unmerged.estimate_


@pytest.mark.filterwarnings("ignore::lcnn.DataWarning")
@pytest.mark.parametrize("color", ["purple", None])
def test_merged_network_follows_the_ensemble_on_an_unknown_category(merged, unmerged, color):
    frame = make_noisy_table(500, seed=1)[0].assign(color=color)
    assert abs(merged.predict_proba(frame) - unmerged.predict_proba(frame)).mean() < 0.03


def test_saved_merged_model_predicts_and_compresses_identically(merged, tmp_path):
    frame, y, _ = make_noisy_table(600)
    lcnn.save(merged, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    np.testing.assert_array_equal(loaded.predict_proba(frame), merged.predict_proba(frame))
    first, second = (lcnn.compress(model, frame, y, random_state=0) for model in (merged, loaded))
    np.testing.assert_array_equal(first.predict_proba(frame), second.predict_proba(frame))


def test_merged_model_exports_to_onnx(merged, tmp_path):
    pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    frame = make_noisy_table(50, seed=1)[0]
    lcnn.to_onnx(merged, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    dtypes = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(double)": np.float64}
    inputs = {
        spec.name: frame[spec.name].to_numpy(dtypes[spec.type]).reshape(-1, *spec.shape[1:])
        for spec in session.get_inputs()
    }
    np.testing.assert_allclose(
        session.run(None, inputs)[-1], merged.predict_proba(frame), atol=1e-4
    )


@pytest.mark.parametrize(
    "params", [{"preset": "best"}, {"candidates": {"hidden_layer_sizes": [8, 16], "max_iter": [9]}}]
)
def test_requested_networks_are_not_merged(params):
    model = lcnn.LCNNClassifierCV(random_state=0, **params).fit(*make_noisy_table(100)[:2])
    assert not isinstance(model.model_, MergedModel)


def test_expired_deadline_leaves_the_ensemble(unmerged, monkeypatch):
    monkeypatch.setattr(merging, "MERGE_STAGE", merging.MERGE_STAGE._replace(time_fraction=0))
    frame, y, _ = make_noisy_table(600)
    model = lcnn.LCNNClassifierCV(time_limit=1000, random_state=0).fit(frame, y)
    np.testing.assert_array_equal(model.predict_proba(frame), unmerged.predict_proba(frame))


@pytest.mark.parametrize("is_undertrained", [False, True])
def test_large_low_noise_table_is_merged_only_into_a_faithful_student(is_undertrained, monkeypatch):
    if is_undertrained:
        config = replace(merging._build_student_config(2500, True), max_iter=1, learning_rate=1e-4)
        monkeypatch.setattr(merging, "_build_student_config", lambda *_: config)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4))
    expected = expit(6 * (X[:, 0] - abs(X[:, 1]) + 1))
    model = lcnn.LCNNClassifierCV(candidates=lambda defaults: defaults[:2], random_state=0)
    model.fit(X[:2500], (rng.random(5000) < expected)[:2500])
    assert isinstance(model.model_, MergedModel) != is_undertrained
    assert abs(model.predict_proba(X[2500:])[:, 1] - expected[2500:]).mean() < 0.05


def test_only_a_low_noise_table_gets_longer_candidates(merged):
    frame = make_noisy_table(600)[0]
    low_noise = lcnn.LCNNClassifierCV(random_state=0).fit(frame, frame["a"] > abs(frame["b"]) - 1)
    noisy_epochs, low_noise_epochs = (
        {params["max_iter"] for params in model.cv_results_["params"]}
        for model in (merged, low_noise)
    )
    assert noisy_epochs < low_noise_epochs
