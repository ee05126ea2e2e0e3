"""Isolation of training and prediction from the caller's PyTorch modes and precision flags."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def use_training_modes(device: torch.device) -> Iterator[None]:
    """Enable gradients, and suspend the caller's autocast and inference mode."""
    with torch.inference_mode(False), torch.enable_grad(), _disable_autocast(device):
        yield


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Compute in IEEE float32, whatever autocast mode and TF32 or bfloat16 flags are set."""
    backends: Any = torch.backends
    operators = [backends.mkldnn.matmul, backends.mkldnn.conv]
    if device.type == "cuda":
        operators = [backends.cuda.matmul, backends.cudnn.conv]
    with ExitStack() as stack:
        stack.enter_context(_disable_autocast(device))
        # The older `allow_tf32` flags raise once the caller has set an `fp32_precision`.
        for operator in operators:
            if operator.fp32_precision not in ("ieee", "none"):
                stack.callback(_restore_precision, operator, operator.fp32_precision)
                operator.fp32_precision = "ieee"
        yield


@contextmanager
def _disable_autocast(device: torch.device) -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False):
        yield


def _restore_precision(operator: Any, precision: str) -> None:
    # Reading the flag resolves inheritance, so first try to inherit `precision` again.
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision
