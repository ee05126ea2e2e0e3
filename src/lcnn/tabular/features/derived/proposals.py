"""The generators: each proposes features of one kind to a `Screen`."""

from collections.abc import Collection
from functools import reduce
from itertools import combinations

import numpy as np

from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.tabular.features.derived.arithmetic import OPERATORS
from lcnn.tabular.features.derived.group_tables import MAX_KEY_LENGTH
from lcnn.tabular.features.derived.residuals import Residuals
from lcnn.tabular.features.derived.screening import (
    Grouping,
    Proposal,
    Screen,
    Selection,
    bin_values,
)
from lcnn.tabular.features.derived.source import FeatureSource

# The screening reads about this many residuals: rows times classes.
MAX_SCREENED_VALUES = 40_000
MIN_SCREENED_ROWS = 10_000
# Of a wider table, only this many columns are read at all.
MAX_COLUMNS = 256
# Pairs are formed among this many of the columns that are most related to the label.
N_LEADING_COLUMNS = 14
# Arithmetic is also tried on this many pairs of correlated columns.
N_CORRELATED_PAIRS = 200
# This many of the best subsets of each size are extended by another column.
BEAM_WIDTH = 4
MAX_GROWN_LENGTH = 5
# Prefixes of this many random orders of the leading columns are scored too.
N_RANDOM_ORDERS = 8
# A column is discrete if at least this fraction of its rows have a value that recurs.
MIN_REPEATED_FRACTION = 0.3
# With fewer groups, a network learns a group's count or mean from the group itself.
MIN_GROUPS = 20
# A subset with this many groups per row may identify entities.
MIN_ENTITY_FRACTION = 0.3
# Group means are proposed for each of these best keys and leading numeric columns.
N_MEAN_KEYS, N_AVERAGED_COLUMNS = 8, 6


