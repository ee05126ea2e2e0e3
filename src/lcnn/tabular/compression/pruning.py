"""Structured pruning: removal of whole columns, generated features and hidden units."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from lcnn.engine.dataset import FeatureMatrix
from lcnn.engine.network import ACTIVATIONS, Network
from lcnn.tabular.compression.student import Student, compute_min_sizes
from lcnn.tabular.features.piecewise_linear import PARAMETERS_PER_FEATURE, get_feature_generator


class _ComponentValues(NamedTuple):
    """One value per removable component of a student."""

    columns: np.ndarray
    generated_features: np.ndarray
    units: list[np.ndarray]  # One array per hidden layer.

    def flatten_values(self) -> np.ndarray:
        return np.concatenate([self.columns, self.generated_features, *self.units])

    def unflatten_values(self, flat_values: np.ndarray) -> _ComponentValues:
        """Split `flat_values` into arrays with the same lengths as this instance's."""
        lengths = [len(self.columns), len(self.generated_features), *map(len, self.units)]
        columns, generated_features, *units = np.split(flat_values, np.cumsum(lengths[:-1]))
        return _ComponentValues(columns, generated_features, units)


class _InputSources(NamedTuple):
    """The raw column of each network input, in the order of the first layer's weight rows."""

    dense: np.ndarray
    generated: np.ndarray
    sparse: np.ndarray


def prune_student(
    student: Student, features: FeatureMatrix, max_size: int, rng: np.random.Generator
) -> Student:
    """Remove the components of lowest saliency per parameter until the size is `max_size` or less.

    A removed component is replaced by its mean over `features`, which is folded into the next
    layer's biases.
    """
    if student.size <= max_size:
        return student
    sources = _get_input_sources(student)
    saliency, input_means = _compute_saliency(
        student, student.select_features(features), sources, rng
    )
    parameter_counts = _count_parameters(student, sources).flatten_values().clip(1)
    priorities = saliency.unflatten_values(saliency.flatten_values() / parameter_counts)
    priorities.columns[:] = student.columns.propagate_to_sources(priorities.columns)

    # Never remove the best column that fits within `max_size`, or the best unit of a layer.
    n_hidden_layers, n_classes = len(priorities.units), len(student.network.biases[-1])
    min_sizes = compute_min_sizes(student.feature_map, n_hidden_layers, n_classes)
    eligible_mask = (min_sizes <= max_size) & student.column_mask
    eligible_mask[student.columns.n_encoded_columns :] = False  # These need other columns too.
    priorities.columns[np.where(eligible_mask, priorities.columns, -np.inf).argmax()] = np.inf
    for unit_priorities in priorities.units:
        unit_priorities[unit_priorities.argmax()] = np.inf
    flat_priorities = priorities.flatten_values()
    ranks = np.argsort(np.argsort(flat_priorities, kind="stable"))

    def remove_lowest_ranked(count: int) -> Student:
        keep_masks = priorities.unflatten_values(ranks >= count)
        return _select_components(student, keep_masks, sources, input_means)

    counts = range(np.isfinite(flat_priorities).sum())
    n_removed = bisect_left(
        counts, True, key=lambda count: remove_lowest_ranked(count).size <= max_size
    )
    return remove_lowest_ranked(n_removed)


def _get_input_sources(student: Student) -> _InputSources:
    dense, sparse = (
        sources[student.column_mask[sources]]
        for sources in (student.feature_map.dense_sources, student.feature_map.sparse_sources)
    )
    generated = get_feature_generator(student.network).get_source_columns(dense)
    return _InputSources(dense, generated, sparse)


def _count_parameters(student: Student, sources: _InputSources) -> _ComponentValues:
    """Return the number of parameters that are removed with each component."""
    weights, encoder_sizes = student.network.weights, student.feature_map.encoder_parameter_counts
    first_width, n_columns = weights[0].shape[1], len(encoder_sizes)
    n_inputs = np.bincount(np.concatenate(sources), minlength=n_columns)
    n_generated = np.bincount(sources.generated, minlength=n_columns)
    return _ComponentValues(
        columns=first_width * n_inputs + PARAMETERS_PER_FEATURE * n_generated + encoder_sizes,
        generated_features=np.full(len(sources.generated), first_width + PARAMETERS_PER_FEATURE),
        units=[
            np.full(len(outgoing), len(incoming) + 1 + outgoing.shape[1])
            for incoming, outgoing in pairwise(weights)
        ],
    )


