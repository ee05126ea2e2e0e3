"""Writing a table in batches: as Parquet, or as CSV escaped against formula injection."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.atomic_write import write_atomically
from lcnn.common.formatting import escape_control_characters
from lcnn.data.cells import format_cell, is_string_array

_FORMULA_PATTERN = r"^\s*[=+\-@]."
_SIGNED_NUMBER_PATTERN = r"^\s*[+-][\d.,]+([eE][+-]?\d+)?\s*$"
_NEEDS_QUOTES_PATTERN = r'[",;\t\r\n]'
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".gz", ".tsv")

# Cells, or computed numbers.
type Column = pa.Array | np.ndarray


class CsvWriter:
    """Writes UTF-8 CSV. The header is deferred, so that an early error produces no output."""

    def __init__(self, stream: IO[bytes], column_names: Sequence[str]) -> None:
        self._stream = stream
        header_fields = self._format_fields(pa.array(column_names, pa.string())).to_pylist()
        self._pending_header = ",".join(header_fields).encode() + b"\n"

    def write_columns(self, columns: Sequence[Column]) -> None:
        """Append rows."""
        lines = pc.binary_join_element_wise(*map(self._format_fields, columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._stream.write(self._pending_header)
        self._pending_header = b""
        if len(lines):
            self._stream.write(text.as_buffer())
            self._stream.write(b"\n")

    def _format_fields(self, cells: Any) -> pa.Array:
        """Return `cells` as CSV fields: formulas prefixed with `'`, and quoted where needed."""
        if isinstance(cells, np.ndarray):
            return pa.array(cells.astype(np.float32)).cast(pa.string())  # It prints fewer digits.
        if isinstance(cells, pa.DictionaryArray):
            return self._format_fields(cells.dictionary).take(cells.indices).fill_null("")
        if not is_string_array(cells):
            cells = pa.array(map(format_cell, cells.to_pylist()), pa.string())
        cells = cells.cast(pa.string()).fill_null("")
        if self._stream.isatty():
            cells = pa.array(map(escape_control_characters, cells.to_pylist()), pa.string())
        is_formula = pc.and_not(
            pc.match_substring_regex(cells, _FORMULA_PATTERN),
            pc.match_substring_regex(cells, _SIGNED_NUMBER_PATTERN),
        )
        cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES_PATTERN), quoted, cells)


class ParquetWriter:
    """Writes one row group per batch. The first batch determines the column types."""

    def __init__(self, stream: IO[bytes], column_names: Sequence[str]) -> None:
        self._stream, self._column_names = stream, list(column_names)
        self._writer: Any = None

    def write_columns(self, columns: Sequence[Column]) -> None:
        """Append rows."""
        from pyarrow import parquet

        arrays = [
            cells.dictionary_decode() if isinstance(cells, pa.DictionaryArray) else cells
            for cells in columns
        ]
        table = pa.table(arrays, self._column_names)
        self._writer = self._writer or parquet.ParquetWriter(self._stream, table.schema)
        self._writer.write_table(table.cast(self._writer.schema))

    def close(self) -> None:
        """Write the footer."""
        if self._writer:
            self._writer.close()


@contextmanager
def open_table_writer(
    output_path: Path | None, column_names: Sequence[str]
) -> Iterator[CsvWriter | ParquetWriter]:
    """Write atomically in the format of the suffix, or CSV to standard output for None or "-"."""
    if output_path is None or str(output_path) == "-":
        yield CsvWriter(sys.stdout.buffer, column_names)
        return
    if (suffix := output_path.suffix.lower()) in _UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"Predictions are written as CSV or Parquet, not as {output_path.suffix}. Give -o a "
            "path that ends in .csv, which spreadsheets can open, or in .parquet."
        )
    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as stream:
        if suffix in _PARQUET_SUFFIXES:
            with closing(ParquetWriter(stream, column_names)) as writer:
                yield writer
        else:
            yield CsvWriter(stream, column_names)
