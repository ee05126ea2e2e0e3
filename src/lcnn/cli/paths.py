"""The input tables and output paths that several commands share."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from lcnn.data.io.file_metadata import TrainingFileMetadata

if TYPE_CHECKING:
    from lcnn.data.io.prediction_data import PredictionData
    from lcnn.data.io.read_options import ReadOptions

_STANDARD_STREAM = "-"


def get_training_metadata(model: Any) -> TrainingFileMetadata:
    """Return `model.metadata_`, or an empty dict if the model was fitted in Python."""
    return getattr(model, "metadata_", TrainingFileMetadata())


def open_table_for_model(
    data_path: str, model: Any, read_options: ReadOptions, target: str | None = None
) -> AbstractContextManager[PredictionData]:
    """Open the table at `data_path` with the schema and metadata that `model` stores."""
    from lcnn.data.io.prediction_data import open_prediction_data

    metadata = get_training_metadata(model)
    return open_prediction_data(
        data_path, model.schema_, metadata, read_options, target, model.training_summary_
    )


def check_output_path(output_path: Path, *input_paths: str | Path) -> None:
    """Raise if `output_path` is not writable or is one of `input_paths`, so commands fail early.

    An input may be a file, a directory of input files, or "-" for standard input.
    """
    if str(output_path) == _STANDARD_STREAM:
        raise ValueError("This command cannot write to standard output. Give -o a file path.")
    if output_path.is_file() and (
        _is_input(output_path.stat(), input_paths)
        or (_STANDARD_STREAM in input_paths and _is_piped_to_stdin(output_path))
    ):
        raise ValueError(
            f"The output path {output_path} would overwrite an input file. Choose another path."
        )
    output_directory = output_path.resolve().parent
    if output_path.is_dir():
        raise OSError(errno.EISDIR, "Is a directory; give a file path", str(output_path))
    if output_path.exists() and not output_path.is_file():
        return  # A device or named pipe, which is written in place.
    if not output_directory.is_dir():
        raise OSError(errno.ENOENT, "No such directory", str(output_path.parent))
    is_read_only = output_path.exists() and not os.access(output_path, os.W_OK)
    if is_read_only or not os.access(output_directory, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(output_path))


def check_csv_output(output_path: Path | None, *input_paths: str | Path) -> None:
    """Apply `check_output_path` to an output that is standard output if it is None or "-"."""
    if output_path is not None and str(output_path) != _STANDARD_STREAM:
        check_output_path(output_path, *input_paths)
    elif (status := _stat_stream(sys.stdout)) and _is_input(status, input_paths):
        raise ValueError("Standard output is redirected to an input file. Choose another path.")


def _is_input(status: os.stat_result, input_paths: Iterable[str | Path]) -> bool:
    """Return whether `status` is that of a regular input file, under any name or link."""
    return stat.S_ISREG(status.st_mode) and any(
        os.path.samestat(status, input_status) for input_status in _stat_inputs(input_paths)
    )


def _stat_inputs(input_paths: Iterable[str | Path]) -> Iterator[os.stat_result]:
    for input_path in input_paths:
        if input_path != _STANDARD_STREAM:
            paths = Path(input_path).rglob("*") if Path(input_path).is_dir() else [Path(input_path)]
            yield from (path.stat() for path in paths if path.is_file())
        elif status := _stat_stream(sys.stdin):
            yield status


def _stat_stream(stream: IO[str]) -> os.stat_result | None:
    try:
        return os.fstat(stream.fileno())
    except OSError:  # An in-memory stream has no file descriptor.
        return None


def _is_piped_to_stdin(path: Path) -> bool:
    """Compare the first bytes of a pipe, which has no inode to compare, with those of `path`."""
    status = _stat_stream(sys.stdin)
    if status is None or not stat.S_ISFIFO(status.st_mode):
        return False
    prefix = cast(io.BufferedReader, sys.stdin.buffer).peek()
    with path.open("rb") as file:
        return b"\n" in prefix and file.read(len(prefix)) == prefix
