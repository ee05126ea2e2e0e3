"""Detection of a model's training rows among the rows that it is evaluated on."""

from typing import NamedTuple, Protocol

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.fingerprint import estimate_seen_fraction, get_repeat_fraction

# How far the seen fraction may exceed what duplicates explain, since both are estimates.
_SEEN_FRACTION_MARGIN = 0.05


class FingerprintedModel(Protocol):
    """A fitted model that stores a fingerprint of its training rows."""

    fingerprint_: np.ndarray
    # The number of training rows if the fingerprint covers only a subset of the columns.
    fingerprint_row_count_: int | None


class TrainingOverlap(NamedTuple):
    """The overlap between a set of rows and a model's training rows."""

    seen_fraction: float  # Of rows that equal a training row.
    is_unseen: bool  # Whether the rows count as new, which an error bound requires.


def estimate_training_overlap(model: FingerprintedModel, parsed: ParsedRows) -> TrainingOverlap:
    """Compare `parsed` with the fingerprint of `model`, allowing for duplicate training rows."""
    seen_fraction = estimate_seen_fraction(model.fingerprint_, parsed)
    repeat_fraction = get_repeat_fraction(model.fingerprint_)
    # On a few columns, nearly every new row can equal a training row. Then only the row count
    # distinguishes new rows from the training set.
    row_count_differs = model.fingerprint_row_count_ not in (None, len(parsed))
    if row_count_differs and repeat_fraction >= 1 - 2 * _SEEN_FRACTION_MARGIN:
        return TrainingOverlap(seen_fraction, is_unseen=True)
    # New rows equal a training row at the rate `repeat_fraction`, within two standard errors.
    standard_error = (repeat_fraction * (1 - repeat_fraction) / len(parsed)) ** 0.5
    max_chance_fraction = repeat_fraction + 2 * standard_error + _SEEN_FRACTION_MARGIN
    is_unseen = seen_fraction <= max_chance_fraction and seen_fraction < 1 - _SEEN_FRACTION_MARGIN
    return TrainingOverlap(seen_fraction, is_unseen)
