"""The hyperparameters of one training run."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from lcnn.engine.dataset import EncodedDataset
from lcnn.theory.calibration import Loss

type InputGates = Literal["free", "sparse"]


@dataclass(frozen=True)
class TrainingConfig:
    """One network's architecture, objective and schedule. `penalties` holds λ for every layer."""

    hidden_layer_sizes: tuple[int, ...]
    penalties: tuple[float, ...]
    activation: str = "relu"
    loss: Loss = "log"
    l2_penalty: float = 0.0
    dropout: float = 0.0
    input_noise: float = 0.0
    label_smoothing: float = 0.0
    input_gates: InputGates | None = None
    learning_rate: float = 0.01
    batch_size: int = 64
    n_epochs: int = 50

    def count_outputs(self, n_classes: int) -> int:
        """Return the width of the last layer. The squared loss has one output for two classes."""
        return 1 if self.loss == "squared" and n_classes == 2 else n_classes

    def estimate_seconds_per_row(self, dataset: EncodedDataset, n_segments: int) -> float:
        """Estimate the time to train on one row once, on one typical core.

        `n_segments` is the length of the piecewise linear encoding. The estimate is a formula and
        not a measurement, so that the decisions based on it are reproducible.
        """
        dense, sparse = dataset.features.dense, dataset.features.sparse
        n_rows, n_dense = dense.shape
        widths = [*self.hidden_layer_sizes, self.count_outputs(dataset.n_classes)]
        n_first_weights = (n_dense + n_segments) * widths[0]
        n_later_weights = sum(n_inputs * n_units for n_inputs, n_units in pairwise(widths))
        n_sparse_weights = 0 if sparse is None else sparse.nnz / n_rows * widths[0]
        matmul_cost = (4 * n_first_weights + 6 * n_later_weights) / 80
        update_cost = 0.6 * (n_first_weights + n_later_weights) / min(self.batch_size, n_rows)
        sparse_cost = 0.5 * n_sparse_weights
        return 1e-9 * (60 + matmul_cost + update_cost + sparse_cost + sum(widths) + n_dense)
