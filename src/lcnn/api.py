"""Functions that accept any model, and dispatch on its family.

Each family imports its implementation only when it is called, so a tabular model never loads
PyTorch, and `lcnn predict` loads neither scikit-learn nor Numba.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from lcnn.common.atomic_write import PathLike
from lcnn.common.exceptions import ModelFileError
from lcnn.common.formatting import format_count
from lcnn.model_file import open_model_file, write_model_file

if TYPE_CHECKING:
    from lcnn.tabular.serialization.predictor import Predictor
    from lcnn.theory.certificate import Certificate
    from lcnn.theory.diagnosis import Diagnosis

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to one file, atomically. The file contains no pickle.

    Parameters
    ----------
    model : LCNNClassifier, LCNNClassifierCV, MCMClassifier, ImageClassifier or SparseAutoencoder
        The fitted model. The support vectors of an RBF `MCMClassifier` are training rows, so
        saving one emits a warning.
    path : str or path-like
        The output file.

    Raises
    ------
    TypeError
        If `model` has any other type.
    """
    if (family := _find_family(model)) is None:
        raise TypeError(
            "save expects a fitted LCNNClassifier, LCNNClassifierCV, MCMClassifier, "
            f"ImageClassifier or SparseAutoencoder; got {type(model).__name__}."
        )
    write_model_file(path, *family.serialize(model))


def load(path: PathLike) -> Any:
    """Read a model that `save` wrote. Loading executes no code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    LCNNClassifier, LCNNClassifierCV, MCMClassifier, ImageClassifier or SparseAutoencoder
        The fitted model.

    Raises
    ------
    ValueError
        If the file is not a model file, is corrupted, or requires a later release of lcnn.
    """
    with open_model_file(path) as (header, arrays):
        return _FAMILY_BY_FILE_KIND[header["kind"]].deserialize(header, arrays)


def load_tabular_estimator(path: PathLike) -> Any:
    """Read a tabular model, rejecting any other model before PyTorch is imported."""
    with open_model_file(path) as (header, arrays):
        _check_tabular_header(path, header)
        return _TABULAR.deserialize(header, arrays)


def load_tabular_predictor(path: PathLike) -> Predictor:
    """Read a tabular model for prediction only, without importing scikit-learn."""
    from lcnn.tabular.serialization.predictor import Predictor

    with open_model_file(path) as (header, arrays):
        _check_tabular_header(path, header)
        return Predictor(header, arrays)


def diagnose(model: Any, X: Any, y: Any = None, **options: Any) -> Diagnosis:
    """Compute the paper's bounds for a network's last layer, and the fraction of idle units.

    The results are diagnostics, not guarantees. For a guarantee, see `certify`.

    Parameters
    ----------
    model : lcnn classifier or torch.nn.Module
        A fitted classifier, or a module whose last layer is dense.
    X : array-like, data frame, loader or path
        The training samples. For a module, `X` may be a loader of (inputs, labels). For an image
        classifier, it may be a directory with one subdirectory per class.
    y : array-like, optional
        The labels, unless `X` includes them. For a module, class indices.
    **options
        - `min_margin`, `threshold` (float): the theorems' d_min and θ, if they were fixed before
          training. The defaults are the observed values.
        - `confidence` (float, default 0.95): 1 - η of Vapnik's bound.
        - `network` (int, default 0): for an ensemble, the index of the network, starting with the
          member that has the largest weight.
        - `layer` (str): for a module, the name of the last layer, if it cannot be detected.
        - `loss` ("log" or "squared", default "log"): for a module, "squared" means that each
          output is one class against the rest.

    Returns
    -------
    Diagnosis
        The bounds and the per-layer statistics. Printing it explains them.

    Raises
    ------
    TypeError
        If `model` is not a supported classifier, or an option does not apply to it.
    ValueError
        If `y` contains a label that is not one of the model's classes.
    """
    if _is_torch_module(model):
        from lcnn.torch.diagnostics import diagnose_module

        return diagnose_module(model, X, y, **options)
    family = _find_family(model)
    if family is None or family.diagnose is None:
        raise TypeError(
            "diagnose expects a fitted LCNNClassifier, LCNNClassifierCV or ImageClassifier, or a "
            f"torch.nn.Module; got {type(model).__name__}."
        )
    return family.diagnose(model, X, y, options)


