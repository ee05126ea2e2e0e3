import json

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.datasets import load_digits

import lcnn
from lcnn.torch import ImageClassifier, SparseAutoencoder, onnx_export
from lcnn.torch.vision.loading import resize_images


def create_onnx_session(model, directory):
    lcnn.to_onnx(model, directory / "m.onnx")
    return onnxruntime.InferenceSession(directory / "m.onnx")


@pytest.mark.parametrize(
    ("network", "size"), [("lenet", None), ("cifar10-quick", None), ("test_resnet", 32)]
)
def test_exported_classifier_matches_predict_proba(network, size, bar_images, tmp_path):
    pixels, _ = bar_images
    model = ImageClassifier(network, size=size, pretrained=False, epochs=1, batch_size=16)
    model.fit(pixels, np.array(["a", "b", "c"])[np.arange(120) % 3])
    session = create_onnx_session(model, tmp_path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b", "c"]
    _, input_size, _, n_channels = session.get_inputs()[0].shape
    for n_images in (1, 20):
        resized_pixels = resize_images(pixels[:n_images], input_size, n_channels)
        (probabilities,) = session.run(["probabilities"], {"pixels": resized_pixels})
        np.testing.assert_allclose(probabilities, model.predict_proba(pixels[:n_images]), atol=1e-4)


def test_exported_autoencoder_matches_transform_and_rejects_packed(tmp_path):
    X = load_digits().data[:100].astype(np.float32) - 3
    model = SparseAutoencoder(5, max_iter=10, random_state=0).fit(X)
    (codes,) = create_onnx_session(model, tmp_path).run(["codes"], {"X": X})
    np.testing.assert_allclose(codes, model.transform(X), atol=1e-5)
    with pytest.raises(ValueError, match="packed=True requires a tabular model"):
        lcnn.to_onnx(model, tmp_path / "m.onnx", packed=True)


def test_export_supports_rms_norm(bar_images, tmp_path):
    pixels, labels = bar_images
    model = ImageClassifier("lenet", epochs=1).fit(pixels, labels)
    model.network_.body.relu = torch.nn.RMSNorm(500)
    resized_pixels = resize_images(pixels[:3], 28, 3)
    (probabilities,) = create_onnx_session(model, tmp_path).run(None, {"pixels": resized_pixels})
    np.testing.assert_allclose(probabilities, model.predict_proba(pixels[:3]), atol=1e-4)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_export_writes_large_weights_to_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "MAX_EMBEDDED_BYTES", 1000)
    X = load_digits().data[:100].astype(np.float32)
    model = SparseAutoencoder(20, max_iter=2, random_state=0).fit(X)
    (codes,) = create_onnx_session(model, tmp_path).run(["codes"], {"X": X})
    np.testing.assert_allclose(codes, model.transform(X), atol=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
