"""Serialization of image classifiers and autoencoders to a JSON header and named arrays."""

from importlib import import_module
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from lcnn.common.exceptions import ModelFileError
from lcnn.model_file import filter_serializable
from lcnn.theory.calibration import Calibration
from lcnn.torch.autoencoder import WEIGHT_ATTRIBUTES, SparseAutoencoder
from lcnn.torch.networks import IMAGENET_SIZES, ImageNetwork, ZeroInitMode, build_network
from lcnn.torch.training import predict_logits
from lcnn.torch.vision.checkpoints import convert_to_arrays
from lcnn.torch.vision.classifier import ImageClassifier

type Arrays = dict[str, np.ndarray]

_ESTIMATOR_CLASSES = {"images": ImageClassifier, "autoencoder": SparseAutoencoder}
# The names of these fitted attributes are also keys of the file format.
_HEADER_ATTRIBUTES = {
    "images": ("classes_", "network_name_", "history_", "n_validation_", "validation_accuracy_"),
    "autoencoder": ("n_features_in_", "feature_names_in_", "n_iter_", "loss_"),
}
_AUTOENCODER_ARRAY_ATTRIBUTES = (*WEIGHT_ATTRIBUTES, "input_min_", "input_range_")
_STATE_DICT_PREFIX = "network."
# Relative to the largest logit, and far above the rounding differences between processors.
_PROBE_TOLERANCE = 0.01


def serialize_model(model: ImageClassifier | SparseAutoencoder) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays of the fitted `model`'s file."""
    check_is_fitted(model)
    kind = "images" if isinstance(model, ImageClassifier) else "autoencoder"
    parameters = {
        name: getattr(model, name, default)
        for name, default in _ESTIMATOR_CLASSES[kind]().get_params().items()
        if name != "device"  # The machine that loads the file may have other devices.
    }
    attributes = vars(model)
    header: dict[str, Any] = {
        "kind": kind,
        "params": filter_serializable(parameters),
        "findings": {
            name: attributes[name] for name in _HEADER_ATTRIBUTES[kind] if name in attributes
        },
    }
    if isinstance(model, SparseAutoencoder):
        return header, {name: getattr(model, name) for name in _AUTOENCODER_ARRAY_ATTRIBUTES}
    header |= {
        "size": model.network_.size,
        "pixel_range": model.pixel_range_,
        "calibration": model.calibration_.to_json(),
        "library": _get_network_library(model.network_name_),
    }
    arrays = convert_to_arrays(model.network_.state_dict(), _STATE_DICT_PREFIX)
    # Rebuild the network as loading does, so that a network that cannot be loaded fails now.
    probe_logits = _compute_probe_logits(model.network_)
    try:
        _check_probe_logits(_rebuild_network(model, header["size"], arrays), probe_logits)
    except ValueError as error:
        raise ValueError(
            f"network_ cannot be saved, because its layers are no longer those of "
            f"{model.network_name_}. {error}"
        ) from error
    return header, arrays | {"probe": probe_logits, "fingerprint": model.fingerprint_}


def deserialize_model(
    header: dict[str, Any], arrays: Arrays
) -> ImageClassifier | SparseAutoencoder:
    """Rebuild the estimator from the output of `serialize_model`."""
    kind, attributes = header["kind"], header["findings"]
    model: Any = _ESTIMATOR_CLASSES[kind](**header["params"])
    model.__dict__.update(
        {name: attributes[name] for name in _HEADER_ATTRIBUTES[kind] if name in attributes}
    )
    if isinstance(model, SparseAutoencoder):
        model.__dict__.update({name: arrays[name] for name in _AUTOENCODER_ARRAY_ATTRIBUTES})
        return model
    model.calibration_ = Calibration.from_json(header["calibration"])
    if pixel_range := header.get("pixel_range"):
        model.pixel_range_ = tuple(pixel_range)
    expected_logits, model.fingerprint_ = arrays.pop("probe"), arrays.pop("fingerprint")
    try:
        model.network_ = _rebuild_network(model, header["size"], arrays)
        _check_probe_logits(model.network_, expected_logits)
    except (RuntimeError, TypeError, ValueError) as error:
        if header["library"] is None:
            raise ValueError(
                f"The stored weights do not match the network {model.network_name_!r}."
            ) from error
        library, version = header["library"]["name"], header["library"]["version"]
        raise ModelFileError(
            f"The model's network, {model.network_name_}, was built by {library} {version}, and "
            f"the installed {library} builds a different one. Run: pip install {library}=={version}"
        ) from error
    return model


def _rebuild_network(model: ImageClassifier, size: int, arrays: Arrays) -> ImageNetwork:
    state_dict = {
        name.removeprefix(_STATE_DICT_PREFIX): torch.tensor(array) for name, array in arrays.items()
    }
    n_classes, n_channels = len(model.classes_), len(state_dict["mean"])
    with torch.random.fork_rng([]), ZeroInitMode():
        network = build_network(model.network_name_, n_classes, size=size, n_channels=n_channels)
    network.load_state_dict(state_dict)
    return network.eval().to(memory_format=torch.channels_last)


def _check_probe_logits(network: ImageNetwork, expected_logits: np.ndarray) -> None:
    """Detect a library release that accepts the same weights but computes another function."""
    max_difference = abs(_compute_probe_logits(network) - expected_logits).max()
    if max_difference > _PROBE_TOLERANCE * max(1.0, float(abs(expected_logits).max())):
        raise ValueError(f"The rebuilt network's logits differ by up to {max_difference:g}.")


def _compute_probe_logits(network: ImageNetwork) -> np.ndarray:
    """Return the logits for a fixed synthetic image."""
    shape = (1, network.size, network.size, network.n_channels)
    _, row, column, channel = np.indices(shape, sparse=True)
    pixels = (85 * channel + 3 * row + 5 * column) % 256
    return predict_logits(network, pixels.astype(np.uint8))[0]


def _get_network_library(network_name: str) -> dict[str, str] | None:
    """Return the name and version of the library that builds the network, or None for lcnn."""
    if network_name not in IMAGENET_SIZES and not network_name.startswith("timm/"):
        return None
    library = "torchvision" if network_name in IMAGENET_SIZES else "timm"
    return {"name": library, "version": import_module(library).__version__.partition("+")[0]}
