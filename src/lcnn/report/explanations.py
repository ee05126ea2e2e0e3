"""The explanations in a report: a sample of rows for the column effects, and a few examples."""

from typing import Any, NamedTuple

import numpy as np

from lcnn.data.conversion import convert_input
from lcnn.data.frame import Frame
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.explanation.explain import explain_rows, select_background
from lcnn.tabular.explanation.explanation import Explanation

MAX_COLUMNS_SHOWN = 6
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 20, 300
# A limit on predictions times parameters. It takes a few seconds.
_MAX_MULTIPLICATIONS = 4e10
# The plots average over rows, so each row needs less precision.
_SAMPLE_TOLERANCE = 0.2


class ExampleRow(NamedTuple):
    """A row of `ReportExplanations.examples`: why it was selected, its location and its label."""

    title: str
    location: str
    true_label: str


class ReportExplanations(NamedTuple):
    """The explained rows of a report.

    Attributes
    ----------
    sample : Explanation
        Of a random sample of the rows.
    sample_rows : ParsedRows
        Those rows.
    leading_columns : list of int
        The indices of the columns with the largest mean absolute contribution.
    examples : Explanation
        Of the rows that `example_rows` describes.
    """

    sample: Explanation
    sample_rows: ParsedRows
    leading_columns: list[int]
    examples: Explanation
    example_rows: list[ExampleRow]


def compute_report_explanations(
    model: TableClassifier,
    data: Any,
    parsed: ParsedRows,
    examples: dict[str, int],
    labels: np.ndarray,
) -> ReportExplanations:
    """Explain a sample of `parsed`, and the rows whose indices `examples` has by title."""
    # A model of format 1 has no summary, so the table is its own background.
    background = select_background(model, None if model.training_summary_ else parsed)

    data = convert_input(data)

    def explain_subset(indices: np.ndarray, **options: float) -> Explanation:
        subset = data.take_rows(indices) if isinstance(data, Frame) else data[indices]
        return explain_rows(model, subset, parsed.take_rows(indices), background, **options)

    cost_per_row = 2 * len(model.schema_.used_columns) * len(background) * model.n_parameters_
    row_count = int(np.clip(_MAX_MULTIPLICATIONS // cost_per_row, _MIN_ROW_COUNT, _MAX_ROW_COUNT))
    indices = np.arange(len(parsed))[sample_row_indices(len(parsed), row_count)]
    sample = explain_subset(indices, tolerance=_SAMPLE_TOLERANCE)
    magnitudes = np.abs(sample.values).sum(axis=(0, 2))
    leading_columns = np.argsort(-magnitudes, kind="stable")[: np.count_nonzero(magnitudes)]
    example_rows = [
        ExampleRow(
            title,
            data.describe_row_location(index) if isinstance(data, Frame) else f"row {index + 1}",
            str(model.classes_[labels[index]]),
        )
        for title, index in examples.items()
    ]
    return ReportExplanations(
        sample,
        parsed.take_rows(indices),
        leading_columns[:MAX_COLUMNS_SHOWN].tolist(),
        explain_subset(np.array(list(examples.values()))),
        example_rows,
    )


def select_examples(
    proba: np.ndarray, labels: np.ndarray, predicted_labels: np.ndarray, positive_index: int | None
) -> dict[str, int]:
    """Return, by title, the index of the most confident row of each kind of outcome that occurs."""
    confidence = proba[np.arange(len(proba)), predicted_labels]
    is_correct = predicted_labels == labels
    is_wrong = ~is_correct & (labels >= 0)
    masks = {"correct prediction": is_correct, "error": is_wrong}
    if positive_index is not None:
        is_positive = predicted_labels == positive_index
        masks = {
            "true positive": is_correct & is_positive,
            "true negative": is_correct & ~is_positive,
            "false positive": is_wrong & is_positive,
            "false negative": is_wrong & ~is_positive,
        }
    return {
        f"The most confident {outcome}": int(np.where(mask, confidence, -1).argmax())
        for outcome, mask in masks.items()
        if mask.any()
    }
