"""The configurations that the search tries, before they are scaled to a dataset.

`benchmarks/portfolio_study.py` selects the additions to each base portfolio, in this order.
"""

from typing import NamedTuple

from lcnn.tabular.training.config import Params, get_default_batch_size


class Template(NamedTuple):
    """A candidate before scaling. The field names are parameters of `LCNNClassifier`."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    encoding: str
    input_gates: str | None
    complexity_penalty: float
    l2_penalty: float  # Times the number of rows: a fixed prior matters less as rows are added.
    dropout: float
    input_noise: float
    learning_rate: float
    max_iter: int  # For 500 rows.
    n_bins: int = 10
    hidden_penalty: float = 0
    batch_size: int = 1  # As a multiple of the default.

    def build_params(self, n_rows: int) -> Params:
        """Return the parameters of an `LCNNClassifier` for `n_rows` training rows."""
        return self._asdict() | {
            "l2_penalty": round_to_two_digits(self.l2_penalty / n_rows),
            "max_iter": max(1, round(self.max_iter * (n_rows / 500) ** -0.4)),
            "batch_size": self.batch_size * get_default_batch_size(n_rows),
            "whiten": bool(self.hidden_layer_sizes),
            "early_stopping": False,
        }


def round_to_two_digits(value: float) -> float:
    """Round to two significant digits, so that `cv_results_` is readable."""
    return float(f"{value:.2g}")


# The first template is trained whatever the time limit, so it is fast and suits most tables.
SMALL_TABLE_BASE = [
    Template((64,), "relu", "bins+steps", "free", 0.001, 1, 0.25, 0, 0.025, 15),
    Template((64,), "relu", "scaled", None, 0.03, 0.1, 0, 0.05, 0.025, 15),
    Template((32, 32), "relu", "steps", "free", 0.03, 0.3, 0, 0, 0.012, 30),
    Template((32, 32), "relu", "bins+steps", "sparse", 0.001, 0.3, 0.1, 0.12, 0.05, 60),
    Template((64, 64), "silu", "scaled", None, 0.03, 0.03, 0, 0, 0.012, 60),
    Template((64,), "relu", "bins+steps", "sparse", 0.001, 1, 0.5, 0, 0.025, 15, 4),
    Template((128,), "relu", "scaled", "free", 0.01, 0.1, 0.25, 0, 0.025, 60),
    Template((32, 32), "relu", "steps", "sparse", 0.003, 0.03, 0, 0.12, 0.025, 60),
    Template((), "relu", "scaled", None, 0.01, 10, 0, 0, 0.025, 15),
    Template((32,), "tanh", "scaled", "sparse", 0.01, 1, 0, 0, 0.05, 40),
]
SMALL_TABLE_ADDITIONS = [
    Template((128, 64), "tanh", "steps", "sparse", 0.00091, 0.021, 0.25, 0, 0.032, 62, 8, 0, 2),
    Template((128, 128), "relu", "bins+steps", "free", 0.0013, 0.19, 0.25, 0, 0.022, 72, 4, 0, 1),
    Template((256,), "silu", "steps", None, 0.0014, 0.017, 0.1, 0, 0.0038, 100, 32, 1e-4, 1),
    Template((64, 64), "relu", "bins+steps", "free", 0.0014, 2.3, 0.4, 0, 0.019, 110, 4, 1e-4, 2),
    Template((64, 64), "silu", "bins+steps", "free", 0.015, 2.8, 0.6, 0.2, 0.0044, 13, 8, 1e-4, 2),
    Template((64, 64), "relu", "bins+steps", "sparse", 0.003, 1, 0, 0, 0.015, 50, 32, 0, 1),
    Template((32, 32), "silu", "steps", "sparse", 0.0046, 0.024, 0.1, 0, 0.067, 92, 32, 0, 1),
    Template((64, 64), "silu", "steps", "sparse", 0.0012, 0.014, 0.1, 0, 0.029, 70, 8, 0, 2),
    Template((64, 64), "tanh", "steps", "sparse", 0.015, 0.012, 0, 0, 0.0085, 88, 8, 1e-4, 1),
    Template(
        (64, 64, 64), "silu", "bins+steps", "free", 0.015, 1.3, 0.25, 0.03, 0.035, 72, 32, 0, 1
    ),
    Template((256,), "relu", "steps", "free", 0.00045, 0.32, 0.4, 0, 0.013, 53, 8, 0, 2),
    Template((64,), "relu", "bins+steps", "sparse", 0.018, 0.011, 0.1, 0, 0.014, 78, 16, 0, 2),
    Template((64, 64, 64), "tanh", "steps", "sparse", 0.0012, 0.18, 0, 0, 0.061, 21, 8, 0, 2),
    Template((32,), "relu", "bins+steps", "sparse", 0.012, 0.013, 0, 0, 0.0068, 41, 4, 1e-4, 1),
    Template((128,), "silu", "bins", "sparse", 0.0051, 0.035, 0.1, 0, 0.016, 21, 32, 1e-4, 1),
    Template((32,), "silu", "scaled", "free", 0.032, 0.39, 0, 0, 0.015, 32, 32, 0, 2),
]
LARGE_TABLE_BASE = [
    Template((64,), "relu", "bins+steps", "free", 0.001, 1, 0.25, 0, 0.025, 25),
    Template((64, 64), "relu", "bins+steps", "sparse", 0.003, 1, 0, 0, 0.015, 50, 32),
    Template((96, 96), "silu", "scaled", None, 0.01, 0.1, 0, 0, 0.015, 100),
    Template((64, 64, 64), "silu", "bins+steps", None, 0.003, 0.3, 0, 0, 0.02, 80),
    Template((64,), "relu", "bins+steps", "sparse", 0.001, 1, 0.5, 0, 0.025, 20),
    Template((64, 64, 64), "relu", "bins+steps", "sparse", 0.0006, 0.3, 0, 0.12, 0.05, 60),
    Template((32,), "tanh", "scaled", "sparse", 0.01, 1, 0, 0, 0.05, 40),
    Template((96, 96), "silu", "scaled", "free", 0.003, 0.03, 0.25, 0.05, 0.02, 100),
    Template((32, 32), "relu", "steps", "sparse", 0.003, 0.03, 0, 0.12, 0.025, 80),
]
LARGE_TABLE_ADDITIONS = [
    Template((128, 64), "silu", "bins+steps", "free", 0.0028, 0.11, 0.1, 0, 0.019, 99, 4, 1e-4, 2),
    Template((32, 32), "relu", "bins+steps", "sparse", 0.0093, 0.7, 0, 0, 0.069, 120, 8, 1e-4, 2),
    Template((64, 64), "relu", "steps", "free", 0.00039, 0.25, 0.4, 0.03, 0.036, 97, 8, 0, 2),
    Template((64, 64), "silu", "bins+steps", "free", 0.015, 2.8, 0.6, 0.2, 0.0044, 13, 8, 1e-4, 2),
    Template((256,), "relu", "steps", "free", 0.00045, 0.32, 0.4, 0, 0.013, 53, 8, 0, 2),
    Template((), "relu", "scaled", None, 0.01, 10, 0, 0, 0.025, 15, 10, 0, 1),
    Template((32,), "silu", "scaled", "sparse", 0.026, 0.75, 0, 0.03, 0.061, 19, 16, 0, 2),
    Template((32,), "relu", "scaled", "sparse", 0.001, 0.49, 0, 0, 0.036, 89, 8, 1e-4, 1),
    Template((32, 32), "silu", "steps", "sparse", 0.0046, 0.024, 0.1, 0, 0.067, 92, 32, 0, 1),
    Template((32, 32), "silu", "bins", "sparse", 0.0094, 0.43, 0.6, 0.2, 0.027, 14, 8, 0, 2),
    Template((128,), "relu", "scaled", None, 0.017, 0.061, 0.6, 0.03, 0.0051, 15, 32, 1e-05, 1),
    Template((32,), "relu", "bins", None, 0.0083, 3.2, 0, 0.08, 0.052, 18, 4, 0, 1),
    Template((128, 64), "silu", "bins+steps", "sparse", 0.024, 3.2, 0, 0, 0.064, 11, 4, 0, 1),
    Template((32,), "tanh", "bins", "sparse", 0.0076, 0.27, 0.1, 0.08, 0.0073, 13, 16, 1e-05, 2),
    Template((64, 64), "tanh", "bins", None, 0.0094, 0.17, 0.1, 0.08, 0.0034, 11, 32, 0, 2),
    Template((256,), "relu", "scaled", None, 0.02, 1.3, 0.1, 0.03, 0.009, 13, 8, 0, 2),
]
BAG_OF_WORDS_TEMPLATES = [
    Template((32,), "relu", "scaled", "free", 0.01, 0.3, 0.25, 0, 0.025, 15),
    Template((32,), "tanh", "scaled", None, 0.01, 0.1, 0.5, 0, 0.05, 15),
    Template((32,), "tanh", "scaled", "free", 0.003, 0.3, 0.5, 0, 0.05, 15),
    Template((16,), "relu", "scaled", None, 0.03, 3, 0, 0, 0.003, 5),
]
