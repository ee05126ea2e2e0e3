"""Table 9 and Fig. 5: Caffe's CIFAR-10 Quick network."""

from dataclasses import dataclass
from functools import partial

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER
from lcnn.paper.experiments import regularizers
from lcnn.paper.experiments.regularizers import CAFFE_STEPS, FULL, QUICK
from lcnn.paper.experiments.regularizers_summary import summarize_results
from lcnn.paper.runner.config import define_setting

__all__ = ["FULL", "QUICK", "Settings", "run_experiment", "summarize_results"]


@dataclass(frozen=True)
class Settings(regularizers.Settings):
    """The `--set` keys of `lcnn reproduce cifar10`."""

    steps: int = define_setting(
        CAFFE_STEPS["cifar10"],
        "SGD steps. The learning rate is divided by 10 for the last 20% of them.",
    )
    decays: tuple[float, ...] = define_setting(
        (0.004, 0.01, 0.03), "Grid of weight decay.", NON_NEGATIVE_NUMBER
    )
    rates: tuple[float, ...] = define_setting(
        (0.003, 0.01, 0.03), "Grid of the learning rate with BN. Other methods use Caffe's."
    )


run_experiment = partial(regularizers.run_on_dataset, "cifar10")
