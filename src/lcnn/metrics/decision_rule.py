"""The rule that converts class probabilities to predicted classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from lcnn.common.formatting import format_list, quote_value
from lcnn.data.cells import format_cell, normalize_whitespace
from lcnn.data.io.target import build_class_vocabulary


class Costs(NamedTuple):
    """The cost of each kind of error. A correct prediction costs 0."""

    false_negative: float = 1.0
    false_positive: float = 1.0


@dataclass(frozen=True)
class DecisionRule:
    """Predicts the most probable class, unless `threshold` is set.

    In that case there are two classes, and `positive_index` is predicted wherever its probability
    is at least `threshold`. `costs` are only used for scoring.
    """

    positive_index: int | None = None
    threshold: float | None = None
    costs: Costs | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Self:
        """Invert `to_json`. None, as in format 1, gives the most probable class."""
        if stored is None:
            return cls()
        costs = stored["costs"]
        return cls(
            stored["positive_index"],
            stored["threshold"],
            costs and Costs(costs["false_negative"], costs["false_positive"]),
        )

    def to_json(self) -> dict[str, Any] | None:
        """Return the model file's representation. Its keys are part of the file format."""
        if self.positive_index is None:
            return None
        costs = self.costs and {"false_negative": self.costs[0], "false_positive": self.costs[1]}
        return {"positive_index": self.positive_index, "threshold": self.threshold, "costs": costs}

    def apply_overrides(
        self,
        classes: Sequence[Any] | np.ndarray,
        positive_label: Any,
        threshold: float | None,
        option_prefix: str = "--",
    ) -> DecisionRule:
        """Return this rule with a caller's `positive_label` and `threshold`, unless they are None.

        Errors name them `positive` and `threshold`, after `option_prefix`.
        """
        if positive_label is None and threshold is None:
            return self
        positive_name, threshold_name = f"{option_prefix}positive", f"{option_prefix}threshold"
        if len(classes) != 2:
            raise ValueError(
                f"{positive_name} and {threshold_name} need two classes; the model has "
                f"{_format_classes(classes)}."
            )
        if positive_label is None and self.threshold is None:
            raise ValueError(
                f"{threshold_name} {threshold} needs {positive_name}, which must be one of "
                f"{_format_classes(classes)}."
            )
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"{threshold_name} must be a number in [0, 1]; got {threshold}.")
        rule = self
        if positive_label is not None:
            rule = self._select_positive(find_class_index(classes, positive_label, positive_name))
        if threshold is None:
            return rule
        return DecisionRule(rule.positive_index, threshold, rule.costs)

    def predict_indices(self, proba: np.ndarray) -> np.ndarray:
        """Return the index of the predicted class, for `proba` of shape (..., n_classes)."""
        if self.positive_index is None or self.threshold is None:
            return proba.argmax(axis=-1)
        positive_mask = proba[..., self.positive_index] >= self.threshold
        return np.where(positive_mask, self.positive_index, 1 - self.positive_index)

    def _select_positive(self, positive_index: int) -> DecisionRule:
        """Return the rule that makes the same predictions with `positive_index` as positive."""
        if positive_index == self.positive_index:
            return self
        return DecisionRule(
            positive_index,
            None if self.threshold is None else 1 - self.threshold,
            self.costs and Costs(*reversed(self.costs)),
        )


def find_class_index(classes: Sequence[Any] | np.ndarray, label: Any, parameter_name: str) -> int:
    """Return the index of `label` in `classes`. As in a file, 1 and "1" are the same label."""
    text = normalize_whitespace(format_cell(label) or "")
    class_list = list(classes)
    if np.ndim(label) == 0 and label in class_list:
        return class_list.index(label)
    if (index := build_class_vocabulary(class_list).encode_text(text)) in range(len(classes)):
        return index
    raise ValueError(
        f"{parameter_name} must be one of {_format_classes(classes)}; got {quote_value(text)}."
    )


def find_rarer_class(labels: np.ndarray, sample_weights: np.ndarray | None = None) -> int:
    """Return the rarer of the class indices 0 and 1 that occur in `labels`, or 1 for a tie."""
    totals = [np.average(labels == index, weights=sample_weights) or np.inf for index in (0, 1)]
    return int(totals[1] <= totals[0])


def _format_classes(classes: Sequence[Any] | np.ndarray) -> str:
    return format_list([str(label) for label in classes])
