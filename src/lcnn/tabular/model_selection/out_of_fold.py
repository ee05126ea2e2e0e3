"""Calibrated out-of-fold probabilities, on which candidates are compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.splitting import Fold
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.dataset import EncodedDataset
from lcnn.tabular.model_selection.candidate import Candidate
from lcnn.theory.calibration import Calibration

# Candidates are compared on a sample of about this many probabilities each, but never fewer rows
# than `MIN_SAMPLE_ROWS`.
MAX_SAMPLE_PROBABILITIES = 400_000
MIN_SAMPLE_ROWS = 2000


class OutOfFoldPredictions(NamedTuple):
    """Each candidate's probabilities on rows that it was not trained on."""

    proba: np.ndarray  # Of shape (n_candidates, n_rows, n_classes).
    labels: np.ndarray
    sample_weights: np.ndarray | None

    def select_rows(self, rows: np.ndarray) -> OutOfFoldPredictions:
        """Return the predictions for `rows`, an array of indices or a mask."""
        sample_weights = None if self.sample_weights is None else self.sample_weights[rows]
        return OutOfFoldPredictions(self.proba[:, rows], self.labels[rows], sample_weights)


class CalibratedCandidates(NamedTuple):
    """The result of `calibrate_candidates`."""

    predictions: OutOfFoldPredictions
    calibrations: list[Calibration]
    rows: np.ndarray  # The index in the dataset of each row of `predictions`.


def calibrate_candidates(
    candidates: Sequence[Candidate],
    dataset: EncodedDataset,
    folds: Sequence[Fold],
    fold_indices: Sequence[int],
    calibration_subset: np.ndarray | slice = slice(None),
) -> CalibratedCandidates:
    """Calibrate `candidates` on a fixed sample of the test rows of the folds at `fold_indices`.

    The calibrations are fitted on the `calibration_subset` of that sample and applied to all of it.
    """
    samples = {index: _sample_test_rows(dataset, folds, index) for index in fold_indices}
    rows = np.concatenate([folds[index].test_rows[sample] for index, sample in samples.items()])
    if not len(rows):
        raise ValueError(
            f"Every test row of the folds {list(fold_indices)} has a weight of 0, so the "
            "candidates cannot be compared. Check cv, sample_weight and class_weight."
        )
    labels = dataset.labels[rows]
    subset_labels = labels[calibration_subset]
    subset_weights = dataset.get_sample_weights(rows[calibration_subset])
    proba = np.empty((len(candidates), len(rows), dataset.n_classes), np.float32)
    calibrations = []
    for candidate, candidate_proba in zip(candidates, proba, strict=True):
        logits = np.concatenate(
            [candidate.fold_results[index].test_logits[sample] for index, sample in samples.items()]
        )
        closed_form = Calibration(float(candidate.config.complexity_penalty), candidate.config.loss)
        calibration = closed_form.fit(logits[calibration_subset], subset_labels, subset_weights)
        candidate_proba[:] = calibration.compute_probabilities(logits)
        calibrations.append(calibration)
    predictions = OutOfFoldPredictions(proba, labels, dataset.get_sample_weights(rows))
    return CalibratedCandidates(predictions, calibrations, rows)


def _sample_test_rows(
    dataset: EncodedDataset, folds: Sequence[Fold], fold_index: int
) -> np.ndarray:
    """Return indices into the fold's `test_rows`, excluding rows with a weight of 0."""
    n_sample_rows = max(MIN_SAMPLE_ROWS, MAX_SAMPLE_PROBABILITIES // max(8, dataset.n_classes))
    test_rows, weights = folds[fold_index].test_rows, dataset.sample_weights
    indices = np.arange(len(test_rows)) if weights is None else np.flatnonzero(weights[test_rows])
    return indices[sample_row_indices(len(indices), n_sample_rows // len(folds) + 1)]
