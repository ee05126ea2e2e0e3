"""The importance of each column, from the model and its training summary alone."""

from weakref import WeakKeyDictionary

import numpy as np

from lcnn.data.preprocessing.text_encoder import TextEncoder
from lcnn.data.summary.histograms import NumericHistogram
from lcnn.data.summary.table_summary import TableSummary
from lcnn.data.text.tokens import is_character_ngram
from lcnn.tabular.explanation.hybrid_rows import RowMixer
from lcnn.tabular.inference.fitted_model import FittedModel, get_training_summary

_PREDICTION_COUNT = 2**16
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 16, 2048
_CELLS_PER_PREDICTION = 2**20
_MAX_WORD_COUNT = 100

_importances: WeakKeyDictionary[TableSummary, np.ndarray] = WeakKeyDictionary()


def get_feature_importances(model: FittedModel) -> np.ndarray:
    """Return each column's share of the change in probabilities when it is resampled."""
    summary = get_training_summary(model, "Use lcnn.explain with a background table")
    if (importances := _importances.get(summary)) is None:
        importances = _importances[summary] = _compute_importances(model, summary)
    return importances.copy()


def _compute_importances(model: FittedModel, summary: TableSummary) -> np.ndarray:
    schema, rng = model.schema_, np.random.default_rng(0)
    row_count = np.clip(_PREDICTION_COUNT // len(summary.loadings), _MIN_ROW_COUNT, _MAX_ROW_COUNT)
    rows = summary.sample_rows(schema, row_count, rng)
    for feature, histogram in summary.histograms.items():
        if feature.field == "texts" and isinstance(histogram, NumericHistogram):
            word_counts = np.nan_to_num(histogram.compute_quantiles(rng.random(row_count)))
            encoder = model.model_.encoder.text_encoders[feature.feature_index]
            rows.texts[:, feature.feature_index] = _generate_texts(encoder, word_counts, rng)
    proba, row_indices = model.model_.predict_proba(rows), np.arange(row_count)
    mixer = RowMixer(schema, rows, rows)
    column_count = len(mixer.column_indices)
    batch_size = max(1, _CELLS_PER_PREDICTION // (row_count * max(1, column_count)))
    changes = np.zeros(len(schema.columns))
    for start in range(0, column_count, batch_size):
        batch = np.arange(start, min(start + batch_size, column_count))
        masks = batch[:, None, None] == np.arange(column_count)
        # The rows are independent, so the next row's value is a new sample.
        resampled_rows = mixer.mix_rows(np.roll(row_indices, 1), row_indices, masks)
        resampled_proba = model.model_.predict_proba(resampled_rows).reshape(-1, *proba.shape)
        changes[mixer.column_indices[batch]] = np.abs(resampled_proba - proba).sum(axis=(1, 2))
    return changes / (changes.sum() or 1)


def _generate_texts(
    encoder: TextEncoder, word_counts: np.ndarray, rng: np.random.Generator
) -> list[str]:
    """Draw words of the vocabulary by Zipf's law. A token's weight falls with its frequency."""
    tokens = [encoder.tokens[index] for index in np.argsort(encoder.weights, kind="stable")]
    words = [token for token in tokens if not is_character_ngram(token)] or tokens or [""]
    cumulative_weights = np.cumsum(1 / np.arange(10, len(words) + 10))
    return [
        " ".join(words[index].split()[0] for index in cumulative_weights.searchsorted(draws))
        for count in word_counts.clip(0, _MAX_WORD_COUNT).round().astype(int)
        for draws in [rng.uniform(0, cumulative_weights[-1], count if tokens else 0)]
    ]
