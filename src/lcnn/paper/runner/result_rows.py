"""Conversion between result rows and the cells of `results.csv`."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

type Row = dict[str, Any]

_TEXT_COLUMNS = ("dataset", "method")
_REQUIRED_NUMERIC_COLUMNS = ("accuracy", "invocation")


def read_rows(path: Path) -> list[Row]:
    """Parse the results file `path`, omitting empty cells."""
    # A killed process may have left the last line incomplete.
    text = path.read_bytes().rpartition(b"\n")[0].decode("utf-8-sig", "replace")
    reader = csv.DictReader(io.StringIO(text, newline=""))
    rows = []
    for cells in reader:
        matches_header = None not in cells and None not in cells.values()
        row = _parse_row(cells) if matches_header else {}
        if not all(isinstance(row.get(name), int | float) for name in _REQUIRED_NUMERIC_COLUMNS):
            raise ValueError(
                f"Line {reader.line_num} of {path} is corrupt. Delete that line and resume."
            )
        rows.append(row)
    return rows


def normalize_row(row: Row) -> Row:
    """Return `row` as `read_rows` would, so that new and resumed runs see the same values."""
    return _parse_row(format_row(row))


def format_row(row: Row) -> dict[str, str]:
    """Return the CSV cell of each value of `row`."""
    return {column: format_cell(value) for column, value in row.items()}


def format_cell(value: Any) -> str:
    """Format `value` as a CSV cell. A series, such as a metric per epoch, is `[0.9 0.95]`."""
    if isinstance(value, list | np.ndarray):
        return f"[{' '.join(map(format_cell, value))}]"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return "" if value is None else str(value)


def _parse_row(cells: dict[str, str]) -> Row:
    return {column: _parse_cell(column, cell) for column, cell in cells.items() if cell}


def _parse_cell(column: str, cell: str) -> Any:
    if column in _TEXT_COLUMNS:
        return cell
    if cell.startswith("["):
        return np.array(cell[1:-1].split(), float)
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except ValueError:
        return cell
