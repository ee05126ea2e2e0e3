"""Scoring proposed features against residuals, and selecting a set without redundant ones."""

from typing import NamedTuple

import numpy as np

from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.native.library import NativeLibrary

SCREENING_KERNELS = NativeLibrary("lcnn.tabular.features.derived.kernels")

# The precision of the prior on a group's effect on a logit.
SHRINKAGE = 4.0
# A selected proposal has at least these z-scores: by itself, and given those selected before it.
# They are low because a network also uses features in combinations that the score overlooks.
MIN_Z_SCORE, MIN_CONDITIONAL_Z_SCORE = 2.0, 0.7
# This many of the best proposals enter the selection for each one that may be selected.
SHORTLIST_RATIO = 8
_N_EDGE_SAMPLES = 128
# Quantiles, which are denser in the tails.
_EDGE_RANKS = np.array([2, 8, 18, 32, 48, 64, 80, 96, 110, 120, 126]) / _N_EDGE_SAMPLES


class Proposal(NamedTuple):
    """A feature that could be derived from `columns` of a `FeatureSource`.

    `generator` is one of `GENERATOR_NAMES`. Arithmetic also has an `operator`, and a group mean
    has the numeric column that it averages.
    """

    generator: str
    columns: tuple[int, ...]
    operator: str = ""
    averaged_column: int = -1


class Grouping(NamedTuple):
    """The int32 group of each row, from 0 to `n_groups - 1`, or -1 for none."""

    groups: np.ndarray
    n_groups: int

    def intersect(self, other: Grouping) -> Grouping:
        """Return the grouping in which rows share a group if they do in both."""
        groups, n_rows = np.empty_like(self.groups), len(self.groups)
        table = np.full(2 << n_rows.bit_length(), -1, np.int32)
        intersect_groups = SCREENING_KERNELS.get_function("intersect_groups")
        n_groups = intersect_groups(self.groups, other.groups, n_rows, table, len(table), groups)
        return Grouping(groups, n_groups)


class Selection(NamedTuple):
    """The selected proposals, best first, each with its z-score given those before it."""

    z_scores: dict[Proposal, float]
    max_z_score: float


class Screen:
    """Collects proposals with their scores on rows that are sorted by cluster."""

    def __init__(
        self,
        gradients: np.ndarray,
        curvatures: np.ndarray,
        cluster_ends: np.ndarray,
        max_proposals: int,
    ) -> None:
        self._gradients, self._curvatures = map(np.ascontiguousarray, (gradients, curvatures))
        self._max_proposals, self._predictions = max_proposals, np.empty_like(self._gradients)
        self._predict_residuals = SCREENING_KERNELS.get_function("predict_residuals").bind(
            cluster_ends,
            len(cluster_ends),
            self._gradients,
            self._curvatures,
            gradients.shape[1],
            SHRINKAGE,
            self._predictions,
        )
        self._shortlist: list[tuple[float, Proposal, np.ndarray]] = []

    def score_grouping(self, grouping: Grouping) -> float:
        """Return the z-score of the hypothesis that rows of a group have similar residuals."""
        sums = np.empty((grouping.n_groups + 1, self._gradients.shape[1], 2), np.float32)
        return self._predict_residuals(*grouping, sums)

    def compute_residual_signs(self, grouping: Grouping) -> np.ndarray:
        """Return the sign of the first residual's sum over the earlier rows of each row's group."""
        self.score_grouping(grouping)
        return np.sign(self._predictions[:, 0].round(6)).astype(np.int32)

    def add_proposal(self, proposal: Proposal, grouping: Grouping) -> float:
        """Score `proposal`, whose feature is about constant in each group, and return the score."""
        score = self.score_grouping(grouping)
        if score >= MIN_Z_SCORE:
            self._shortlist.append((score, proposal, self._predictions.flatten()))
            if len(self._shortlist) > 2 * SHORTLIST_RATIO * self._max_proposals:
                self._truncate_shortlist()
        return score

    def select_proposals(self) -> Selection:
        """Select greedily, regressing the selected proposals' predictions out of the others'."""
        self._truncate_shortlist()
        if not self._shortlist:
            return Selection({}, 0.0)
        scores, proposals, predictions = zip(*self._shortlist, strict=True)
        selection = Selection({}, scores[0])
        weighted = np.array(predictions)
        with acquire_blas_lock():
            products = (weighted @ self._gradients.ravel()).astype(np.float64)
            weighted *= np.sqrt(self._curvatures.ravel())
            gram = (weighted @ weighted.T).astype(np.float64)
        # Clusters and overconfident probabilities make the variance exceed the curvature.
        dispersions = products**2 / gram.diagonal() / np.square(scores)
        min_variances = 1e-3 * gram.diagonal()
        while len(selection.z_scores) < self._max_proposals:
            gains = products.clip(0) ** 2 / np.maximum(gram.diagonal(), min_variances)
            gains[gram.diagonal() < min_variances] = 0
            gains[gains < dispersions * MIN_CONDITIONAL_Z_SCORE**2] = 0
            if not gains[best := int(gains.argmax())]:
                break
            z_score = float(np.sqrt(gains[best] / dispersions[best]))
            selection.z_scores.setdefault(proposals[best], z_score)
            slopes = gram[best] / gram[best, best]
            products, gram = products - slopes * products[best], gram - np.outer(slopes, gram[best])
        return selection

    def _truncate_shortlist(self) -> None:
        self._shortlist.sort(key=lambda entry: -entry[0])
        del self._shortlist[SHORTLIST_RATIO * self._max_proposals :]


def bin_values(values: np.ndarray) -> Grouping:
    """Group `values`, which are in random order, by quantile. NaN has a group of its own."""
    values = np.ascontiguousarray(values, np.float32)
    sample = np.sort(values[:: max(1, len(values) // _N_EDGE_SAMPLES)])
    n_present = max(1, sample.searchsorted(np.float32(np.nan)))
    groups = np.empty(len(values), np.int32)
    edges = sample[(_EDGE_RANKS * n_present).astype(np.intp)]
    SCREENING_KERNELS.get_function("assign_bins")(values, len(values), edges, len(edges), groups)
    return Grouping(groups, len(_EDGE_RANKS) + 2)
