"""Detecting divergence from a trained network. Adam's steps are bounded, so it seldom overflows."""

import numpy as np

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import Network
from lcnn.engine.training_loop import DivergedError
from lcnn.theory.calibration import MAX_TANH_LOGIT, Calibration, compute_log_loss

# Calibrating a larger logit would overflow float32.
MAX_LOGIT = 1e14
# The limit on a hidden layer's root mean square bias. That is below 10 up to learning_rate=1, about
# 100 at learning_rate=10, and above 1,000 at learning_rate=1000.
MAX_HIDDEN_BIAS_RMS = 400
# The loss is evaluated on at most this many evenly spaced training rows.
MAX_EVALUATED_ROWS = 500
# A log-loss above this fraction of a uniform prediction's is at chance level.
CHANCE_LOSS_FRACTION = 0.8
# Training starts near a uniform prediction's log-loss. An objective this far above it has risen.
MAX_OBJECTIVE_INCREASE = 3


def has_overflowing_logits(logits: np.ndarray) -> bool:
    """Return whether any of `logits` is NaN or too large to calibrate."""
    return not np.abs(logits).max(initial=0) < MAX_LOGIT


def check_divergence(
    config: TrainingConfig,
    network: Network,
    calibration: Calibration,
    dataset: EncodedDataset,
    rows: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Raise `DivergedError` if `network` diverged. `logits` are those of its training `rows`."""
    stride = -(-len(rows) // MAX_EVALUATED_ROWS)
    if (
        has_overflowing_logits(logits)
        or _has_exploded_biases(network)
        or _has_diverged_loss(config, calibration, dataset, rows[::stride], logits[::stride])
    ):
        raise DivergedError.from_learning_rate(config.learning_rate)


def _has_exploded_biases(network: Network) -> bool:
    """Return whether oversized steps have saturated or killed a whole hidden layer.

    A diverging run is chaotic, so its final loss depends on the processor's rounding and can be low
    by chance. Its hidden biases are a stable signal: they have no L2 penalty and, once their units
    saturate, no gradient, so they stay at several times the learning rate.
    """
    return any(
        np.sqrt(np.square(biases).mean()) > MAX_HIDDEN_BIAS_RMS for biases in network.biases[:-1]
    )


def _has_diverged_loss(
    config: TrainingConfig,
    calibration: Calibration,
    dataset: EncodedDataset,
    rows: np.ndarray,
    logits: np.ndarray,
) -> bool:
    """Return whether the network predicts at chance level and ended far from where it started.

    Chance level alone is not divergence, because the labels may be unpredictable.
    """
    labels, weights = dataset.labels[rows], dataset.get_sample_weights(rows)
    uniform_loss = np.log(dataset.n_classes)
    calibrated_loss = compute_log_loss(calibration.compute_probabilities(logits), labels, weights)
    is_at_chance = calibrated_loss > CHANCE_LOSS_FRACTION * uniform_loss
    objective = min(config.penalties[-1], 1) / 2 * np.square(logits).mean()
    if config.loss == "log":
        uncalibrated_proba = Calibration.create_uncalibrated().compute_probabilities(logits)
        objective += compute_log_loss(uncalibrated_proba, labels, weights)
    # The squared loss is bounded, so it diverges to where tanh is flat and stays there.
    is_saturated = config.loss == "squared" and np.median(np.abs(logits)) > MAX_TANH_LOGIT
    return is_at_chance and (is_saturated or objective > uniform_loss + MAX_OBJECTIVE_INCREASE)
