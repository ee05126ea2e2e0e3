"""A fitted tabular model as one ONNX graph, from raw columns to calibrated probabilities.

For one row, a node's fixed cost outweighs its arithmetic. Linear steps are therefore folded into
the weights, and the number of nodes does not grow with the number of columns or members.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, helper
from sklearn.utils.validation import check_is_fitted

from lcnn.common.atomic_write import PathLike, write_atomically
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.inference.ensemble import EnsembleMember, EnsembleModel
from lcnn.tabular.onnx.graph_builder import FLOAT, GraphBuilder
from lcnn.tabular.onnx.networks import add_network_nodes
from lcnn.tabular.onnx.preprocessing import EncodedTensors, add_preprocessing_nodes
from lcnn.theory.calibration import MAX_TANH_LOGIT, MIN_PROBABILITY, Calibration, Loss

# Up to this many classes, a product with the identity matrix is cheaper than an additional node.
_MAX_GEMM_CLASS_COUNT = 32
# Composing two calibrations drops the inner floor, which a smaller coefficient would make visible.
_MIN_COMPOSED_COEFFICIENT = 0.5


def export_onnx(estimator: TableClassifier, path: PathLike, packed: bool = False) -> None:
    """Write the result of `build_onnx_model` to `path` atomically."""
    content = build_onnx_model(estimator, packed).SerializeToString()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def build_onnx_model(estimator: TableClassifier, packed: bool = False) -> ModelProto:
    """Return the graph of `predict_proba`. If `packed`, columns share one input per dtype."""
    check_is_fitted(estimator)
    model, schema, classes = estimator.model_, estimator.schema_, estimator.classes_
    graph = GraphBuilder([column.name for column in schema.columns])
    max_slope = max(get_feature_generator(network).max_slope for network in model.networks)
    inputs = add_preprocessing_nodes(
        graph, schema, model.encoder, packed, max_slope, model.derived_features
    )
    member = _reduce_to_member(model) if isinstance(model, EnsembleModel) else model.members[0]
    if member is None:
        assert isinstance(model, EnsembleModel)
        _add_ensemble(graph, inputs, model, len(classes))
    else:
        member = _fold_output_layers(member)
        logits, _ = add_network_nodes(graph, inputs, member.networks)
        _add_calibrations(graph, logits, [member.calibration], len(classes), is_flat=True)
    labels = classes.astype(str) if classes.dtype.kind in "mM" else classes
    graph.metadata["classes"] = json.dumps(labels.tolist(), default=str)
    probabilities = graph.add_output("probabilities", FLOAT, len(classes))
    if estimator.threshold_ is not None:
        _add_prediction(graph, probabilities, estimator.decision_rule_, labels)
    return graph.build_model()


def _add_prediction(
    graph: GraphBuilder, probabilities: str, rule: DecisionRule, labels: np.ndarray
) -> None:
    """Add the output `prediction`, the label that the threshold of `rule` selects."""
    assert rule.positive_index is not None and rule.threshold is not None
    graph.metadata["positive_index"] = str(rule.positive_index)
    graph.metadata["threshold"] = repr(rule.threshold)
    scores = graph.gather_columns(probabilities, rule.positive_index)
    is_positive = graph.add_node("GreaterOrEqual", scores, rule.threshold)
    class_indices = graph.add_node(
        "Where", is_positive, np.int64(rule.positive_index), np.int64(1 - rule.positive_index)
    )
    if labels.dtype.kind not in "biuf":
        labels = np.array([str(label) for label in labels])
    graph.add_node("Gather", labels, class_indices)
    graph.add_output("prediction", helper.np_dtype_to_tensor_dtype(labels.dtype))


def _reduce_to_member(model: EnsembleModel) -> EnsembleMember | None:
    """Return an equivalent member if `model` is one network under two linear calibrations."""
    inner, outer = model.members[0].calibration, model.calibration
    if len(model.networks) > 1 or inner.inverse or outer.inverse:
        return None
    if outer.linear < _MIN_COMPOSED_COEFFICIENT:
        return None
    offsets = outer.linear * np.array(inner.offsets or [0]) + np.array(outer.offsets or [0])
    linear, offset_list = inner.linear * outer.linear, offsets.tolist() if offsets.any() else []
    return replace(model.members[0], calibration=replace(inner, linear=linear, offsets=offset_list))


def _add_ensemble(
    graph: GraphBuilder, inputs: EncodedTensors, model: EnsembleModel, class_count: int
) -> str:
    """Return the calibrated, weighted mean of the members' probabilities."""
    terms = []
    for loss in sorted({member.calibration.loss for member in model.members}):
        members = [_fold_output_layers(m) for m in model.members if m.calibration.loss == loss]
        networks = [network for member in members for network in member.networks]
        logits, order = add_network_nodes(graph, inputs, networks)
        logits = graph.add_node("Reshape", logits, np.array([-1, len(networks), class_count]))
        member_indices = np.arange(len(members)).repeat([len(m.networks) for m in members])[order]
        if len(networks) > len(members):
            membership = np.eye(len(members), dtype=np.float32)[:, member_indices]
            logits = graph.add_node("MatMul", membership, logits)
        else:
            members = [members[index] for index in member_indices]
        calibrations = [member.calibration for member in members]
        probabilities = _add_calibrations(graph, logits, calibrations, class_count, is_flat=False)
        weights = np.array([member.weight for member in members], np.float32)
        terms.append(graph.add_node("MatMul", weights, probabilities))
    logits = graph.add_node("Log", graph.add_node("Sum", *terms) if terms[1:] else terms[0])
    if model.calibration.inverse:  # Otherwise, the softmax does not depend on the mean.
        logits = graph.add_node("Sub", logits, graph.add_node("ReduceMean", logits, np.array([1])))
    return _add_calibrations(graph, logits, [model.calibration], class_count, is_flat=True)


