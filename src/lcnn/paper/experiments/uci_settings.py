"""The settings of the `uci` experiment."""

from dataclasses import dataclass
from statistics import median_low

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER, Integer, Options
from lcnn.paper.baselines import (
    FULL_GRIDS,
    METHOD_TITLES,
    QUICK_GRIDS,
    Candidate,
    GridSettings,
    expand_grid,
    make_log_grid,
)
from lcnn.paper.published import LEAKY_VARIANTS, load_uci_table
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting

DATASET_NAMES = (*load_uci_table(3), *LEAKY_VARIANTS)
# The paper's range of C, 1e-3 to 1e-9, converted by λ = 2MC for M = 500 training rows. Values below
# 1e-4 have almost no effect, so only the last of them is tried.
_PENALTY_GRID = (*make_log_grid(0, -4), 1e-6)


@dataclass(frozen=True)
class Settings(GridSettings):
    """The `--set` keys of `lcnn reproduce uci`."""

    strengths: tuple[float, ...] = define_setting(
        _PENALTY_GRID, "Grid of LCNN's λ.", NON_NEGATIVE_NUMBER
    )
    decays: tuple[float, ...] = define_setting(
        _PENALTY_GRID, "Grid of the weight decay network's α.", NON_NEGATIVE_NUMBER
    )
    rates: tuple[float, ...] = define_setting(
        (0.002, 0.01, 0.05), "Grid of both networks' learning rate."
    )
    epoch_factors: tuple[float, ...] = define_setting(
        (0.2, 0.6, 2.0), "Grid of multiples of epochs. A large dataset uses at most 1."
    )
    datasets: tuple[str, ...] = define_setting(DATASET_NAMES, "Dataset names.", selects_runs=True)
    max_datasets: int = define_setting(
        1000, "Maximum number of datasets to load.", selects_runs=True
    )
    methods: tuple[str, ...] = define_setting(
        tuple(METHOD_TITLES), "Methods to compare.", Options(*METHOD_TITLES), selects_runs=True
    )
    repeats: int = define_setting(10, "Cross-validation repeats.", selects_runs=True)
    mcm_repeats: int = define_setting(2, "Maximum repeats for the MCMs.", selects_runs=True)
    large_repeats: int = define_setting(1, "Maximum repeats on a large dataset.", selects_runs=True)
    folds: int = define_setting(5, "Outer folds.", Integer(minimum=2))
    inner_folds: int = define_setting(
        3, "Inner folds. A large dataset uses only the first.", Integer(minimum=2)
    )
    max_rows: int = define_setting(UNLIMITED, "Rows sampled from each dataset.", SAMPLE_SIZE)
    large_rows: int = define_setting(5_000, "A dataset with more rows than this is large.")
    svm_kernel_rows: int = define_setting(
        2_000, "Maximum training rows for the RBF SVM on a large dataset.", SAMPLE_SIZE
    )
    mcm_linear_rows: int = define_setting(
        2_000, "Maximum training rows for the linear MCM on a large dataset.", SAMPLE_SIZE
    )
    mcm_kernel_rows: int = define_setting(
        400, "Maximum training rows for the RBF MCM on a large dataset.", SAMPLE_SIZE
    )

    def plan_search(self, method: str, is_large: bool) -> tuple[Candidate, list[list[Candidate]]]:
        """Return the initial candidate of the search, and the values that each stage tries.

        A network starts at its median width and penalty. It selects the epochs and learning rate,
        then the penalty, then the width. Other methods search their grid in one stage.
        """
        if method not in ("lcnn", "nn_reg"):
            return {}, [self.list_candidates(method)]
        name, penalties = (
            ("strength", self.strengths) if method == "lcnn" else ("decay", self.decays)
        )
        factors = (min(factor, 1) if is_large else factor for factor in self.epoch_factors)
        epoch_counts = sorted({max(1, round(factor * self.epochs)) for factor in factors})
        return {"width": median_low(self.widths), name: median_low(penalties)}, [
            expand_grid(epochs=epoch_counts, learning_rate=self.rates),
            expand_grid(**{name: penalties}),
            expand_grid(width=self.widths),
        ]


QUICK = QUICK_GRIDS | {
    "rates": (0.02,),
    "epoch_factors": (1.0,),
    "max_datasets": 3,
    "repeats": 1,
    "folds": 2,
    "inner_folds": 2,
    "max_rows": 150,
}
FULL = FULL_GRIDS | {
    # The paper's grid of C for up to 5,000 rows.
    "strengths": (*make_log_grid(1, -7), 0.0),
    "decays": (*make_log_grid(1, -7), 0.0),
    "rates": (0.002, 0.006, 0.02, 0.06),
    "mcm_repeats": 10,
    "large_repeats": 10,
    "inner_folds": 5,
    "large_rows": UNLIMITED,
}
