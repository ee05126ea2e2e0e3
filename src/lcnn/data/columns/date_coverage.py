"""The dates that a model was trained on. A calendar feature is missing outside them.

A network that reads a later date as a number extrapolates the trend of its last training rows, and
one that reads an uncovered season interpolates between unrelated months.
"""

from collections.abc import Sequence

import numpy as np

from lcnn.data.columns.base import OnnxGraph

# For each calendar feature, the sorted boundaries of half-open intervals: start, stop, start, ...
type Coverage = Sequence[Sequence[float]]

# For the days since 1970, the day of the year, the weekday and the hour: how far an interval
# extends beyond the observed values, and the shortest gap that separates two intervals.
_MARGINS = (0, 15, 0, 2)
_MIN_GAPS = (366, 45, 1, 6)
# The most intervals per feature. The longest gaps are kept.
_MAX_INTERVAL_COUNT = 4


def compute_coverage(features: Sequence[np.ndarray]) -> tuple[list[float], ...]:
    """Return the intervals that contain the values of each of a date's calendar `features`."""
    coverage = []
    for feature, margin, min_gap in zip(features, _MARGINS, _MIN_GAPS, strict=True):
        values = np.unique(np.floor(feature[~np.isnan(feature)]))
        gaps = np.diff(values)
        # In a sparse sample, such as dates of birth, long gaps occur by chance.
        is_split = gaps > max(min_gap, 20 * np.median(gaps) if min_gap > 1 and len(gaps) else 0)
        longest_gaps = np.argsort(-gaps, kind="stable")[: _MAX_INTERVAL_COUNT - 1]
        splits = np.sort(longest_gaps[is_split[longest_gaps]])
        starts, stops = values[np.r_[0, splits + 1]], values[np.r_[splits, -1]] + 1
        coverage.append(np.column_stack([starts - margin, stops + margin]).ravel().tolist())
    return tuple(coverage)


def mask_uncovered_features(
    features: Sequence[np.ndarray], coverage: Coverage, periodic_features: Sequence[int]
) -> list[np.ndarray]:
    """Return `features` with NaN outside `coverage`.

    On a date that is not covered itself, only the `periodic_features` remain.
    """
    masks = [
        np.searchsorted(boundaries, feature, "right") % 2 == 1
        for feature, boundaries in zip(features, coverage, strict=True)
    ]
    return [
        np.where(mask if index in periodic_features else mask & masks[0], feature, np.nan)
        for index, (feature, mask) in enumerate(zip(features, masks, strict=True))
    ]


def add_coverage_nodes(
    graph: OnnxGraph,
    features: Sequence[str],
    coverages: Sequence[Coverage],
    periodic_features: Sequence[Sequence[int]],
) -> list[str]:
    """Add the nodes of `mask_uncovered_features`, for tensors with one column per coverage."""
    masks = []
    for index, feature in enumerate(features):
        boundaries = [coverage[index] if coverage else [-np.inf] for coverage in coverages]
        table = np.full((max(map(len, boundaries)), len(coverages)), np.inf)
        for column, values in zip(table.T, boundaries, strict=True):
            column[: len(values)] = values
        mask = graph.add_node("GreaterOrEqual", feature, table[0])
        for row in table[1:]:
            mask = graph.add_node("Xor", mask, graph.add_node("GreaterOrEqual", feature, row))
        masks.append(mask)
    outputs = []
    for index, (feature, mask) in enumerate(zip(features, masks, strict=True)):
        is_periodic = np.array([index in indices for indices in periodic_features])
        mask = graph.add_node("And", mask, graph.add_node("Or", masks[0], is_periodic))
        outputs.append(graph.add_node("Where", mask, feature, np.float64(np.nan)))
    return outputs