def _fold_output_layers(member: EnsembleMember) -> EnsembleMember:
    """Return a member whose networks' outputs add up to its logits, one centered per class.

    A calibration that is linear in the logits becomes part of them.
    """
    calibration, scale, offsets = member.calibration, 1.0, np.zeros(1)
    if not calibration.inverse:
        scale, offsets = calibration.linear, np.array(calibration.offsets or [0])
        calibration = replace(calibration, linear=1.0, offsets=())

    def fold_parameters(parameters: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
        parameters = parameters.astype(np.float64)
        if calibration.loss == "log":
            parameters = parameters - parameters.mean(axis=-1, keepdims=True)
        elif parameters.shape[-1] == 1:
            parameters = np.concatenate([-parameters, parameters], axis=-1)
        return ((scale * parameters + shift) / len(member.networks)).astype(np.float32)

    networks = [
        replace(
            network,
            weights=[*network.weights[:-1], fold_parameters(network.weights[-1], 0)],
            biases=[*network.biases[:-1], fold_parameters(network.biases[-1], offsets)],
        )
        for network in member.networks
    ]
    return replace(member, networks=networks, calibration=calibration)


def _add_calibrations(
    graph: GraphBuilder,
    logits: str,
    calibrations: Sequence[Calibration],
    class_count: int,
    is_flat: bool,
) -> str:
    """Return `compute_probabilities` of `logits` for `calibrations`, which have the same loss.

    The shape is (rows, calibrations, classes) or, if `is_flat`, (rows, classes).
    """

    def add_linear_combination(
        alpha: np.ndarray, left: str, beta: np.ndarray | None, right: str | np.ndarray
    ) -> str:
        """Return alpha · left + beta · right. None means 1."""
        if is_flat and class_count <= _MAX_GEMM_CLASS_COUNT:
            identity = np.eye(class_count, dtype=np.float32)
            factors = {"alpha": alpha.item(), "beta": 1.0 if beta is None else beta.item()}
            return graph.add_node("Gemm", left, identity, right, **factors)
        # onnxruntime is faster if the operands of one row have equal shapes.
        if beta is not None:
            right = graph.add_node("Mul", right, beta.repeat(class_count, axis=1))
        return graph.add_node(
            "Add", graph.add_node("Mul", left, alpha.repeat(class_count, axis=1)), right
        )

    linear, inverse, penalty, floor_scale = np.array(
        [
            (c.linear, c.inverse, c.penalty, 1 / c.compute_floor_width(class_count))
            for c in calibrations
        ],
        np.float32,
    ).T[..., None]
    offsets = np.array([c.offsets or np.zeros(class_count) for c in calibrations], np.float32)
    scores: str | np.ndarray = offsets
    if (linear == 1).all() and not offsets.any():
        scores = logits
    elif linear.any() or not inverse.any():
        scores = add_linear_combination(linear, logits, None, scores)
    if inverse.any():
        probabilities, correction = _add_inverse_terms(graph, logits, calibrations[0].loss)
        q = add_linear_combination(floor_scale, probabilities, penalty * floor_scale, correction)
        scores = add_linear_combination(inverse, graph.add_node("Asinh", q), None, scores)
    return graph.add_scaler(graph.add_node("Softmax", scores), 1, offset=-MIN_PROBABILITY)


def _add_inverse_terms(graph: GraphBuilder, logits: str, loss: Loss) -> tuple[str, str]:
    """Return the two terms of the penalty's inverse, q = probabilities + λ · correction."""
    if loss == "log":
        return graph.add_node("Softmax", logits), logits
    logits = graph.add_node("Clip", logits, -MAX_TANH_LOGIT, MAX_TANH_LOGIT)
    # This equals (1 + tanh z) / 2, which would lose its small values to float32 cancellation.
    inverse_odds = graph.add_node("Exp", graph.add_scaler(logits, -2))
    probabilities = graph.add_node("Reciprocal", graph.add_node("Add", inverse_odds, 1.0))
    cosh_squared = graph.add_node("Pow", graph.add_node("Cosh", logits), 2.0)
    return probabilities, graph.add_node("Mul", graph.add_scaler(logits, 0.5), cosh_squared)
