"""The settings and method names of the `complexity` experiment."""

from dataclasses import dataclass

from lcnn.common.parameter_validation import Integer, Options
from lcnn.paper.baselines import make_log_grid
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting

UNPENALIZED = "plain"
PENALIZED_METHODS = ("LC-L", "LC-A")


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce complexity`."""

    datasets: tuple[str, ...] = define_setting(
        ("sonar", "ionosphere", "australian", "letter"), "Dataset names.", selects_runs=True
    )
    strengths: tuple[float, ...] = define_setting(
        make_log_grid(-4, 0), "Values of λ, in addition to 0.", selects_runs=True
    )
    seeds: int = define_setting(2, "Cross-validation repeats.", selects_runs=True)
    folds: int = define_setting(5, "Cross-validation folds.", Integer(minimum=2))
    width: int = define_setting(64, "Hidden units.")
    activation: str = define_setting(
        "tanh", "Activation of the hidden units.", Options("tanh", "relu", "silu", "logistic")
    )
    epochs: int = define_setting(
        256, "Epochs of the longest schedule. It is halved repeatedly to give the others."
    )
    max_rows: int = define_setting(2_000, "Rows sampled from each dataset.", SAMPLE_SIZE)

    @property
    def schedule_lengths(self) -> list[int]:
        """The number of epochs of each schedule, in ascending order."""
        return [self.epochs >> shift for shift in reversed(range(self.epochs.bit_length()))]


QUICK = {
    "strengths": (0.01, 1.0),
    "seeds": 1,
    "folds": 2,
    "width": 16,
    "epochs": 32,
    "max_rows": 150,
}
FULL = {"strengths": make_log_grid(-5, 0), "seeds": 10, "max_rows": UNLIMITED}
