"""Fitting one network from a `CandidateConfig`, for both estimators and for compression."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.splitting import split_validation_rows
from lcnn.engine.blas_threads import get_blas_thread_count
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import Network
from lcnn.engine.training_loop import DivergedError, train_network
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.features.derived.features import attach_derived_features
from lcnn.tabular.features.derived.inputs import DerivedInputs
from lcnn.tabular.features.text_scores import FoldScores
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.input_selection import select_dense_inputs
from lcnn.tabular.training.whitening import fit_whitening


class FittedNetwork(NamedTuple):
    """A trained network, its training history, and the indices of the rows that it used."""

    network: Network
    n_epochs: int
    history: dict[str, np.ndarray]
    training_rows: np.ndarray
    validation_rows: np.ndarray | None
    derived_inputs: DerivedInputs  # Turns the dataset's features into the network's inputs.
    text_scores: FoldScores | None  # `network` expects an encoder that stores these.

    def merge_text_scores(self) -> Network:
        """Return a network with the same function that does not read the encoder's text scores."""
        scores = self.text_scores
        return self.network if scores is None else scores.inputs.merge_scores(self.network, scores)

    def compute_logits(self, features: FeatureMatrix, rows: np.ndarray) -> np.ndarray:
        """Return the logits of `rows`, given the encoded `features` of all the dataset's rows."""
        inputs = self.derived_inputs.augment_features(features)
        return self.merge_text_scores().compute_logits(inputs, rows)


def fit_network(
    config: CandidateConfig,
    dataset: EncodedDataset,
    rows: np.ndarray,
    seed: int,
    *,
    groups: np.ndarray | None = None,
    generator_cache: GeneratorCache | None = None,
    fold_index: int = 0,
    timeout_seconds: float = np.inf,
    check_cancelled: Callable[[], None] = lambda: None,
    count_available_threads: Callable[[], int] = get_blas_thread_count,
) -> FittedNetwork:
    """Fit the feature generators and train a network on `rows` of `dataset`.

    With `config.early_stopping`, some of `rows` are held out for validation, keeping `groups`
    together. `fold_index` identifies `rows` in `generator_cache`. The last three
    parameters are passed to `train_network`.
    """
    training_rows, validation_rows = drop_zero_weight_rows(dataset, rows), None
    if config.early_stopping:
        training_rows, validation_rows = split_validation_rows(
            training_rows, dataset.labels, config.validation_fraction, seed, groups
        )
    # The cached generators were fitted on all of `rows`, including the validation rows.
    if generator_cache is None or validation_rows is not None:
        source = None if generator_cache is None else generator_cache.source
        generator_cache = GeneratorCache(dataset, source)
    selection = generator_cache.values.get_or_compute(
        ("selection", config.max_inputs, fold_index),
        lambda: select_dense_inputs(dataset, training_rows, config.max_inputs),
    )
    reduced_dataset = selection.reduce_dataset(dataset)
    segment_cache = (
        generator_cache if reduced_dataset is dataset else GeneratorCache(reduced_dataset)
    )
    generator = segment_cache.fit_generator(
        config.encoding, config.n_bins, training_rows, fold_index
    )
    derived_inputs = generator_cache.fit_derived_inputs(
        config.derived_generator_names,
        config.max_generated_features,
        training_rows,
        fold_index,
        check_cancelled,
    )
    if text_scores := generator_cache.fit_text_scores(training_rows, fold_index):
        dataset = text_scores.inputs.build_dataset(text_scores)
    selected_dataset = config.select_inputs(dataset)
    training_dataset = selection.reduce_dataset(derived_inputs.augment_dataset(selected_dataset))
    whitening = None
    if config.whiten:
        whitening = generator_cache.values.get_or_compute(
            ("whitening", config.max_inputs, fold_index),
            lambda: fit_whitening(selection.reduce_dataset(dataset), training_rows),
        )
    try:
        result = train_network(
            whitening.augment_dataset(training_dataset) if whitening else training_dataset,
            training_rows,
            config.build_training_config(len(training_rows)),
            generator.encoding,
            seed,
            validation_rows=validation_rows,
            record_history=config.record_history,
            timeout_seconds=timeout_seconds,
            check_cancelled=check_cancelled,
            count_available_threads=count_available_threads,
        )
    except np.linalg.LinAlgError as error:
        # Early stopping calibrates each epoch's logits. That Hessian is regularized, so it is
        # singular only if the logits are large enough for rounding to cancel the regularization.
        raise DivergedError.from_learning_rate(config.peak_learning_rate) from error
    network = result.network
    if whitening:
        network = whitening.merge_weights(network, training_dataset.features.dense.shape[1])
    network = attach_derived_features(selection.expand_network(network), derived_inputs.features)
    network = replace(network, reads_tokens=selected_dataset is not dataset)
    if text_scores:
        network = text_scores.inputs.restore_input_order(network)
    return FittedNetwork(
        network,
        result.n_epochs,
        result.history,
        training_rows,
        validation_rows,
        derived_inputs,
        text_scores,
    )


def drop_zero_weight_rows(dataset: EncodedDataset, rows: np.ndarray) -> np.ndarray:
    """Return those of the training `rows` that have a positive weight."""
    if dataset.sample_weights is None:
        return rows
    weighted_rows = rows[dataset.sample_weights[rows] > 0]
    if not len(weighted_rows):
        raise ValueError(
            f"All {len(rows):,} training rows of a fold have a weight of 0. Use fewer folds, or "
            "check sample_weight and class_weight."
        )
    return weighted_rows
