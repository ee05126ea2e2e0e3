"""The attributes that explanations and drift detection read from a fitted model."""

from typing import Any, Protocol

import numpy as np

from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.table_summary import TableSummary
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.tabular.inference.ensemble import TabularModel


class FittedModel(Protocol):
    """A fitted estimator, or the `Predictor` that loads without scikit-learn."""

    schema_: Schema
    model_: TabularModel
    classes_: np.ndarray
    decision_rule_: DecisionRule
    training_summary_: TableSummary | None


def check_fitted_model(model: Any, function_name: str) -> None:
    """Raise unless `model` is a `FittedModel`."""
    if isinstance(getattr(model, "model_", None), TabularModel):
        return
    if hasattr(model, "_set_fitted_state"):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    raise TypeError(
        f"{function_name} expects a fitted LCNNClassifier or LCNNClassifierCV; got "
        f"{type(model).__name__}."
    )


def get_training_summary(model: FittedModel, remedy: str) -> TableSummary:
    """Return the model's summary. If it has none, raise ValueError with `remedy`."""
    if model.training_summary_ is None:
        raise ValueError(
            "The model was saved in format 1, which stores no summary of the training columns. "
            f"{remedy}, or fit the model again."
        )
    return model.training_summary_
