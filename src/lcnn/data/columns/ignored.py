"""The type of a column that the model does not read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from lcnn.data.columns.base import (
    ColumnFeatures,
    ColumnType,
    FittedColumn,
    OnnxGraph,
    ParseContext,
    ValueSummary,
)


@dataclass(frozen=True)
class IgnoredColumn(ColumnType):
    """A column with no features. It need not be present at prediction time.

    Attributes
    ----------
    reason : str
        Why the column is ignored, such as "constant". It is stored and shown to the user.
    """

    kind = "ignored"
    is_used = False
    file_keys: ClassVar[Mapping[str, str]] = {"reason": "reason"}

    reason: str = ""

    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Return the column unchanged, with every value missing."""
        values = self.parse_cells(context, column_index)
        return FittedColumn(self, values, len(values))

    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return NaN for each row, without reading the cells."""
        return np.full(context.frame.row_count, np.nan)

    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return no features."""
        return ColumnFeatures()

    @classmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Return no tensors."""
        return []

    def describe_values(self, values: np.ndarray) -> str:
        """Return `reason`."""
        return self.reason

    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return `reason`, with no missing fraction."""
        return ValueSummary(None, self.reason)
