"""Class scores of text columns, and the layout in which a network trains on text.

A score sums the naive Bayes log-ratios of a text's tokens. It gives a network the evidence of
thousands of rare tokens in one input for each class. Scores depend on the labels, so each fold fits
its own, and a training row gets those of the other rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lcnn.common.lazy_modules import CsrArray, sparse
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.text_encoder import TextEncoder
from lcnn.data.sampling.splitting import assign_stratified_folds
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import Network

# Only this many of the most frequent classes get a score.
MAX_SCORE_COUNT = 32
N_INNER_FOLDS = 10
# A token's class rates are smoothed by this many rows with the overall rates.
PRIOR_ROWS = 2
# The standard deviation of a binary problem's out-of-fold scores.
SCORE_SCALE = 0.7


def clear_scores(encoder: Encoder, n_classes: int) -> Encoder:
    """Return `encoder` with score inputs for `n_classes` that are 0 for every text."""
    score_count = 1 if n_classes == 2 else min(n_classes, MAX_SCORE_COUNT)
    ratios = [np.zeros((len(text.tokens), score_count)) for text in encoder.text_encoders]
    return _replace_scores(encoder, ratios)


def store_scores(encoder: Encoder, scores: FoldScores | None) -> Encoder:
    """Return `encoder` with the fitted `scores`, which are None if it has no text features."""
    return _replace_scores(encoder, scores.log_ratios if scores else [])


def _replace_scores(encoder: Encoder, log_ratios: Sequence[np.ndarray]) -> Encoder:
    if not log_ratios:
        return encoder
    pairs = zip(encoder.text_encoders, log_ratios, strict=True)
    text_encoders = tuple(text.replace_scores(ratios) for text, ratios in pairs)
    return replace(encoder, text_encoders=text_encoders)


class FoldScores(NamedTuple):
    """The scores that were fitted on some rows of a dataset.

    Attributes
    ----------
    inputs : TextTrainingInputs
        The dataset's other inputs.
    log_ratios : list of ndarray of shape (token_count, score_count)
        For each text column, the factors that turn token values into scores.
    values, masked_values : ndarray of shape (n_rows, n_scores)
        The scores of the dataset's rows and masked rows, out-of-fold on the fitted rows.
    """

    inputs: TextTrainingInputs
    log_ratios: list[np.ndarray]
    values: np.ndarray
    masked_values: np.ndarray | None


class TextTrainingInputs:
    """The inputs of a dataset with text, rearranged for training.

    The encoder emits the components and scores as the last sparse inputs before the tokens. They
    have no zeros, so the engine is several times faster if they are dense inputs.
    """

    def __init__(
        self, dataset: EncodedDataset, encoders: Sequence[TextEncoder], clusters: np.ndarray | None
    ) -> None:
        self._clusters, self._n_encoded = clusters, dataset.features.dense.shape[1]
        is_score = np.concatenate([encoder.score_mask for encoder in encoders])
        self._score_indices, self._n_projected = np.flatnonzero(is_score), len(is_score)
        self._score_count = encoders[0].score_count
        self._n_other_sparse = dataset.features.n_sparse - self._n_projected
        self._token_offsets = np.cumsum([0, *(len(encoder.tokens) for encoder in encoders)])
        masked_features = dataset.masked_features
        self._dataset = dataset._replace(
            features=self._densify_projections(dataset.features),
            masked_features=masked_features and self._densify_projections(masked_features),
        )

    def fit_scores(self, rows: np.ndarray) -> FoldScores:
        """Fit the scores of every text column, reading no labels but those of `rows`."""
        dataset = self._dataset
        labels, weights = dataset.labels[rows], dataset.get_sample_weights(rows)
        clusters = None
        if self._clusters is not None:
            clusters = np.unique(self._clusters[rows], return_inverse=True)[1]
        inner_folds = np.full(len(dataset.labels), N_INNER_FOLDS)  # Marks the other rows.
        inner_folds[rows] = assign_stratified_folds(labels, clusters, N_INNER_FOLDS, seed=0)
        # Every fold must score the same classes.
        classes = np.argsort(-np.bincount(dataset.labels, minlength=dataset.n_classes), stable=True)
        targets = np.zeros((len(dataset.labels), 1 + self._score_count), np.float32)
        targets[rows] = np.c_[np.ones(len(rows)), labels[:, None] == classes[: self._score_count]]
        if weights is not None:
            targets[rows] *= (weights / np.average(weights, weights=weights))[:, None]
        versions: list[Any] = [
            features.sparse_with_tokens
            for features in (dataset.features, dataset.masked_features)
            if features is not None
        ]
        log_ratios, values = [], []
        for start, stop in pairwise(self._n_other_sparse + self._token_offsets):
            tokens = [version[:, start:stop] for version in versions]
            column_ratios, column_values = _fit_column_scores(tokens, targets, inner_folds)
            log_ratios.append(column_ratios)
            values.append(column_values)
        all_values = np.concatenate(values, axis=2)
        masked_values = all_values[1] if len(versions) > 1 else None
        return FoldScores(self, log_ratios, all_values[0], masked_values)

    def build_dataset(self, scores: FoldScores) -> EncodedDataset:
        """Return the dataset to train on, with the projected inputs after the dense ones."""

        def insert_scores(features: FeatureMatrix, values: np.ndarray | None) -> FeatureMatrix:
            dense = features.dense.copy()
            dense[:, self._n_encoded + self._score_indices] = values
            return features._replace(dense=dense)

        masked_features = self._dataset.masked_features
        return self._dataset._replace(
            features=insert_scores(self._dataset.features, scores.values),
            masked_features=masked_features
            and insert_scores(masked_features, scores.masked_values),
        )

    def restore_input_order(self, network: Network) -> Network:
        """Convert a network that was trained on `build_dataset` to read the encoder's inputs."""
        weights, start = network.weights[0], self._n_encoded
        end = len(weights) - self._token_offsets[-1] * network.reads_tokens
        encoded, projected, other, tokens = np.split(
            weights, [start, start + self._n_projected, end]
        )
        first_weights = np.concatenate([encoded, other, projected, tokens])
        return replace(network, weights=[first_weights, *network.weights[1:]])

    def merge_scores(self, network: Network, scores: FoldScores) -> Network:
        """Return `network` with `scores` in its token weights, so that it ignores the encoder's."""
        n_tokens, weights = self._token_offsets[-1], network.weights[0]
        weights = np.pad(weights, [(0, 0 if network.reads_tokens else n_tokens), (0, 0)])
        first_token = len(weights) - n_tokens
        score_rows = first_token - self._n_projected + self._score_indices
        for offset, log_ratios, rows in zip(
            first_token + self._token_offsets[:-1],
            scores.log_ratios,
            score_rows.reshape(-1, self._score_count),
            strict=True,
        ):
            weights[offset : offset + len(log_ratios)] += log_ratios @ weights[rows]
        weights[score_rows] = 0
        return replace(network, weights=[weights, *network.weights[1:]], reads_tokens=True)

    def _densify_projections(self, features: FeatureMatrix) -> FeatureMatrix:
        assert features.sparse is not None
        assert features.sparse_with_tokens is not None
        other = features.sparse[:, : self._n_other_sparse]
        projected = features.sparse[:, self._n_other_sparse :].toarray()
        tokens = features.sparse_with_tokens[:, features.n_sparse :]
        return FeatureMatrix(
            np.concatenate([features.dense, projected], axis=1),
            other,
            sparse.hstack([other, tokens], format="csr"),
        )


