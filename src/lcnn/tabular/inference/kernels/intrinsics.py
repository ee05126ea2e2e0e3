"""The decorator of the prediction kernels, and the operations that only they need."""

from typing import Any

from llvmlite import ir
from numba import njit
from numba.core import cgutils, types
from numba.core.types.containers import NamedUniTuple
from numba.core.types.misc import CPointer
from numba.extending import intrinsic

from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import FLOAT_VECTOR, emit_address, vector_type
from lcnn.tabular.inference.kernels.layout import EMPTY_SLOT, HASH_MULTIPLIER, VALUE_BITS

# Without fast math, scalar code rounds exactly as NumPy does.
compile_exact_kernel = njit(
    error_model="numpy", fastmath=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_INTEGER_VECTOR = ir.VectorType(_INT32, LANES)


def define_record_loader(record_class: Any) -> Any:
    """Return a function of an int64 matrix and a row index, which returns a `record_class`."""
    size = len(record_class._fields)
    record_type = NamedUniTuple(types.int64, size, record_class)

    @intrinsic
    def load_record(typing_context: Any, records: Any, index: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            offset = builder.mul(arguments[1], _INT64(size))
            return builder.load(
                emit_address(builder, arguments[0], offset, ir.ArrayType(_INT64, size))
            )

        return record_type(records, types.int64), generate_code

    return load_record


def define_pointer_cast(dtype: Any) -> Any:
    """Return a function that reinterprets a pointer as one to the Numba type `dtype`."""

    @intrinsic
    def cast_pointer(typing_context: Any, pointer: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

        return CPointer(dtype)(pointer), generate_code

    return cast_pointer


view_as_int32, view_as_int64 = map(define_pointer_cast, (types.int32, types.int64))
view_as_float64 = define_pointer_cast(types.float64)


@intrinsic
def compute_sqrt(typing_context: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(FLOAT_VECTOR, [FLOAT_VECTOR])
        name = f"llvm.sqrt.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), arguments
        )

    return vector_type(vector_type), generate_code


@intrinsic
def get_exponent_field(typing_context: Any, value: Any) -> Any:
    """Return 127 + floor(log₂ x) for each positive lane x."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INTEGER_VECTOR)
        return builder.sitofp(builder.lshr(bits, _INTEGER_VECTOR(23)), FLOAT_VECTOR)

    return vector_type(vector_type), generate_code


@intrinsic
def store_products(typing_context: Any, pointer: Any, value: Any, factor: Any) -> Any:
    """Write the integers in the lanes of `value`, times `factor`, to the int32 `pointer`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factors = builder.insert_element(_INTEGER_VECTOR(None), arguments[2], _INT32(0))
        factors = builder.shuffle_vector(factors, factors, _INTEGER_VECTOR(None))
        products = builder.mul(builder.fptosi(arguments[1], _INTEGER_VECTOR), factors)
        address = emit_address(builder, arguments[0], _INT32(0), _INTEGER_VECTOR)
        builder.store(products, address, align=4)

    return types.void(pointer, vector_type, types.int32), generate_code


@intrinsic
def transpose_panel(typing_context: Any, source: Any, target: Any) -> Any:
    """Write the transpose of the `LANES` by `LANES` matrix at `source` to `target`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def emit_element(pointer: Any, row: int, column: int, length: int) -> Any:
            value_type = ir.VectorType(ir.FloatType(), length)
            return emit_address(builder, pointer, _INT32(row * LANES + column), value_type)

        def emit_shuffle(left: Any, right: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(_INT32, 8)(list(lanes)))

        # Each half of a register transposes a 4 by 4 block, so no shuffle crosses the halves.
        for row in range(0, LANES, 8):
            for column in range(0, LANES, 4):
                halves = [
                    builder.load(emit_element(arguments[0], row + i, column, 4), align=4)
                    for i in range(8)
                ]
                registers = [emit_shuffle(halves[i], halves[i + 4], range(8)) for i in range(4)]
                for _ in range(2):
                    registers = [
                        emit_shuffle(registers[i], registers[i + 2], lanes)
                        for i in range(2)
                        for lanes in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])
                    ]
                for i, register in enumerate(registers, column):
                    builder.store(register, emit_element(arguments[1], i, row, 8), align=4)

    return types.void(source, target), generate_code


@compile_exact_kernel
def find_value(slots: Any, bucket_count: int, key: int) -> int:
    """Return the value of `key` in the result of `build_hash_index`, or 0 if it is absent."""
    index = (key * HASH_MULTIPLIER >> 32 & 0xFFFFFFFF) * bucket_count >> 32
    while (slots[index] >> VALUE_BITS != key) & (slots[index] != EMPTY_SLOT):
        index += 1
    return slots[index] & (1 << VALUE_BITS) - 1


@intrinsic
def get_address(typing_context: Any, pointer: Any) -> Any:
    """Return `pointer` as an integer."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], _INT64)

    return types.int64(pointer), generate_code
