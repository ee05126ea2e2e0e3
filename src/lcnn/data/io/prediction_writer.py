"""The columns of a table of predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.data.io.table_writers import Column, CsvWriter, ParquetWriter, open_table_writer


class PredictionWriter:
    """Writes leading columns, `prediction`, `p_<class>` for each class, and trailing columns."""

    def __init__(self, writer: CsvWriter | ParquetWriter, classes: Sequence[Any]) -> None:
        self._writer = writer
        labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
        label_types = set(map(type, labels))
        is_typed = isinstance(writer, ParquetWriter) and label_types in ({bool}, {int}, {float})
        self._labels = pa.array(labels if is_typed else [str(label) for label in classes])
        self.has_written = False

    def write_rows(
        self,
        class_indices: np.ndarray,
        probabilities: np.ndarray,
        leading_columns: Sequence[Any] = (),
        trailing_columns: Sequence[Column] = (),
    ) -> None:
        """Append rows. Each of `leading_columns` is an Arrow array or a list of strings."""
        self.has_written = True
        self._writer.write_columns(
            [
                *(
                    cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
                    for cells in leading_columns
                ),
                self.encode_labels(class_indices),
                # The floor keeps a small probability from underflowing to 0 in float32.
                *np.maximum(probabilities, np.finfo(np.float32).tiny).T,
                *trailing_columns,
            ]
        )

    def encode_labels(self, class_indices: np.ndarray) -> pa.Array:
        """Return the label of each class index."""
        return pa.DictionaryArray.from_arrays(np.asarray(class_indices, np.int64), self._labels)


@contextmanager
def open_prediction_writer(
    output_path: Path | None,
    classes: Sequence[Any],
    leading_names: Sequence[str] = (),
    trailing_names: Sequence[str] = (),
) -> Iterator[PredictionWriter]:
    """Write CSV or Parquet to `output_path`, or CSV to standard output if it is None or "-"."""
    names = [*leading_names, "prediction", *(f"p_{label!s}" for label in classes), *trailing_names]
    name_counts = Counter(names)
    for name in leading_names:
        if name_counts[name] > 1:
            raise ValueError(
                f"The output would have two columns named {name!r}. Rename the input column."
            )
    with open_table_writer(output_path, names) as table_writer:
        yield (writer := PredictionWriter(table_writer, classes))
        if not writer.has_written:  # A table without rows still has its column names.
            no_cells = pa.array([], pa.string())
            leading, trailing = [no_cells] * len(leading_names), [no_cells] * len(trailing_names)
            writer.write_rows(np.empty(0), np.empty((0, len(classes))), leading, trailing)