def _fit_column_scores(
    tokens: Sequence[CsrArray], targets: np.ndarray, inner_folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one column's scaled log-ratios, and the scores of each version in `tokens`.

    `targets` has each row's weight, then its weight in each scored class.
    """
    fold_rows = [np.flatnonzero(inner_folds == fold) for fold in range(N_INNER_FOLDS + 1)]
    counts = (tokens[0] != 0).T @ targets
    class_rates = targets[:, 1:].sum(axis=0) / targets[:, 0].sum()
    values = np.empty((len(tokens), len(targets), len(class_rates)), np.float32)
    for rows in fold_rows:  # The last has no targets, so its log-ratios are those of all rows.
        fold_tokens = [version[rows] for version in tokens]
        other_counts = counts - (fold_tokens[0] != 0).T @ targets[rows]
        log_ratios = _compute_log_ratios(other_counts.clip(0), class_rates)
        values[:, rows] = [version @ log_ratios for version in fold_tokens]
    deviation = np.sqrt(values[0, inner_folds < N_INNER_FOLDS].var(axis=0).mean())
    # The limit keeps the log-ratios of nearly constant scores within the range of float16.
    scale = np.float32(SCORE_SCALE / len(class_rates) ** 0.25 / max(deviation, 0.01))
    # Prediction reads the rounded values from the encoder.
    return (scale * log_ratios).astype(np.float16).astype(np.float32), scale * values


def _compute_log_ratios(counts: np.ndarray, class_rates: np.ndarray) -> np.ndarray:
    """Return the log of each token's class rates over `class_rates`, relative to the other classes.

    `counts` has each token's number of rows, then its number in each scored class.
    """
    totals, class_counts = counts[:, :1], counts[:, 1:]
    if len(class_rates) == 1:
        class_counts = np.c_[class_counts, (totals - class_counts).clip(0)]
    rates = np.r_[class_rates, 1 - class_rates][: class_counts.shape[1]]
    log_ratios = np.log1p(class_counts / (PRIOR_ROWS * rates.clip(1e-9)))
    return (log_ratios - log_ratios.mean(axis=1, keepdims=True))[:, : len(class_rates)]
