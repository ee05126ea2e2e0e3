"""Compiled functions: their disk cache, their loading, and calls to them through ctypes.

Importing Numba and loading its own cache takes longer than a search on a small table. llvmlite
alone loads the object code in a few milliseconds. A call releases the GIL.
"""

import ctypes
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from lcnn.common.atomic_write import write_atomically
from lcnn.engine.native.target import OUTPUT_MARKER, create_target_machine, describe_target

COMPILATION_NOTICE = "Compiling the engine (first use only)..."

_ENGINE_DIRECTORY = Path(__file__).parents[1]
_IMPORTED_MODULE = re.compile(rb"^from ([\w.]+) import", re.MULTILINE)
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SCALAR_TYPES: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "int64": ctypes.c_int64,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
}


class NativeFunction:
    """A compiled function. It receives each array as a pointer, and checks no bounds."""

    def __init__(self, engine: llvm.ExecutionEngine, name: str, type_names: list[str]) -> None:
        self._engine = engine  # It owns the executable memory.
        *parameter_types, return_type = type_names
        self._result_type = _SCALAR_TYPES.get(return_type, ctypes.c_void_p)
        self._array_dtypes = [
            np.dtype(key[:-1]) if key.endswith("*") else None for key in parameter_types
        ]
        # Numba's calling convention starts with pointers to the result and to an exception.
        argument_types = [
            _SCALAR_TYPES.get(key, ctypes.c_void_p) for key in ("*", "*", *parameter_types)
        ]
        address = engine.get_function_address(name)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int, *argument_types)(address)

    def __call__(self, *arguments: Any) -> Any:
        """Call the function with scalars and arrays. Only `bind` takes named tuples."""
        return self._call_converted(
            map(_convert_argument, arguments, self._array_dtypes, strict=True)
        )

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """Check and convert the leading `arguments` once, and return a function of the others."""
        values = list(_flatten_tuples(arguments))
        converted = list(map(_convert_argument, values, self._array_dtypes, strict=False))

        def call_function(*later_arguments: Any) -> Any:
            dtypes = self._array_dtypes[len(values) :]  # `values` keeps the arrays allocated.
            later_values = map(_convert_argument, later_arguments, dtypes, strict=True)
            return self._call_converted([*converted, *later_values])

        return call_function

    def _call_converted(self, arguments: Iterable[Any]) -> Any:
        result, exception = self._result_type(), ctypes.c_void_p()
        if self._function(ctypes.byref(result), ctypes.byref(exception), *arguments):
            raise RuntimeError("A compiled kernel raised an exception.")
        return result.value


class NativeLibrary:
    """The `ENTRY_POINTS` of a module of kernels, which only the compiler's process imports."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name
        self._lock = threading.Lock()
        self._functions: dict[str, NativeFunction] = {}

    def get_function(self, name: str) -> NativeFunction:
        """Return the entry point `name`."""
        self.load()
        return self._functions[name]

    def load(self) -> None:
        """Load the object code, compiling it first if it is not in the cache."""
        if self._functions:
            return
        with self._lock:
            if self._functions:
                return
            header, object_code = (self._read_cache() or self._compile()).split(b"\n", 1)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            engine.finalize_object()
            self._functions = {
                name: NativeFunction(engine, name, type_names)
                for name, type_names in json.loads(header).items()
            }

    def needs_compilation(self) -> bool:
        """Return whether `load` would have to run the compiler, or wait for it."""
        return not self._functions and self._read_cache() is None

    @cached_property
    def _cache_paths(self) -> list[Path]:
        """The cache files in order of preference. The name identifies the source and the host."""
        spec = find_spec(self._module_name)
        assert spec is not None and spec.origin is not None
        package_directory = Path(spec.origin).parent
        import_root = Path(spec.origin).parents[self._module_name.count(".")]
        sources = _read_sources(package_directory, import_root)
        digest = hashlib.sha256(describe_target().encode() + sources).hexdigest()[:16]
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        directories = [package_directory / "__pycache__", Path(user_cache, "lcnn")]
        if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
            directories = [Path(configured_directory).absolute()]
        file_name = f"{self._module_name}-{digest}.bin"
        # Without a home directory, "~" is not expanded.
        return [directory / file_name for directory in directories if directory.is_absolute()]

    def _read_cache(self) -> bytes | None:
        for path in self._cache_paths:
            with suppress(OSError):
                content = path.read_bytes()
                checksum, output = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
                if hashlib.sha256(output).digest() == checksum:
                    return output
        return None

    def _compile(self) -> bytes:
        """Return the compiler's output, and cache it if a directory is writable."""
        if not (output := _run_compiler_process(self._module_name)):
            # This is slower, but needs no interpreter to start, and raises any compilation error.
            from lcnn.engine.native.compiler import compile_module

            output = compile_module(self._module_name)
        for path in self._cache_paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(hashlib.sha256(output).digest() + output)
                break
        return output


def load_libraries(*libraries: NativeLibrary) -> None:
    """Load `libraries`. Those that are not cached compile in parallel, with a terminal spinner."""
    if uncached := [library for library in libraries if library.needs_compilation()]:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        console = Console(stderr=True, force_jupyter=False)
        spinner = Spinner("line", COMPILATION_NOTICE)
        display = Live(spinner, console=console, transient=True, redirect_stdout=False)
        with display, ThreadPoolExecutor(len(uncached)) as pool:
            list(pool.map(NativeLibrary.load, uncached))
    for library in libraries:
        library.load()


def _read_sources(package_directory: Path, import_root: Path) -> bytes:
    """Return the source of the kernels, and of the modules whose constants they compile in."""
    paths = {*package_directory.glob("*.py"), *_ENGINE_DIRECTORY.glob("*/*.py")}
    sources = b"".join(path.read_bytes() for path in sorted(paths))
    module_names = set(map(bytes.decode, _IMPORTED_MODULE.findall(sources)))
    imported_paths = {import_root / f"{name.replace('.', '/')}.py" for name in module_names} - paths
    return sources + b"".join(path.read_bytes() for path in sorted(imported_paths) if path.exists())


def _run_compiler_process(module_name: str) -> bytes:
    """Return the compiler's output, or b"" if it fails, as when Python is embedded in a server."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return b""
    # The user's Numba settings, such as NUMBA_DISABLE_JIT, are meant for the user's code.
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-m", "lcnn.engine.native.compiler", module_name]
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False
        )
    except OSError:
        return b""
    if process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return b"" if process.returncode else process.stdout.partition(OUTPUT_MARKER)[2]


def _flatten_tuples(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flatten_tuples(value)
        else:
            yield value


def _convert_argument(value: Any, array_dtype: np.dtype | None) -> Any:
    """Return an array's address. A scalar, whose `array_dtype` is None, is returned unchanged."""
    if array_dtype is None:
        return value
    if value.dtype != array_dtype or not value.flags.c_contiguous:
        raise TypeError(
            f"A kernel needs a C-contiguous {array_dtype} array; got the dtype {value.dtype} and "
            f"the strides {value.strides}."
        )
    return value.ctypes.data
