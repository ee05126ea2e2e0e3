"""Numba extensions for the kernels: a SIMD vector of float32 values, and pointer arithmetic.

LLVM splits a vector into as many registers as the processor needs. Explicit vectors compile faster
than automatically vectorized loops, and have no scalar remainder loop that rounds differently.
Every operation also accepts a scalar in place of a vector, and broadcasts it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import CPointer
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lcnn.engine.kernels.state import LANES

type Vector = Any

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(32), LANES)


class VectorType(types.Type):
    """The Numba type of a vector."""


vector_type = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with the float32 `scalar` in every lane."""
    vector = builder.insert_element(FLOAT_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _INTEGER_VECTOR(None))


def emit_address(builder: Any, pointer: Any, offset: Any, value_type: Any = FLOAT_VECTOR) -> Any:
    """Emit `pointer + offset` as a pointer to `value_type`."""
    return builder.bitcast(builder.gep(pointer, [offset]), value_type.as_pointer())


def _emit_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == vector_type:
        return value
    return emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _wrap_emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a Numba implementation that calls `emit(builder, *vectors)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed_arguments = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_emit_vector(context, builder, *pair) for pair in typed_arguments))

    return generate_code


def _define_operator(instruction: str, *functions: Any) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return vector_type if vector_type in (left, right) else None

    generate_code = _wrap_emitter(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])
    )
    for function in functions:
        type_callable(function)(lambda context: infer_type)
        lower_builtin(function, VectorType, VectorType)(generate_code)
        lower_builtin(function, VectorType, types.Number)(generate_code)
        lower_builtin(function, types.Number, VectorType)(generate_code)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


@type_callable(operator.add)
def _infer_pointer_sum_type(context: Any) -> Any:
    return lambda pointer, offset: pointer if isinstance(pointer, CPointer) else None


@lower_builtin(operator.add, CPointer, types.Integer)
def _add_to_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


@intrinsic
def load_vector(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Return the `LANES` values from `pointer[offset]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(emit_address(builder, *arguments), align=4)

    return vector_type(pointer, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, pointer: Any, offset: Any, value: Any) -> Any:
    """Write `value` to the `LANES` values from `pointer[offset]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _emit_vector(context, builder, arguments[2], value)
        builder.store(vector, emit_address(builder, *arguments[:2]), align=4)

    return types.void(pointer, types.intp, value), generate_code


@intrinsic
def prefetch_line(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Start loading the cache line of `pointer[offset]`. An invalid address is ignored."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = emit_address(builder, arguments[0], arguments[1], ir.IntType(8))
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # Read data into every level.

    return types.void(pointer, types.intp), generate_code


@intrinsic
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return vector_type(value), _wrap_emitter(lambda builder, vector: vector)


@intrinsic
def select_if_less(typing_context: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less` in the lanes where `left < right`, and `otherwise` in the others."""

    def emit(builder: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), if_less, otherwise)

    return vector_type(left, right, if_less, otherwise), _wrap_emitter(emit)


@intrinsic
def clip_vector(typing_context: Any, value: Any, lower_bound: Any, upper_bound: Any) -> Any:
    """Return `value` limited to the bounds. A NaN remains a NaN."""

    def emit(builder: Any, value: Any, lower_bound: Any, upper_bound: Any) -> Any:
        value = builder.select(builder.fcmp_ordered("<", value, lower_bound), lower_bound, value)
        return builder.select(builder.fcmp_ordered(">", value, upper_bound), upper_bound, value)

    return vector_type(value, lower_bound, upper_bound), _wrap_emitter(emit)


def _transform_bits(transform: Callable[[Any, Any], Any]) -> Any:
    """Return the signature and implementation of a function of each lane's int32 bits."""

    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, _INTEGER_VECTOR)
        return builder.bitcast(transform(builder, bits), FLOAT_VECTOR)

    return vector_type(vector_type), _wrap_emitter(emit)


@intrinsic
def compute_magnitude(typing_context: Any, value: Any) -> Any:
    """Return the absolute values."""
    return _transform_bits(lambda builder, bits: builder.and_(bits, _INTEGER_VECTOR(2**31 - 1)))


@intrinsic
def shift_into_exponent(typing_context: Any, value: Any) -> Any:
    """Return 2ᵏ, given the integer 2²³ + 127 + k, whose lowest bits are the exponent field."""
    return _transform_bits(lambda builder, bits: builder.shl(bits, _INTEGER_VECTOR(23)))


@intrinsic
def estimate_inverse_sqrt(typing_context: Any, value: Any) -> Any:
    """Return 1 / √`value` within 4%. A float's bits are nearly linear in its logarithm."""
    intercept = _INTEGER_VECTOR(round(1.5 * (127 - 0.045) * 2**23))
    return _transform_bits(
        lambda builder, bits: builder.sub(intercept, builder.lshr(bits, _INTEGER_VECTOR(1)))
    )


@intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(builder: Any, value: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), FLOAT_VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [ir.FloatType()(-0.0), value], fastmath=["reassoc"])

    return types.float32(vector_type), _wrap_emitter(emit)


@intrinsic
def get_first_lane(typing_context: Any, value: Any) -> Any:
    """Return the value in lane 0."""
    generate_code = _wrap_emitter(
        lambda builder, vector: builder.extract_element(vector, ir.IntType(32)(0))
    )
    return types.float32(vector_type), generate_code
