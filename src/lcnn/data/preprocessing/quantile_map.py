"""`QuantileMap`, which spreads out the values that linear scaling would crowd together.

A sentinel such as 9999999, or a range of many decades, leaves most of a feature's rows within a
tiny interval. A tree still separates them by rank. The map gives a network the same resolution.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lcnn.common.lazy_modules import sparse, special
from lcnn.data.preprocessing.scaling import split_into_blocks
from lcnn.data.sorted_rows import measure_run_lengths, search_sorted_rows

# A knot stores its input and its output.
PARAMETERS_PER_KNOT = 2
# A feature is mapped if its `_measure_crowding` exceeds this many decades.
MAX_CROWDING = 0.1

# Crowding is measured over intervals of at least this many rows, which are rarely narrow by chance.
_MIN_INTERVAL_ROW_COUNT = 8
_MAX_INTERVAL_COUNT = 128
# A float32 input has no resolution left at this slope.
_MIN_SLOPE = 1e-7
# Knots are added until the map is this close to the normal scores, and further while it is crowded.
_MAX_SCORE_ERROR, _MIN_SCORE_ERROR = 0.25, 0.01
_MAX_KNOT_COUNT = 128
_KNOT_CANDIDATE_COUNT = 1024
# The probability beyond the score of each extreme value.
_TAIL_PROBABILITY = 0.005
# A knot is rounded by at most this fraction of the distance to its neighbors.
_MAX_ROUNDING_FRACTION = 0.02
# Differences between values within ±this limit do not overflow.
_MAX_MAGNITUDE = 1e300


class Knots(NamedTuple):
    """The increasing inputs and outputs of one feature's piecewise linear function."""

    inputs: np.ndarray
    outputs: np.ndarray


