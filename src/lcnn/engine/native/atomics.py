"""Atomic operations on int64 values, with acquire and release ordering."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic


@intrinsic
def load_atomically(typing_context: Any, pointer: Any) -> Any:
    """Return `pointer[0]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", align=8)

    return types.int64(pointer), generate_code


@intrinsic
def add_atomically(typing_context: Any, pointer: Any, increment: Any) -> Any:
    """Add `increment` to `pointer[0]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", *arguments, "acq_rel")

    return types.void(pointer, types.int64), generate_code


@intrinsic
def compare_and_swap(typing_context: Any, pointer: Any, expected: Any, replacement: Any) -> Any:
    """Write `replacement` to `pointer[0]` if that equals `expected`, and return whether it did."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*arguments, "acq_rel", "acquire"), 1)

    return types.boolean(pointer, types.int64, types.int64), generate_code
