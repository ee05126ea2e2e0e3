"""Error counts and diagnoses of any PyTorch classifier, computed on labeled data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lcnn.common.parameter_validation import Options, validate_parameter
from lcnn.theory.bounds import compute_last_layer_bounds
from lcnn.theory.calibration import Loss
from lcnn.theory.diagnosis import Diagnosis
from lcnn.theory.layer_statistics import LayerStatisticsAccumulator
from lcnn.torch.penalty.autograd_graph import collect_prediction_tensors
from lcnn.torch.penalty.layers import is_dense_layer, unwrap_model, use_eval_mode

BATCH_SIZE = 256

# The functions that a model may apply to its last layer's output before returning it.
_OUTPUT_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (
    torch.clone,
    partial(torch.softmax, dim=-1),
    partial(torch.log_softmax, dim=-1),
    torch.sigmoid,
    torch.tanh,
)


def count_module_errors(module: nn.Module, X: Any, y: Any) -> tuple[int, int]:
    """Return the number of misclassified samples, and the number of samples."""
    module = unwrap_model(module)
    # A single output may be a logit or a probability, so its logit is recomputed from the last
    # layer. Several outputs need only an argmax.
    with _ActivationCollector(module, None, single_output_only=True).attach_hooks() as collector:
        outputs, labels = _evaluate_module(module, X, y)
    if outputs.shape[1] > 1:
        predicted_labels = outputs.argmax(axis=1)
    else:
        weights, biases = _get_weights(collector.head), _get_biases(collector.head)
        predicted_labels = collector.concatenate_head_inputs() @ weights[:, 0] + biases[0] > 0
    return int((predicted_labels != labels).sum()), len(labels)


def diagnose_module(
    module: nn.Module, X: Any, y: Any, layer: str | None = None, loss: Loss = "log", **options: Any
) -> Diagnosis:
    """Diagnose the dense layers of `module`. The parameters are those of `lcnn.diagnose`."""
    module = unwrap_model(module)
    with _ActivationCollector(module, layer).attach_hooks() as collector:
        outputs, labels = _evaluate_module(module, X, y)
    classes = range(max(2, outputs.shape[1]))
    return collector.build_diagnosis(type(module).__name__, labels, classes, loss, options)


def load_unseen_images(model: Any, X: Any, y: Any, assume_unseen: bool) -> tuple[Any, np.ndarray]:
    """Load labeled images for a fitted `ImageClassifier`, rejecting any training image."""
    images, labels = model.load_labeled_images(X, y)
    if not assume_unseen and (seen_count := model.count_seen_images(images)):
        raise ValueError(
            f"The model was fitted on {seen_count:,} of these {len(labels):,} images, so a bound "
            "from them would not hold. Certify on unseen images. If these are new images that "
            "equal training images, pass assume_unseen=True."
        )
    return images, labels


def diagnose_image_classifier(
    model: Any, images: Any, labels: np.ndarray, layer: str | None = None, **options: Any
) -> Diagnosis:
    """Diagnose a fitted `ImageClassifier`. `labels` are indices into `model.classes_`."""
    with _ActivationCollector(model.network_, layer).attach_hooks() as collector:
        model.predict_logits(images)
    classes = model.classes_.tolist()
    return collector.build_diagnosis(model.network_name_, labels, classes, "log", options)


class _ActivationCollector:
    """Accumulates statistics of every dense layer, detects the head, and stores its inputs."""

    def __init__(
        self, module: nn.Module, head_name: str | None, single_output_only: bool = False
    ) -> None:
        self._module = module
        self._head_name = head_name
        self._single_output_only = single_output_only
        self._dense_layers = {
            name: layer
            for name, layer in module.named_modules()
            if is_dense_layer(layer)
            and not (single_output_only and _get_weights(layer).shape[1] > 1)
        }
        if head_name is not None and head_name not in self._dense_layers:
            raise ValueError(
                f"layer must name a dense layer, such as {list(self._dense_layers)[-3:]}; got "
                f"{head_name!r}."
            )
        self._accumulators: dict[str, LayerStatisticsAccumulator] = {}
        # The input and output of each candidate head, for the current batch.
        self._batch_activations: dict[str, tuple[Tensor, Tensor]] = {}
        self._head_input_batches: list[np.ndarray] = []
        self._first_layer: nn.Module | None = None

    @property
    def head(self) -> nn.Module:
        return self._dense_layers[self._head_name or ""]

    @contextmanager
    def attach_hooks(self) -> Iterator[Self]:
        """Collect the activations of every forward pass in a `with` block."""
        with ExitStack() as handles:
            for name, layer in self._module.named_modules():
                has_parameters = next(layer.parameters(recurse=False), None) is not None
                if name in self._dense_layers or has_parameters:
                    hook = partial(self._on_layer_output, name)
                    handles.enter_context(layer.register_forward_hook(hook))
            handles.enter_context(self._module.register_forward_hook(self._on_model_output))
            yield self

    def concatenate_head_inputs(self) -> np.ndarray:
        """Return the head's inputs, of shape (n_samples, n_inputs)."""
        return np.concatenate(self._head_input_batches)

    def build_diagnosis(
        self,
        model_name: str,
        labels: np.ndarray,
        classes: Sequence[Any],
        loss: Loss,
        options: dict[str, Any],
    ) -> Diagnosis:
        """Combine the head's bounds and the statistics of every dense layer."""
        validate_parameter("loss", loss, Options("log", "squared"))
        features, weights = self.concatenate_head_inputs(), _get_weights(self.head)
        if len(features) != len(labels) or max(2, weights.shape[1]) != len(classes):
            raise ValueError(
                f"Layer {self._head_name!r} must output one row of class logits per sample; got "
                f"shape {(len(features), weights.shape[1])} for {len(labels):,} samples of "
                f"{len(classes):,} classes."
            )
        output_bounds = compute_last_layer_bounds(
            features, weights, _get_biases(self.head), labels, classes, loss, **options
        )
        names = sorted(self._accumulators, key=lambda name: name == self._head_name)  # Head last.
        layers = [self._accumulators[name].compute_statistics() for name in names]
        return Diagnosis(f"the dense layers of {model_name}", len(labels), layers, output_bounds)

    def _on_layer_output(
        self, name: str, layer: nn.Module, inputs: tuple[Any, ...], z: Any
    ) -> None:
        if self._first_layer is None:
            self._first_layer = layer
        if name not in self._dense_layers or not inputs:
            return
        if name not in self._accumulators:
            self._accumulators[name] = LayerStatisticsAccumulator(name, _get_weights(layer))
        input_activations = None if layer is self._first_layer else _to_matrix(inputs[0])
        self._accumulators[name].add_batch(_to_matrix(z), input_activations)
        if self._head_name in (None, name):
            # Cloned, because a later operation may modify them in place.
            self._batch_activations[name] = inputs[0].clone(), z.clone()

    def _on_model_output(self, module: nn.Module, _: Any, output: Any) -> None:
        model_output = _extract_logits(output)
        if self._single_output_only and model_output.shape[-1] > 1:
            return
        if self._head_name is None:
            candidates = [
                name
                for name, (_, z) in self._batch_activations.items()
                if _is_activation_of(model_output, z)
            ]
            if not candidates:
                raise ValueError(
                    f"No dense layer produces the output of {type(module).__name__}. If one "
                    "produces the logits, pass its name to diagnose, as in layer='head'."
                )
            self._head_name = candidates[-1]
        if self._head_name not in self._batch_activations:
            raise ValueError(
                f"Layer {self._head_name!r} was not called. Set layer to one that every batch uses."
            )
        self._head_input_batches.append(_to_matrix(self._batch_activations[self._head_name][0]))
        self._batch_activations.clear()


