"""Statistics of a dense layer's pre-activations, input neurons and weights."""

from dataclasses import dataclass

import numpy as np

# A neuron's range, or a weight, is negligible up to this fraction of the largest in its layer.
NEGLIGIBLE_FRACTION = 0.01


@dataclass(frozen=True)
class LayerStatistics:
    """Statistics of one dense layer on the diagnosed rows.

    Attributes
    ----------
    name : str
        The layer's name.
    n_units : int
        The number of outputs.
    mean_square : float
        The mean over rows of ‖z‖², which the complexity penalty multiplies by λ/2.
    n_neurons : int
        The number of hidden neurons that are its inputs. It is 0 if the layer reads the data.
    n_idle : int
        The number of those neurons whose range over the rows is at most 1% of the largest.
    n_weights : int
        The number of weights.
    n_near_zero : int
        The number of weights whose magnitude is at most 1% of the largest.
    """

    name: str
    n_units: int
    mean_square: float
    n_neurons: int
    n_idle: int
    n_weights: int
    n_near_zero: int


class LayerStatisticsAccumulator:
    """Accumulates `LayerStatistics` over batches of rows."""

    def __init__(self, name: str, weights: np.ndarray) -> None:
        magnitudes = np.abs(weights)
        self._name = name
        self._n_weights = magnitudes.size
        self._n_near_zero = _count_negligible(magnitudes)
        self._n_units = 0
        self._n_rows = 0
        self._sum_of_squares = 0.0
        # Two rows: each input neuron's maximum, and its negated minimum.
        self._extremes: np.ndarray | None = None

    def add_batch(self, pre_activations: np.ndarray, input_activations: np.ndarray | None) -> None:
        """Add `pre_activations` of shape (n_rows, n_units), and the inputs that produced them.

        `input_activations` is None if the layer reads the data.
        """
        self._n_units = pre_activations.shape[1]
        self._n_rows += len(pre_activations)
        self._sum_of_squares += float(np.square(pre_activations, dtype=np.float64).sum())
        if input_activations is not None:
            extremes = np.stack([input_activations.max(axis=0), -input_activations.min(axis=0)])
            previous_extremes = extremes if self._extremes is None else self._extremes
            self._extremes = np.maximum(previous_extremes, extremes)

    def compute_statistics(self) -> LayerStatistics:
        """Return the statistics of the batches added so far."""
        ranges = np.empty(0) if self._extremes is None else self._extremes.sum(axis=0)
        return LayerStatistics(
            name=self._name,
            n_units=self._n_units,
            mean_square=self._sum_of_squares / self._n_rows,
            n_neurons=len(ranges),
            n_idle=_count_negligible(ranges),
            n_weights=self._n_weights,
            n_near_zero=self._n_near_zero,
        )


def _count_negligible(magnitudes: np.ndarray) -> int:
    return int((magnitudes <= NEGLIGIBLE_FRACTION * magnitudes.max(initial=0)).sum())
