"""The optimizer step of the training loop, run eagerly or replayed from a CUDA graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from lcnn.torch.device import DeviceContext
from lcnn.torch.networks import AUXILIARY_LOSS_WEIGHT
from lcnn.torch.observer import Observer, Step
from lcnn.torch.penalty.regularizer import Regularizer
from lcnn.torch.recipes import Recipe
from lcnn.torch.vision.batches import Batch
from lcnn.torch.vision.checkpoints import TrainingState

# Eager steps create the optimizer's state and cuDNN's plans, which a graph cannot do.
N_WARM_UP_STEPS = 3
# The layers that these modules define launch the same kernels at every step.
_STATIC_MODULE_PREFIXES = (
    *(
        f"torch.nn.modules.{name}"
        for name in (
            *("activation", "batchnorm", "container", "conv", "dropout", "flatten"),
            *("linear", "normalization", "padding", "pooling"),
        )
    ),
    *(f"torchvision.models.{name}" for name in ("alexnet", "googlenet", "resnet", "vgg")),
    "timm.layers.adaptive_avgmax_pool",
    "timm.models.resnet",
    "lcnn.torch.",
)


class StepRunner:
    """Applies optimizer steps to `state`. `model` is its network or a data-parallel wrapper."""

    def __init__(
        self,
        state: TrainingState,
        model: nn.Module,
        regularizer: Regularizer | None,
        recipe: Recipe,
        device_context: DeviceContext,
    ) -> None:
        self._state, self._model, self._regularizer = state, model, regularizer
        self._recipe, self._device_context = recipe, device_context

    def run_step(self, batch: Batch, observer: Observer) -> Step:
        """Apply one step. The returned loss and penalty are detached."""
        state = self._state
        self._device_context.set_seed(batch.dropout_seed)
        self._set_learning_rates(self._recipe.compute_learning_rate_factor(state.completed_steps))
        state.completed_steps += 1
        metrics = self._update_weights(batch, observer)
        return self._create_step(metrics[0], metrics[1])

    def _create_step(self, loss: Tensor, penalty: Tensor) -> Step:
        state = self._state
        return Step(state.completed_steps, self._recipe.n_steps, state.network, loss, penalty)

    def _set_learning_rates(self, factor: float) -> None:
        for group in self._state.optimizer.param_groups:
            group["lr"] = group["base_lr"] * factor

    def _update_weights(self, batch: Batch, observer: Observer) -> Tensor:
        """Return the loss, the penalty, the accuracy and 1, after adding them to the sums."""
        state, smoothing = self._state, self._recipe.label_smoothing
        state.optimizer.zero_grad()
        with self._device_context.autocast():
            output = self._model(batch.pixels)
        logits_by_head = [output] if isinstance(output, Tensor) else output
        loss, *auxiliary_losses = (
            functional.cross_entropy(logits.float(), batch.labels, label_smoothing=smoothing)
            for logits in logits_by_head
        )
        for auxiliary_loss in auxiliary_losses:
            loss = loss + AUXILIARY_LOSS_WEIGHT * auxiliary_loss
        regularizer = self._regularizer
        penalty = torch.zeros_like(loss) if regularizer is None else regularizer.penalty()
        if observer.needs_before_backward(state.completed_steps):
            observer.before_backward(self._create_step(loss, penalty))
        state.scaler.scale((loss + penalty) * batch.loss_weight).backward()
        state.scaler.step(state.optimizer)
        state.scaler.update()
        with torch.no_grad():
            accuracy = (logits_by_head[0].argmax(1) == batch.labels).float().mean()
            metrics = torch.stack([loss, penalty, accuracy, torch.ones_like(loss)])
            weighted_metrics = batch.loss_weight * metrics
            if self._device_context.n_ranks > 1:  # At every step, so that rank 0 can checkpoint.
                dist.all_reduce(weighted_metrics)
            state.metric_sums += weighted_metrics
        return metrics


class CudaGraphStepRunner(StepRunner):
    """Replays a CUDA graph of the whole step, which saves launching each kernel from Python.

    Use it inside `use_capture_stream`. The result equals the eager step's, dropout masks included.
    """

    def __init__(
        self,
        state: TrainingState,
        model: nn.Module,
        regularizer: Regularizer | None,
        recipe: Recipe,
        device_context: DeviceContext,
    ) -> None:
        super().__init__(state, model, regularizer, recipe, device_context)
        # A graph would record a Python float as a constant.
        groups = state.optimizer.param_groups
        base_rates = [group["base_lr"] for group in groups]
        self._base_rates = torch.tensor(
            base_rates, dtype=torch.float32, device=device_context.device
        )
        self._rates = self._base_rates.clone()
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate
        self._last_warm_up_step = state.completed_steps + N_WARM_UP_STEPS
        self._graph: torch.cuda.CUDAGraph | None = None
        self._has_eager_gradients = False

    def _set_learning_rates(self, factor: float) -> None:
        torch.mul(self._base_rates, factor, out=self._rates)

    def _update_weights(self, batch: Batch, observer: Observer) -> Tensor:
        step_number = self._state.completed_steps
        if step_number <= self._last_warm_up_step or observer.needs_before_backward(step_number):
            self._has_eager_gradients = True
            return super()._update_weights(batch, observer)
        if self._graph is None:
            self._graph = self._capture_graph(batch)
        if self._has_eager_gradients:
            for parameter, gradient in self._graph_gradients:
                parameter.grad = gradient
            self._has_eager_gradients = False
        self._graph_batch.pixels.copy_(batch.pixels)
        self._graph_batch.labels.copy_(batch.labels)
        self._graph.replay()
        return self._graph_metrics.clone()

    def _capture_graph(self, batch: Batch) -> torch.cuda.CUDAGraph:
        """Record a step without running it, and keep the tensors that it reads and writes."""
        self._graph_batch = replace(batch, pixels=batch.pixels.clone(), labels=batch.labels.clone())
        for group in self._state.optimizer.param_groups:
            group["capturable"] = True
        self._state.optimizer.zero_grad()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._graph_metrics = super()._update_weights(self._graph_batch, Observer())
        for group in self._state.optimizer.param_groups:
            group["capturable"] = False  # Otherwise AdamW warns at the next eager step.
        self._graph_gradients = [
            (parameter, parameter.grad) for parameter in self._model.parameters()
        ]
        return graph


def can_capture_step(network: nn.Module, device_context: DeviceContext) -> bool:
    """Return whether a CUDA graph is known to reproduce the eager step of `network`.

    A replay runs no Python code, so it would silently skip a hook or a custom layer's control flow.
    """
    return (
        device_context.device.type == "cuda"
        and device_context.n_ranks == 1
        and device_context.dtype != torch.float16  # Loss scaling skips steps.
        and is_static_network(network)
    )


def is_static_network(network: nn.Module) -> bool:
    """Return whether `network` has no hooks, and only layers that are known to be static."""
    hook_attributes = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
    for layer in network.modules():
        if (
            not type(layer).__module__.startswith(_STATIC_MODULE_PREFIXES)
            or "forward" in vars(layer)
            or any(getattr(layer, name) for name in (*hook_attributes, "_backward_pre_hooks"))
            or getattr(layer, "momentum", 0) is None  # BatchNorm then counts batches on the host.
        ):
            return False
    return not any(
        parameter._backward_hooks or parameter._post_accumulate_grad_hooks
        for parameter in network.parameters()
    )


@contextmanager
def use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a side stream, because CUDA cannot capture the default stream."""
    caller_stream, stream = torch.cuda.current_stream(device), _get_capture_stream(device)
    stream.wait_stream(caller_stream)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        caller_stream.wait_stream(stream)


@cache  # Each new stream would keep its own cuBLAS workspace and cached memory.
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
