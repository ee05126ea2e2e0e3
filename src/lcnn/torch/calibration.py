"""A module that converts a penalized model's logits to calibrated probabilities."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER, validate_parameter
from lcnn.theory.calibration import MIN_PROBABILITY, Calibration


class CalibratedSoftmax(nn.Module):
    """A calibrated replacement for softmax, as returned by `calibrate`.

    It computes `Calibration.compute_probabilities` for the log loss, using only operations that
    every device and exporter supports. Logits of shape (..., n_classes) give probabilities of the
    same shape.

    Parameters
    ----------
    calibration : Calibration
        The coefficients of the calibration.
    n_classes : int
        The number of classes.
    single_logit : bool, default=False
        Whether the input is one logit per sample, so that the module replaces a sigmoid.
    """

    offsets: Tensor

    def __init__(
        self, calibration: Calibration, n_classes: int, single_logit: bool = False
    ) -> None:
        super().__init__()
        self.calibration = calibration
        self.single_logit = single_logit
        self.floor_width = calibration.compute_floor_width(n_classes)
        self.register_buffer("offsets", torch.tensor(calibration.offsets or [0.0] * n_classes))

    def forward(self, logits: Tensor) -> Tensor:
        """Return the probabilities for `logits`."""
        z = _expand_single_logit(logits) if self.single_logit else logits
        z = z.float() - z.float().mean(-1, keepdim=True)
        inverse = (z.softmax(-1) + self.calibration.penalty * z) / self.floor_width
        # asinh, written out because the ONNX exporter may not support it.
        log_inverse = inverse.sign() * ((inverse * inverse + 1).sqrt() + inverse.abs()).log()
        scores = self.calibration.linear * z + self.calibration.inverse * log_inverse
        probabilities = (scores + self.offsets.to(z.device)).softmax(-1).clamp(min=MIN_PROBABILITY)
        return probabilities[..., 1] if self.single_logit else probabilities


def calibrate(logits: Any, labels: Any, strength: float) -> CalibratedSoftmax:
    """Fit a module to use instead of softmax, whose probabilities the penalty flattens.

    Parameters
    ----------
    logits : Tensor of shape (n_samples, n_classes)
        The trained model's logits on held-out samples. For one logit per sample, of shape
        (n_samples,) or (n_samples, 1), the module replaces the sigmoid.
    labels : Tensor of shape (n_samples,)
        The class indices of those samples.
    strength : float
        The λ that was applied to the logits during training.

    Returns
    -------
    CalibratedSoftmax
        A module that maps logits to probabilities of the same shape.

    Raises
    ------
    ValueError
        If the shapes do not match, a logit is not finite, a label is not a class index, or
        `strength` is negative.
    """
    validate_parameter("strength", strength, NON_NEGATIVE_NUMBER)
    z, y = (torch.as_tensor(values).detach().cpu().double() for values in (logits, labels))
    if single_logit := z.ndim == 1 or z.shape[1:] == (1,):
        # The pair (-z/2, z/2) has half the squared norm of z.
        z, y, strength = _expand_single_logit(z.flatten()), y.flatten(), 2 * strength
    if z.ndim != 2 or y.shape != z.shape[:1] or not len(y):
        raise ValueError(
            "logits must have shape (n_samples, n_classes) and labels shape (n_samples,), with "
            f"n_samples >= 1; got {tuple(z.shape)} and {tuple(y.shape)}."
        )
    if not (is_finite := z.isfinite()).all():
        raise ValueError(f"logits must be finite; got {z[~is_finite][0].item()}.")
    n_classes = z.shape[1]
    if not (is_valid := np.isin(y.numpy(), range(n_classes))).all():
        raise ValueError(
            f"labels must be class indices from 0 to {n_classes - 1}; got "
            f"{y.numpy()[~is_valid][0]:g}."
        )
    calibration = Calibration(float(strength)).fit(z.numpy(), y.long().numpy())
    return CalibratedSoftmax(calibration, n_classes, single_logit)


def _expand_single_logit(logit: Tensor) -> Tensor:
    """Return the two centered class logits whose difference is `logit`."""
    return torch.stack([-logit, logit], -1) / 2
