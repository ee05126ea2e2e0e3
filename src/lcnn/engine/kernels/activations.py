"""The activation functions with their derivatives, on vectors."""

import math

from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.native.vectors import Vector, clip_vector, select_if_less, shift_into_exponent

# The indices of `lcnn.engine.network.ACTIVATIONS`.
RELU, TANH, LOGISTIC, SILU = range(4)

# exp(-20) is negligible beside 1, and a product of a few such values is still not denormal.
MAX_EXPONENT = 20.0
_LOG_2 = math.log(2)
# Adding this rounds a float32 to an integer.
_ROUNDING_OFFSET = 2.0**23 + 127


@compile_kernel
def approximate_exp(x: Vector) -> Vector:
    """Return eˣ to about six digits."""
    x = clip_vector(x, -MAX_EXPONENT, MAX_EXPONENT)
    # eˣ = 2ᵏ·eʳ with |r| ≤ ln(2)/2. 2ᵏ is built from exponent bits, and eʳ is a Taylor series.
    offset_k = x * (1 / _LOG_2) + _ROUNDING_OFFSET
    r = x - (offset_k - _ROUNDING_OFFSET) * _LOG_2
    series = 1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    return series * shift_into_exponent(offset_k)


@compile_kernel
def compute_activation(activation: int, z: Vector) -> tuple[Vector, Vector]:
    """Return f(z) and f′(z)."""
    if activation == RELU:
        derivative = select_if_less(0.0, z, 1.0, 0.0)
        return z * derivative, derivative
    logistic = 1.0 / (1.0 + approximate_exp(z * (-2.0 if activation == TANH else -1.0)))
    if activation == TANH:
        output = 2.0 * logistic - 1.0
        return output, 1.0 - output * output
    if activation == LOGISTIC:
        return logistic, logistic * (1.0 - logistic)
    output = z * logistic
    return output, logistic + output * (1.0 - logistic)
