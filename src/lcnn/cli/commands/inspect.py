"""`lcnn inspect`: show how a table is parsed, or describe a saved model."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcnn.cli.model_description import print_model_description
from lcnn.cli.options import DataArgument, JsonOption, add_read_options, add_role_options
from lcnn.cli.terminal import print_stderr, print_stdout, print_table
from lcnn.common.formatting import format_count, format_list

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.io.training_data import ColumnRoles, TrainingData

_MAX_LISTED_CLASSES = 12


@add_read_options
@add_role_options
def inspect_table(
    data_path: DataArgument,
    roles: ColumnRoles,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Show how a table is parsed: its rows, classes and columns. Or describe a model file."""
    from lcnn.data.io.training_data import read_training_data
    from lcnn.model_file import is_model_file

    # With --target, a table was intended, and the reader reports the model file.
    if roles.target is None and is_model_file(data_path):
        print_model_description(Path(data_path), as_json)
        return
    training_data = read_training_data(data_path, roles, read_options)
    print_stderr(*training_data.notes)
    if as_json:
        result = {
            "rows": training_data.features.row_count,
            "classes": training_data.target.class_counts,
            "columns": _describe_columns(training_data),
        }
        print(json.dumps(result, indent=2))
        return
    print_table(summarize_training_data(training_data), "<<")
    if training_data.fitted_columns:
        print_stdout()
        _print_column_table(training_data)


def summarize_training_data(training_data: TrainingData) -> list[tuple[str, str]]:
    """Return (title, text) rows about the file, its target and its column types."""
    kind_counts = Counter(column["kind"] for column in _describe_columns(training_data).values())
    target = training_data.target
    classes = [
        f"{label} ({count:,})" for label, count in Counter(target.class_counts).most_common()
    ]
    rows = format_count(training_data.features.row_count, "row")
    return [
        ("Read", f"{rows} ({training_data.format_description})"),
        ("Target", f"{target.name}: {format_list(classes, _MAX_LISTED_CLASSES, formatter=str)}"),
        ("Columns", ", ".join(f"{count:,} {kind}" for kind, count in sorted(kind_counts.items()))),
    ]


def _describe_columns(training_data: TrainingData) -> dict[str, dict[str, Any]]:
    """Return the `columns` object of `--json`. LIBSVM features are named by their indices."""
    from lcnn.data.columns.numeric import NumericColumn

    if (matrix := training_data.features.matrix) is not None:
        first_index = training_data.metadata["first_index"]
        indices = range(first_index, first_index + matrix.shape[1])
        return {str(index): {"kind": NumericColumn.kind, "missing": 0} for index in indices}
    return {
        fitted.column.name: {"kind": fitted.column.kind, "missing": fitted.missing_count}
        for fitted in training_data.fitted_columns
    }


def _print_column_table(training_data: TrainingData) -> None:
    column_names = training_data.metadata["columns"]
    number_by_name = {name: number for number, name in enumerate(column_names, 1)}
    rows = [
        (
            number_by_name[fitted.column.name],
            fitted.column.name,
            fitted.column.kind,
            fitted.missing_count,
            fitted.column.describe_values(fitted.values),
        )
        for fitted in training_data.fitted_columns
    ]
    print_table([("", "column", "kind", "missing", "values"), *rows], "><<><")
