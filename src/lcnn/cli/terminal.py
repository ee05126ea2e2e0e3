"""Terminal output. User text is never parsed as markup, and its control characters are escaped."""

import shutil
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from lcnn.common.formatting import escape_control_characters

# Below this width, a wrapped column is harder to read than a long line.
_MIN_WRAP_WIDTH = 20
_COLUMN_SEPARATOR = "  "
_PROGRESS_INTERVAL_SECONDS = 30
_TORCH_EXTRA_PACKAGES = ("PIL", "timm", "torch", "torchvision")


def print_stdout(line: str = "") -> None:
    """Print one line of a command's result to standard output."""
    print(_wrap_text(escape_control_characters(line), sys.stdout))


def print_stderr(*lines: str) -> None:
    """Print progress messages, warnings or errors to standard error."""
    for line in lines:
        print(_wrap_text(escape_control_characters(line), sys.stderr), file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], alignment: str) -> None:
    """Print `rows` in columns. `alignment` has `<` (left) or `>` (right) for each column."""
    from rich.cells import cell_len

    escaped_rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True)]
    last_column_indent = sum(width + len(_COLUMN_SEPARATOR) for width in widths[:-1])
    for row in escaped_rows:
        cells = []
        for text, width, column_alignment in zip(row, widths, alignment, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(text + padding if column_alignment == "<" else padding + text)
        cells[-1] = _wrap_text(cells[-1].rstrip(), sys.stdout, last_column_indent)
        print(_COLUMN_SEPARATOR.join(cells).rstrip())


def _wrap_text(text: str, stream: TextIO, indent: int = 0) -> str:
    """Wrap `text` at word boundaries if `stream` is a terminal. Piped output is not wrapped."""
    width = shutil.get_terminal_size().columns - indent if stream.isatty() else 0
    if width < _MIN_WRAP_WIDTH:
        return text
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines)


def format_file_size(path: Path) -> str:
    """Return the size of the file at `path` in kB or MB."""
    byte_count = path.stat().st_size
    if byte_count >= 10**6:
        return f"{byte_count / 10**6:,.1f} MB"
    decimals = 1 if byte_count < 10**4 else 0
    return f"{byte_count / 1000:.{decimals}f} kB"


@contextmanager
def show_progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction. Without a TTY, print only `title`."""
    if not sys.stderr.isatty():
        print_stderr(f"{title}...")
        yield lambda fraction: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task(escape_control_characters(title), total=1)
        yield lambda fraction: bar.update(task_id, completed=fraction)


@contextmanager
def show_stage_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback `(stage, completed_count, total_count)` that shows one bar per stage.

    Without a terminal, it prints the counts every `_PROGRESS_INTERVAL_SECONDS`.
    """
    with ExitStack() as stack:
        current_stage, last_report_time = "", 0.0
        update_bar: Callable[[float], None]

        def report_progress(stage: str, completed_count: int, total_count: int) -> None:
            nonlocal current_stage, update_bar, last_report_time
            if stage != current_stage:
                stack.close()
                update_bar = stack.enter_context(show_progress_bar(stage))
                current_stage, last_report_time = stage, time.monotonic()
            update_bar(completed_count / total_count)
            is_report_due = time.monotonic() > last_report_time + _PROGRESS_INTERVAL_SECONDS
            if is_report_due and not sys.stderr.isatty():
                print_stderr(f"{stage}: {completed_count:,} of {total_count:,}")
                last_report_time = time.monotonic()

        yield report_progress


@contextmanager
def print_warnings_as_text() -> Iterator[None]:
    """Print each warning as `Warning: message`, without the source file and line number."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning, module=r"lcnn\.")
        warnings.showwarning = lambda message, *_, **__: print_stderr(f"Warning: {message}")
        yield


@contextmanager
def require_torch(command: str) -> Iterator[None]:
    """Convert a failed import of the `torch` extra into a ValueError with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TORCH_EXTRA_PACKAGES:
            raise
        raise ValueError(
            f'`lcnn {command}` needs PyTorch. In your copy of lcnn, run: pip install ".[torch]"'
        ) from error
