"""Converting a file's cells to the Arrow table that `read_table` returns, without losing data."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.cells import (
    MISSING_TOKENS,
    get_byte_offsets,
    get_first_bytes,
    is_string_array,
    trim_whitespace,
)
from lcnn.data.column_names import match_column_names
from lcnn.data.frame import Frame, generate_column_names
from lcnn.data.io import limits
from lcnn.data.io.formats import libsvm
from lcnn.data.io.target import parse_target
from lcnn.data.parallel import map_columns
from lcnn.data.parsing.categories import FactorizedCells
from lcnn.data.preprocessing.type_inference import ColumnTypeDetector

_NULL_TOKENS = {"NaN", *MISSING_TOKENS, *(token.upper() for token in MISSING_TOKENS)}
_FLOAT64_BYTES = 8


def convert_to_arrow_table(frame: Frame, target_name: str | None = None) -> pa.Table:
    """Return `frame` with its unambiguous numbers and dates converted, and missing cells null."""
    if frame.matrix is not None:
        return _convert_libsvm_frame(frame)
    detector = ColumnTypeDetector(frame)
    columns = map_columns(
        partial(_convert_column, detector), len(frame.column_names), frame.row_count
    )
    target_index = match_column_names([target_name], frame.column_names)[0] if target_name else None
    if target_index is not None and is_string_array(label_cells := columns[target_index]):
        target = parse_target(
            frame.column_names[target_index],
            label_cells,
            frame.notation.missing_tokens,
            detector.observed_missing_tokens,
        )
        columns[target_index] = pc.if_else(target.codes < 0, None, label_cells)
    notation = replace(
        frame.notation, observed_missing_tokens=tuple(sorted(detector.observed_missing_tokens))
    )
    return pa.table(columns, names=list(frame.column_names), metadata=notation.to_metadata())


def _convert_column(detector: ColumnTypeDetector, column_index: int) -> pa.Array:
    cells = detector.frame.get_cells(column_index)
    if not is_string_array(cells):
        return _replace_sentinels_with_null(detector.frame, column_index)
    if (converted_cells := detector.convert_column(column_index)) is not None:
        return converted_cells
    tokens = [*_NULL_TOKENS, *detector.columns[column_index].missing_tokens]
    return _replace_tokens_with_null(trim_whitespace(cells), tokens)


def _replace_sentinels_with_null(frame: Frame, column_index: int) -> pa.Array:
    """Apply the `missing` option, such as -999, to a column of typed numbers or dates."""
    cells, tokens = frame.get_cells(column_index), frame.notation.missing_tokens
    if not tokens or not pa.types.is_primitive(cells.type):
        return cells
    factorized = FactorizedCells(cells)
    return pc.if_else(np.isin(factorized.texts, tokens)[factorized.indices], None, cells)


def _replace_tokens_with_null(cells: pa.Array, tokens: list[str]) -> pa.Array:
    # Fast path: most columns have no cell with the first byte and the length of a token.
    cell_lengths, first_bytes = np.diff(get_byte_offsets(cells)), get_first_bytes(cells).tobytes()
    token_lengths = {
        len(token) for token in map(str.encode, tokens) if (token or b"\0")[0] in first_bytes
    }
    if not any((cell_lengths == length).any() for length in token_lengths):
        return cells
    is_token = pc.is_in(cells, pa.array(tokens, cells.type))
    return pc.if_else(is_token, None, cells) if is_token.true_count else cells


def _convert_libsvm_frame(frame: Frame) -> pa.Table:
    matrix = libsvm.align_features(frame, libsvm.detect_first_index(frame)).matrix
    assert matrix is not None
    row_count, feature_count = matrix.shape
    if row_count * feature_count > limits.MAX_BYTES_IN_MEMORY // _FLOAT64_BYTES:
        raise DataError(
            f"This LIBSVM file is too large for a dense table ({row_count:,} rows, "
            f"{feature_count:,} features). Read it with sklearn.datasets.load_svmlight_file; the "
            "estimators accept sparse matrices."
        )
    columns = [*matrix.toarray(order="F").T, frame.get_cells(0)]
    return pa.table(columns, names=[*generate_column_names(feature_count), libsvm.TARGET_NAME])
