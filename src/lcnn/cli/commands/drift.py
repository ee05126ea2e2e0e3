"""`lcnn drift`: compare a table with a model's training columns."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from lcnn.cli.options import DataArgument, JsonOption, ModelArgument, add_read_options
from lcnn.cli.paths import open_table_for_model
from lcnn.cli.terminal import print_stderr, print_stdout, print_table

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions

_EXIT_DRIFT = 3


@add_read_options
def report_drift(
    model_path: ModelArgument,
    data_path: DataArgument,
    as_json: JsonOption = False,
    fail_above: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="EFFECT",
            help="Exit with status 3 if a column drifted with at least this effect.",
        ),
    ] = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Name the columns that differ from training, by their effect on the predictions."""
    from lcnn.api import load_tabular_predictor
    from lcnn.tabular.drift.detection import detect_drift

    model = load_tabular_predictor(model_path)
    with open_table_for_model(data_path, model, read_options) as table:
        report = detect_drift(model, table.select_features(table.read_rows()))
        print_stderr(*table.collect_notes())
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_stdout(report.format_summary())
        header, rows, alignment = report.format_table()
        if rows:
            print_stdout()
            print_table([header, *rows], alignment)
    effects = [column.effect for column in report.columns if column.is_drifted]
    if fail_above is not None and effects and max(effects) >= fail_above:
        raise Exit(_EXIT_DRIFT)
