"""`lcnn report`: write a model's metrics and plots on a labeled table as one HTML page."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from lcnn.cli.options import (
    DataArgument,
    ModelArgument,
    PositiveOption,
    SeedOption,
    TargetOption,
    ThresholdOption,
    add_read_options,
)
from lcnn.cli.paths import check_output_path, open_table_for_model
from lcnn.cli.terminal import print_stderr, show_progress_bar

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions


@add_read_options
def write_report(
    model_path: ModelArgument,
    data_path: DataArgument,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="HTML", help="The HTML file to write.")
    ],
    target: TargetOption = None,
    positive_label: PositiveOption = None,
    threshold: ThresholdOption = None,
    seed: SeedOption = 0,
    *,
    read_options: ReadOptions,
) -> None:
    """Write an HTML report of metrics and plots for a labeled table."""
    from lcnn.api import load_tabular_estimator
    from lcnn.metrics.effective_size import read_dependence
    from lcnn.report.findings import Findings
    from lcnn.report.page import write_page

    check_output_path(output_path, data_path, model_path)
    model = load_tabular_estimator(model_path)
    decision_rule = model.decision_rule_.apply_overrides(model.classes_, positive_label, threshold)
    with open_table_for_model(data_path, model, read_options, target) as table:
        frame, true_labels = table.read_labeled_rows(model.classes_)
        parsed_rows, features = table.parse_rows(frame), table.select_features(frame)
        dependence = read_dependence(model, frame, len(true_labels))
        notes = table.collect_notes()
    print_stderr(*notes)
    with show_progress_bar("Writing the report") as progress:
        findings = Findings(
            model,
            parsed_rows,
            true_labels,
            decision_rule,
            seed,
            progress,
            dependence,
            data=features,
        )
        data_name = "standard input" if data_path == "-" else Path(data_path).name
        write_page(findings, output_path, f"{model_path.name} on {data_name}", notes)
    if findings.on_training_rows:
        print_stderr("The model was trained on rows of this table, so the scores are optimistic.")
    print_stderr(f"Saved {output_path}.")
