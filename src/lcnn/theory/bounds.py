"""The paper's VC and risk bounds for the linear outputs of a last layer, as diagnostics.

An output is z = βᵀu with u = (v, 1), where v holds the n input features of the last layer. Those
features are learned from the same rows, so nothing here bounds the whole network.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lcnn.common.parameter_validation import POSITIVE_NUMBER, Options, validate_parameter
from lcnn.theory.calibration import Loss
from lcnn.theory.certificate import validate_confidence

type FeatureArray = np.ndarray | csr_array

# The paper's θ = f⁻¹(t), for tanh and t = 0.9.
PAPER_THRESHOLD = math.atanh(0.9)
# The number of class pairs is quadratic, so only those with the smallest margins get bounds.
MAX_OUTPUTS = 100

_RADIUS_TOLERANCE = 0.005
_MAX_RADIUS_STEPS = 300


@dataclass(frozen=True)
class Bounds:
    """Theorems 1-3 and eq. 1 for one output. A bound whose precondition fails is None.

    Attributes
    ----------
    n_rows : int
        M, the number of rows.
    n_features : int
        n, the number of input features of the last layer.
    error : float
        r, the fraction of rows with y·z ≤ 0.
    mean_square : float
        Q, the mean of z².
    largest_norm : float
        R₁, the maximum of ‖u‖.
    functional_margin : float
        m, the minimum of y·z.
    margin : float
        d = m / ‖β‖.
    share_below_threshold : float
        The fraction of rows with y·z < θ. θ is `threshold`, or the paper's 1.472 by default.
    radius : float or None
        R, the radius of the features' minimum enclosing ball, rounded up. It is computed only if
        Theorem 2 applies.
    theorem_2_uncapped : float or None
        1 + 4R²/d².
    theorem_3_uncapped : float or None
        1 + 4R₁²Q/(d²θ²).
    confidence : float
        1 - η of eq. 1.
    """

    n_rows: int
    n_features: int
    error: float
    mean_square: float
    largest_norm: float
    functional_margin: float
    margin: float
    share_below_threshold: float
    radius: float | None
    theorem_2_uncapped: float | None
    theorem_3_uncapped: float | None
    confidence: float

    @property
    def separable(self) -> bool:
        """Whether every row is classified correctly: m > 0."""
        return self.functional_margin > 0

    @property
    def theorem_1(self) -> int:
        """The VC bound n + 1."""
        return self.n_features + 1

    @property
    def theorem_2(self) -> float | None:
        """The VC bound 1 + min(4R²/d², n)."""
        return self.theorem_2_uncapped and min(self.theorem_2_uncapped, self.theorem_1)

    @property
    def theorem_3(self) -> float | None:
        """The VC bound 1 + min(4R₁²Q/(d²θ²), n)."""
        return self.theorem_3_uncapped and min(self.theorem_3_uncapped, self.theorem_1)

    @property
    def vc_dimension(self) -> float:
        """The smallest applicable VC bound. Theorem 3 is never below Theorem 2."""
        return self.theorem_2 or self.theorem_1

    @property
    def risk_bound(self) -> float:
        """Vapnik's bound on the true error rate (eq. 1). Infinite if `vc_dimension` > M."""
        return compute_risk_bound(self.error, self.vc_dimension, self.n_rows, self.confidence)

    @property
    def vacuous(self) -> bool:
        """Whether `risk_bound` is 1 or more."""
        return self.risk_bound >= 1


def compute_last_layer_bounds(
    features: FeatureArray,
    weights: np.ndarray,
    biases: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[Any],
    loss: Loss,
    **options: Any,
) -> dict[tuple[Any, Any], Bounds]:
    """Return `Diagnosis.outputs` for a last layer with `weights` of shape (n_features, n_outputs).

    A single output represents the second class. Softmax logits are compared in pairs, on the rows
    of the two classes. Each output of the squared loss is one class against the rest. `options`
    are passed to `compute_output_bounds`.
    """
    weights, biases = weights.astype(np.float64), biases.astype(np.float64)
    if len(biases) == 1:
        signs = 2 * labels - 1
        bounds = compute_output_bounds(features, weights[:, 0], biases[0], signs, **options)
        return {(classes[1], classes[0]): bounds}
    logits = features @ weights + biases
    outputs = {}
    if loss == "squared":
        signs = np.where(labels[:, None] == np.arange(len(biases)), 1, -1)
        for output in np.argsort((signs * logits).min(axis=0))[:MAX_OUTPUTS]:
            outputs[classes[output], None] = compute_output_bounds(
                features, weights[:, output], biases[output], signs[:, output], **options
            )
    else:
        for positive, negative in _find_closest_class_pairs(logits, labels):
            rows = np.flatnonzero((labels == positive) | (labels == negative))
            outputs[classes[positive], classes[negative]] = compute_output_bounds(
                features[rows],
                weights[:, positive] - weights[:, negative],
                biases[positive] - biases[negative],
                np.where(labels[rows] == positive, 1, -1),
                **options,
            )
    return dict(sorted(outputs.items(), key=lambda item: item[1].margin))


