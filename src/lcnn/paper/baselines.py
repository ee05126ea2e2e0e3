"""The methods compared on tabular data: their grids, construction and timed evaluation."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.engine.training_loop import compile_engine
from lcnn.paper.paper_network import EngineClassifier, build_paper_network
from lcnn.paper.runner.config import UNLIMITED, define_setting
from lcnn.paper.splits import Split
from lcnn.tabular.estimators import mcm

METHOD_TITLES = {
    "svm_linear": "linear SVM",
    "svm_kernel": "RBF SVM",
    "nn_reg": "net with decay",
    "lcnn": "LCNN",
    "mcm_linear": "linear MCM",
    "mcm_kernel": "RBF MCM",
    "lcnn_cv": "LCNNClassifierCV",
}
_MCM_KERNELS = {"mcm_linear": "linear", "mcm_kernel": "rbf"}

# Hyperparameter values by name.
type Candidate = dict[str, float]


class FitResult(NamedTuple):
    """The number of correctly classified test rows, and the CPU time of the fit."""

    n_correct: int
    fit_seconds: float


@dataclass(frozen=True)
class GridSettings:
    """The search grids, which the paper omits.

    A tie selects the earlier value, so each grid starts with the simplest model.
    """

    epochs: int = define_setting(100, "Training epochs of both networks.")
    widths: tuple[int, ...] = define_setting((2, 16, 64), "Grid of hidden unit counts.")
    strengths: tuple[float, ...] = define_setting(
        (1.0, 0.1, 0.01, 1e-3, 1e-4), "Grid of LCNN's λ.", NON_NEGATIVE_NUMBER
    )
    decays: tuple[float, ...] = define_setting(
        (0.1, 0.01, 1e-3, 1e-4, 1e-5), "Grid of the weight decay network's α.", NON_NEGATIVE_NUMBER
    )
    svm_costs: tuple[float, ...] = define_setting((0.1, 1.0, 10.0, 100.0), "Grid of the SVMs' C.")
    svm_gammas: tuple[float, ...] = define_setting(
        (0.03, 0.3, 3.0), "Grid of the RBF SVM's γ, as multiples of 'scale'."
    )
    mcm_costs: tuple[float, ...] = define_setting((0.01, 0.3, 10.0), "Grid of the MCMs' C.")
    mcm_gammas: tuple[float, ...] = define_setting(
        (1e-5, 0.01, 3.0), "Grid of the RBF MCM's γ, as multiples of 'scale'."
    )

    def list_candidates(self, method: str) -> list[Candidate]:
        """Return every point of the grid of `method`."""
        grids: dict[str, dict[str, Any]] = {
            "svm_linear": {"C": self.svm_costs},
            "svm_kernel": {"gamma": self.svm_gammas, "C": self.svm_costs},
            "nn_reg": {"width": self.widths, "decay": self.decays},
            "lcnn": {"width": self.widths, "strength": self.strengths},
            "mcm_linear": {"C": self.mcm_costs},
            "mcm_kernel": {"gamma": self.mcm_gammas, "C": self.mcm_costs},
        }
        return expand_grid(**grids[method])


def make_log_grid(first_exponent: int, last_exponent: int) -> tuple[float, ...]:
    """Return the powers of ten from `first_exponent` to `last_exponent`, both inclusive."""
    step = 1 if last_exponent > first_exponent else -1
    exponents = range(first_exponent, last_exponent + step, step)
    return tuple(float(f"1e{exponent}") for exponent in exponents)


FULL_GRIDS = {
    "epochs": 200,
    "widths": (2, 4, 16, 64, 256),
    "strengths": (*make_log_grid(0, -5), 0.0),
    "decays": (*make_log_grid(0, -5), 0.0),
    "svm_costs": make_log_grid(-3, 3),
    "svm_gammas": make_log_grid(-3, 2),
    "mcm_costs": make_log_grid(-4, 2),
    "mcm_gammas": make_log_grid(-5, 2),
}
QUICK_GRIDS = {
    "epochs": 30,
    "widths": (8,),
    "strengths": (0.1, 1e-3),
    "decays": (0.01, 1e-4),
    "svm_costs": (1.0, 10.0),
    "svm_gammas": (1.0,),
    "mcm_costs": (1.0,),
    "mcm_gammas": (1e-4, 3.0),
}


def expand_grid(**grids: Sequence[float]) -> list[Candidate]:
    """Return the Cartesian product of `grids`, with the last varying fastest."""
    return [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]


def format_candidate(candidate: Candidate) -> str:
    """Format `candidate` as in "width=16 strength=0.01"."""
    return " ".join(f"{name}={value:g}" for name, value in candidate.items())


def build_model(method: str, candidate: Candidate, split: Split, epochs: int, seed: int) -> Any:
    """Return the unfitted estimator of `method`. A kernel's γ is scaled to `split.X_train`."""
    if method in ("lcnn", "nn_reg"):
        return EngineClassifier(build_paper_network(seed=seed, **{"epochs": epochs} | candidate))
    if method == "svm_linear":
        return LinearSVC(C=candidate["C"], random_state=seed)
    if method == "mcm_linear":
        return mcm.MCMClassifier("linear", candidate["C"])
    gamma = candidate["gamma"] / (split.X_train.shape[1] * split.X_train.var() or 1)
    if method == "mcm_kernel":
        return mcm.MCMClassifier("rbf", candidate["C"], gamma=gamma)
    svm = SVC(C=candidate["C"], gamma=gamma)
    return OneVsRestClassifier(svm) if split.y_train.max() > 1 else svm


def get_solver_row_limit(method: str, n_features: int) -> int:
    """Return the maximum number of training rows that `method` accepts."""
    if method in _MCM_KERNELS:
        return mcm.get_row_limit(_MCM_KERNELS[method], n_features)
    return UNLIMITED


def evaluate_model(model: Any, split: Split) -> FitResult:
    """Fit `model` on one thread and test it. CPU time is used because load barely affects it."""
    _warm_up_engine()
    with (
        limit_blas_threads(),
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(),
    ):
        # A candidate that does not converge scores poorly and is not selected.
        warnings.simplefilter("ignore", ConvergenceWarning)
        start_time = time.process_time()
        model.fit(split.X_train, split.y_train)
        fit_seconds = time.process_time() - start_time
        return FitResult(int((model.predict(split.X_test) == split.y_test).sum()), fit_seconds)


def select_best_candidate(
    candidates: Sequence[Candidate], model_factory: Callable[[Candidate], Any], split: Split
) -> Candidate:
    """Return the first candidate with the highest accuracy on `split.X_test`."""
    return max(
        candidates, key=lambda candidate: evaluate_model(model_factory(candidate), split).n_correct
    )


@cache
def _warm_up_engine() -> None:
    """Exclude compilation and imports from the time of the first fit."""
    compile_engine()
    build_paper_network(width=1, epochs=1, seed=0).fit(np.eye(2), [0, 1])
