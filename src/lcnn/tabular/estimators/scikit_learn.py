"""The scikit-learn interface of the two estimators: parameters, cloning and tags."""

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags


class ScikitLearnClassifier(ClassifierMixin, BaseEstimator):
    """A separate base class, because importing scikit-learn takes longer than a small fit."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
