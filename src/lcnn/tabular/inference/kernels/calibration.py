"""`Calibration.compute_probabilities` for a panel of rows, and the functions that it needs."""

import math
from typing import Any

from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import (
    Vector,
    broadcast_scalar,
    clip_vector,
    compute_magnitude,
    load_vector,
    select_if_less,
    shift_into_exponent,
    store_vector,
)
from lcnn.tabular.inference.kernels.intrinsics import (
    compile_exact_kernel,
    compute_sqrt,
    get_exponent_field,
)
from lcnn.tabular.inference.kernels.layout import MemberRecord
from lcnn.theory.calibration import MAX_TANH_LOGIT, MIN_PROBABILITY

_LOG_2, _SQRT_2 = math.log(2), math.sqrt(2)
# exp(-40) is negligible beside `MIN_PROBABILITY`, and its products are not denormal.
_MAX_EXPONENT = 40.0
# Adding this rounds a float32 to an integer, as `shift_into_exponent` expects.
_ROUNDING_OFFSET = 2.0**23 + 127
# The square of this fits in float32.
_MAX_ASINH_INPUT = 1e18


@compile_exact_kernel
def compute_exp(x: Vector) -> Vector:
    """Return eˣ to float32 precision, which training's `approximate_exp` does not reach."""
    x = clip_vector(x, -_MAX_EXPONENT, _MAX_EXPONENT)
    offset_k = x * (1 / _LOG_2) + _ROUNDING_OFFSET
    r = x - (offset_k - _ROUNDING_OFFSET) * _LOG_2
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return (1.0 + r * (1.0 + r * (0.5 + r * tail))) * shift_into_exponent(offset_k)


@compile_exact_kernel
def compute_log(x: Vector) -> Vector:
    """Return ln x for positive x = 2ᵏ·m, with a series for ln m = 2 artanh((m - 1) / (m + 1))."""
    k = get_exponent_field(x * _SQRT_2) - 127.0
    m = x * shift_into_exponent(_ROUNDING_OFFSET - k)
    ratio = (m - 1.0) / (m + 1.0)
    square = ratio * ratio
    return k * _LOG_2 + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@compile_exact_kernel
def calibrate_panel(
    member: MemberRecord, constants: Any, class_count: int, z: Any, buffer: Any
) -> None:
    """Replace the logits `z`, a vector for each class, with probabilities."""
    linear, inverse, penalty, floor_scale = constants[1], constants[2], constants[3], constants[4]
    mean = total = broadcast_scalar(0.0)
    if not member.has_squared_loss:
        largest = load_vector(z, 0)
        for k in range(class_count):
            logits = load_vector(z, k * LANES)
            mean += logits * (1 / class_count)
            largest = select_if_less(largest, logits, logits, largest)
        for k in range(class_count if inverse else 0):
            exponentials = compute_exp(load_vector(z, k * LANES) - largest)
            store_vector(buffer, k * LANES, exponentials)
            total += exponentials

    largest = broadcast_scalar(-math.inf)
    for k in range(class_count):
        logits = load_vector(z, k * LANES) - mean
        scores = logits * linear + constants[5 + k]
        if inverse:
            if member.has_squared_loss:
                logits = clip_vector(logits, -MAX_TANH_LOGIT, MAX_TANH_LOGIT)
                odds = compute_exp(logits * 2.0)
                q = odds / (odds + 1.0)
                logits *= (odds + 2.0 + 1.0 / odds) * 0.125  # cosh²z / 2
            else:
                q = load_vector(buffer, k * LANES) / total
            q = (q + logits * penalty) * floor_scale
            magnitude = clip_vector(compute_magnitude(q), 0.0, _MAX_ASINH_INPUT)
            asinh = compute_log(compute_sqrt(magnitude * magnitude + 1.0) + magnitude)
            scores += asinh * select_if_less(q, 0.0, -inverse, inverse)
        store_vector(z, k * LANES, scores)
        largest = select_if_less(largest, scores, scores, largest)

    total = broadcast_scalar(0.0)
    for k in range(class_count):
        exponentials = compute_exp(load_vector(z, k * LANES) - largest) + MIN_PROBABILITY
        store_vector(z, k * LANES, exponentials)
        total += exponentials
    total = 1.0 / total
    for k in range(class_count):
        store_vector(z, k * LANES, load_vector(z, k * LANES) * total)
