"""Table 8 and Fig. 5: LeNet on MNIST."""

from functools import partial

from lcnn.paper.experiments import regularizers
from lcnn.paper.experiments.regularizers import FULL, QUICK, Settings
from lcnn.paper.experiments.regularizers_summary import summarize_results

__all__ = ["FULL", "QUICK", "Settings", "run_experiment", "summarize_results"]

run_experiment = partial(regularizers.run_on_dataset, "mnist")
