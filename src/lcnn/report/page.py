"""Rendering of the report as one self-contained HTML file, without scripts or network access."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jinja2
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lcnn.common.atomic_write import PathLike, write_atomically
from lcnn.common.formatting import escape_control_characters
from lcnn.metrics.intervals import Interval
from lcnn.report.findings import Findings
from lcnn.report.highlights import build_highlights, describe_effect
from lcnn.report.learning_curves import N_FOLDS
from lcnn.report.plots import decision_plots, model_plots, score_plots
from lcnn.report.plots.effect_plots import plot_effect
from lcnn.report.plots.waterfall import plot_waterfall

type PlotFunction = Callable[[Axes, Findings], None]

# Text is not converted to paths, so that the browser can pick a font that covers its script.
# The salt makes the SVG element ids deterministic.
_PLOT_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "lcnn", "font.size": 9.5}


def write_page(
    findings: Findings, path: PathLike, title: str = "Model report", notes: Sequence[str] = ()
) -> None:
    """Write the report as one self-contained HTML file.

    Parameters
    ----------
    findings : Findings
        The result of `examine`.
    path : str or path-like
        The output file. An existing file is replaced atomically.
    title : str, default="Model report"
        The title of the page.
    notes : sequence of str, default=()
        Remarks on the data, listed in the page's Data section.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lcnn.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": _format_number,
        "escape_controls": escape_control_characters,
    }
    html = environment.get_template("page.html").render(
        title=title,
        notes=notes,
        findings=findings,
        highlights=build_highlights(findings),
        target=getattr(findings.model, "metadata_", {}).get("target"),
        render_plot=partial(_render_plot, findings),
        score_plots=score_plots,
        model_plots=model_plots,
        decision_plots=decision_plots,
        create_effect_plot=lambda column: partial(plot_effect, column=column),
        create_example_plot=lambda row: partial(_plot_example, row=row),
        describe_effect=partial(describe_effect, findings),
        compute_proportion_interval=Interval.from_proportion,
        n_folds=N_FOLDS,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")


def _format_number(value: Any, format_spec: str) -> str:
    return "–" if value is None else format(value, format_spec)


def _plot_example(ax: Axes, findings: Findings, row: int) -> None:
    positive_index = findings.positive_index
    label = None if positive_index is None else findings.model.classes_[positive_index]
    plot_waterfall(ax, findings.explanations.examples, row, label, max_columns=6)


def _render_plot(findings: Findings, plot: PlotFunction, width: float, height: float) -> str:
    """Draw `plot` on a figure of `width` by `height` inches, and return it as an SVG data URL."""
    buffer = io.BytesIO()
    with style.context(["default", _PLOT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        plot(figure.subplots(), findings)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
