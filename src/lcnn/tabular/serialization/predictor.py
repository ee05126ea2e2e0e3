"""A saved model loaded without scikit-learn, whose import would dominate a short prediction."""

from typing import Any

import numpy as np

from lcnn.data.io.file_metadata import TrainingFileMetadata
from lcnn.data.sampling.validation_summary import ValidationSummary
from lcnn.data.summary.table_summary import TableSummary
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.tabular.serialization.packing import (
    Arrays,
    Header,
    get_fingerprint_row_count,
    unpack_model,
)


class Predictor:
    """The attributes of a fitted estimator that prediction and evaluation read."""

    def __init__(self, header: Header, arrays: Arrays) -> None:
        self.schema_, self.model_ = unpack_model(header, arrays)
        self.classes_: np.ndarray = header["classes"]
        self.decision_rule_ = DecisionRule.from_json(header.get("decision"))
        self.training_summary_ = TableSummary.from_arrays(self.schema_, arrays)
        self.fingerprint_ = arrays["fingerprint"]
        self.fingerprint_row_count_ = get_fingerprint_row_count(header)
        self.validation_ = ValidationSummary.from_json(header.get("validation", {}))
        self.metadata_: TrainingFileMetadata = header["findings"].get("metadata_", {})
        self.compression_: dict[str, Any] = header["findings"].get("compression_", {})

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        return self.model_.predict_proba(self.schema_.parse_rows(X, "the model"))
