"""The complexity penalty for any PyTorch model, image classifiers and the sparse autoencoder."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'lcnn.torch needs PyTorch. In your copy of lcnn, run: pip install ".[torch]"',
        name="torch",
    )

if TYPE_CHECKING:
    from lcnn.torch.autoencoder import SparseAutoencoder
    from lcnn.torch.calibration import calibrate
    from lcnn.torch.penalty.attachment import attach
    from lcnn.torch.penalty.backward_check import PenaltyError
    from lcnn.torch.penalty.regularizer import Regularizer
    from lcnn.torch.vision.classifier import ImageClassifier
    from lcnn.torch.vision.datasets import find_images

__all__ = [
    "ImageClassifier",
    "PenaltyError",
    "Regularizer",
    "SparseAutoencoder",
    "attach",
    "calibrate",
    "find_images",
]

# Imported on first use, so that `attach` imports neither torchvision nor scikit-learn.
_EXPORT_MODULES = {
    "ImageClassifier": "vision.classifier",
    "PenaltyError": "penalty.backward_check",
    "Regularizer": "penalty.regularizer",
    "SparseAutoencoder": "autoencoder",
    "attach": "penalty.attachment",
    "calibrate": "calibration",
    "find_images": "vision.datasets",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
