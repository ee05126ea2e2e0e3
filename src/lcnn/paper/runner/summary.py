"""An experiment's notes, tables and figures, written as CSV, PNG and Markdown files."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lcnn.common.atomic_write import write_atomically
from lcnn.common.formatting import escape_control_characters

SEED_INTERVAL_NOTE = (
    "Confidence intervals are over seeds. They exclude the sampling error of the fixed test set."
)
_NUMERIC_CELL = re.compile(r"[-+\d.,e ±/()%]*|never|\d+ of \d+")


class Table(NamedTuple):
    """A titled table of formatted cells. `rows[0]` is the header."""

    title: str
    rows: list[list[str]]

    @property
    def alignment(self) -> str:
        """One character per column: `>` for a numeric column other than the first, else `<`."""
        columns = list(zip(*self.rows[1:], strict=True))[1:]
        return "<" + "".join(
            ">" if all(map(_NUMERIC_CELL.fullmatch, column)) else "<" for column in columns
        )


@dataclass
class Summary:
    """The outputs written to `directory`. `figure_titles` is keyed by file name."""

    directory: Path
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figure_titles: dict[str, str] = field(default_factory=dict)
    file_names: list[str] = field(default_factory=list)

    def add_note(self, text: str) -> None:
        """Append `text` to the list of notes."""
        self.notes.append(text)

    def add_table(self, name: str, title: str, header: Sequence[str], rows: Iterable[Any]) -> None:
        """Add a table and write it to `name`.csv, unless `rows` is empty."""
        cells = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
        if len(cells) == 1:
            return
        self.tables.append(Table(title, cells))
        with (
            self._write_file(f"{name}.csv") as temporary_path,
            temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows(map(_escape_formula, row) for row in cells)

    @contextmanager
    def add_figure(
        self,
        name: str,
        title: str,
        n_rows: int,
        n_columns: int,
        panel_size: tuple[float, float] = (4.2, 3.2),
    ) -> Iterator[np.ndarray]:
        """Yield axes of shape (n_rows, n_columns), then write the figure to `name`.png."""
        panel_width, panel_height = panel_size
        figure = Figure((panel_width * n_columns, panel_height * n_rows), layout="constrained")
        yield figure.subplots(n_rows, n_columns, squeeze=False)
        with self._write_file(f"{name}.png") as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=100, metadata={"Software": None})
        self.figure_titles[f"{name}.png"] = title

    def write_markdown(self, heading: str) -> None:
        """Write the notes, figures and tables to `summary.md`."""
        blocks = [f"# {heading}", "\n".join(f"- {_escape_markdown(note)}" for note in self.notes)]
        for file_name, title in self.figure_titles.items():
            blocks += [f"## {_escape_markdown(title)}", f"![{Path(file_name).stem}]({file_name})"]
        for table in self.tables:
            header, *rows = table.rows
            delimiters = ["---:" if side == ">" else "---" for side in table.alignment]
            lines = (
                f"| {' | '.join(map(_escape_markdown, row))} |"
                for row in (header, delimiters, *rows)
            )
            blocks += [f"## {_escape_markdown(table.title)}", "\n".join(lines)]
        with self._write_file("summary.md") as temporary_path:
            temporary_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")

    def _write_file(self, file_name: str) -> AbstractContextManager[Path]:
        self.file_names.append(file_name)
        return write_atomically(self.directory / file_name)


def add_figure_legend(ax: Axes, side: str = "center") -> None:
    """Draw the legend of `ax` above all panels of its figure."""
    handles, labels = ax.get_legend_handles_labels()
    location: Any = f"outside upper {side}"
    ax.figure.legend(handles, labels, loc=location, ncols=len(labels), frameon=False)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[|<\\]|\](?=\()", r"\\\g<0>", text)


def _escape_formula(cell: str) -> str:
    """Prevent a spreadsheet from evaluating a dataset's name as a formula."""
    is_formula = cell.startswith(tuple("=+-@")) and not _NUMERIC_CELL.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
