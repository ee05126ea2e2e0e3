"""`lcnn predict`: write the predicted class and the class probabilities of each row."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lcnn.cli.explanation_options import BackgroundOption, ToleranceOption, create_explainer
from lcnn.cli.options import (
    DataArgument,
    ModelArgument,
    PositiveOption,
    ThresholdOption,
    add_read_options,
)
from lcnn.cli.paths import check_csv_output
from lcnn.cli.prediction_output import (
    ExtraColumns,
    KeepOption,
    TableOutputOption,
    write_predictions,
)

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.tabular.explanation.explanation import Explanation


@add_read_options
def predict_rows(
    model_path: ModelArgument,
    data_path: DataArgument,
    output_path: TableOutputOption = None,
    keep: KeepOption = None,
    positive_label: PositiveOption = None,
    threshold: ThresholdOption = None,
    reason_count: Annotated[
        int,
        Option(
            "--reasons",
            min=0,
            max=100,
            metavar="N",
            show_default=False,
            help="Add the N columns that most favor each row's predicted class.",
        ),
    ] = 0,
    background_path: BackgroundOption = None,
    tolerance: ToleranceOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Predict the class and probabilities of each row, as CSV or Parquet."""
    from lcnn.api import load_tabular_predictor

    if not reason_count and (background_path, tolerance) != (None, None):
        raise ValueError("--background and --tolerance apply only with --reasons N.")
    check_csv_output(output_path, data_path, model_path, *filter(None, [background_path]))
    model = load_tabular_predictor(model_path)
    rule = model.decision_rule_.apply_overrides(model.classes_, positive_label, threshold)
    model.decision_rule_, extra_columns = rule, None
    if reason_count:
        explain = create_explainer(model, background_path, tolerance, read_options)
        extra_columns = ExtraColumns(
            [f"reason_{number}" for number in range(1, reason_count + 1)],
            lambda features, rows: _format_reasons(explain(features, rows), reason_count),
        )
    write_predictions(model, data_path, output_path, keep or (), read_options, extra_columns)


def _format_reasons(explanation: Explanation, reason_count: int) -> list[Any]:
    """Return one Arrow array per rank. A row without a reason of that rank has a null."""
    import pyarrow as pa

    row_reasons = explanation.list_reasons(reason_count)
    return [
        pa.array(
            [str(reasons[rank]) if rank < len(reasons) else None for reasons in row_reasons],
            pa.string(),
        )
        for rank in range(reason_count)
    ]
