"""Models saved in format 2 must load unchanged in every later release. Never regenerate them."""

import io
import json
import lzma
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lcnn
from lcnn.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::lcnn.DataWarning")

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format-2"
NETWORK_MODELS = [
    *("generated", "compressed-generated", "text", "compressed-text", "merged"),
    *("decisions", "notation", "entities", "dates"),
]
ALL_MODELS = [*NETWORK_MODELS, "mcm-linear", "mcm-rbf", "deep-pixels"]


class SavedModel:
    """A loaded fixture, with its new rows and its expected results."""

    def __init__(self, name, directory):
        self.expected = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
        if self.expected["type"] == "ImageClassifier":
            pytest.importorskip("torch")
            self.X_new = np.load(FIXTURE_DIRECTORY / "pixels.npy")
        else:
            training = pd.read_csv(FIXTURE_DIRECTORY / "training.csv")
            self.X, self.y = training[self.expected["columns"]], training[self.expected["target"]]
            self.X_new = pd.read_csv(FIXTURE_DIRECTORY / "new.csv")[self.expected["columns"]]
        self.path = directory / "saved.lcnn"
        self.path.write_bytes(lzma.decompress((FIXTURE_DIRECTORY / f"{name}.lcnn.xz").read_bytes()))
        self.model = lcnn.load(self.path)

    def assert_outputs_match(self, outputs):
        np.testing.assert_allclose(outputs, self.expected["outputs"], atol=1e-4)
        np.testing.assert_allclose(outputs, self.expected["outputs"], rtol=0.01, atol=1e-6)

    def assert_model_matches(self, model):
        assert type(model).__name__ == self.expected["type"]
        for name, expected in self.expected["attributes"].items():
            actual = json.dumps(attrgetter(name)(model), default=lambda value: value.tolist())
            np.testing.assert_equal(json.loads(actual), expected, err_msg=name)
        compute_outputs = getattr(model, "predict_proba", None) or model.decision_function
        self.assert_outputs_match(compute_outputs(self.X_new))
        assert model.predict(self.X_new).tolist() == self.expected["predictions"]


def test_model_list_covers_every_fixture():
    names = [path.name.split(".")[0] for path in FIXTURE_DIRECTORY.glob("*.lcnn*")]
    assert sorted(names) == sorted(ALL_MODELS)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_load_and_resave_preserve_model(name, tmp_path):
    saved = SavedModel(name, tmp_path)
    saved.assert_model_matches(saved.model)
    lcnn.save(saved.model, tmp_path / "resaved.lcnn")
    saved.assert_model_matches(lcnn.load(tmp_path / "resaved.lcnn"))


@pytest.mark.parametrize("name", NETWORK_MODELS)
def test_cli_reproduces_stored_predictions(name, tmp_path, capsys):
    saved = SavedModel(name, tmp_path)
    assert main(["predict", str(saved.path), str(FIXTURE_DIRECTORY / "new.csv")]) == 0
    predictions = pd.read_csv(io.StringIO(capsys.readouterr().out))
    saved.assert_outputs_match(predictions.filter(like="p_"))
    assert predictions["prediction"].tolist() == saved.expected["predictions"]


@pytest.mark.parametrize("name", NETWORK_MODELS[:6])
def test_to_onnx_preserves_outputs(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    saved = SavedModel(name, tmp_path)
    lcnn.to_onnx(saved.model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {
        node.name: saved.X_new[[node.name]].to_numpy(object if "string" in node.type else float)
        for node in session.get_inputs()
    }
    saved.assert_outputs_match(session.run(["probabilities"], feed)[0])


@pytest.mark.parametrize("name", ["generated", "merged", "notation"])
def test_stored_summary_and_fingerprint_describe_the_training_rows(name, tmp_path):
    saved = SavedModel(name, tmp_path)
    column = saved.expected["columns"][0]
    assert not lcnn.detect_drift(saved.model, saved.X).drifted_columns
    shifted = saved.X.assign(**{column: saved.X[column] + 30})
    assert list(lcnn.detect_drift(saved.model, shifted).drifted_columns) == [column]
    with pytest.raises(ValueError, match="assume_unseen"):
        lcnn.certify(saved.model, saved.X, saved.y)


def test_compress_accepts_loaded_merged_model(tmp_path):
    saved = SavedModel("merged", tmp_path)
    compressed = lcnn.compress(saved.model, saved.X, saved.y, max_parameters=60, random_state=0)
    assert compressed.n_parameters_ <= 60
    assert abs(compressed.predict_proba(saved.X_new) - saved.expected["outputs"]).mean() < 0.08
