"""Models saved in format 1 must load unchanged in every later release. Never regenerate them."""

import io
import json
import lzma
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lcnn
from lcnn.cli.main import main

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format-1"
N_TRAINING_ROWS, N_TRAINING_IMAGES = 150, 16

CLI_MODELS = ["fit", "compress"]
TABULAR_MODELS = [
    *("unscaled", "linear", "squared-two", "squared-three", "sparse", "compressed-sparse"),
    *("scaled", "bins", "steps", "categories", "ensemble", *CLI_MODELS),
]
IMAGE_MODELS = ["lenet", "cifar10-quick", "googlenet", "resnet18"]
TORCH_MODELS = [*IMAGE_MODELS, "autoencoder"]
ALL_MODELS = [*TABULAR_MODELS, *TORCH_MODELS]


class SavedModel:
    """A loaded fixture, with its training data, its new data and its expected results."""

    def __init__(self, name, temporary_directory):
        if name in TORCH_MODELS:
            pytest.importorskip("torch")
        self.expected = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
        self.path = FIXTURE_DIRECTORY / f"{name}.lcnn"
        if name in IMAGE_MODELS:
            self.path = temporary_directory / self.path.name
            archive_path = FIXTURE_DIRECTORY / f"{name}.lcnn.xz"
            self.path.write_bytes(lzma.decompress(archive_path.read_bytes()))
        self.model = lcnn.load(self.path)
        self.table = pd.read_parquet(FIXTURE_DIRECTORY / "table.parquet")
        n_training = N_TRAINING_IMAGES if name in IMAGE_MODELS else N_TRAINING_ROWS
        if self.expected["input"] == "file":
            self.X, self.X_new = (
                lcnn.read_table(FIXTURE_DIRECTORY / f"{stem}.csv") for stem in ("training", "new")
            )
        else:
            X = self._load_inputs()
            self.X, self.X_new = X[:n_training], X[n_training:]
        if "labels" in self.expected:
            labels = self.model.classes_[self.expected["labels"]]
            self.y, self.y_new = np.split(labels, [n_training])

    def _load_inputs(self):
        with np.load(FIXTURE_DIRECTORY / "arrays.npz") as arrays:
            numbers, pixels = arrays["numbers"], arrays["pixels"]
        if feature_names := self.expected["attributes"].get("feature_names_in_"):
            return self.table[feature_names]
        inputs = {"array": numbers, "sparse": sparse.csr_array(numbers)}
        inputs |= {"colour": pixels, "grey": pixels[..., :1]}  # As spelled in the JSON files.
        return inputs[self.expected["input"]]

    def assert_outputs_match(self, outputs):
        np.testing.assert_allclose(outputs, self.expected["outputs"], atol=1e-4)
        # Small probabilities dominate the log-loss, so check the relative error too.
        np.testing.assert_allclose(outputs, self.expected["outputs"], rtol=0.01, atol=1e-6)

    def assert_model_matches(self, model):
        assert type(model).__name__ == self.expected["type"]
        for name, expected in self.expected["attributes"].items():
            actual = json.loads(json.dumps(attrgetter(name)(model), default=to_json_value))
            np.testing.assert_equal(actual, expected, err_msg=name)
        compute_outputs = getattr(model, "predict_proba", None) or model.transform
        self.assert_outputs_match(compute_outputs(self.X_new))


def to_json_value(value):
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def export_to_session(model, directory):
    """Export `model` to ONNX, and return an inference session for the file."""
    onnxruntime = pytest.importorskip("onnxruntime")
    lcnn.to_onnx(model, directory / "model.onnx")
    return onnxruntime.InferenceSession(directory / "model.onnx")


@pytest.fixture(scope="module")
def load_fixture(tmp_path_factory):
    return cache(lambda name: SavedModel(name, tmp_path_factory.mktemp(name)))


def test_model_list_covers_every_fixture():
    names = [path.name.split(".")[0] for path in FIXTURE_DIRECTORY.glob("*.lcnn*")]
    assert sorted(names) == sorted(ALL_MODELS)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_load_and_resave_preserve_model(name, load_fixture, tmp_path):
    saved = load_fixture(name)
    saved.assert_model_matches(saved.model)
    lcnn.save(saved.model, tmp_path / "resaved.lcnn")
    saved.assert_model_matches(lcnn.load(tmp_path / "resaved.lcnn"))


@pytest.mark.parametrize("name", TABULAR_MODELS + IMAGE_MODELS)
def test_certify_counts_errors_and_rejects_training_rows(name, load_fixture):
    saved = load_fixture(name)
    predicted_labels = saved.model.classes_[np.argmax(saved.expected["outputs"], axis=1)]
    certificate = lcnn.certify(saved.model, saved.X_new, saved.y_new, assume_unseen=True)
    assert certificate.n_errors == (predicted_labels != saved.y_new).sum()
    with pytest.raises(ValueError, match="assume_unseen"):
        lcnn.certify(saved.model, saved.X, saved.y)


@pytest.mark.parametrize("name", TABULAR_MODELS + IMAGE_MODELS)
def test_diagnose_accepts_loaded_model(name, load_fixture):
    saved = load_fixture(name)
    diagnosis = lcnn.diagnose(saved.model, saved.X, saved.y)
    assert diagnosis.n_rows == len(saved.y) and 0 < diagnosis.mean_squared_logit < np.inf


@pytest.mark.parametrize("name", TABULAR_MODELS)
def test_to_onnx_preserves_tabular_outputs(name, load_fixture, tmp_path):
    saved = load_fixture(name)
    session = export_to_session(saved.model, tmp_path)

    def build_input(input_name):
        if input_name == "X":
            return sparse.csr_array(saved.X_new).toarray()
        column = saved.table[input_name][N_TRAINING_ROWS:]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        is_text = column.dtype.kind == "O"
        return (column.fillna("").to_numpy(object) if is_text else column.to_numpy(float))[:, None]

    feed = {node.name: build_input(node.name) for node in session.get_inputs()}
    saved.assert_outputs_match(session.run(None, feed)[0])


def test_to_onnx_preserves_image_classifier_outputs(load_fixture, tmp_path):
    saved = load_fixture("cifar10-quick")
    session = export_to_session(saved.model, tmp_path)
    pixels = np.asarray(saved.model.load_labeled_images(saved.X_new, saved.y_new)[0])
    saved.assert_outputs_match(session.run(None, {"pixels": pixels})[0])


def test_to_onnx_preserves_autoencoder_codes(load_fixture, tmp_path):
    saved = load_fixture("autoencoder")
    session = export_to_session(saved.model, tmp_path)
    saved.assert_outputs_match(session.run(None, {"X": saved.X_new.to_numpy(np.float32)})[0])


@pytest.mark.parametrize("name", ["steps", "ensemble"])
def test_compress_accepts_loaded_model(name, load_fixture):
    saved = load_fixture(name)
    compressed = lcnn.compress(saved.model, saved.X, saved.y, max_parameters=50, n_jobs=1)
    assert compressed.n_parameters_ <= 50 and compressed.compression_["stand_in"]


@pytest.mark.parametrize("name", CLI_MODELS)
def test_cli_reproduces_stored_predictions(name, load_fixture, capsys):
    saved, new_path = load_fixture(name), str(FIXTURE_DIRECTORY / "new.csv")
    assert main(["predict", str(saved.path), new_path]) == 0
    predictions = pd.read_csv(io.StringIO(capsys.readouterr().out))
    saved.assert_outputs_match(predictions.filter(like="p_"))
    assert main(["evaluate", str(saved.path), new_path]) == 0
