"""The table that compares the paper's figures with lcnn's, generated from the stored results."""

import csv
import re
from fnmatch import fnmatchcase
from functools import partial
from importlib import resources
from pathlib import Path

from lcnn.common.atomic_write import write_atomically

START_MARKER, END_MARKER = "<!-- figures:start -->", "<!-- figures:end -->"
# A cell of figures.tsv refers to a result as {EXPERIMENT/TABLE; LEADING CELLS OF THE ROW; COLUMN}.
# The leading cells are glob patterns.
_REFERENCE = re.compile(r"\{(.+?)\}")
_PUBLISHED_VALUE = re.compile(r" \([-\d.]+\)$")


def build_figures_table(results_directory: Path) -> str:
    """Return the Markdown table. `results_directory` has one subdirectory per experiment."""
    template = (resources.files("lcnn.paper") / "figures.tsv").read_text(encoding="utf-8")
    header, *rows = (line.split("\t") for line in template.splitlines())
    rows = [[_fill_references(results_directory, cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def write_figures_table(table: str, page_path: Path) -> None:
    """Replace the text between the two markers of the Markdown file `page_path` with `table`."""
    before, _, remainder = page_path.read_text(encoding="utf-8").partition(START_MARKER)
    _, end_marker, after = remainder.partition(END_MARKER)
    if not end_marker:
        raise ValueError(f"{page_path} must contain {START_MARKER} and then {END_MARKER}.")
    with write_atomically(page_path) as temporary_path:
        page = f"{before}{START_MARKER}\n\n{table}\n\n{END_MARKER}{after}"
        temporary_path.write_text(page, encoding="utf-8")


def _fill_references(results_directory: Path, text: str) -> str:
    try:
        return _REFERENCE.sub(partial(_read_cell, results_directory), text)
    except FileNotFoundError, LookupError:
        return "not run"


def _read_cell(results_directory: Path, reference: re.Match[str]) -> str:
    """Return the cell that `reference` names, without the paper's value that may follow it."""
    table_name, *leading_cells, column = reference[1].split("; ")
    path = results_directory / f"{table_name}.csv"
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            pairs = zip(leading_cells, row.values(), strict=False)
            if all(fnmatchcase(cell, key) for key, cell in pairs) and column in row:
                return _PUBLISHED_VALUE.sub("", row[column])
    raise LookupError(reference[1])
