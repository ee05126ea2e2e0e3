"""The LIBSVM format: on each line a label, then `index:value` for each nonzero feature."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.lazy_modules import sparse
from lcnn.data.frame import Frame
from lcnn.data.io import limits
from lcnn.data.io.read_options import TableStream
from lcnn.data.io.streams import LineReader

FORMAT_NAME = "LIBSVM"
TARGET_NAME = "target"
_NUMBER = r"[+-]?(?:[\d.]++(?:[eE][+-]?\d++)?+|(?i:nan|inf))"
LIBSVM_SIGNATURE = re.compile(
    rf"(?:[ \t]*+(?:#.*+|{_NUMBER}[ \t]*+(?:#.*+)?+)?+\n)*+"
    rf"[ \t]*+{_NUMBER}(?:[ \t]++(?:qid|\d++):{_NUMBER})++[ \t]*+(?:#.*+)?\n"
)


def open_libsvm(lines: LineReader) -> TableStream:
    """Return a stream of chunks, each with a label column and a sparse feature matrix.

    A matrix spans index 0 to its chunk's largest index; `align_features` sets a common range.
    """

    def read_chunks() -> Iterator[Frame]:
        while text := lines.read_block().decode():
            first_line_number = lines.line_number - text.count("\n") + 1
            matrix, labels = _parse_lines(text, first_line_number)
            if matrix.shape[1] > limits.MAX_SPARSE_COLUMNS:
                raise DataError(
                    f"The file has the feature index {matrix.shape[1] - 1:,}; the limit is "
                    f"{limits.MAX_SPARSE_COLUMNS:,}."
                )
            if len(labels):
                yield Frame.from_columns([TARGET_NAME], [pa.array(labels)], matrix=matrix)

    return TableStream([TARGET_NAME], read_chunks(), FORMAT_NAME)


def detect_first_index(frame: Frame) -> int:
    """Return the index of the first feature: 0 if `frame` uses that index, otherwise 1."""
    return 0 if frame.matrix is not None and (frame.matrix.indices == 0).any() else 1


def align_features(frame: Frame, first_index: int, feature_count: int | None = None) -> Frame:
    """Restrict or pad `frame.matrix` to `feature_count` features, starting at `first_index`.

    Later features are dropped, because the model has no weights for them.
    """
    if frame.matrix is None:
        return frame
    if first_index > detect_first_index(frame):
        raise DataError("The file's feature indices start at 0, but the model's start at 1.")
    matrix = frame.matrix[:, first_index:]
    if feature_count is not None:
        matrix.resize(frame.row_count, feature_count)
    return replace(frame, matrix=matrix)


def stack_matrices(matrices: list[sparse.csr_array]) -> sparse.csr_array:
    """Stack `matrices` vertically, after padding each in place to the largest column count."""
    column_count = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], column_count)
    return sparse.vstack(matrices, format="csr")


def _parse_lines(text: str, first_line_number: int) -> tuple[sparse.csr_array, np.ndarray]:
    from sklearn.datasets import load_svmlight_file  # Slow to import, and rarely needed.

    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        # The parser reports no line number, so bisect until one line fails.
        lines = text.removesuffix("\n").split("\n")
        if midpoint := len(lines) // 2:
            _parse_lines("\n".join(lines[:midpoint]) + "\n", first_line_number)
            _parse_lines("\n".join(lines[midpoint:]) + "\n", first_line_number + midpoint)
        raise DataError(
            f"Line {first_line_number} is not of the form `label index:value ...` ({error})."
        ) from None
    return sparse.csr_array(matrix), labels
