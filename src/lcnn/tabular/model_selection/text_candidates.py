"""The candidates that the search tries on a table with text columns."""

from lcnn.tabular.model_selection.portfolio import Template
from lcnn.tabular.training.config import Params

# The cost budget of a table with text is larger by this multiple of a plain table's.
TEXT_BUDGET_FACTOR = 2

# Each template with its `text_encoding`. They were selected for their ensemble on the tuning tables
# from 80 configurations, and ordered by gain per second. A unit that reads n-grams has a weight for
# every token, so those networks are narrow, and large batches amortize their updates.
_TEMPLATES = [
    (Template((64,), "relu", "bins", "sparse", 0.001, 0.5, 0.2, 0, 0.025, 10), "components"),
    (Template((), "relu", "bins", "free", 0.01, 16, 0, 0.2, 0.045, 20, batch_size=2), "ngrams"),
    (Template((32,), "silu", "scaled", "sparse", 0.003, 8, 0, 0, 0.015, 70), "components"),
    (Template((64,), "relu", "bins+steps", "free", 0.001, 1, 0.25, 0, 0.025, 25), "components"),
    (
        Template((64, 64), "relu", "scaled", "free", 0.001, 8, 0.2, 0, 0.018, 30, batch_size=2),
        "components",
    ),
    (
        Template((128, 64), "relu", "bins", "sparse", 0.001, 16, 0, 0, 0.0065, 40, batch_size=2),
        "components",
    ),
    (
        Template((16,), "relu", "scaled", "sparse", 0.01, 8, 0.4, 0.2, 0.036, 8, batch_size=2),
        "ngrams",
    ),
    (Template((), "relu", "bins", "sparse", 0.003, 32, 0, 0, 0.043, 70), "components"),
    (
        Template((32, 32), "silu", "scaled", "sparse", 0.001, 4, 0.1, 0.4, 0.005, 10, batch_size=2),
        "components",
    ),
    (Template((16,), "relu", "bins", None, 0.001, 8, 0, 0, 0.024, 35, batch_size=4), "ngrams"),
    (
        Template(
            (128,), "silu", "bins+steps", "free", 0.003, 16, 0.25, 0.1, 0.0047, 70, batch_size=2
        ),
        "components",
    ),
    (Template((), "relu", "scaled", "sparse", 0.003, 32, 0, 0.1, 0.031, 8, batch_size=4), "ngrams"),
]


def build_text_candidates(n_rows: int, n_plain_candidates: int) -> list[Params]:
    """Return half as many candidates as a table without text gets, because each costs more."""
    return [
        template.build_params(n_rows) | {"text_encoding": text_encoding}
        for template, text_encoding in _TEMPLATES[: max(1, n_plain_candidates // 2)]
    ]
