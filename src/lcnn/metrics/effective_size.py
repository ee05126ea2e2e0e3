"""The effective sample size of dependent evaluation rows, for bounds and intervals."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lcnn.data.column_names import match_column_names
from lcnn.data.conversion import convert_input, convert_matrix_to_frame
from lcnn.data.frame import Frame
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.clustering import measure_clustering
from lcnn.data.sampling.duplicates import find_duplicates
from lcnn.data.sampling.splitting import encode_group_cells, encode_groups
from lcnn.data.sampling.time_order import PERIOD_COUNT, assign_periods, parse_time_cells


class RowDependence(NamedTuple):
    """Each evaluation row's entity index and time, where the rows have them."""

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def count_effective_rows(self, parsed: ParsedRows | None, is_error: np.ndarray) -> float:
        """Return the number of independent rows that would estimate the error rate as precisely.

        The rows of an entity or a duplicated row are taken to be fully correlated, which is
        conservative. The correlation within a period is estimated from `is_error`.
        """
        row_count = len(is_error)
        counts, partitions = [float(row_count)], [self.groups]
        if parsed is not None:
            labels = is_error.astype(np.int32)
            partitions.append(find_duplicates(parsed, labels, trust_repeat_counts=True).groups)
        for groups in partitions:
            if groups is not None:  # Kish's formula.
                counts.append(row_count**2 / np.square(np.bincount(groups), dtype=float).sum())
        if self.times is not None and 0 < is_error.sum() < row_count > 2 * PERIOD_COUNT:
            periods = assign_periods(self.times)
            covariances, variances, _ = measure_clustering(is_error[:, None] * 1.0, periods)
            sizes = np.bincount(periods[periods >= 0])
            correlation = np.clip(covariances[0] / variances[0], 0, 1)
            counts.append(row_count / (1 + correlation * (sizes @ (sizes - 1)) / row_count))
        return float(min(counts))


def read_dependence(model: Any, X: Any, row_count: int, groups: Any = None) -> RowDependence:
    """Read the entities and times of `X` from the columns that the fit of `model` validated by.

    The parsed rows cannot serve: they have one code for all unseen ids, and no later dates.
    """
    summary, metadata = model.validation_, getattr(model, "metadata_", {})
    group_codes = encode_groups(groups, row_count)
    if group_codes is None:
        cells = _find_cells(model, X, metadata.get("group", summary.entity_column))
        group_codes = None if cells is None else encode_group_cells(cells)
    if summary.time_order is None:
        return RowDependence(group_codes)
    cells = _find_cells(model, X, metadata.get("time", summary.time_column))
    times = None if cells is None else parse_time_cells(cells)
    if times is None or np.isnan(times).all():
        times = np.arange(row_count, dtype=float)
    return RowDependence(group_codes, times)


def _find_cells(model: Any, X: Any, name: str | None) -> pa.Array | None:
    """Return the cells of the column `name`, or None if `X` lacks it."""
    if name is None or isinstance(X, ParsedRows):
        return None
    data = convert_input(X)
    frame = data if isinstance(data, Frame) else convert_matrix_to_frame(data)
    names = frame.column_names
    if not frame.has_column_names and len(names) == len(model.schema_.columns):
        names = [column.name for column in model.schema_.columns]
    (column_index,) = match_column_names([name], names)
    return None if column_index is None else frame.get_cells(column_index)