def certify(
    model: Any,
    X: Any,
    y: Any = None,
    confidence: float = 0.95,
    *,
    groups: Any = None,
    assume_unseen: bool = False,
) -> Certificate:
    """Measure the error rate on unseen samples, with an exact one-sided bound on the true rate.

    The samples must be draws from the distribution that the model will be used on, and must not
    have been used to fit or select it. An unknown label counts as an error. In a table, duplicated
    rows count once, as do the rows of an entity that the fit detected. If the fit was validated
    forward in time, errors that cluster in time widen the bound, which is then approximate.

    Parameters
    ----------
    model : scikit-learn classifier or torch.nn.Module
        Any fitted classifier.
    X : array-like, data frame, loader or path
        The unseen samples, as in `diagnose`.
    y : array-like, optional
        The labels, as in `diagnose`.
    confidence : float, default=0.95
        The probability that the bound holds.
    groups : array-like of shape (n_rows,), default=None
        Samples with the same value count once. A `torch.nn.Module` does not accept it.
    assume_unseen : bool, default=False
        lcnn's classifiers detect and reject their training samples. Set this if new samples
        necessarily equal training samples, as in a table with few possible rows.

    Returns
    -------
    Certificate
        The observed `error` and its `upper_bound`.

    Raises
    ------
    ValueError
        If `confidence` is not in (0, 1), or `X` overlaps the training samples.
    """
    from lcnn.theory.certificate import Certificate, validate_confidence

    validate_confidence(confidence)
    if _is_torch_module(model):
        from lcnn.torch.diagnostics import count_module_errors

        if groups is not None:
            raise ValueError(
                "groups must be None for a torch.nn.Module. Pass one sample per group."
            )
        return Certificate(*count_module_errors(model, X, y), confidence)
    from lcnn.tabular.inspection.labeled_data import certify_classifier

    if _find_family(model) is _IMAGES:
        from lcnn.torch.diagnostics import load_unseen_images

        X, y = load_unseen_images(model, X, y, assume_unseen)
    return certify_classifier(model, X, y, confidence, groups=groups, assume_unseen=assume_unseen)


def to_onnx(model: Any, path: PathLike, *, packed: bool = False) -> None:
    """Write a model, including its encoding and calibration, as one ONNX file.

    Each column that the model uses is an input of shape (rows, 1) with the column's name: float64
    for a number or for a date in seconds since 1970, and a string for a category. A missing value
    is NaN or "". A model fitted on a numeric array has the single input `X`. The output,
    `probabilities`, has shape (rows, classes); the metadata key `classes` lists them as JSON.
    A model with a `threshold_` has a second output, `prediction`, with each row's label.

    An image classifier takes `pixels`, uint8 of shape (rows, size, size, channels). An autoencoder
    takes `X`, in float32, and returns `codes`.

    Parameters
    ----------
    model : LCNNClassifier, LCNNClassifierCV, ImageClassifier or SparseAutoencoder
        The fitted model.
    path : str or path-like
        The output file.
    packed : bool, default=False
        Combine a tabular model's columns into two inputs, `numbers` and `texts`, which is faster
        to serve. The metadata lists their columns under those two keys.

    Raises
    ------
    ModuleNotFoundError
        If the onnx package is not installed.
    TypeError
        If `model` has any other type.
    ValueError
        If `packed` is true and `model` is not tabular.
    """
    if _is_torch_module(model):
        raise TypeError(
            f"to_onnx expects a fitted lcnn model; got the module {type(model).__name__}. Use "
            "torch.onnx.export instead."
        )
    _require_export_package("onnx")
    family = _find_family(model)
    if family is None or family.export_onnx is None:
        raise TypeError(
            "to_onnx expects a fitted LCNNClassifier, LCNNClassifierCV, ImageClassifier or "
            f"SparseAutoencoder; got {type(model).__name__}."
        )
    family.export_onnx(model, path, packed)


def _serialize_tabular_model(model: Any) -> tuple[Header, Arrays]:
    from lcnn.tabular.serialization.saving import serialize_model

    return serialize_model(model)


def _deserialize_tabular_model(header: Header, arrays: Arrays) -> Any:
    from lcnn.tabular.serialization.saving import deserialize_model

    return deserialize_model(header, arrays)


def _require_export_package(name: str) -> None:
    if find_spec(name) is None:
        raise ModuleNotFoundError(
            f'Exporting needs the {name} package. In your copy of lcnn, run: pip install ".[onnx]"',
            name=name,
        )


def _export_tabular_model(model: Any, path: PathLike, packed: bool) -> None:
    from lcnn.tabular.onnx.export import export_onnx

    export_onnx(model, path, packed)