def screen_features(
    source: FeatureSource,
    rows: np.ndarray,
    clusters: np.ndarray | None,
    residuals: Residuals,
    generators: Collection[str],
    max_proposals: int,
) -> Selection:
    """Select features of `generators` that explain the `residuals` of `rows`."""
    max_rows = max(MIN_SCREENED_ROWS, MAX_SCREENED_VALUES // residuals.proba.shape[1])
    order, cluster_ends = _shuffle_clusters(len(rows), clusters, max_rows)

    def create_screen(proba: np.ndarray) -> Screen:
        gradients, curvatures = residuals.compute_derivatives(proba)
        return Screen(gradients[order], curvatures[order], cluster_ends, max_proposals)

    screen, label_screen = create_screen(residuals.proba), create_screen(residuals.prior)
    proba_bins = bin_values(residuals.proba[order, 0])
    proposer = _Proposer(source, rows[order], screen, label_screen, proba_bins, generators)
    with np.errstate(all="ignore"):
        proposer.propose_features()
    return screen.select_proposals()


def _shuffle_clusters(
    n_rows: int, clusters: np.ndarray | None, max_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of row indices, with clusters in random order, and where each one ends."""
    rng = np.random.default_rng(0)
    order = rng.permutation(n_rows)[:max_rows]
    if clusters is None:
        return order, np.arange(1, len(order) + 1)
    ranks = rng.permutation(clusters.max() + 1)[clusters[order]]
    return order[ranks.argsort(kind="stable")], np.unique_counts(ranks).counts.cumsum()


class _Proposer:
    """The columns of the screened rows, and the subsets of them that have been scored."""

    def __init__(
        self,
        source: FeatureSource,
        rows: np.ndarray,
        screen: Screen,
        label_screen: Screen,
        proba_bins: Grouping,
        generators: Collection[str],
    ) -> None:
        self._label_screen = label_screen  # Scores a grouping against the labels themselves.
        self._proba_bins = proba_bins  # The first model's probability of one class, by quantile.
        self._screen, self._generators = screen, generators
        self._numbers: dict[int, np.ndarray] = {}
        self._discrete: dict[int, Grouping] = {}
        self._subset_scores: dict[tuple[int, ...], float] = {}
        columns = np.arange(source.n_columns)[sample_row_indices(source.n_columns, MAX_COLUMNS)]
        for column in columns.tolist():
            groups, tokens = source.group_rows(column)
            groups = groups[rows]
            if len(tokens) > 1 and np.mean(groups >= 0) >= MIN_REPEATED_FRACTION:
                self._discrete[column] = Grouping(groups, len(tokens))
            if column < source.n_numbers and (len(tokens) > 2 or groups.min() < 0):
                self._numbers[column] = source.get_values(column)[rows]

    def propose_features(self) -> None:
        """Run the generators."""
        label_screen = self._label_screen
        groupings = self._discrete | {
            column: bin_values(values) for column, values in self._numbers.items()
        }
        relevance = {column: label_screen.score_grouping(groupings[column]) for column in groupings}
        numeric = sorted(self._numbers, key=lambda column: -relevance[column])
        for column, grouping in self._discrete.items():
            relevance[column] = max(relevance[column], label_screen.score_grouping(grouping))
        discrete = sorted(self._discrete, key=lambda column: -relevance[column])
        if set(self._generators) - {"arithmetic"}:
            self._propose_subsets(discrete)
        if "group_means" in self._generators:
            self._propose_group_means(numeric[:N_AVERAGED_COLUMNS])
        if "arithmetic" in self._generators:
            self._propose_arithmetic(numeric)

    def _group_rows(self, columns: Collection[int]) -> Grouping:
        return reduce(Grouping.intersect, (self._discrete[column] for column in columns))

    def _propose_subsets(self, discrete: list[int]) -> None:
        """Score single columns, pairs, extensions of the best subsets, and long subsets."""
        leading = discrete[:N_LEADING_COLUMNS]
        for column in discrete:
            self._propose_subset([column], self._discrete[column])
        for pair in combinations(leading, 2):
            self._propose_subset(pair, self._group_rows(pair))
        for length in range(2, MAX_GROWN_LENGTH):
            subsets = [subset for subset in self._subset_scores if len(subset) == length]
            for subset in sorted(subsets, key=self._subset_scores.__getitem__)[-BEAM_WIDTH:]:
                grouping = self._group_rows(subset)
                for column in leading:
                    if tuple(sorted({*subset, column})) not in self._subset_scores:
                        extended = grouping.intersect(self._discrete[column])
                        self._propose_subset([*subset, column], extended)
        if "subsets" in self._generators and len(discrete) > 2:
            self._propose_long_subsets(discrete[:MAX_KEY_LENGTH])

    def _propose_long_subsets(self, discrete: list[int]) -> None:
        """Score every prefix of the columns, up to the whole row, and of random orders of them."""
        rng = np.random.default_rng(0)
        orders = [
            rng.permutation(discrete[:N_LEADING_COLUMNS]).tolist() for _ in range(N_RANDOM_ORDERS)
        ]
        for order in [discrete, *orders]:
            grouping = self._group_rows(order[:2])
            for length in range(3, len(order) + 1):
                grouping = grouping.intersect(self._discrete[order[length - 1]])
                self._propose_subset(order[:length], grouping)
                if grouping.n_groups > 0.98 * np.count_nonzero(grouping.groups >= 0):
                    break

    def _propose_subset(self, columns: Collection[int], grouping: Grouping) -> None:
        """Propose the class statistics and the size of the groups that `columns` define."""
        subset = tuple(sorted(columns))
        if subset in self._subset_scores:
            return
        generator = {1: "values", 2: "crosses", 3: "crosses"}.get(len(subset), "subsets")
        views = [grouping]
        if grouping.n_groups >= MIN_ENTITY_FRACTION * len(grouping.groups):
            views.append(self._group_by_peer_labels(grouping))
        self._subset_scores[subset] = max(
            self._screen.add_proposal(Proposal(generator, subset), view)
            if generator in self._generators
            else self._screen.score_grouping(view)
            for view in views
        )
        if "counts" in self._generators and grouping.n_groups >= MIN_GROUPS:
            counts = np.bincount(grouping.groups + 1).astype(np.float32)
            counts[0] = 1
            count_bins = bin_values(counts.take(grouping.groups + 1))
            self._screen.add_proposal(Proposal("counts", subset), count_bins)

    def _group_by_peer_labels(self, grouping: Grouping) -> Grouping:
        """Group the rows by the labels of their groups' other rows, and by their own probability.

        A small group is often one entity. What its other rows imply can then depend on the row: a
        client's purchase may make an earlier one likelier, and a later one less likely.
        """
        signs = self._label_screen.compute_residual_signs(grouping)
        bins, n_bins = self._proba_bins
        return Grouping(np.where(signs, 2 * bins + (signs > 0), np.int32(-1)), 2 * n_bins)

    def _propose_group_means(self, numeric: list[int]) -> None:
        """Propose the mean of each of `numeric` by each column with many values."""
        keys = sorted(self._discrete, key=lambda column: -self._subset_scores[column,])
        keys = [key for key in keys if self._discrete[key].n_groups >= MIN_GROUPS][:N_MEAN_KEYS]
        for column in numeric:
            bins = bin_values(self._numbers[column]).groups  # Means of ranks resist outliers.
            for key in set(keys) - {column}:
                groups = self._discrete[key].groups + 1
                means = (np.bincount(groups, bins) / np.bincount(groups)).take(groups)
                proposal = Proposal("group_means", (key,), averaged_column=column)
                self._screen.add_proposal(proposal, bin_values(means))
                self._screen.add_proposal(proposal, bin_values(bins - means))

    def _propose_arithmetic(self, numeric: list[int]) -> None:
        if len(numeric) < 2:
            return
        operators_by_pair = dict.fromkeys(
            self._find_correlated_pairs(sorted(numeric)), ("difference", "ratio")
        ) | {
            pair: tuple(OPERATORS) for pair in combinations(sorted(numeric[:N_LEADING_COLUMNS]), 2)
        }
        for (left, right), operators in operators_by_pair.items():
            for operator in operators:
                values = OPERATORS[operator](self._numbers[left], self._numbers[right])
                proposal = Proposal("arithmetic", (left, right), operator)
                self._screen.add_proposal(proposal, bin_values(values))

    def _find_correlated_pairs(self, numeric: list[int]) -> list[tuple[int, int]]:
        """Return the pairs of highest rank correlation, whose small differences scaling hides."""
        sample = np.array([self._numbers[column][:1000] for column in numeric])
        ranks = sample.argsort(axis=1, kind="stable").argsort(axis=1)
        with acquire_blas_lock():
            correlations = np.asarray(np.corrcoef(ranks))
        left, right = np.triu_indices(len(numeric), 1)
        best = np.argsort(-abs(correlations[left, right]), kind="stable")[:N_CORRELATED_PAIRS]
        return [(numeric[left[index]], numeric[right[index]]) for index in best]
