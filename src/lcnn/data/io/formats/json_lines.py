"""JSON Lines: one object per row. A nested object becomes columns such as `address.city`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lcnn.common.exceptions import DataError
from lcnn.data.conversion import convert_to_cells
from lcnn.data.frame import Frame
from lcnn.data.io import limits
from lcnn.data.io.read_options import ReadOptions, TableStream
from lcnn.data.io.streams import LineReader

JSON_LINES_SIGNATURE = re.compile(r'\s*\{[ \t]*"[^"]*"\s*:')

# pandas' default JSON is a single object that maps each column and row index to a cell.
_ROW_INDEX_PATTERN = re.compile(r"\.\d+$")


def open_json_lines(lines: LineReader, options: ReadOptions) -> TableStream:
    """Load the file whole, because any row can add a column or change a column's type."""
    columns: dict[str, list[Any]] = {}
    line_numbers: list[int] = []
    for line in lines:
        if line.isspace():
            continue
        cells = _parse_line(line, lines.line_number)
        for name, value in cells.items():
            if name not in columns:
                columns[name] = [None] * len(line_numbers)
            columns[name].append(value)
        for name in columns.keys() - cells.keys():
            columns[name].append(None)
        line_numbers.append(lines.line_number)
        if len(columns) * len(line_numbers) > limits.MAX_JSON_CELLS:
            raise limits.build_limit_error(
                "The JSON Lines file", f"{limits.MAX_JSON_CELLS:,} cells"
            )
    # An object that is null in some rows must not leave a column of its own.
    for parent_name in {name.rpartition(".")[0] for name in columns} & columns.keys():
        if all(value is None for value in columns[parent_name]):
            del columns[parent_name]
    if len(line_numbers) == 1 and all(_ROW_INDEX_PATTERN.search(name) for name in columns):
        raise DataError("The file is JSON, but not JSON Lines. Write one object per row.")
    frame = Frame.from_columns(
        list(columns),
        list(map(convert_to_cells, columns.values())),
        notation=options.notation,
        locate_row=lambda row_index: f"line {line_numbers[row_index]}",
    )
    return TableStream(
        list(columns),
        iter([frame]),
        f"JSON Lines, {lines.describe_encoding()}",
        encoding=lines.encoding,
        guessed_cell=lines.guessed_cell,
    )


def _parse_line(line: str, line_number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if not isinstance(record, dict):
            raise ValueError(f"got a {type(record).__name__}")
        if "\\u" in line:
            json.dumps(record, ensure_ascii=False).encode()  # Raises on an unpaired surrogate.
        return dict(_flatten_object(record, prefix=""))
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"Line {line_number} is not a JSON object ({getattr(error, 'msg', error)}). JSON Lines "
            "has one complete object per line."
        ) from None


def _flatten_object(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each cell. A list remains JSON text."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_object(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, json.dumps(value, ensure_ascii=False)
        else:
            yield prefix + key, value
