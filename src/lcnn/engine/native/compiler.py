"""The subprocess that compiles a module's `ENTRY_POINTS`, and writes them to standard output.

The result is one line of JSON, with each function's parameter and return types, and then the
object code. By default Numba optimizes each function again inside each of its callers. Here it only
translates, with `NUMBA_OPT=0`, and LLVM optimizes the linked module once.
"""

import gc
import json
import os
import sys
from importlib import import_module
from typing import Any, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import types
from numba.core.types.containers import BaseTuple, NamedTuple, Tuple
from numba.core.types.misc import CPointer

from lcnn.engine.native.target import OUTPUT_MARKER, create_target_machine


def convert_annotation(annotation: Any) -> types.Type:
    """Return the Numba type of a scalar, an `NDArray[dtype]` or a named tuple of those."""
    if hasattr(annotation, "_fields"):
        field_types = map(convert_annotation, get_type_hints(annotation).values())
        return NamedTuple(list(field_types), annotation)
    if type_arguments := get_args(annotation):
        return CPointer(convert_annotation(type_arguments[0]))
    return types.none if annotation is type(None) else numba.from_dtype(np.dtype(annotation))


def list_machine_types(numba_type: types.Type) -> list[str]:
    """Return the scalars and pointers that a value is passed as, such as ["int64", "float32*"]."""
    if isinstance(numba_type, BaseTuple):
        return [name for field_type in numba_type for name in list_machine_types(field_type)]
    return [str(numba_type)]


def compile_module(module_name: str) -> bytes:
    """Return the signatures and the object code of the module's entry points."""
    signatures, module = {}, llvm.parse_assembly("")
    for kernel in import_module(module_name).ENTRY_POINTS:
        annotations = get_type_hints(kernel.py_func)
        *parameter_types, return_type = map(convert_annotation, annotations.values())
        kernel.compile(return_type(*parameter_types))
        [result] = kernel.overloads.values()
        module.link_in(llvm.parse_assembly(result.library.get_llvm_str()))
        module.get_function(result.fndesc.mangled_name).name = kernel.__name__
        signatures[kernel.__name__] = list_machine_types(Tuple([*parameter_types, return_type]))
    for symbol in [*module.functions, *module.global_variables]:
        if not symbol.is_declaration and symbol.name not in signatures:
            symbol.linkage = "internal"

    machine = create_target_machine()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
    pass_builder = llvm.create_pass_builder(machine, options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    return json.dumps(signatures).encode() + b"\n" + machine.emit_object(module)


def main() -> None:
    """Compile the module that the command line names."""
    # The process is short, and nearly everything that it allocates stays in use.
    gc.disable()
    # Numba would import SciPy's BLAS, which is optional and which no kernel calls.
    sys.modules["scipy.linalg.cython_blas"] = None  # type: ignore[assignment]
    sys.stdout.buffer.write(OUTPUT_MARKER + compile_module(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # Deallocating Numba's objects is slow.


if __name__ == "__main__":
    main()
