"""The loss functions and their gradients. Each vector holds one output or class of `LANES` rows."""

import math

import numpy as np

from lcnn.engine.kernels.activations import TANH, approximate_exp, compute_activation
from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import (
    Vector,
    broadcast_scalar,
    load_vector,
    select_if_less,
    store_vector,
)


@compile_kernel
def differentiate_log_loss(
    z: np.ndarray, targets: np.ndarray, n_classes: int, needs_losses: bool
) -> Vector:
    """Overwrite `targets` with softmax(`z`) - `targets`, and `z` with intermediate values.

    The result is each row's loss if `needs_losses` is true.
    """
    maxima = load_vector(z, 0)
    sums = losses = broadcast_scalar(0.0)
    for k in range(n_classes):
        logits = load_vector(z, k * LANES)
        maxima = select_if_less(maxima, logits, logits, maxima)
    for k in range(n_classes):
        shifted = load_vector(z, k * LANES) - maxima
        losses -= load_vector(targets, k * LANES) * shifted
        exponentials = approximate_exp(shifted)
        store_vector(z, k * LANES, exponentials)
        sums += exponentials
    scales = 1.0 / sums
    for k in range(n_classes):
        probabilities = load_vector(z, k * LANES) * scales
        store_vector(targets, k * LANES, probabilities - load_vector(targets, k * LANES))
    if needs_losses:
        store_vector(z, 0, sums)
        for lane in range(LANES):
            z[lane] = math.log(z[lane])
        losses += load_vector(z, 0)
    return losses


@compile_kernel
def differentiate_squared_loss(
    z: np.ndarray, targets: np.ndarray, n_classes: int, n_outputs: int
) -> Vector:
    """Overwrite `targets` with the derivative of ½(tanh `z` - y)², and return each row's loss.

    y = 2·`targets` - 1 is ±1 for hard labels. A single output represents the last class.
    """
    losses = broadcast_scalar(0.0)
    for k in range(n_outputs):
        output, derivative = compute_activation(np.int64(TANH), load_vector(z, k * LANES))
        residual = output - (2.0 * load_vector(targets, (n_classes - n_outputs + k) * LANES) - 1.0)
        losses += 0.5 * residual * residual
        store_vector(targets, k * LANES, residual * derivative)
    return losses
