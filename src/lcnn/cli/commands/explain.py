"""`lcnn explain`: write each column's contribution to each row's prediction."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lcnn.cli.explanation_options import BackgroundOption, ToleranceOption, create_explainer
from lcnn.cli.options import DataArgument, ModelArgument, add_read_options
from lcnn.cli.paths import check_csv_output, check_output_path, open_table_for_model
from lcnn.cli.prediction_output import (
    ExtraColumns,
    KeepOption,
    TableOutputOption,
    write_predictions,
)
from lcnn.cli.terminal import print_stderr, print_stdout, print_table
from lcnn.common.formatting import format_count

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.tabular.explanation.explanation import Explanation

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_PRINTED_COLUMNS = 20


@add_read_options
def explain_predictions(
    model_path: ModelArgument,
    data_path: DataArgument,
    output_path: TableOutputOption = None,
    keep: KeepOption = None,
    label: Annotated[
        str | None,
        Option(
            "--class",
            metavar="LABEL",
            help="The class to explain.  [default: the positive of two, or else the predicted]",
        ),
    ] = None,
    row_number: Annotated[
        int | None,
        Option("--row", min=1, metavar="N", help="Print only row N, counting from 1, as a table."),
    ] = None,
    plot_path: Annotated[
        Path | None,
        Option("--plot", metavar="FILE", help="Draw --row as a waterfall plot: PNG, SVG or PDF."),
    ] = None,
    background_path: BackgroundOption = None,
    tolerance: ToleranceOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Compute each column's contribution to each row's probability."""
    import numpy as np

    from lcnn.api import load_tabular_predictor
    from lcnn.metrics.decision_rule import find_class_index

    input_paths: list[str | Path] = [data_path, model_path, *filter(None, [background_path])]
    check_csv_output(output_path, *input_paths)
    if row_number is not None and (output_path or keep):
        raise ValueError("--row prints one row, so it cannot be combined with -o or --keep.")
    if plot_path is not None:
        if row_number is None or plot_path.suffix.lower() not in _PLOT_SUFFIXES:
            raise ValueError(
                f"--plot {plot_path} needs --row N and a suffix of {', '.join(_PLOT_SUFFIXES)}."
            )
        check_output_path(plot_path, *input_paths)
    model = load_tabular_predictor(model_path)
    if label is not None:
        find_class_index(model.classes_, label, "--class")
    explain = create_explainer(model, background_path, tolerance, read_options)
    if row_number is None:
        columns = model.schema_.columns
        used_indices = [index for index, column in enumerate(columns) if column.is_used]
        names = [f"contribution_{columns[index].name}" for index in used_indices]
        extra_columns = ExtraColumns(
            ["explained_class", "base_value", *names],
            lambda features, rows: _list_columns(explain(features, rows), label, used_indices),
        )
        write_predictions(model, data_path, output_path, keep or (), read_options, extra_columns)
        return
    with open_table_for_model(data_path, model, read_options) as table:
        frame = table.read_rows()
        if row_number > frame.row_count:
            raise ValueError(
                f"--row is {row_number}, but the table has {format_count(frame.row_count, 'row')}."
            )
        row_indices = np.array([row_number - 1])
        rows = table.parse_rows(frame).take_rows(row_indices)
        explanation = explain(table.select_features(frame).take_rows(row_indices), rows)
        print_stderr(*table.collect_notes())
    _print_row(explanation, label)
    if plot_path is not None:
        from lcnn.report.plots.waterfall import save_waterfall

        save_waterfall(explanation, label, plot_path)
        print_stderr(f"Saved {plot_path}.")


def _list_columns(
    explanation: Explanation, label: str | None, used_indices: list[int]
) -> list[Any]:
    import numpy as np
    import pyarrow as pa

    rows, class_indices = np.arange(len(explanation)), explanation.select_classes(label)
    return [
        pa.array([str(label) for label in explanation.classes]).take(class_indices),
        explanation.base_values[rows, class_indices],
        *explanation.values[rows, :, class_indices][:, used_indices].T,
    ]


def _print_row(explanation: Explanation, label: str | None) -> None:
    (class_index,) = explanation.select_classes(label)
    (predicted_index,) = explanation.decision_rule.predict_indices(explanation.probabilities)
    reasons = explanation.rank_contributions(0, class_index)
    rows = [
        (reason.column, reason.format_value(), f"{reason.contribution:+.3f}")
        for reason in reasons[:_MAX_PRINTED_COLUMNS]
    ]
    if others := reasons[_MAX_PRINTED_COLUMNS:]:
        total = sum(reason.contribution for reason in others)
        rows.append((format_count(len(others), "other column"), "", f"{total:+.3f}"))
    print_stdout(f"Prediction: {explanation.classes[predicted_index]}")
    print_stdout()
    class_name = explanation.classes[class_index]
    print_table(
        [
            ("Base value", "", f"{explanation.base_values[0, class_index]:.3f}"),
            *rows,
            (
                f"Probability of {class_name}",
                "",
                f"{explanation.probabilities[0, class_index]:.3f}",
            ),
        ],
        "<<>",
    )
