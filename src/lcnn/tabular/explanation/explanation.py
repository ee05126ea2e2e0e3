"""`Explanation`, the result of `lcnn.explain`, and its conversions."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lcnn.common.formatting import format_count, format_list, quote_value
from lcnn.common.html_tables import render_html_table
from lcnn.data.cells import format_cell
from lcnn.metrics.decision_rule import DecisionRule, find_class_index

_MAX_VALUE_LENGTH = 40
# A text file's cell with more digits than are shown. Codes such as "01234" do not match.
_LONG_DECIMAL = re.compile(r"-?\d{1,5}\.\d{6,}([eE]-\d+)?")


class Reason(NamedTuple):
    """One column's contribution to one row's probability of a class.

    Attributes
    ----------
    column : str
        The column's name.
    value : object
        The row's cell, or None if it is missing.
    contribution : float
        The change in probability that is attributed to the column.
    words : tuple of str
        For a text column, up to three words that contribute most in the same direction.
    """

    column: str
    value: Any
    contribution: float
    words: tuple[str, ...] = ()

    def format_value(self) -> str:
        """Return the leading words or the cell as short text."""
        if self.words:
            return format_list(self.words)
        if isinstance(self.value, float) and 0 < abs(self.value) < 1e5:
            return f"{self.value:.6g}"
        if isinstance(self.value, str) and _LONG_DECIMAL.fullmatch(self.value):
            return f"{float(self.value):.6g}"
        text = " ".join((format_cell(self.value) or "").split()) or "missing"
        return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."

    def format_label(self) -> str:
        """Return the column with its value, such as "tenure = 2"."""
        return f"{self.column} {'has' if self.words else '='} {self.format_value()}"

    def __str__(self) -> str:
        return f"{self.format_label()} ({self.contribution:+.3f})"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each raw column's Shapley contribution to each class's probability.

    `base_values + values.sum(axis=1)` equals `probabilities`.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns, n_classes)
        The contributions. Those of a column that the model ignores are 0.
    base_values : ndarray of shape (n_rows, n_classes)
        The mean prediction for the background, which is the same in every row.
    probabilities : ndarray of shape (n_rows, n_classes)
        The result of `predict_proba`.
    feature_names : list of str
        The training columns, in order.
    classes : ndarray of shape (n_classes,)
        The model's `classes_`.
    data : ndarray of shape (n_rows, n_columns)
        The explained cells. Those of a column that the model ignores are None.
    word_values : dict
        For each text column's name, a list with a dict for each row. That maps each word to the
        decrease in the class probabilities when it is deleted.
    """

    values: np.ndarray
    base_values: np.ndarray
    probabilities: np.ndarray
    feature_names: list[str]
    classes: np.ndarray
    data: np.ndarray
    decision_rule: DecisionRule = field(default_factory=DecisionRule)
    word_values: dict[str, list[dict[str, np.ndarray]]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def select_classes(self, label: Any = None) -> np.ndarray:
        """Return, for each row, the index in `classes` of the class to display.

        That is `label`. By default it is the positive of two classes, or else the predicted class.
        """
        if label is not None:
            return np.full(len(self), find_class_index(self.classes, label, "The class"))
        if len(self.classes) > 2:
            return self.decision_rule.predict_indices(self.probabilities)
        positive_index = self.decision_rule.positive_index
        return np.full(len(self), 1 if positive_index is None else positive_index)

    def rank_contributions(self, row: int, class_index: int) -> list[Reason]:
        """Return the nonzero contributions to `classes[class_index]`, by decreasing magnitude."""
        contributions = self.values[row, :, class_index]
        order = np.argsort(-np.abs(contributions), kind="stable")[: np.count_nonzero(contributions)]
        return [self._create_reason(row, column_index, class_index) for column_index in order]

    def list_reasons(self, count: int = 3, label: Any = None) -> list[list[Reason]]:
        """List the columns that raise each row's probability the most.

        Parameters
        ----------
        count : int, default=3
            The largest number of reasons per row. A row has fewer if fewer columns contribute
            positively.
        label : object, default=None
            The class to explain. None is each row's predicted class.

        Returns
        -------
        list of list of Reason
            The reasons of each row, the strongest first.
        """
        if count < 1:
            raise ValueError(f"count must be at least 1; got {count}.")
        class_indices = (
            self.decision_rule.predict_indices(self.probabilities)
            if label is None
            else self.select_classes(label)
        )
        contributions = self.values[np.arange(len(self)), :, class_indices]
        orders = np.argsort(-contributions, axis=1, kind="stable")[:, :count]
        return [
            [
                self._create_reason(row, column_index, class_indices[row])
                for column_index in order
                if contributions[row, column_index] > 0
            ]
            for row, order in enumerate(orders)
        ]

    def to_shap(self) -> Any:
        """Return the same values as a `shap.Explanation`, for shap's plots. It requires shap."""
        import shap

        return shap.Explanation(
            self.values,
            self.base_values,
            self.data,
            feature_names=self.feature_names,
            output_names=[str(label) for label in self.classes],
        )

    def __repr__(self) -> str:
        row_count, column_count, class_count = self.values.shape
        return (
            f"<Explanation of {format_count(row_count, 'row')}, "
            f"{format_count(column_count, 'column')} and {class_count:,} classes>"
        )

    def _repr_html_(self) -> str:
        class_indices = self.select_classes()
        if len(self) == 1:
            (class_index,) = class_indices
            caption = (
                f"The probability of {quote_value(self.classes[class_index])} is "
                f"{self.probabilities[0, class_index]:.3f}, from a base value of "
                f"{self.base_values[0, class_index]:.3f}."
            )
            rows: list[Any] = [
                (reason.column, reason.format_value(), f"{reason.contribution:+.3f}")
                for reason in self.rank_contributions(0, class_index)
            ]
            return render_html_table(caption, ("column", "value", "contribution"), rows, "<<>")
        contributions = self.values[np.arange(len(self)), :, class_indices]
        magnitudes = np.abs(contributions).mean(axis=0)
        rows = [
            (
                self.feature_names[index],
                f"{magnitudes[index]:.3f}",
                f"{contributions[:, index].min():+.3f}",
                f"{contributions[:, index].max():+.3f}",
            )
            for index in np.argsort(-magnitudes, kind="stable")[: np.count_nonzero(magnitudes)]
        ]
        is_binary = len(self.classes) == 2
        subject = (
            quote_value(self.classes[class_indices[0]]) if is_binary else "the predicted class"
        )
        caption = f"Contributions to the probability of {subject} in {len(self):,} rows."
        header = ("column", "mean magnitude", "minimum", "maximum")
        return render_html_table(caption, header, rows, "<>>>")

    def _create_reason(self, row: int, column_index: int, class_index: int) -> Reason:
        name, cell = self.feature_names[column_index], self.data[row, column_index]
        contribution = float(self.values[row, column_index, class_index])
        word_values = self.word_values[name][row] if name in self.word_values else {}
        scores = {word: values[class_index] * contribution for word, values in word_values.items()}
        words = sorted(scores, key=lambda word: -scores[word])[:3]
        cell = cell.item() if isinstance(cell, np.generic) else cell
        value = None if cell != cell else cell  # NaN is a missing value.
        return Reason(name, value, contribution, tuple(word for word in words if scores[word] > 0))
