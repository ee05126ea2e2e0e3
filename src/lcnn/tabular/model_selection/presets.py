"""How much work each value of `preset` gives to each stage of the search."""

from typing import Literal, NamedTuple

type PresetName = Literal["fast", "default", "best"]


class Preset(NamedTuple):
    """The effort of one search. All of it is counted in fits, so the clock never decides."""

    # The number of candidates taken from the portfolio, for small and for large tables.
    n_small_table_candidates: int
    n_large_table_candidates: int
    # The number of candidates that are repeated with generated features.
    n_feature_variants: int
    # The number of candidates that are trained longer, on a small table with little label noise.
    n_long_variants: int
    # The number of candidates that each round widens and trains longer, on a large table.
    n_scaled_candidates: int
    # Multiplies the cost that scaling up and the finalists may take. 0 disables screening.
    budget_factor: float
    # At least this many candidates pass screening, within the budget.
    min_finalists: int
    # The number of refits on all rows, divided among the members by weight. Each member gets at
    # least one, unless this is 0.
    n_small_table_refits: int
    n_large_table_refits: int
    # Whether prediction time counts. If so, the ensemble is replaced by one network where that
    # costs no accuracy, and otherwise only its main members keep their fold networks.
    limits_model_size: bool


PRESETS: dict[str, Preset] = {
    "fast": Preset(
        n_small_table_candidates=1,
        n_large_table_candidates=1,
        n_feature_variants=0,
        n_long_variants=0,
        n_scaled_candidates=0,
        budget_factor=0,
        min_finalists=1,
        n_small_table_refits=0,
        n_large_table_refits=0,
        limits_model_size=False,
    ),
    "default": Preset(
        n_small_table_candidates=10,
        n_large_table_candidates=14,
        n_feature_variants=3,
        n_long_variants=2,
        n_scaled_candidates=1,
        budget_factor=2,
        min_finalists=4,
        n_small_table_refits=6,
        n_large_table_refits=1,
        limits_model_size=True,
    ),
    "best": Preset(
        n_small_table_candidates=26,
        n_large_table_candidates=25,
        n_feature_variants=6,
        n_long_variants=6,
        n_scaled_candidates=3,
        budget_factor=8,
        min_finalists=10,
        n_small_table_refits=40,
        n_large_table_refits=20,
        limits_model_size=False,
    ),
}
