from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import lcnn
from lcnn.torch import ImageClassifier, SparseAutoencoder
from lcnn.torch.device import create_device_context, resolve_device

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@contextmanager
def set_attribute(owner, name, value):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(owner, name, value)
        yield
        assert getattr(owner, name) == value


@contextmanager
def use_matmul_precision(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        yield
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = "none"
        torch.backends.mkldnn.matmul.fp32_precision = "none"


def create_caller_state(name, device):
    return {
        "tf32": partial(set_attribute, torch.backends, "fp32_precision", "tf32"),
        "matmul_precision": partial(use_matmul_precision, "medium"),
        "autocast": partial(torch.autocast, device, torch.bfloat16),
        "no_grad": torch.no_grad,
        "inference_mode": torch.inference_mode,
    }[name]()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "state", ["tf32", "matmul_precision", "autocast", "no_grad", "inference_mode"]
)
def test_estimators_ignore_caller_state(bar_images, tmp_path, device, state):
    pixels, labels = bar_images[0][:40], bar_images[1][:40]
    X = pixels.reshape(40, -1) / 255
    autoencoder = SparseAutoencoder(3, max_iter=3, device=device, random_state=0)
    with create_caller_state(state, device):
        model = ImageClassifier("lenet", epochs=6, batch_size=12, device=torch.device(device))
        probabilities = model.fit(pixels, labels).predict_proba(pixels)
        lcnn.save(model, tmp_path / "m.lcnn")
        loaded_model = lcnn.load(tmp_path / "m.lcnn").set_params(device="cpu")
        codes = autoencoder.fit_transform(X)
    assert np.mean(probabilities.argmax(1) == labels) > 0.9
    np.testing.assert_allclose(model.predict_proba(pixels), probabilities, atol=1e-6)
    np.testing.assert_allclose(loaded_model.predict_proba(pixels), probabilities, atol=1e-4)
    np.testing.assert_allclose(autoencoder.fit_transform(X), codes, atol=1e-5)


def test_resolve_device_accepts_available_mps(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert resolve_device("mps") == resolve_device(torch.device("mps")) == torch.device("mps", 0)
    assert create_device_context("mps").dtype == torch.float32


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("mps:3", "no MPS device 3"),
        ("gpu", "got 'gpu'"),
        ("meta", "got 'meta'"),
        (None, "got None"),
    ],
)
def test_resolve_device_names_unusable_device(device, message):
    with pytest.raises(ValueError, match=message):
        resolve_device(device)
