"""A quick first model, whose out-of-fold residuals show what the encoded inputs fail to explain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.splitting import assign_stratified_folds
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.engine.training_loop import train_network
from lcnn.theory.calibration import Calibration

# Features describe at most this many classes, the most frequent ones.
MAX_CLASSES = 8
MAX_TRAINING_ROWS = 20_000
_PENALTY = 0.001


class Residuals(NamedTuple):
    """Arrays with a row for each training row, and a column for each class that is described."""

    indicators: np.ndarray  # 1 if the row has the class.
    proba: np.ndarray
    weights: np.ndarray  # One column, with a mean of 1.

    def compute_derivatives(self, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood's gradient and curvature at the logits of `proba`."""
        return self.weights * (self.indicators - proba), self.weights * (proba * (1 - proba))

    @property
    def prior(self) -> np.ndarray:
        """The frequency of each class."""
        return (self.weights * self.indicators).mean(axis=0)


def compute_residuals(
    dataset: EncodedDataset,
    rows: np.ndarray,
    clusters: np.ndarray | None,
    encoding: PiecewiseLinearEncoding,
    check_cancelled: Callable[[], None],
) -> Residuals:
    """Predict each half of `rows` with a small network that is trained on the other half.

    `clusters` has a code for each of `rows`, and there must be at least two.
    """
    labels, weights = dataset.labels[rows], dataset.get_sample_weights(rows)
    is_first_half = assign_stratified_folds(labels, clusters, 2, seed=0) == 0
    logits = np.empty((len(rows), dataset.n_classes), np.float32)
    for seed, is_test in enumerate([is_first_half, ~is_first_half]):
        train_rows = rows[~is_test][sample_row_indices((~is_test).sum(), MAX_TRAINING_ROWS)]
        config = _build_config(len(train_rows))
        network = train_network(
            dataset, train_rows, config, encoding, seed, check_cancelled=check_cancelled
        ).network
        with acquire_blas_lock():
            logits[is_test] = network.compute_logits(dataset.features, rows[is_test])
    sample = sample_row_indices(len(rows), 5000)
    with acquire_blas_lock():
        calibration = Calibration(_PENALTY).fit(
            logits[sample], labels[sample], dataset.get_sample_weights(rows[sample])
        )
    proba = calibration.compute_probabilities(logits)
    class_totals = np.bincount(labels, weights, dataset.n_classes)
    n_described = MAX_CLASSES if dataset.n_classes > 2 else 1
    classes = np.argsort(-class_totals, kind="stable")[:n_described]
    row_weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    return Residuals(
        (labels[:, None] == classes).astype(np.float32),
        proba[:, classes].astype(np.float32),
        row_weights[:, None].astype(np.float32),
    )


def _build_config(n_rows: int) -> TrainingConfig:
    return TrainingConfig(
        hidden_layer_sizes=(32,),
        penalties=(0.0, _PENALTY),
        l2_penalty=1 / n_rows,
        dropout=0.1,
        input_gates="sparse",
        learning_rate=0.03,
        batch_size=32 if n_rows < 1500 else 64 if n_rows < 6000 else 128,
        n_epochs=round(20 * (max(n_rows, 250) / 500) ** -0.4),
    )
