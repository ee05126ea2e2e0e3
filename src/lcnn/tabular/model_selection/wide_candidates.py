"""The candidates for a table with far more columns than rows, such as gene expression.

Most of them read only the best columns of each fold, which is both faster and more accurate when
few columns matter. The linear ones read all, for tables in which each column matters a little.
"""

from lcnn.tabular.model_selection.dataset_profile import DatasetProfile
from lcnn.tabular.model_selection.portfolio import Template
from lcnn.tabular.training.config import Params

MIN_WIDE_INPUTS = 1000
MIN_INPUTS_PER_ROW = 4

# Each template with its `max_inputs`.
_TEMPLATES = [
    (Template((32,), "relu", "bins+steps", "free", 0.001, 1, 0.25, 0, 0.025, 15), 128),
    (Template((32,), "relu", "bins+steps", "sparse", 0.001, 1, 0.5, 0, 0.025, 15, 4), 64),
    (Template((32,), "relu", "scaled", None, 0.03, 0.1, 0, 0.05, 0.025, 15), 32),
    (Template((32,), "tanh", "scaled", "sparse", 0.01, 1, 0, 0, 0.05, 40), 8),
    (Template((32,), "relu", "scaled", "free", 0.01, 0.1, 0.25, 0, 0.025, 60), 32),
    (Template((32,), "tanh", "scaled", "sparse", 0.01, 1, 0, 0, 0.05, 40), 512),
    (Template((32,), "relu", "scaled", "free", 0.01, 0.1, 0.25, 0, 0.01, 20), 1024),
    (Template((), "relu", "scaled", "free", 0.01, 3, 0, 0, 0.01, 10, batch_size=2), None),
    (Template((), "relu", "scaled", None, 0.01, 30, 0, 0, 0.003, 10, batch_size=2), None),
    (Template((), "relu", "scaled", "sparse", 0.01, 0.3, 0, 0, 0.025, 15, batch_size=2), None),
]


def is_wide_table(profile: DatasetProfile) -> bool:
    """Return whether the candidates of this module suit a dataset with this `profile`."""
    return profile.n_dense_inputs >= max(MIN_WIDE_INPUTS, MIN_INPUTS_PER_ROW * profile.n_rows)


def build_wide_candidates(n_rows: int) -> list[Params]:
    """Return the parameters of the candidates for a wide table of `n_rows` rows."""
    return [
        template.build_params(n_rows) | {"max_inputs": max_inputs}
        for template, max_inputs in _TEMPLATES
    ]
