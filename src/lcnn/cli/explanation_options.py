"""The options of the commands that explain predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lcnn.cli.paths import open_table_for_model

if TYPE_CHECKING:
    from lcnn.data.frame import Frame
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.preprocessing.parsed_rows import ParsedRows
    from lcnn.tabular.explanation.explanation import Explanation

BackgroundOption = Annotated[
    str | None,
    Option(
        "--background",
        metavar="DATA",
        help="The table to compare with.  [default: the model's summary of its training columns]",
    ),
]
ToleranceOption = Annotated[
    float | None,
    Option(metavar="T", help="The relative sampling error of the contributions.  [default: 0.04]"),
]


def create_explainer(
    model: Any, background_path: str | None, tolerance: float | None, read_options: ReadOptions
) -> Callable[[Frame, ParsedRows], Explanation]:
    """Read the background once, and return a function of a batch's features and parsed rows."""
    from lcnn.tabular.explanation.explain import explain_rows, select_background
    from lcnn.tabular.explanation.shapley import DEFAULT_TOLERANCE

    rows = None
    if background_path is not None:
        with open_table_for_model(
            background_path, model, replace(read_options, sheet=None)
        ) as table:
            rows = table.parse_rows(table.read_rows())
    elif model.training_summary_ is None:
        raise ValueError(
            "The model was saved in format 1, which stores no summary of the training columns. "
            "Pass --background with a table such as the training file, or fit the model again."
        )
    background = select_background(model, rows)
    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    return lambda features, rows: explain_rows(model, features, rows, background, tolerance)
