"""The map from penalized logits to class probabilities.

The penalty flattens the softmax. At the optimum the true probabilities p satisfy

    log loss:      p = softmax(z) + λz, with z centered
    squared loss:  2p - 1 = tanh z + λz cosh²z, for each output

Call the solution q. It is exact only at that optimum, so the final log-probabilities are

    log p = linear · z + inverse · log floor(q) + (1 - linear - inverse) · log prior + constant

with the two coefficients fitted on held-out rows. Uninformative logits therefore give the class
prior, and not a uniform distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

type Loss = Literal["log", "squared"]

MIN_PROBABILITY = 1e-12
# cosh² of this is about 1e10: far beyond any optimum, and far from overflow.
MAX_TANH_LOGIT = 12.0

_MAX_NEWTON_STEPS = 50
_MAX_STEP_HALVINGS = 30
_MIN_COEFFICIENTS = np.array([1e-3, 0.0])


@dataclass(frozen=True)
class Calibration:
    """A map from logits of shape (n_rows, n_outputs) to probabilities (n_rows, n_classes).

    The default coefficients give the closed-form inverse, and `fit` adapts them to held-out rows.
    With the squared loss, one output represents two classes.

    Attributes
    ----------
    penalty : float
        The λ of the last layer.
    loss : {"log", "squared"}
        The loss that the network was trained with.
    linear, inverse : float
        The coefficients of z and of log floor(q).
    offsets : sequence of float
        The prior's term for each class. Empty means zeros.
    """

    penalty: float
    loss: Loss = "log"
    linear: float = 0.0
    inverse: float = 1.0
    offsets: Sequence[float] = ()

    @classmethod
    def create_uncalibrated(cls, loss: Loss = "log") -> Self:
        """Return the map that ignores the penalty: softmax(z), or (1 + tanh z) / 2 normalized."""
        return cls(0.0, loss, linear=1.0, inverse=0.0) if loss == "log" else cls(0.0, loss)

    def to_json(self) -> dict[str, Any]:
        """Return the model file's representation. Its keys are part of the file format."""
        return {
            "penalty": self.penalty,
            "loss": self.loss,
            "linear": self.linear,
            "inverse": self.inverse,
            "offsets": self.offsets,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(
            penalty=stored["penalty"],
            loss=stored["loss"],
            linear=stored["linear"],
            inverse=stored["inverse"],
            offsets=stored["offsets"],
        )

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return float64 probabilities, none of which is exactly 0."""
        z = self._compute_class_logits(logits)
        scores = self.linear * z
        if self.inverse:
            scores += self.inverse * self._compute_log_inverse(z)
        if self.offsets:
            scores += np.array(self.offsets, z.dtype)[:, None]
        probabilities = np.add(_compute_shifted_exp(scores), MIN_PROBABILITY, dtype=np.float64)
        probabilities /= np.add.reduce(probabilities)
        return probabilities.T

    def fit(
        self, logits: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray | None = None
    ) -> Self:
        """Return a new map that minimizes the weighted log-loss on these held-out rows."""
        z = self._compute_class_logits(logits.astype(np.float64))
        if sample_weights is None:
            sample_weights = np.ones(len(labels))
        else:
            sample_weights = sample_weights / sample_weights.mean()
        log_prior = compute_log_prior(labels, sample_weights, len(z))
        # Without a penalty, the two terms of the log loss are identical.
        has_one_term = self.penalty == 0 and self.loss == "log"
        terms = np.stack([z] if has_one_term else [self._compute_log_inverse(z), z])
        coefficients = _fit_coefficients(
            terms - log_prior[:, None], log_prior, labels, sample_weights
        )
        return replace(
            self,
            linear=float(coefficients[-1]),
            inverse=float(coefficients[:-1].sum()),
            offsets=((1 - coefficients.sum()) * log_prior).tolist(),
        )

    def compute_floor_width(self, n_classes: int) -> float:
        """Return how far below 0 q may plausibly be: an error in z moves q by λ times as much.

        The cap keeps the sum of the floors small when there are many classes.
        """
        return min(0.1 * self.penalty, 0.08 / n_classes) + 1e-7

    def _compute_class_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return shape (n_classes, n_rows), because NumPy reduces a short last axis slowly."""
        z = np.ascontiguousarray(logits.T)
        if self.loss == "log":
            return z - np.add.reduce(z) / len(z)
        return np.concatenate([-z, z]) if len(z) == 1 else z

    def _compute_log_inverse(self, z: np.ndarray) -> np.ndarray:
        if self.loss == "log":
            q = _compute_shifted_exp(z)
            q /= np.add.reduce(q)
            q += self.penalty * z
        else:
            z = z.clip(-MAX_TANH_LOGIT, MAX_TANH_LOGIT)
            q = (1 + np.tanh(z) + self.penalty * z * np.cosh(z) ** 2) / 2
        # Up to a constant, asinh(q / width) is the log of (q + √(q² + width²)) / 2, a smooth
        # max(q, 0). It is expanded because np.arcsinh is not vectorized on most processors.
        q /= self.compute_floor_width(len(z))
        return np.copysign(np.log(np.sqrt(q * q + 1) + np.abs(q)), q)


def compute_log_prior(
    labels: np.ndarray, sample_weights: np.ndarray | None, n_classes: int
) -> np.ndarray:
    """Return the centered log of each class's total weight, smoothed by half a row."""
    pseudocount = 0.5 if sample_weights is None else 0.5 * sample_weights.mean()
    log_weights = np.log(np.bincount(labels, sample_weights, n_classes) + pseudocount)
    return log_weights - log_weights.mean()


def compute_log_loss(
    probabilities: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray | None
) -> float:
    """Return the weighted mean of the negative log-probability of each row's label."""
    losses = -np.log(probabilities[np.arange(len(labels)), labels])
    return float(np.average(losses, weights=sample_weights))


def _compute_shifted_exp(scores: np.ndarray) -> np.ndarray:
    # `ufunc.reduce` skips a Python wrapper, whose cost is measurable when predicting one row.
    return np.exp(scores - np.maximum.reduce(scores))


def _fit_coefficients(
    terms: np.ndarray, log_prior: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Minimize the log-loss of softmax(log_prior + Σ c·term) over c ≥ 0, by damped Newton steps.

    `terms` has shape (n_terms, n_classes, n_rows). A weak Gaussian prior around c = (1, 0) keeps
    the result finite when every row is classified correctly.
    """
    identity = np.eye(len(terms))
    default_coefficients = identity[0]
    # Relative to the true class, each row's loss is a log-sum-exp.
    terms = terms - terms[:, labels, np.arange(len(labels))][:, None]
    offsets = log_prior[:, None] - log_prior[labels]

    def evaluate_objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = offsets + np.einsum("t,tkn->kn", coefficients, terms)
        max_scores = scores.max(axis=0)
        exponentials = np.exp(scores - max_scores)
        normalizers = exponentials.sum(axis=0)
        regularization = ((coefficients - default_coefficients) ** 2).sum() / 2
        loss = sample_weights @ (max_scores + np.log(normalizers)) + regularization
        return loss, exponentials / normalizers

    coefficients = default_coefficients
    loss, probabilities = evaluate_objective(coefficients)
    for _ in range(_MAX_NEWTON_STEPS):
        weighted_terms = terms * probabilities
        means = weighted_terms.sum(axis=1)
        gradient = means @ sample_weights + coefficients - default_coefficients
        hessian = np.einsum("skn,tkn->stn", weighted_terms, terms) @ sample_weights
        hessian += identity - (means * sample_weights) @ means.T
        step = _compute_bounded_newton_step(coefficients, gradient, hessian)
        if -gradient @ step < 1e-5 * loss + 1e-6:
            break
        for _ in range(_MAX_STEP_HALVINGS):
            new_loss, probabilities = evaluate_objective(coefficients + step)
            if new_loss < loss:
                break
            step /= 2
        coefficients, loss = coefficients + step, new_loss
    return coefficients


def _compute_bounded_newton_step(
    coefficients: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """Minimize the quadratic model subject to lower bounds on the one or two `coefficients`."""
    # The first bound is positive, so that even uninformative logits keep their order.
    min_step = _MIN_COEFFICIENTS[: len(coefficients)] - coefficients
    newton_step = np.linalg.solve(hessian, -gradient)
    if len(coefficients) == 1:
        return np.maximum(min_step, newton_step)
    # On two values, Python's arithmetic is many times faster than NumPy's.
    (min_x, min_y), (slope_x, slope_y) = min_step.tolist(), gradient.tolist()
    if newton_step[0] >= min_x and newton_step[1] >= min_y:
        return newton_step
    (xx, xy), (_, yy) = hessian.tolist()

    def evaluate_model(step: tuple[float, float]) -> float:
        x, y = step
        return x * (slope_x + xx * x / 2 + xy * y) + y * (slope_y + yy * y / 2)

    free_x = max(min_x, -(slope_x + xy * min_y) / xx), min_y
    free_y = min_x, max(min_y, -(slope_y + xy * min_x) / yy)
    return np.array(min(free_x, free_y, key=evaluate_model))
