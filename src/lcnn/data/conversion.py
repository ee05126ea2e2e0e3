"""Conversion of any supported `X` into a float matrix or a `Frame`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import CellTypeError
from lcnn.common.formatting import quote_value
from lcnn.common.lazy_modules import narwhals as nw
from lcnn.common.lazy_modules import sparse
from lcnn.data.cells import format_cell, is_missing
from lcnn.data.frame import Frame, Matrix, generate_column_names, normalize_arrow_array
from lcnn.data.typed_cells import format_mixed_cell


def convert_input(X: Any) -> Matrix | Frame:
    """Return a float matrix if `X` is a numeric array without column names, else a `Frame`."""
    if isinstance(X, Frame):
        return X if X.matrix is None else X.matrix
    data = _convert_table(X)
    if not isinstance(data, Frame):
        return data

    def get_cells(column_index: int) -> pa.Array:
        try:
            return data.get_cells(column_index)
        except CellTypeError as error:
            raise CellTypeError(
                f"Column {quote_value(data.column_names[column_index])}: {error} Drop the column, "
                "or expand it into columns of scalars."
            ) from None

    return replace(data, get_cells=get_cells)


def _convert_table(X: Any) -> Matrix | Frame:
    if sparse.issparse(X):
        return _convert_sparse_matrix(X)
    if isinstance(X, np.ndarray):
        return _convert_array(X)
    if isinstance(X, pa.Table | pa.RecordBatch):
        return Frame.from_arrow(X)
    if nw.dependencies.is_pandas_dataframe(X):
        return _convert_pandas_frame(X)
    data_frame = nw.from_native(X, pass_through=True)
    if isinstance(data_frame, nw.LazyFrame):
        data_frame = data_frame.collect()
    if isinstance(data_frame, nw.DataFrame):
        return _convert_narwhals_frame(data_frame)
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X must be a table, not a path. Pass lcnn.read_table({str(X)!r}).")
    if nw.dependencies.is_pandas_series(X) and X.index.inferred_type == "string":
        raise ValueError(
            "X must be a data frame; got a Series. Reshape your data with X.to_frame() if it is "
            "one column, or X.to_frame().T if it is one row."
        )
    if isinstance(X, list | tuple) and X and all(isinstance(record, Mapping) for record in X):
        keys = dict.fromkeys(key for record in X for key in record)
        X = {key: [record.get(key) for record in X] for key in keys}
    if isinstance(X, Mapping):
        return _convert_mapping(X)
    array = np.asarray(X)
    # In a list of mixed-type rows, NumPy would convert the numbers and NaNs to strings.
    return _convert_array(np.asarray(X, dtype=object) if array.dtype.kind in "US" else array)


def convert_to_cells(values: Any) -> pa.Array:
    """Convert a column of Python, NumPy or pandas values to Arrow. Mixed types become strings."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(values, from_pandas=True)
        cell_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        # Arrow infers the type from the first date, and would truncate later datetimes to dates.
        is_truncated = pa.types.is_date(cell_type) and any(
            isinstance(value, datetime) for value in values
        )
        is_composite = pa.types.is_nested(cell_type) or isinstance(cell_type, pa.BaseExtensionType)
        # Likewise, it would convert all datetimes to the time zone of the first.
        has_several_zones = (
            getattr(values, "dtype", object) == np.dtype(object)
            and pa.types.is_timestamp(cell_type)
            and (
                len(
                    {
                        str(getattr(value, "tzinfo", None))
                        for value in values
                        if not is_missing(value)
                    }
                )
                > 1
            )
        )
        if not (is_truncated or is_composite or has_several_zones):
            return normalize_arrow_array(cells)
    if hasattr(values, "cat"):
        return pa.array([format_cell(value) for value in values], pa.string()).dictionary_encode()
    return pa.array([format_mixed_cell(value) for value in values], pa.string())


def convert_matrix_to_frame(matrix: Any) -> Frame:
    """Return a view of a dense or sparse matrix as a frame without column names."""

    def get_cells(column_index: int) -> pa.Array:
        values = matrix[:, column_index]
        return convert_to_cells(
            values if isinstance(values, np.ndarray) else values.toarray().ravel()
        )

    row_count, column_count = matrix.shape
    return Frame(generate_column_names(column_count), row_count, get_cells, has_column_names=False)