def _diagnose_tabular_model(model: Any, X: Any, y: Any, options: dict[str, Any]) -> Diagnosis:
    from lcnn.tabular.inspection.diagnostics import diagnose_network
    from lcnn.tabular.inspection.labeled_data import parse_labeled_data

    if unsupported := options.keys() - {"min_margin", "threshold", "confidence", "network"}:
        raise TypeError(
            f"diagnose does not accept the option {min(unsupported)!r} for a tabular model."
        )
    parsed_rows, labels = parse_labeled_data(model, X, y)
    _check_labels_known(labels)
    return diagnose_network(model, parsed_rows, labels, **options)


def _serialize_mcm(model: Any) -> tuple[Header, Arrays]:
    from lcnn.tabular.serialization.mcm import serialize_mcm

    return serialize_mcm(model)


def _deserialize_mcm(header: Header, arrays: Arrays) -> Any:
    from lcnn.tabular.serialization.mcm import deserialize_mcm

    return deserialize_mcm(header, arrays)


def _serialize_torch_model(model: Any) -> tuple[Header, Arrays]:
    from lcnn.torch.saving import serialize_model

    return serialize_model(model)


def _deserialize_torch_model(header: Header, arrays: Arrays) -> Any:
    from lcnn.torch.saving import deserialize_model

    return deserialize_model(header, arrays)


def _export_torch_model(model: Any, path: PathLike, packed: bool) -> None:
    if packed:
        raise ValueError(f"packed=True requires a tabular model; got {type(model).__name__}.")
    _require_export_package("onnxscript")
    from lcnn.torch.onnx_export import export_onnx

    export_onnx(model, path)


def _diagnose_image_model(model: Any, X: Any, y: Any, options: dict[str, Any]) -> Diagnosis:
    from lcnn.tabular.inspection.labeled_data import get_class_indices
    from lcnn.torch.diagnostics import diagnose_image_classifier

    images, y = model.load_labeled_images(X, y, "train")
    labels = get_class_indices(model, y, len(images))
    _check_labels_known(labels)
    return diagnose_image_classifier(model, images, labels, **options)


@dataclass(frozen=True, kw_only=True)
class _ModelFamily:
    """The operations on one family of models."""

    # The module that defines the family's base class. `isinstance` would have to import it.
    estimator_module: str
    file_kinds: tuple[str, ...]
    serialize: Callable[[Any], tuple[Header, Arrays]]
    deserialize: Callable[[Header, Arrays], Any]
    export_onnx: Callable[[Any, PathLike, bool], None] | None
    diagnose: Callable[[Any, Any, Any, dict[str, Any]], Diagnosis] | None


_FAMILIES = (
    _TABULAR := _ModelFamily(
        estimator_module="lcnn.tabular.estimators.base",
        file_kinds=("network", "ensemble"),
        serialize=_serialize_tabular_model,
        deserialize=_deserialize_tabular_model,
        export_onnx=_export_tabular_model,
        diagnose=_diagnose_tabular_model,
    ),
    _ModelFamily(
        estimator_module="lcnn.tabular.estimators.mcm",
        file_kinds=("mcm",),
        serialize=_serialize_mcm,
        deserialize=_deserialize_mcm,
        export_onnx=None,
        diagnose=None,
    ),
    _IMAGES := _ModelFamily(
        estimator_module="lcnn.torch.vision.classifier",
        file_kinds=("images",),
        serialize=_serialize_torch_model,
        deserialize=_deserialize_torch_model,
        export_onnx=_export_torch_model,
        diagnose=_diagnose_image_model,
    ),
    _ModelFamily(
        estimator_module="lcnn.torch.autoencoder",
        file_kinds=("autoencoder",),
        serialize=_serialize_torch_model,
        deserialize=_deserialize_torch_model,
        export_onnx=_export_torch_model,
        diagnose=None,
    ),
)
_FAMILY_BY_FILE_KIND = {kind: family for family in _FAMILIES for kind in family.file_kinds}


def _find_family(model: object) -> _ModelFamily | None:
    modules = {cls.__module__ for cls in type(model).__mro__}
    return next((family for family in _FAMILIES if family.estimator_module in modules), None)


def _is_torch_module(model: object) -> bool:
    # No module can exist unless PyTorch is already imported.
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _check_tabular_header(path: PathLike, header: Header) -> None:
    if _FAMILY_BY_FILE_KIND[header["kind"]] is not _TABULAR:
        raise ModelFileError(
            f"{path} is not a tabular model (kind={header['kind']!r}). For image models, use "
            "`lcnn images`; for other kinds, `lcnn.load` in Python."
        )


def _check_labels_known(labels: np.ndarray) -> None:
    if row_count := int((labels < 0).sum()):
        raise ValueError(
            f"y has labels that are not in model.classes_, in {format_count(row_count, 'row')}. "
            "Their margin is undefined, so exclude those rows."
        )