def _compute_saliency(
    student: Student, features: FeatureMatrix, sources: _InputSources, rng: np.random.Generator
) -> tuple[_ComponentValues, list[np.ndarray]]:
    """Estimate the KL divergence from fixing each component at its mean, up to a constant factor.

    To second order it is the mean of (g · change)², where g is backpropagated from noise with the
    softmax's covariance diag(p) - ppᵀ. The mean input of every layer is also returned.
    """
    network, n_columns = student.network, len(student.column_mask)
    unit_saliency, activation_means, gradient = _backpropagate_noise(network, features, rng)

    dense = get_feature_generator(network).transform(features).dense
    input_mean = dense.mean(axis=0)
    dense_weights, sparse_weights = np.split(network.weights[0], [len(input_mean)])
    effects = ((dense - input_mean) * (gradient @ dense_weights.T)).T
    feature_saliency = np.square(effects[len(sources.dense) :]).sum(axis=1)

    dense_columns, group_indices = np.unique(
        np.concatenate([sources.dense, sources.generated]), return_inverse=True
    )
    column_effects = _sum_rows_by_group(effects, group_indices, len(dense_columns))
    column_saliency = np.zeros(n_columns)
    column_saliency[dense_columns] = np.square(column_effects).sum(axis=1)
    if features.sparse is not None:
        # A row stores at most one sparse input per column.
        entries, sparse_mean = features.sparse.tocoo(), features.sparse.mean(axis=0)
        entry_columns = sources.sparse[entries.col]
        mean_terms = _sum_rows_by_group(
            sparse_mean[:, None] * sparse_weights, sources.sparse, n_columns
        )
        entry_terms = entries.data[:, None] * sparse_weights[entries.col]
        # Expand Σ (entry effect - mean effect)²: the entry effect is 0 in rows without an entry.
        entry_effects, mean_effects = (
            np.einsum("eu,eu->e", terms, gradient[entries.row])
            for terms in (entry_terms, mean_terms[entry_columns])
        )
        cross_terms = entry_effects * (entry_effects - 2 * mean_effects)
        column_saliency += np.bincount(entry_columns, cross_terms, n_columns)
        column_saliency += (mean_terms @ (gradient.T @ gradient) * mean_terms).sum(axis=1)
        input_mean = np.concatenate([input_mean, sparse_mean], dtype=np.float32)
    saliency = _ComponentValues(column_saliency, feature_saliency, unit_saliency)
    return saliency, [input_mean, *activation_means]


def _backpropagate_noise(
    network: Network, features: FeatureMatrix, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return each hidden layer's unit saliency and mean activation, and the first layer's g."""
    activate = ACTIVATIONS[network.activation]
    *hidden_layers, logits = (layer.copy() for layer in network.iter_pre_activations(features))
    proba = softmax(logits, axis=1)
    gradient = np.sqrt(proba) * rng.standard_normal(proba.shape, np.float32)
    gradient -= proba * gradient.sum(axis=1, keepdims=True)
    saliencies, means = [], []
    for pre_activations, weights in zip(hidden_layers[::-1], network.weights[::-1], strict=False):
        activations, gradient = activate(pre_activations.copy()), gradient @ weights.T
        means.append(activations.mean(axis=0))
        saliencies.append(np.square((activations - means[-1]) * gradient).sum(axis=0))
        gradient *= (activate(pre_activations + 0.01) - activations) * 100  # Finite difference.
    return saliencies[::-1], means[::-1], gradient


def _sum_rows_by_group(rows: np.ndarray, group_indices: np.ndarray, n_groups: int) -> np.ndarray:
    n_rows = len(group_indices)
    indicator = np.ones(n_rows, np.float32), group_indices, np.arange(n_rows + 1)
    return csr_array(indicator, shape=(n_rows, n_groups)).T @ rows


def _select_components(
    student: Student,
    keep_masks: _ComponentValues,
    sources: _InputSources,
    input_means: list[np.ndarray],
) -> Student:
    """Return `student` reduced to `keep_masks`, with removed inputs fixed at `input_means`."""
    network = student.network
    column_mask = student.columns.propagate_to_sources(keep_masks.columns & student.column_mask)
    dense_mask = column_mask[sources.dense]
    generated_mask = keep_masks.generated_features & column_mask[sources.generated]
    layer_masks = [
        np.concatenate([dense_mask, generated_mask, column_mask[sources.sparse]]),
        *keep_masks.units,
        np.ones(len(network.biases[-1]), bool),
    ]
    pruned_weights, pruned_biases = [], []
    layers = zip(network.weights, network.biases, input_means, pairwise(layer_masks), strict=True)
    for weights, biases, input_mean, (input_mask, output_mask) in layers:
        pruned_weights.append(weights[input_mask].compress(output_mask, axis=1))
        pruned_biases.append((biases + (input_mean * ~input_mask) @ weights)[output_mask])
    generator = get_feature_generator(network).select_features(generated_mask, dense_mask)
    pruned_network = Network(pruned_weights, pruned_biases, network.activation, generator.encoding)
    return Student(pruned_network, student.columns, column_mask)