def _convert_narwhals_frame(X: nw.DataFrame[Any]) -> Frame:
    column_names, get_dtypes = X.columns, cache(lambda: X.schema.dtypes())

    def get_cells(column_index: int) -> pa.Array:
        series, dtype = X.get_column(column_names[column_index]), get_dtypes()[column_index]
        # Arrow has no such types: it would receive pointers, or fail.
        if isinstance(dtype, nw.Object | nw.Int128 | nw.UInt128):
            return convert_to_cells(series.to_list())
        if dtype.is_nested():  # Its elements may have those types.
            texts = [None if cell is None else str(cell) for cell in series.to_list()]
            return pa.array(texts, pa.string())
        return normalize_arrow_array(series.to_arrow())

    def get_numbers(column_indices: list[int]) -> np.ndarray | None:
        number_types = nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8
        if not all(isinstance(get_dtypes()[index], number_types) for index in column_indices):
            return None
        columns = [X.get_column(column_names[index]).to_numpy() for index in column_indices]
        return np.array(columns, np.float64).T

    return Frame(column_names, len(X), get_cells, get_rows=X.rows, get_numbers=get_numbers)


def _convert_sparse_matrix(X: Any) -> sparse.csr_array:
    _validate_array(X)
    matrix = sparse.csr_array(X, dtype=_select_float_dtype(X.dtype))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _convert_pandas_frame(X: Any) -> Frame:
    get_all_series = cache(lambda: [series for _, series in X.items()])  # `iloc` is far slower.

    def get_cells(column_index: int) -> pa.Array:
        series = get_all_series()[column_index]
        # Arrow converts an array several times faster than the series that wraps it.
        if isinstance(series.dtype, np.dtype):
            return convert_to_cells(series.values)
        if series.dtype.name in ("str", "string") and series.dtype.storage == "pyarrow":
            return normalize_arrow_array(pa.array(series.array))
        return convert_to_cells(series)

    def get_numbers(column_indices: list[int]) -> np.ndarray | None:
        dtypes = X.dtypes.tolist()
        if not all(
            isinstance(dtypes[i], np.dtype) and dtypes[i].kind in "fiub" for i in column_indices
        ):
            return None
        if column_indices == list(range(len(dtypes))):
            return X.to_numpy(np.float64)
        return np.array([get_all_series()[index].values for index in column_indices], np.float64).T

    return Frame(
        [str(name) for name in X.columns.tolist()],
        len(X),
        get_cells,
        get_rows=lambda: X.to_numpy(object).tolist(),
        get_numbers=get_numbers,
    )


def _convert_mapping(X: Mapping[Any, Any]) -> Frame:
    """Convert a mapping from column names to columns, or to the cells of a single row."""
    is_single_row = not any(map(np.ndim, X.values()))
    columns = [[value] if is_single_row else value for value in X.values()]
    if any(np.ndim(column) != 1 for column in columns) or len(set(map(len, columns))) != 1:
        shapes = sorted({np.shape(column) for column in columns})
        raise ValueError(
            "The values of the dict X must be all scalars (one row) or all 1D columns of equal "
            f"length; got the shapes {shapes}."
        )
    indexes = [column.index for column in columns if nw.dependencies.is_pandas_series(column)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(
            "The Series in the dict X have different indexes. Align them in a data frame."
        )
    has_python_values = all(isinstance(column, list | tuple) for column in columns)
    return Frame(
        [str(name) for name in X],
        len(columns[0]),
        lambda column_index: convert_to_cells(columns[column_index]),
        get_rows=(lambda: list(zip(*columns, strict=True))) if has_python_values else None,
    )


def _convert_array(array: np.ndarray) -> Matrix | Frame:
    _validate_array(array)
    if array.dtype.kind in "fiub":
        numbers: np.ndarray = array.astype(_select_float_dtype(array.dtype), copy=False)
        return np.asarray(np.ma.filled(numbers, np.nan))
    return Frame(
        generate_column_names(array.shape[1]),
        len(array),
        lambda column_index: convert_to_cells(array[:, column_index]),
        has_column_names=False,
        get_rows=array.tolist if array.dtype.kind in "OU" else None,
    )


def _select_float_dtype(dtype: np.dtype) -> type:
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _validate_array(array: Any) -> None:
    # scikit-learn's estimator checks match "Complex data not supported" and "Reshape your data".
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: X must contain real numbers; got dtype {array.dtype}."
        )
    if array.ndim != 2:
        raise ValueError(
            f"X must be a 2D array or a data frame; got {array.ndim}D input. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
