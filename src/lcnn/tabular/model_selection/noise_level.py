"""Telling a table whose labels the columns nearly determine from one with much label noise."""

import numpy as np
from scipy.special import entr

# The log-loss as a fraction of a constant prediction's. Of the tuning tables, those below this
# gained from longer training, and those above it could be merged into one small network.
MAX_RELATIVE_LOG_LOSS = 0.55


def is_low_noise(log_loss: float, labels: np.ndarray, sample_weights: np.ndarray | None) -> bool:
    """Return whether an out-of-fold `log_loss` is far below the entropy of `labels`."""
    class_weights = np.bincount(labels, sample_weights)
    return bool(log_loss < MAX_RELATIVE_LOG_LOSS * entr(class_weights / class_weights.sum()).sum())
