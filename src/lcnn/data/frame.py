"""`Frame`, a lazy view of a table as columns of Arrow cells, and the table's `Notation`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import quote_value
from lcnn.common.lazy_modules import CsrArray
from lcnn.common.parameter_validation import Options, validate_parameter
from lcnn.data.cells import format_cell, is_string_array
from lcnn.data.typed_cells import convert_decimals, convert_pandas_extension

type Matrix = np.ndarray | CsrArray
type DateOrder = Literal["dmy", "mdy", "ymd"]

_DECIMAL_MARKS = Options(".", ",", None).with_description("the decimal mark '.' or ','")
_DATE_ORDERS = Options("dmy", "mdy", "ymd", None)

_METADATA_KEY = b"lcnn.notation"
# Metadata key -> field name. The keys persist in Parquet files written from `read_table` results.
_NOTATION_KEYS = {
    "decimal": "decimal_mark",
    "date_order": "date_order",
    "missing": "missing_tokens",
    "separator": "delimiter",
    "gap_words": "observed_missing_tokens",
    "day_zero": "date_epoch",
}


@dataclass(frozen=True)
class Notation:
    """How a table's cells are written, as specified by the user or by the file format.

    Attributes
    ----------
    decimal_mark : {".", ","} or None
    date_order : {"dmy", "mdy", "ymd"} or None
    missing_tokens : tuple of str
        Missing-value tokens in addition to the default ones.
    delimiter : str or None
        The field delimiter of a text file.
    observed_missing_tokens : tuple of str
        The missing-value tokens found in columns that are already converted to numbers or dates.
    date_epoch : str or None
        The ISO date from which a workbook counts its serial dates.
    """

    decimal_mark: str | None = None
    date_order: DateOrder | None = None
    missing_tokens: tuple[str, ...] = ()
    delimiter: str | None = None
    observed_missing_tokens: tuple[str, ...] = ()
    date_epoch: str | None = None

    def __post_init__(self) -> None:
        # The errors use the parameter names of `read_table`.
        validate_parameter("decimal", self.decimal_mark, _DECIMAL_MARKS)
        validate_parameter("date_order", self.date_order, _DATE_ORDERS)

    def to_metadata(self) -> dict[bytes, bytes]:
        """Serialize the notation as Arrow schema metadata."""
        stored = {key: getattr(self, field_name) for key, field_name in _NOTATION_KEYS.items()}
        return {_METADATA_KEY: json.dumps(stored).encode()}

    @classmethod
    def from_metadata(cls, metadata: dict[bytes, bytes] | None) -> Self:
        """Deserialize the result of `to_metadata`. Absent keys take their default values."""
        stored = json.loads((metadata or {}).get(_METADATA_KEY, "{}"))
        stored |= {key: tuple(stored.get(key, ())) for key in ("missing", "gap_words")}
        return cls(**{_NOTATION_KEYS[key]: value for key, value in stored.items()})


@dataclass(frozen=True)
class Frame:
    """A table whose columns are converted to Arrow on demand.

    Attributes
    ----------
    column_names : sequence of str
    row_count : int
    get_cells : callable
        Maps a column index to that column's Arrow array.
    has_column_names : bool
        False if `column_names` were generated.
    notation : Notation
    locate_row : callable or None
        Maps a row index to its location in the file, such as "line 12". None for in-memory data.
    matrix : CSR matrix or None
        The features of a LIBSVM file, whose only named column is the label.
    get_rows : callable or None
        Returns all rows as sequences of Python values. None unless the source does that quickly.
    get_numbers : callable or None
        Maps column indices to a float64 matrix of those columns, without Arrow. It returns None
        unless they all have a numeric type.
    declared_numeric_names, declared_text_names : frozenset of str
        The columns that are numeric, and text, whatever type their cells suggest.
    """

    column_names: Sequence[str]
    row_count: int
    get_cells: Callable[[int], pa.Array]
    has_column_names: bool = True
    notation: Notation = field(default_factory=Notation)
    locate_row: Callable[[int], str] | None = None
    matrix: CsrArray | None = None
    get_rows: Callable[[], Sequence[Sequence[Any]]] | None = None
    get_numbers: Callable[[list[int]], np.ndarray | None] | None = None
    declared_numeric_names: frozenset[str] = frozenset()
    declared_text_names: frozenset[str] = frozenset()

    @classmethod
    def from_columns(
        cls, column_names: Sequence[str], columns: Sequence[pa.Array], **fields: Any
    ) -> Self:
        """Create a frame from Arrow arrays of equal length."""
        return cls(column_names, len(columns[0]) if columns else 0, columns.__getitem__, **fields)

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch) -> Self:
        """Create a frame from an Arrow table, with the notation stored in its metadata."""
        return cls(
            table.schema.names,
            len(table),
            lambda column_index: normalize_arrow_array(table[column_index]),
            notation=Notation.from_metadata(table.schema.metadata),
            get_rows=lambda: list(
                zip(*(cells.to_pylist() for cells in table.columns), strict=True)
            ),
        )

    def select_columns(self, column_indices: Sequence[int]) -> Self:
        """Return a view of the columns at `column_indices`."""
        return replace(
            self,
            column_names=[self.column_names[column_index] for column_index in column_indices],
            get_cells=lambda column_index: self.get_cells(column_indices[column_index]),
            get_rows=None,
            get_numbers=None,
        )

    def take_rows(self, row_indices: np.ndarray) -> Self:
        """Return a view of the rows at `row_indices`. They keep their locations in the file."""
        locate_row = self.locate_row
        return replace(
            self,
            row_count=len(row_indices),
            get_cells=lambda column_index: self.get_cells(column_index).take(row_indices),
            locate_row=locate_row and (lambda row_index: locate_row(int(row_indices[row_index]))),
            matrix=None if self.matrix is None else self.matrix[row_indices],
            get_rows=None,
            get_numbers=None,
        )

    def mark_categorical(self, column_indices: Sequence[int]) -> Self:
        """Return a view in which the columns at `column_indices` are dictionary-encoded."""

        def get_cells(column_index: int) -> pa.Array:
            cells = self.get_cells(column_index)
            return cells.dictionary_encode() if column_index in column_indices else cells

        return replace(self, get_cells=get_cells)

    def mark_numeric(self, column_indices: Sequence[int]) -> Self:
        """Return a view in which the columns at `column_indices` are declared numeric."""
        names = {self.column_names[column_index] for column_index in column_indices}
        return replace(self, declared_numeric_names=self.declared_numeric_names | names)

    def mark_text(self, column_indices: Sequence[int]) -> Self:
        """Return a view in which the columns at `column_indices` are declared text."""
        names = {self.column_names[column_index] for column_index in column_indices}
        return replace(self, declared_text_names=self.declared_text_names | names)

    def describe_row_location(self, row_index: int) -> str:
        """Return the row's location for a message, such as "line 12" or "row 11"."""
        return self.locate_row(row_index) if self.locate_row else f"row {row_index + 1}"

    def create_cell_error(
        self,
        column_index: int,
        row_index: int,
        problem: str,
        cli_remedy: str,
        python_remedy: str | None = None,
    ) -> DataError:
        """Return an error that gives a cell's location, its value, `problem` and a remedy.

        The remedy is `cli_remedy` for a file, and `python_remedy`, if given, for in-memory data.
        """
        text = format_cell(self.get_cells(column_index)[row_index].as_py()) or ""
        remedy = cli_remedy if self.locate_row or python_remedy is None else python_remedy
        return DataError(
            f"Column {quote_value(self.column_names[column_index])}, "
            f"{self.describe_row_location(row_index)}: {quote_value(text)} {problem}. {remedy}."
        )


def generate_column_names(column_count: int) -> list[str]:
    """Return the names of unnamed columns: `x0`, `x1` and so on."""
    return [f"x{column_index}" for column_index in range(column_count)]


def normalize_arrow_array(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one contiguous array of a primitive, string or dictionary type.

    Cells of any other type are converted to strings.
    """
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_dictionary(cells.type) and isinstance(cells.dictionary, pa.ExtensionArray):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.ExtensionArray):
        cells = convert_pandas_extension(cells, pa.field("", cells.type))
    cell_type = cells.type
    if (
        is_string_array(cells)
        or pa.types.is_primitive(cell_type)
        or pa.types.is_dictionary(cell_type)
    ):
        return cells
    if pa.types.is_decimal(cell_type):
        return convert_decimals(cells)
    if pa.types.is_string_view(cell_type):
        return cells.cast(pa.large_string())
    formatter = str if pa.types.is_nested(cell_type) else format_cell
    texts = [None if cell is None else formatter(cell) for cell in cells.to_pylist()]
    return pa.array(texts, pa.string())
