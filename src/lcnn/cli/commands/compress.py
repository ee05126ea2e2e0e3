"""`lcnn compress`: compress a model to one small network."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lcnn.cli.options import (
    DataArgument,
    ModelArgument,
    SeedOption,
    TargetOption,
    add_read_options,
)
from lcnn.cli.paths import check_output_path, get_training_metadata, open_table_for_model
from lcnn.cli.terminal import (
    format_file_size,
    print_stderr,
    print_stdout,
    print_table,
    show_progress_bar,
)
from lcnn.common.formatting import format_count, format_list

if TYPE_CHECKING:
    from lcnn.data.io.prediction_data import PredictionData
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.io.training_data import ArgumentRole

_MAX_LISTED_COLUMNS = 50
# The key in `compression_["curve"]`, the title and the format of each column.
_CURVE_COLUMNS = (
    ("max_parameters", "max parameters", ","),
    ("average_precision", "average precision", ".3f"),
    ("accuracy", "accuracy", ".1%"),
    ("log_loss", "log-loss", ".3f"),
    ("expected_loss", "expected loss", ".2%"),
)


@add_read_options
def compress_model(
    model_path: ModelArgument,
    data_path: DataArgument,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="SMALL", help="The model file to write.")
    ],
    tolerance: Annotated[
        float | None,
        Option(
            metavar="T",
            help="The maximum accuracy loss; 0.01 is one percentage point.  [default: 0.005]",
        ),
    ] = None,
    max_parameters: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="The maximum parameter count. Without --tolerance, select the best network "
            "within it.",
        ),
    ] = None,
    target: TargetOption = None,
    weight: Annotated[
        str | None, Option(metavar="COL", help="The sample weight column.  [default: as in fit]")
    ] = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Hold out rows with the same value of COL together.  [default: as in fit]",
        ),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="The time order column.  [default: as in fit]")
    ] = None,
    seed: SeedOption = 0,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of threads.  [default: as in fit]")
    ] = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Compress a model to one small network, using its training table."""
    import lcnn
    from lcnn.api import load_tabular_estimator
    from lcnn.data.io.training_data import ROLE_PARSERS

    check_output_path(output_path, model_path, data_path)
    model = load_tabular_estimator(model_path)
    with open_table_for_model(data_path, model, read_options, target) as table:
        frame, class_indices = table.read_labeled_rows(model.classes_)
        if unknown_count := int((class_indices < 0).sum()):
            raise ValueError(
                f"The model has no class for the label of {format_count(unknown_count, 'row')}. "
                "Remove those rows, or refit the model."
            )
        requested_names = {"weight": weight, "group": group, "time": time}
        sample_weights, groups, timestamps = (
            None
            if (index := _find_role_column(table, model, role, requested_names[role])) is None
            else parse_column(frame, index)
            for role, parse_column in ROLE_PARSERS.items()
        )
        parsed_rows = table.parse_rows(frame)
        print_stderr(*table.collect_notes())
    with show_progress_bar(f"Compressing on {format_count(len(parsed_rows), 'row')}") as progress:
        compressed_model = lcnn.compress(
            model,
            parsed_rows,
            model.classes_[class_indices],
            tolerance=tolerance,
            max_parameters=max_parameters,
            sample_weight=sample_weights,
            groups=groups,
            timestamps=timestamps,
            n_jobs=jobs,
            random_state=seed,
            progress=progress,
        )
    lcnn.save(compressed_model, output_path)
    _print_size_curve(compressed_model.compression_)
    print_stdout()
    file_sizes = f"{format_file_size(output_path)}, from {format_file_size(model_path)}"
    summary = _summarize_compression(compressed_model, model)
    print_table([*summary, ("Saved", f"{output_path} ({file_sizes})")], "<<")


def _find_role_column(
    table: PredictionData, model: Any, role: ArgumentRole, requested_name: str | None
) -> int | None:
    """Return the index of `requested_name`, or else of the column that had `role` in the fit."""
    from lcnn.data.column_names import match_column_names

    if requested_name:
        return table.find_columns([requested_name])[0]
    if not (stored_name := get_training_metadata(model).get(role)):
        return None
    (column_index,) = match_column_names([stored_name], table.column_names)
    if column_index is None:
        raise ValueError(
            f"The model was fitted with --{role} {stored_name}, but the data lacks that column. "
            f"Add it, or specify another with --{role}."
        )
    return column_index


def _print_size_curve(compression: dict[str, Any]) -> None:
    curve = compression["curve"]
    columns = [
        [title, *(format(value, format_spec) for value in curve[key])]
        for key, title, format_spec in _CURVE_COLUMNS
        if key in curve
    ]
    marks = [
        "selected" * (index == compression["chosen"]) for index in range(len(curve["accuracy"]))
    ]
    print_table(zip(*columns, ["", *marks], strict=True), ">" * len(columns) + "<")


def _summarize_compression(compressed_model: Any, original_model: Any) -> list[tuple[str, str]]:
    compression = compressed_model.compression_
    network = "the original model; no smaller network is as accurate"
    if compression["chosen"] is not None:
        layer_sizes = "-".join(map(str, compressed_model.hidden_layer_sizes))
        network = f"{layer_sizes} hidden {'unit' if layer_sizes == '1' else 'units'}"
    baseline = "the original model" + (" refitted without them" if compression["stand_in"] else "")
    column_names = compression["columns"]
    ranking_rows = []
    if "average_precision" in compression:
        comparison = (
            f"{compression['average_precision']:.3f}, against "
            f"{compression['original_average_precision']:.3f}"
        )
        ranking_rows = [("Average precision", comparison)]
    return [
        ("Network", network),
        (
            "Parameters",
            f"{compressed_model.n_parameters_:,}, from {original_model.n_parameters_:,}",
        ),
        *ranking_rows,
        (
            "Accuracy",
            f"{compression['accuracy']:.1%} on "
            f"{format_count(compression['n_rows'], 'held-out row')}, against "
            f"{compression['original_accuracy']:.1%} for {baseline}",
        ),
        (
            "Columns",
            f"{len(column_names):,} of {len(original_model.schema_.used_columns):,}: "
            f"{format_list(column_names, _MAX_LISTED_COLUMNS, formatter=str)}",
        ),
    ]