def _evaluate_module(module: nn.Module, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs in eval mode, and the labels as class indices."""
    parameter = next(module.parameters(), torch.empty(0))
    output_batches, label_batches = [], []
    with use_eval_mode(module):
        for inputs, labels in _iterate_batches(X, y):
            if isinstance(inputs, Mapping):
                keywords = {key: _cast_like(tensor, parameter) for key, tensor in inputs.items()}
                output = module(**keywords)
            else:
                output = module(_cast_like(inputs, parameter))
            output_batches.append(_to_matrix(_extract_logits(output)))
            label_batches.append(_to_matrix(torch.as_tensor(labels).reshape(-1, 1))[:, 0])
    if not output_batches:
        raise ValueError("X must contain at least one sample; got 0.")
    outputs = np.concatenate(output_batches)
    return outputs, _validate_labels(np.concatenate(label_batches), outputs)


def _iterate_batches(X: Any, y: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (inputs, labels) batches from arrays, or from a dataset or loader if `y` is None."""
    if y is None:
        if isinstance(X, Tensor | np.ndarray | Mapping):
            raise ValueError(
                f"y is None and X is a {type(X).__name__}. Pass the labels as y, or a loader of "
                "(inputs, labels) as X."
            )
        for batch in DataLoader(X, BATCH_SIZE) if isinstance(X, Dataset) else X:
            if isinstance(batch, Mapping):
                yield {key: batch[key] for key in batch if key != "labels"}, batch["labels"]
            else:
                yield batch[0], batch[1]
        return
    y = _to_tensor(y)
    named_inputs = X if isinstance(X, Mapping) else {"": X}
    tensors = {key: _to_tensor(values) for key, values in named_inputs.items()}
    if mismatched_lengths := {len(tensor) for tensor in tensors.values()} - {len(y)}:
        raise ValueError(f"X has {mismatched_lengths.pop():,} samples but y has {len(y):,} labels.")
    for start in range(0, len(y), BATCH_SIZE):
        batch = {key: tensor[start : start + BATCH_SIZE] for key, tensor in tensors.items()}
        yield batch.get("", batch), y[start : start + BATCH_SIZE]


def _validate_labels(labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return `labels` as class indices. For a single output, -1 and 1 are also accepted."""
    n_rows, n_outputs = outputs.shape
    if len(labels) != n_rows:
        raise ValueError(
            f"The module returned {n_rows:,} rows of logits for {len(labels):,} labels."
        )
    if not (is_finite := np.isfinite(outputs)).all():
        raise ValueError(f"The module's outputs must be finite; got {outputs[~is_finite][0]}.")
    if n_outputs == 1 and np.isin(labels, (-1, 1)).all():
        labels = labels.clip(0)
    n_classes = max(2, n_outputs)
    if not (is_valid := np.isin(labels, range(n_classes))).all():
        raise ValueError(
            f"Labels must be class indices from 0 to {n_classes - 1}; got {labels[~is_valid][0]:g}."
        )
    return labels.astype(np.intp)


def _to_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.array(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"A PyTorch module requires numbers as X and class indices as y; got {array.dtype}."
        )
    return torch.from_numpy(array)


def _to_matrix(values: Tensor) -> np.ndarray:
    """Return `values` as a floating-point array of shape (-1, values.shape[-1])."""
    is_64_bit = values.dtype in (torch.float64, torch.int64)
    matrix = values.detach().reshape(-1, values.shape[-1])
    return matrix.to("cpu", torch.float64 if is_64_bit else torch.float32).numpy()


def _cast_like(values: Tensor, reference: Tensor) -> Tensor:
    """Move `values` to the device of `reference`, and floating-point values also to its dtype."""
    return values.to(reference.device, reference.dtype if values.is_floating_point() else None)


def _extract_logits(output: Any) -> Tensor:
    if not (tensors := collect_prediction_tensors(output)):
        raise ValueError(f"The module must return logits; got a {type(output).__name__}.")
    return tensors[0].reshape(-1, 1) if tensors[0].ndim < 2 else tensors[0]


def _is_activation_of(output: Tensor, z: Tensor) -> bool:
    """Return whether `output` equals one of `_OUTPUT_ACTIVATIONS` applied to `z`."""
    is_close = partial(torch.allclose, rtol=1e-4, atol=1e-6, equal_nan=True)
    return z.numel() == output.numel() and any(
        is_close(activation(z).flatten().float(), output.flatten().float())
        for activation in _OUTPUT_ACTIVATIONS
    )


def _get_weights(layer: Any) -> np.ndarray:
    """Return a dense layer's weights, of shape (n_inputs, n_units)."""
    return _to_matrix(layer.weight).T if isinstance(layer, nn.Linear) else _to_matrix(layer.weight)


def _get_biases(layer: Any) -> np.ndarray:
    if layer.bias is None:
        return np.zeros(_get_weights(layer).shape[1])
    return _to_matrix(layer.bias)[0]
