"""The complexity diagnostics of one network of a tabular model."""

from typing import Any

import numpy as np
from scipy import sparse

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.fingerprint import estimate_seen_fraction
from lcnn.engine.dataset import FeatureMatrix
from lcnn.engine.network import ACTIVATIONS, Network
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.features.derived.features import get_derived_features
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.inference.ensemble import BLOCK_ROWS, EnsembleMember, TabularModel
from lcnn.theory.bounds import FeatureArray, compute_last_layer_bounds
from lcnn.theory.diagnosis import Diagnosis
from lcnn.theory.layer_statistics import LayerStatisticsAccumulator


def diagnose_network(
    estimator: TableClassifier,
    parsed: ParsedRows,
    labels: np.ndarray,
    network: int = 0,
    **options: Any,
) -> Diagnosis:
    """Diagnose the network with index `network`, counting from the highest-weighted member.

    `options` are passed to `compute_last_layer_bounds`.
    """
    model = estimator.model_
    member, selected_network, subject = _select_network(model, network)
    weights = selected_network.weights
    layer_names = [*(f"hidden {number}" for number in range(1, len(weights))), "output"]
    accumulators = list(map(LayerStatisticsAccumulator, layer_names, weights, strict=True))
    derived_features, blocks = get_derived_features(selected_network), []
    for start in range(0, len(parsed), BLOCK_ROWS):
        rows = parsed.take_rows(slice(start, start + BLOCK_ROWS))
        features = derived_features.append_to(model.encoder.transform(rows), rows)
        blocks.append(_run_forward_pass(selected_network, features, accumulators))
    output_bounds = compute_last_layer_bounds(
        sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks),
        weights[-1],
        selected_network.biases[-1],
        labels,
        estimator.classes_.tolist(),
        member.calibration.loss,
        **options,
    )
    layers = [accumulator.compute_statistics() for accumulator in accumulators]
    seen_fraction = estimate_seen_fraction(estimator.fingerprint_, parsed)
    return Diagnosis(subject, len(parsed), layers, output_bounds, seen_fraction)


def _select_network(model: TabularModel, index: int) -> tuple[EnsembleMember, Network, str]:
    """Return the member that contains network `index`, the network, and its description."""
    members = sorted(model.members, key=lambda member: -member.weight)
    networks = [(member, network) for member in members for network in member.networks]
    if index not in range(len(networks)):
        raise ValueError(f"network must be from 0 to {len(networks) - 1}; got {index!r}.")
    member, network = networks[index]
    description = "the model's network"
    if len(networks) > 1:
        description = (
            f"one of the ensemble's {len(networks)} networks, from a member with ensemble weight "
            f"{member.weight:.0%}"
        )
    return member, network, description


def _run_forward_pass(
    network: Network, features: FeatureMatrix, accumulators: list[LayerStatisticsAccumulator]
) -> FeatureArray:
    """Update each layer's accumulator, and return the inputs of the output layer."""
    activations = None
    features = features.include_tokens() if network.reads_tokens else features
    layers = zip(accumulators, network.iter_pre_activations(features), strict=True)
    for accumulator, pre_activations in layers:
        accumulator.add_batch(pre_activations, activations)
        if accumulator is not accumulators[-1]:
            activations = ACTIVATIONS[network.activation](pre_activations.copy())
    if activations is not None:
        return activations
    dense = get_feature_generator(network).transform(features).dense
    if features.sparse is None:
        return dense
    return sparse.hstack([sparse.csr_array(dense), features.sparse], "csr")
