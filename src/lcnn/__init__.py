"""Low Complexity Neural Networks: classifiers trained with a penalty on squared pre-activations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lcnn.api import certify, diagnose, load, save, to_onnx
    from lcnn.common.exceptions import DataWarning
    from lcnn.data.io.reader import read_table
    from lcnn.tabular.compression.compress import ToleranceWarning, compress
    from lcnn.tabular.drift.detection import detect_drift
    from lcnn.tabular.estimators.classifier import LCNNClassifier
    from lcnn.tabular.estimators.classifier_cv import LCNNClassifierCV
    from lcnn.tabular.estimators.mcm import MCMClassifier
    from lcnn.tabular.explanation.explain import explain

__all__ = [
    "DataWarning",
    "LCNNClassifier",
    "LCNNClassifierCV",
    "MCMClassifier",
    "ToleranceWarning",
    "certify",
    "compress",
    "detect_drift",
    "diagnose",
    "explain",
    "load",
    "read_table",
    "save",
    "to_onnx",
]

# Imported on first use, so that `import lcnn` and `lcnn --help` start quickly.
_EXPORT_MODULES = {
    "DataWarning": "lcnn.common.exceptions",
    "LCNNClassifier": "lcnn.tabular.estimators.classifier",
    "LCNNClassifierCV": "lcnn.tabular.estimators.classifier_cv",
    "MCMClassifier": "lcnn.tabular.estimators.mcm",
    "ToleranceWarning": "lcnn.tabular.compression.compress",
    "certify": "lcnn.api",
    "compress": "lcnn.tabular.compression.compress",
    "detect_drift": "lcnn.tabular.drift.detection",
    "diagnose": "lcnn.api",
    "explain": "lcnn.tabular.explanation.explain",
    "load": "lcnn.api",
    "read_table": "lcnn.data.io.reader",
    "save": "lcnn.api",
    "to_onnx": "lcnn.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("lcnn")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'lcnn' has no attribute {name!r}")
    return getattr(import_module(_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
