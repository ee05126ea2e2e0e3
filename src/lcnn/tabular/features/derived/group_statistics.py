"""Computing a `GroupTable`, and the out-of-fold values that its training rows receive instead."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from lcnn.tabular.features.derived.group_tables import GroupTable, hash_tokens
from lcnn.tabular.features.derived.residuals import Residuals
from lcnn.tabular.features.derived.screening import Grouping, Proposal
from lcnn.tabular.features.derived.source import MIN_VALUE_ROWS, FeatureSource

# The precision of the prior on a group's logit, which shrinks a small group's statistic to 0.
SHRINKAGE = 1.0
# A table keeps its largest groups, up to this many hashes and values in total.
MAX_TABLE_SIZE = 2**17
# Hashes are so short that about one unknown key in this many matches a group. A search over all
# possible rows therefore finds far more false matches than training rows.
HASH_RANGE_RATIO = 1024
MIN_HASH_RANGE = 2**16
# A feature's root mean square grows with its z-score, within this range. The weight penalty then
# discourages the network from using doubtful features.
SCALE_PER_Z_SCORE, SCALE_RANGE = 0.12, (0.2, 0.8)
# Features approach this multiple of their root mean square smoothly.
CLIP_LIMIT = 3


class TableFitter:
    """Fits tables on `rows`, given each one's `residuals`, inner fold and `encoded_numbers`."""

    def __init__(
        self,
        source: FeatureSource,
        rows: np.ndarray,
        residuals: Residuals,
        inner_folds: Grouping,
        encoded_numbers: np.ndarray,
    ) -> None:
        self._source, self._rows, self._inner_folds = source, rows, inner_folds
        self._gradients, self._curvatures = residuals.compute_derivatives(residuals.prior)
        self._encoded_numbers = encoded_numbers

    def fit_table(
        self, proposals: Sequence[Proposal], cell_indices: tuple[int, ...], z_score: float
    ) -> tuple[GroupTable, np.ndarray]:
        """Return the table of `proposals`, which have equal columns, and each row's features.

        A row's features exclude its inner fold, or the network would learn to read its label.
        """
        columns = [self._source.group_rows(column) for column in proposals[0].columns]
        groupings = [Grouping(groups[self._rows], len(tokens)) for groups, tokens in columns]
        grouping = reduce(Grouping.intersect, groupings)
        counts, values = self._compute_statistics(grouping, proposals)
        n_groups, max_groups = grouping.n_groups, MAX_TABLE_SIZE // (1 + values.shape[1])
        by_size = np.argsort(-counts[:n_groups], kind="stable")
        min_count = 1 + (counts[by_size[max_groups]] if n_groups > max_groups else 0)
        values[counts < min_count] = 0
        values /= np.sqrt(np.square(values[n_groups:]).mean(axis=0)) + 1e-6
        scale = np.clip(SCALE_PER_Z_SCORE * z_score, *SCALE_RANGE)
        values *= scale / np.sqrt(1 + np.square(values / CLIP_LIMIT))

        kept_groups = by_size[counts[by_size] >= min_count]
        example_rows = np.empty(n_groups + 1, np.intp)  # The last element is for group -1.
        example_rows[grouping.groups] = self._rows
        tokens = [tokens[groups[example_rows[kept_groups]]] for groups, tokens in columns]
        hash_range = max(MIN_HASH_RANGE, HASH_RANGE_RATIO * len(kept_groups))
        # Of two groups with equal hashes, the larger comes first and is kept.
        hashes, indices = np.unique(hash_tokens(np.array(tokens).T) % hash_range, return_index=True)
        table_values = values[kept_groups[indices]].astype(np.float16)
        table = GroupTable(cell_indices, hash_range, hashes.astype(np.int32), table_values)
        return table, values[n_groups:]

    def _compute_statistics(
        self, grouping: Grouping, proposals: Sequence[Proposal]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row count and the statistics of each group, then of each row's peers."""
        groups, parts = grouping.groups + 1, grouping.intersect(self._inner_folds).groups + 1

        def sum_values(values: np.ndarray | None) -> np.ndarray:
            totals = np.bincount(groups, values, grouping.n_groups + 1)
            return np.concatenate([totals[1:], totals[groups] - np.bincount(parts, values)[parts]])

        counts = sum_values(None)
        # Every table has the count, which indicates the reliability of the other values.
        statistics = [np.log1p(counts)]
        if any(proposal.generator not in ("counts", "group_means") for proposal in proposals):
            statistics += [
                sum_values(gradients) / (sum_values(curvatures) + SHRINKAGE)
                for gradients, curvatures in zip(self._gradients.T, self._curvatures.T, strict=True)
            ]
        for column in sorted({proposal.averaged_column for proposal in proposals} - {-1}):
            numbers = self._encoded_numbers[self._rows, self._source.numeric_indices[column]]
            # The mean of fewer rows would reveal their values.
            statistics.append(sum_values(numbers) / (counts + 1) * (counts >= MIN_VALUE_ROWS))
        return counts, np.array(statistics, np.float32).T
