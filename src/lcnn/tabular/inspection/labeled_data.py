"""Conversion of labeled rows to a fitted model's parsed inputs and class indices."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list
from lcnn.data.cells import format_cell, normalize_whitespace
from lcnn.data.io.target import build_class_vocabulary
from lcnn.data.preprocessing.labels import encode_labels
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.splitting import encode_groups
from lcnn.metrics.effective_size import RowDependence, read_dependence
from lcnn.metrics.training_overlap import estimate_training_overlap
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.theory.certificate import Certificate


def parse_labeled_data(model: TableClassifier, X: Any, y: Any) -> tuple[ParsedRows, np.ndarray]:
    """Return `X` parsed with the schema of `model`, and `y` as `get_class_indices` returns it."""
    check_is_fitted(model)
    parsed = model.schema_.parse_rows(X, type(model).__name__)
    return parsed, get_class_indices(model, y, len(parsed))


def certify_classifier(
    model: Any, X: Any, y: Any, confidence: float, *, groups: Any, assume_unseen: bool
) -> Certificate:
    """Count the misclassified rows, and compute the effective sample size of `X`.

    Rows that a tabular lcnn model was trained on raise `ValueError`, unless `assume_unseen`.
    """
    if not hasattr(model, "predict"):
        raise TypeError(f"model must be a fitted classifier; got {type(model).__name__}.")
    parsed: ParsedRows | None
    if isinstance(model, TableClassifier):
        parsed, true_labels = parse_labeled_data(model, X, y)
        overlap = estimate_training_overlap(model, parsed)
        if not overlap.is_unseen and not assume_unseen:
            raise ValueError(
                f"About {overlap.seen_fraction:.0%} of the rows of X were training rows, so a "
                "bound computed from them would not hold. Certify on held-out rows. If these are "
                "new rows that equal training rows by chance, pass assume_unseen=True."
            )
        predicted_labels = model.decision_rule_.predict_indices(model.predict_proba(parsed))
        dependence = read_dependence(model, X, len(parsed), groups)
    else:
        predictions = np.ravel(model.predict(X))
        predicted_labels = get_class_indices(model, predictions, len(predictions))
        true_labels = get_class_indices(model, y, len(predictions))
        parsed, dependence = (
            _parse_any_table(X),
            RowDependence(encode_groups(groups, len(predictions))),
        )
    is_error = predicted_labels != true_labels
    n_rows, n_effective_rows = len(is_error), dependence.count_effective_rows(parsed, is_error)
    return Certificate(
        int(is_error.sum()),
        n_rows,
        confidence,
        n_effective_rows if n_effective_rows < n_rows else None,
    )


def _parse_any_table(X: Any) -> ParsedRows | None:
    """Parse the input of another library's classifier. Return None unless it is a table."""
    try:
        return Schema.fit(X)[1]
    except TypeError, ValueError:
        return None


def get_class_indices(model: Any, y: Any, n_rows: int) -> np.ndarray:
    """Return each label's index in `model.classes_`, or a distinct negative index if unknown."""
    check_is_fitted(model, "classes_")
    classes = np.asarray(model.classes_).tolist()
    distinct_labels, codes = encode_labels(y)
    if len(codes) != n_rows or not n_rows:
        raise DataError(
            f"X has {n_rows:,} rows and y has {len(codes):,} labels. Pass at least one row, and "
            "one label per row."
        )
    index_by_class = {label: index for index, label in enumerate(classes)}
    vocabulary = build_class_vocabulary(classes)
    # As in a file, 1 and "1" are the same label.
    indices = [
        index_by_class[label]
        if label in index_by_class
        else vocabulary.encode_text(normalize_whitespace(format_cell(label) or ""))
        for label in distinct_labels.tolist()
    ]
    known_mask = np.isin(indices, range(len(classes)))
    if not known_mask.any():
        raise DataError(
            f"y contains none of the model's classes ({format_list(classes)}), only "
            f"{format_list(distinct_labels.tolist())}."
        )
    return np.where(known_mask, indices, -1 - np.arange(len(indices)))[codes]
