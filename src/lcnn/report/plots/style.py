"""Colors, label shortening and axes styling that all plots share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from lcnn.common.formatting import escape_control_characters
from lcnn.metrics.intervals import Interval

# From Okabe and Ito's palette, which color-blind readers can distinguish.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, RED = COLORS[:2]
GRAY = "#9aa3ad"

_MAX_LABEL_LENGTH = 36


def shorten_label(text: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Elide the middle of a long label, because labels often differ only at the end."""
    label = escape_control_characters(text)
    if len(label) <= max_length:
        return label
    half_length = max_length // 2
    return f"{label[: half_length - 1]}…{label[-half_length:]}"


def shorten_labels(texts: Sequence[str], max_length: int) -> list[str]:
    """Elide the end of each long label, or the middle if two labels would become equal."""
    labels = [escape_control_characters(text) for text in texts]
    prefixes = [
        label if len(label) <= max_length else f"{label[: max_length - 1]}…" for label in labels
    ]
    if len(set(prefixes)) == len(prefixes):
        return prefixes
    return [shorten_label(text, max_length) for text in texts]


def style_axes(
    ax: Axes, x_label: str, y_label: str, percent_axes: str = "", show_legend: bool = True
) -> None:
    """Add labels, grid and legend. `percent_axes` ("x", "y" or "xy") get percentage ticks."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    for axis_name, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
        if axis_name in percent_axes:
            axis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.4g}%")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8ebee")
    ax.set_axisbelow(True)
    if show_legend and ax.get_legend_handles_labels()[0]:
        for text in ax.legend(framealpha=0.85, edgecolor="none", fontsize="small").get_texts():
            text.set_parse_math(False)


def compute_error_bars(intervals: Sequence[Interval]) -> Any:
    """Return the lengths below and above each value, in the form of Matplotlib's `yerr`."""
    return [
        [max(0, interval.value - interval.low) for interval in intervals],
        [max(0, interval.high - interval.value) for interval in intervals],
    ]
