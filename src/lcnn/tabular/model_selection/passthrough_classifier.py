"""The estimator that a scikit-learn scorer receives in place of a fitted model."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from lcnn.metrics.decision_rule import DecisionRule


class PassthroughClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its predicted probabilities."""

    def __init__(self, classes: np.ndarray, decision_rule: DecisionRule) -> None:
        self.classes = self.classes_ = classes
        self.decision_rule = decision_rule

    def predict_proba(self, proba: np.ndarray) -> np.ndarray:
        """Return `proba` itself."""
        return proba

    def predict(self, proba: np.ndarray) -> np.ndarray:
        """Return the labels that the decision rule assigns to `proba`."""
        return self.classes_[self.decision_rule.predict_indices(proba)]
