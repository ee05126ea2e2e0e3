"""Squared norms of pre-activations, and their mean over the unmasked samples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def compute_squared_norms(z: Tensor) -> Tensor:
    """Return ‖z‖² over the last axis, accumulated in at least float32 to avoid float16 overflow."""
    if _is_tracing():
        return z.to(_get_accumulation_dtype(z)).square().sum(-1)
    return _CopyAndSquaredNorms.apply(z, None)[1]


def copy_with_squared_norms(z: Tensor, owns_storage: bool) -> tuple[Tensor, Tensor]:
    """Return a copy of `z` for the rest of the model, and ‖z‖² over the last axis.

    An in-place activation overwrites only the copy, so negative values are still penalized. If
    `owns_storage` is true, no other tensor aliases `z`, and a CPU tensor is copied on write.
    """
    if _is_tracing():
        return z.clone(), compute_squared_norms(z)
    can_copy_on_write = owns_storage and z.is_cpu and type(z) is Tensor and not z.is_nested
    return _CopyAndSquaredNorms.apply(z, torch._lazy_clone if can_copy_on_write else torch.clone)


def convert_mask(mask: Any) -> Tensor:
    """Convert an array of booleans, or of zeros and ones, to a boolean tensor."""
    mask = torch.as_tensor(mask)
    if mask.dtype == torch.bool:
        return mask
    if not torch.compiler.is_compiling() and (is_invalid := (mask != 0) & (mask != 1)).any():
        raise ValueError(
            "mask must contain 1 or True for real samples and 0 or False for padding; got "
            f"{mask[is_invalid][0].item()}."
        )
    return mask != 0


def broadcast_mask(mask: Tensor, sample_shape: torch.Size) -> Tensor | None:
    """Return `mask` with shape `sample_shape`, or None if the shapes are incompatible."""
    if mask.shape == sample_shape[: mask.ndim]:
        trailing_axes = [1] * (len(sample_shape) - mask.ndim)
        return mask.reshape(*mask.shape, *trailing_axes).expand(sample_shape)
    if mask.ndim > 1 and sample_shape == (mask.numel(),):  # The model flattened its tokens.
        return mask.flatten()
    return None


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if it is false everywhere."""
    mask = mask.to(values.device)
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)


def _is_tracing() -> bool:
    """The compiler and `torch.func` require built-in operations, which the compiler also fuses."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def _get_accumulation_dtype(z: Tensor) -> torch.dtype:
    return torch.promote_types(z.dtype, torch.float32)


class _CopyAndSquaredNorms(torch.autograd.Function):
    """One autograd node for the copy and the norms, so that backward reads z only once."""

    @staticmethod
    def forward(
        ctx: Any, z: Tensor, clone_tensor: Callable[[Tensor], Tensor] | None
    ) -> tuple[Tensor | None, Tensor]:
        ctx.save_for_backward(z)
        ctx.set_materialize_grads(False)
        norms = torch.linalg.vector_norm(z, dim=-1, dtype=_get_accumulation_dtype(z))
        squared_norms = norms.square_()
        return None if clone_tensor is None else clone_tensor(z), squared_norms

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None]:
        copy_gradient, norm_gradient = gradients
        if norm_gradient is None:
            return copy_gradient, None
        (z,) = ctx.saved_tensors
        factor = norm_gradient.unsqueeze(-1)
        if z.dtype != torch.float16:  # λ / n_samples would underflow in float16.
            factor = factor.to(z.dtype)
        if copy_gradient is None:
            z_gradient = z * (2 * factor)
        else:
            z_gradient = copy_gradient.addcmul(z, factor, value=2)
        return z_gradient.to(z.dtype), None