def compute_output_bounds(
    features: FeatureArray,
    weights: np.ndarray,
    bias: float,
    signs: np.ndarray,
    *,
    min_margin: float | None = None,
    threshold: float | None = None,
    confidence: float = 0.95,
) -> Bounds:
    """Compute the bounds from `features` of shape (M, n), `weights` (n,) and `signs` of ±1 (M,).

    The theorems require d_min (`min_margin`) and θ (`threshold`) to be fixed before training.
    They default to the observed d and m.
    """
    validate_confidence(confidence)
    validate_parameter("min_margin", min_margin, POSITIVE_NUMBER | Options(None))
    validate_parameter("threshold", threshold, POSITIVE_NUMBER | Options(None))
    features, weights = features.astype(np.float64), weights.astype(np.float64)
    margins = signs * (features @ weights + bias)
    squared_norms = (features * features).sum(axis=1)
    mean_square, largest_norm = float(np.mean(margins**2)), math.sqrt(squared_norms.max() + 1)
    functional_margin = float(margins.min())
    parameter_norm = math.hypot(np.linalg.norm(weights), bias)
    margin = functional_margin / parameter_norm if parameter_norm else 0.0
    d, theta = min_margin or margin, threshold or functional_margin

    radius = theorem_2 = theorem_3 = None
    if margin >= d > 0:
        radius = _compute_enclosing_radius(features, squared_norms)
        theorem_2 = 1 + 4 * (radius / d) ** 2
        if functional_margin >= theta:
            theorem_3 = 1 + 4 * (largest_norm / d / theta) ** 2 * mean_square
    return Bounds(
        n_rows=features.shape[0],
        n_features=features.shape[1],
        error=float(np.mean(margins <= 0)),
        mean_square=mean_square,
        largest_norm=largest_norm,
        functional_margin=functional_margin,
        margin=margin,
        share_below_threshold=float(np.mean(margins < (threshold or PAPER_THRESHOLD))),
        radius=radius,
        theorem_2_uncapped=theorem_2,
        theorem_3_uncapped=theorem_3,
        confidence=confidence,
    )


def compute_risk_bound(
    error: float, vc_dimension: float, n_rows: int, confidence: float = 0.95
) -> float:
    """Return Vapnik's bound (eq. 1): r + (ε/2)(1 + √(1 + 4r/ε)), ε = 4(h(ln(2M/h) + 1) - ln η)/M.

    It requires h ≤ M, and is infinite otherwise. A value of 1 or more is vacuous.
    """
    if vc_dimension > n_rows:
        return math.inf
    log_growth = vc_dimension * (math.log(2 * n_rows / vc_dimension) + 1)
    epsilon = 4 * (log_growth - math.log1p(-confidence)) / n_rows
    return error + epsilon / 2 * (1 + math.sqrt(1 + 4 * error / epsilon))


def _find_closest_class_pairs(logits: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """Return up to `MAX_OUTPUTS` pairs of class indices, by increasing functional margin."""
    n_classes = logits.shape[1]
    # Entry (a, b) is the minimum of logit a minus logit b over the rows of class a.
    min_differences = np.full((n_classes, n_classes), np.inf)
    for label in np.unique(labels):
        class_logits = logits[labels == label]
        min_differences[label] = (class_logits[:, [label]] - class_logits).min(axis=0)
    first, second = np.tril_indices(n_classes, -1)
    margins = np.minimum(min_differences[first, second], min_differences[second, first])
    closest = np.argsort(margins)[: min(MAX_OUTPUTS, np.isfinite(margins).sum())]
    return list(zip(first[closest], second[closest], strict=True))


def _compute_enclosing_radius(points: FeatureArray, squared_norms: np.ndarray) -> float:
    """Approximate the minimum enclosing ball's radius from above, by Frank-Wolfe steps.

    The center is a weighted mean of the points. Their weighted variance is a lower bound on R², so
    the duality gap gives the stopping criterion.
    """
    center = np.asarray(points.mean(axis=0)).ravel()
    mean_squared_norm, squared_radius = squared_norms.mean(), squared_norms.max()
    for _ in range(_MAX_RADIUS_STEPS):
        squared_distances = squared_norms - 2 * (points @ center) + center @ center
        farthest_index = int(squared_distances.argmax())
        variance = mean_squared_norm - center @ center
        squared_radius = min(squared_radius, squared_distances[farthest_index])
        if squared_radius <= max(variance, 0) * (1 + _RADIUS_TOLERANCE) ** 2:
            break
        step_size = (1 - variance / squared_distances[farthest_index]) / 2
        center += step_size * (points[[farthest_index]].sum(axis=0) - center)
        mean_squared_norm += step_size * (squared_norms[farthest_index] - mean_squared_norm)
    return math.sqrt(max(squared_radius, 0))
