"""The two estimators as the JSON header and the named arrays of a model file."""

import inspect

import numpy as np

from lcnn.data.sampling.validation_summary import ValidationSummary
from lcnn.data.summary.table_summary import TableSummary
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.ranking import PositiveClassScores
from lcnn.model_file import filter_serializable
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.estimators.ensemble_search import EnsembleSearch
from lcnn.tabular.inference.fitted_model import check_fitted_model
from lcnn.tabular.model_selection.estimate import Estimate
from lcnn.tabular.serialization.packing import (
    Arrays,
    Header,
    get_fingerprint_row_count,
    pack_model,
    unpack_model,
)
from lcnn.tabular.training.config import Params

# The keys of these two maps are part of the file format.
# File key -> fitted attribute. `oof_proba_` is omitted: it grows with the number of training rows
# and reveals their labels.
_FITTED_ATTRIBUTES = {
    "n_iter_": "n_iter_",
    "mean_squared_logit_": "mean_squared_logit_",
    "history_": "history_",
    "cv_results_": "cv_results_",
    "estimate_": "estimate_",
    "recurring_estimate_": "recurring_estimate_",
    "monotonic_cst_": "monotonic_cst_",
    "metadata_": "metadata_",
    "compression_": "compression_",
}
_ESTIMATE_KEYS = ("estimate_", "recurring_estimate_")
# File key -> field of `Estimate`.
_ESTIMATE_FIELDS = {
    "accuracy": "accuracy",
    "log_loss": "log_loss",
    "majority_rate": "majority_rate",
    "n_rows": "n_rows",
}


def serialize_model(estimator: TableClassifier) -> tuple[Header, Arrays]:
    """Return the header and the arrays of the model file of a fitted `estimator`."""
    check_fitted_model(estimator, "save")
    kind = "ensemble" if isinstance(estimator, EnsembleSearch) else "network"
    model_header, model_arrays = pack_model(estimator.model_)
    header = {
        "kind": kind,
        "params": _serialize_params(estimator, kind),
        "findings": _serialize_fitted_attributes(estimator),
        "classes": estimator.classes_,
        "decision": estimator.decision_rule_.to_json(),
        "validation": estimator.validation_.to_json(),
        "schema": estimator.schema_.to_json(),
    }
    if estimator.training_summary_ is not None:
        model_arrays |= estimator.training_summary_.to_arrays()
    return header | model_header, {"fingerprint": estimator.fingerprint_} | model_arrays


def deserialize_model(header: Header, arrays: Arrays) -> TableClassifier:
    """Return the fitted estimator that `serialize_model` turned into `header` and `arrays`."""
    estimator = _import_estimator_class(header["kind"])(**header["params"])
    schema, model = unpack_model(header, arrays)
    decision_rule = DecisionRule.from_json(header.get("decision"))
    summary = TableSummary.from_arrays(schema, arrays)
    estimator._set_fitted_state(
        schema, header["classes"], arrays["fingerprint"], model, decision_rule, summary
    )
    estimator.fingerprint_row_count_ = get_fingerprint_row_count(header)
    estimator.validation_ = ValidationSummary.from_json(header.get("validation", {}))
    if isinstance(estimator, EnsembleSearch):
        estimator.recurring_estimate_ = None  # Format 1 has none.
    for key, value in header["findings"].items():
        if key in _ESTIMATE_KEYS and value is not None:
            scores = value.get("positive_class")
            value = Estimate(
                **{name: value[field] for field, name in _ESTIMATE_FIELDS.items()},
                positive_class=scores and PositiveClassScores.from_json(scores),
            )
        if key in _FITTED_ATTRIBUTES:
            setattr(estimator, _FITTED_ATTRIBUTES[key], value)
    return estimator


def _import_estimator_class(kind: str) -> type[TableClassifier]:
    """Return the class of a file's `kind`. Its import is deferred because it loads scikit-learn."""
    from lcnn.tabular.estimators.classifier import LCNNClassifier
    from lcnn.tabular.estimators.classifier_cv import LCNNClassifierCV

    return LCNNClassifierCV if kind == "ensemble" else LCNNClassifier


def _serialize_params(estimator: TableClassifier, kind: str) -> Params:
    """Return the parameters of the class of `kind` only, because a subclass is loaded as that."""
    base_class = EnsembleSearch if kind == "ensemble" else _import_estimator_class(kind)
    parameters = sorted(inspect.signature(base_class).parameters.items())
    params = {name: getattr(estimator, name, item.default) for name, item in parameters}
    if not isinstance(params.get("cv"), int | np.integer):  # A list of splits grows with the rows.
        params.pop("cv", None)
    if isinstance(estimator, EnsembleSearch) and params["candidates"] is not None:
        params["candidates"] = estimator.cv_results_["params"]
    return filter_serializable(params)


def _serialize_fitted_attributes(estimator: TableClassifier) -> Header:
    values = {
        key: getattr(estimator, name)
        for key, name in _FITTED_ATTRIBUTES.items()
        if hasattr(estimator, name)
    }
    for estimate_key in _ESTIMATE_KEYS:
        if (estimate := values.get(estimate_key)) is not None:
            values[estimate_key] = {
                key: getattr(estimate, name) for key, name in _ESTIMATE_FIELDS.items()
            } | {"positive_class": estimate.positive_class and estimate.positive_class.to_json()}
    return values
