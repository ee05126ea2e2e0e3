"""The input and output types of the format readers."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lcnn.data.frame import Frame, Notation


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. A field that is None is detected from the content."""

    expected_names: tuple[str, ...] = ()  # Column names that identify the header row.
    known_names: tuple[str, ...] = ()  # Further names to prefer in a header of several rows.
    header: bool | None = None
    expect_header: bool = True  # The prior for header detection, used if `header` is None.
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    notation: Notation = field(default_factory=Notation)
    streaming: bool = False  # If true, chunks are not accumulated, so memory limits do not apply.

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(
                "separator must be one character other than a double quote or a line break; "
                f"got {self.separator!r}."
            )


@dataclass
class TableStream:
    """An open table that is read in chunks of rows. `notes` grows as `chunks` is consumed."""

    column_names: list[str]
    chunks: Iterator[Frame]
    format_description: str
    has_header: bool = True
    encoding: str | None = None
    guessed_cell: str | None = None  # If `encoding` is a guess, a cell that depends on it.
    sheet_name: str | None = None  # Set if the workbook has several sheets.
    notes: list[str] = field(default_factory=list)
