import subprocess

import numpy as np
import pytest

from lcnn.engine.native.library import NativeLibrary
from lcnn.engine.native.target import OUTPUT_MARKER

SOURCE = """
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcnn.engine.kernels.jit import compile_kernel


class Line(NamedTuple):
    slope: np.float32
    intercept: float


@compile_kernel
def evaluate_line(line: Line, values: NDArray[np.int32], index: int) -> float:
    return line.slope * values[index] + line.intercept


ENTRY_POINTS = [evaluate_line]
"""
VALUES = np.int32([1, 2, 3])


@pytest.fixture(scope="module")
def compiler_process(tmp_path_factory):
    """Compile `SOURCE` once, and return the finished process."""
    directory = tmp_path_factory.mktemp("kernels")
    (directory / "line_kernel.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        patch.setenv("NUMBA_DISABLE_JIT", "1")  # The compiler must ignore the user's settings.
        patch.setenv("NUMBA_CACHE_DIR", str(directory / "cache"))
        NativeLibrary("line_kernel").load()
    [cache_path] = (directory / "cache").iterdir()
    return subprocess.CompletedProcess(
        [], 0, b"banner" + OUTPUT_MARKER + cache_path.read_bytes()[32:]
    )


@pytest.fixture
def compiler_calls(compiler_process, tmp_path, monkeypatch):
    """Replace the compiler with its stored result, and return the list of its calls."""
    calls = []
    (tmp_path / "line_kernel.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: calls.append(1) or compiler_process)
    return calls


def load_line_function():
    return NativeLibrary("line_kernel").get_function("evaluate_line").bind((np.float32(2), 0.5))


def test_cache_is_reused_until_source_changes(compiler_calls, tmp_path):
    assert NativeLibrary("line_kernel").needs_compilation()
    assert load_line_function()(VALUES, 2) == 6.5
    assert not NativeLibrary("line_kernel").needs_compilation()
    assert load_line_function()(VALUES, 0) == 2.5
    assert len(compiler_calls) == 1
    (tmp_path / "line_kernel.py").write_text(SOURCE + "\n")
    assert NativeLibrary("line_kernel").needs_compilation()


def test_cache_is_invalidated_when_imported_constant_changes(compiler_calls, tmp_path):
    (tmp_path / "line_kernel.py").write_text(SOURCE + "from settings.limits import LIMIT\n")
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/limits.py").write_text("LIMIT = 1")
    load_line_function()
    assert not NativeLibrary("line_kernel").needs_compilation()
    (tmp_path / "settings/limits.py").write_text("LIMIT = 2")
    assert NativeLibrary("line_kernel").needs_compilation()


def test_truncated_cache_file_is_replaced(compiler_calls, tmp_path):
    load_line_function()
    [cache_path] = tmp_path.rglob("*.bin")
    cache_path.write_bytes(cache_path.read_bytes()[:-100])
    assert load_line_function()(VALUES, 2) == load_line_function()(VALUES, 2) == 6.5
    assert len(compiler_calls) == 2


def test_unwritable_cache_directories_are_skipped(compiler_calls, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()
    assert load_line_function()(VALUES, 2) == 6.5
    assert [path.parent for path in tmp_path.rglob("*.bin")] == [tmp_path / "user/lcnn"]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "__pycache__/cache"))
    assert load_line_function()(VALUES, 2) == 6.5


@pytest.mark.parametrize("values", [VALUES.astype(np.int64), VALUES[::2]])
def test_array_with_wrong_dtype_or_strides_is_rejected(compiler_calls, values):
    with pytest.raises(TypeError, match="C-contiguous int32"):
        load_line_function()(values, 0)


@pytest.mark.parametrize("exit_status", [0, 1])
def test_library_compiles_in_process_if_subprocess_gives_no_result(
    compiler_calls, monkeypatch, exit_status
):
    failure = subprocess.CompletedProcess([], exit_status, b"Usage: server [OPTIONS]")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failure)
    assert load_line_function()(VALUES, 2) == 6.5