class Segments(NamedTuple):
    """A `QuantileMap` as sums of `height * clip((x - start) / width, 0, 1)`, plus `offsets`.

    `offsets` and `first_indices` have an element per mapped feature, and the others per segment.
    """

    feature_indices: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    heights: np.ndarray
    first_indices: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class QuantileMap:
    """For some features, an increasing piecewise linear approximation of their normal scores.

    Each function is constant beyond its first and last knot, and maps NaN to NaN.

    Attributes
    ----------
    knot_features : ndarray of int32
        The feature index of each knot, in increasing order.
    knot_inputs, knot_outputs : ndarray of float64
    """

    knot_features: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    knot_inputs: np.ndarray = field(default_factory=lambda: np.empty(0))
    knot_outputs: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_knots(cls, knots_by_feature: dict[int, Knots]) -> Self:
        """Create the map of the features in `knots_by_feature`, whose keys must be increasing."""
        if not knots_by_feature:
            return cls()
        knot_counts = [len(knots.inputs) for knots in knots_by_feature.values()]
        knot_features = np.array(list(knots_by_feature), np.int32).repeat(knot_counts)
        return cls(knot_features, *np.concatenate(list(knots_by_feature.values()), axis=1))

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """The features that are mapped, in increasing order."""
        return np.unique(self.knot_features)

    @cached_property
    def segments(self) -> Segments:
        """The intervals between the neighboring knots of each feature."""
        is_segment = np.diff(self.knot_features) == 0
        feature_indices = self.knot_features[:-1][is_segment]
        return Segments(
            feature_indices,
            starts=self.knot_inputs[:-1][is_segment],
            widths=np.diff(self.knot_inputs)[is_segment],
            heights=np.diff(self.knot_outputs)[is_segment],
            first_indices=feature_indices.searchsorted(self.feature_indices),
            offsets=self.knot_outputs[self.knot_features.searchsorted(self.feature_indices)],
        )

    def select_features(self, feature_mask: np.ndarray) -> QuantileMap:
        """Return the map for rows that have only the features marked in `feature_mask`."""
        is_selected = feature_mask[self.knot_features]
        new_indices = feature_mask.cumsum(dtype=np.int32) - 1
        return QuantileMap(
            new_indices[self.knot_features[is_selected]],
            self.knot_inputs[is_selected],
            self.knot_outputs[is_selected],
        )

    def transform_dense(self, numbers: np.ndarray) -> np.ndarray:
        """Return a float64 copy of `numbers` with the mapping applied, or `numbers` if empty."""
        if not len(self.knot_features):
            return numbers
        segments, result = self.segments, numbers.astype(np.float64)
        for rows in split_into_blocks(len(result), item_size=len(segments.starts)):
            values = result[rows].take(segments.feature_indices, axis=1)
            with np.errstate(over="ignore"):
                values -= segments.starts
                values /= segments.widths
            np.minimum(np.maximum(values, 0, out=values), 1, out=values)
            values *= segments.heights
            sums = np.add.reduceat(values, segments.first_indices, axis=1)
            result[rows, self.feature_indices] = sums + segments.offsets
        return result

    def transform_sparse(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Return `matrix` with the mapping applied to its stored values."""
        if not len(self.knot_features):
            return matrix
        values = matrix.data.astype(np.float64)
        positions = np.flatnonzero(np.isin(matrix.indices, self.feature_indices))
        position_features = matrix.indices[positions]
        for feature_index in self.feature_indices:
            selected = positions[position_features == feature_index]
            is_knot = self.knot_features == feature_index
            values[selected] = np.interp(
                values[selected], self.knot_inputs[is_knot], self.knot_outputs[is_knot]
            )
        return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


@np.errstate(invalid="ignore", divide="ignore")
def fit_knots(sample: np.ndarray, encode: Callable[[np.ndarray], np.ndarray]) -> dict[int, Knots]:
    """Return the knots of each column of `sample` whose values `encode` crowds.

    `encode` takes and returns a matrix with the same columns.
    """
    features = np.array(sample.T, np.float64, order="C").clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    features.sort(axis=1)
    counts, is_step = measure_run_lengths(features), features[:, 1:] > features[:, :-1]
    # Merging two values confuses only as many rows as the rarer one has.
    ranks = np.zeros(features.shape, np.intp)
    np.cumsum(is_step * np.minimum(counts[:, :-1], counts[:, 1:]), axis=1, out=ranks[:, 1:])
    totals = ranks[:, -1:]
    interval_counts = np.minimum(_MAX_INTERVAL_COUNT, totals // _MIN_INTERVAL_ROW_COUNT)
    # A feature with fewer intervals than another ends with empty ones.
    steps = np.arange(interval_counts.max() + 1)
    levels = np.where(steps < interval_counts, steps * (totals / interval_counts), totals)
    edges = search_sorted_rows(ranks, levels, "left")
    edge_values = np.take_along_axis(features, edges, axis=1)
    row_fractions = np.diff(np.take_along_axis(ranks, edges, axis=1)) / totals
    is_crowded = _measure_crowding(encode(edge_values.T).T, row_fractions) > MAX_CROWDING
    is_crowded &= (is_step.sum(axis=1) >= 2) & (interval_counts[:, 0] >= 2)
    return {
        index: _select_knots(features[index], edge_values[index], row_fractions[index])
        for index in np.flatnonzero(is_crowded).tolist()
    }


def _measure_crowding(edge_inputs: np.ndarray, row_fractions: np.ndarray) -> np.ndarray:
    """Return the mean over rows of the decades by which their density exceeds 1 per unit."""
    slopes = np.where(row_fractions > 0, np.diff(edge_inputs) / row_fractions, 1)
    return -np.vecdot(row_fractions, np.log10(slopes.clip(_MIN_SLOPE, 1)))


def _select_knots(sample: np.ndarray, edge_values: np.ndarray, row_fractions: np.ndarray) -> Knots:
    """Approximate the normal scores of the values in `sample`, adding the worst point each time."""
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    # With the geometric mean, a frequent value is set apart but leaves room for the others.
    ranks = np.cumulative_sum(np.sqrt(counts[:-1] * counts[1:]), include_initial=True)
    scores = special.ndtri(_TAIL_PROBABILITY + (1 - 2 * _TAIL_PROBABILITY) * ranks / ranks[-1])
    levels = np.linspace(scores[0], scores[-1], _KNOT_CANDIDATE_COUNT)
    candidates = np.unique(scores.searchsorted(levels))
    values, scores = values[candidates], scores[candidates]
    is_knot = np.zeros(len(values), bool)
    is_knot[[0, -1]] = True
    for _ in range(_MAX_KNOT_COUNT - 2):
        knots = Knots(values[is_knot], scores[is_knot])
        errors = np.abs(np.interp(values, *knots) - scores)
        max_error = errors.max()
        if max_error < _MIN_SCORE_ERROR or (
            max_error < _MAX_SCORE_ERROR
            and _measure_crowding(np.interp(edge_values, *knots), row_fractions) < MAX_CROWDING / 2
        ):
            break
        is_knot[errors.argmax()] = True
    return Knots(_round_knots(values[is_knot]), scores[is_knot])


def _round_knots(inputs: np.ndarray) -> np.ndarray:
    """Drop the digits that do not matter, so that a model does not store training cells."""
    gaps = np.diff(inputs, prepend=-np.inf, append=np.inf)
    magnitudes = np.log10(np.minimum(gaps[:-1], gaps[1:])) + np.log10(2 * _MAX_ROUNDING_FRACTION)
    digit_counts = -np.floor(magnitudes).astype(int)
    return np.array(list(map(round, inputs.tolist(), digit_counts.tolist(), strict=True)))
