"""Streaming a table through a model, for `lcnn predict` and `lcnn explain`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from lcnn.cli.paths import open_table_for_model
from lcnn.cli.terminal import print_stderr

if TYPE_CHECKING:
    from lcnn.data.frame import Frame
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.data.preprocessing.parsed_rows import ParsedRows

TableOutputOption = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="The CSV or Parquet file to write.  [default: CSV on standard output]",
    ),
]
KeepOption = Annotated[
    list[str] | None, Option(metavar="COL", help="Copy a column to the output. Repeatable.")
]

# Rows times classes (times columns, if explained) in one batch, so that memory use is bounded.
_VALUES_PER_BATCH = 2**19


class ExtraColumns(NamedTuple):
    """The columns after the probabilities, and a function of a batch's features and parsed rows."""

    names: Sequence[str]
    compute_columns: Callable[[Frame, ParsedRows], Sequence[Any]]


def write_predictions(
    model: Any,
    data_path: str,
    output_path: Path | None,
    kept_names: Sequence[str],
    read_options: ReadOptions,
    extra_columns: ExtraColumns | None = None,
) -> None:
    """Write one output row for each row of the table, and print the notes about it."""
    import numpy as np

    from lcnn.data.io.prediction_writer import open_prediction_writer

    classes, extra_names = list(model.classes_), extra_columns.names if extra_columns else ()
    values_per_row = len(classes) * (len(model.schema_.columns) if extra_columns else 1)
    batch_size = max(1, _VALUES_PER_BATCH // values_per_row)
    with open_table_for_model(data_path, model, replace(read_options, streaming=True)) as table:
        kept_indices = list(dict.fromkeys(table.find_columns(kept_names)))
        kept_names = [table.column_names[index] for index in kept_indices]
        with open_prediction_writer(output_path, classes, kept_names, extra_names) as writer:
            for chunk in table.iter_chunks():
                parsed_rows = table.parse_rows(chunk)
                for start in range(0, len(parsed_rows), batch_size):
                    batch = slice(start, start + batch_size)
                    probabilities = model.predict_proba(rows := parsed_rows.take_rows(batch))
                    kept_columns = [chunk.get_cells(index)[batch] for index in kept_indices]
                    class_indices = model.decision_rule_.predict_indices(probabilities)
                    trailing_columns: Sequence[Any] = ()
                    if extra_columns:
                        features = table.select_features(chunk)
                        features = features.take_rows(start + np.arange(len(rows)))
                        trailing_columns = extra_columns.compute_columns(features, rows)
                    writer.write_rows(class_indices, probabilities, kept_columns, trailing_columns)
        print_stderr(*table.collect_notes())
