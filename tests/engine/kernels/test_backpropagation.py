"""The engine's gradients against two independent float64 references."""

import itertools

import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.special import expit, log_softmax

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.kernels.optimizer import BETA_1
from lcnn.engine.kernels.state import LANES
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.engine.parameter_layout import pad_to_lanes
from lcnn.engine.trainer import Trainer

N_ROWS = 23
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "silu": lambda z: z * expit(z),
}
ENCODING = PiecewiseLinearEncoding(
    np.int32([0, 0, 2]), np.float32([-1, 0.2, -0.7]), np.float32([0.2, 0.9, -0.1])
)
NO_ENCODING = PiecewiseLinearEncoding.create_empty()


def make_dataset(n_classes, n_dense=4, soft_targets=False):
    rng = np.random.default_rng(n_classes)
    sparse = random_array((N_ROWS, 5), density=0.5, format="csr", dtype=np.float32, rng=0)
    return EncodedDataset(
        FeatureMatrix(rng.normal(size=(N_ROWS, n_dense)).astype(np.float32), sparse),
        rng.integers(n_classes, size=N_ROWS).astype(np.int32),
        n_classes,
        rng.uniform(0.2, 3, N_ROWS).astype(np.float32),
        rng.dirichlet(np.ones(n_classes), N_ROWS).astype(np.float32) if soft_targets else None,
    )


def run_first_step(dataset, config, encoding=ENCODING):
    """Return the trainer, the initial parameters, and their gradient from Adam's first moments."""
    trainer = Trainer(dataset, np.arange(N_ROWS), config, encoding, seed=1, records_metrics=True)
    initial_parameters = flatten_parameters(trainer, trainer.adam.parameters).astype(np.float64)
    trainer.run_steps(1)
    first_moments = flatten_parameters(trainer, trainer.adam.first_moments)
    return trainer, initial_parameters, first_moments / (1 - BETA_1)


def flatten_parameters(trainer, packed):
    weights, biases, _ = trainer.layout.unpack_parameters(packed)
    return np.concatenate([array.ravel() for array in weights + biases])


def split_parameters(trainer, parameters):
    """Invert `flatten_parameters`, returning the weights and the biases."""
    weight_shapes = trainer.layout.weight_shapes
    shapes = weight_shapes + [shape[1:] for shape in weight_shapes]
    parts = np.split(parameters, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    arrays = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return arrays[: len(weight_shapes)], arrays[len(weight_shapes) :]


def read_layer_values(trainer, buffer, layer):
    """Return the (N_ROWS, n_units) matrix that one of the step buffers holds for `layer`."""
    matrix = np.hstack(buffer.reshape(-1, trainer.batch.row_capacity, LANES))
    first_unit = trainer.layout.offsets.unit_offsets[layer]
    return matrix[:N_ROWS, first_unit:][:, : trainer.layout.widths[layer + 1]]


def build_design_matrix(dataset):
    dense, sparse = dataset.features.dense, dataset.features.sparse
    segments = ENCODING.source_columns, ENCODING.lower_bounds, ENCODING.upper_bounds
    segment_values = [
        np.interp(dense[:, [column]], bounds, [0, 1]) - np.interp(0, bounds, [0, 1])
        for column, *bounds in zip(*segments, strict=True)
    ]
    return np.hstack([dense, *segment_values, sparse.toarray()]).astype(np.float64)


def build_targets(dataset, config):
    one_hot = np.eye(dataset.n_classes)[dataset.labels]
    targets = one_hot if dataset.soft_targets is None else dataset.soft_targets
    return targets * (1 - config.label_smoothing) + config.label_smoothing / dataset.n_classes


def compute_objective_terms(trainer, parameters, inputs, dataset):
    """Return the loss, the complexity penalty and the L2 term."""
    config, (weights, biases) = trainer.config, split_parameters(trainer, parameters)
    row_weights = dataset.sample_weights / dataset.sample_weights.sum()
    targets, penalty = build_targets(dataset, config), 0
    for matrix, bias, strength in zip(weights, biases, config.penalties, strict=True):
        z = inputs @ matrix + bias
        penalty += strength / 2 * row_weights @ (z**2).sum(axis=1)
        inputs = ACTIVATIONS[config.activation](z)
    if config.loss == "log":
        losses = -(targets * log_softmax(z, axis=1)).sum(axis=1)
    else:
        losses = ((np.tanh(z) - (2 * targets - 1)[:, -z.shape[1] :]) ** 2).sum(axis=1) / 2
    l2_term = config.l2_penalty / 2 * sum((matrix**2).sum() for matrix in weights)
    return row_weights @ losses, penalty, l2_term


@pytest.mark.parametrize(
    ("activation", "loss", "n_classes", "widths", "penalized_layers"),
    [
        *itertools.product(
            ACTIVATIONS, ["log", "squared"], [2, 3], [(), (5,), (4, 3)], ["none", "last", "all"]
        )
    ],
)
def test_gradient_matches_finite_differences(activation, loss, n_classes, widths, penalized_layers):
    hidden_penalties = ((0.2, 0.05) if penalized_layers == "all" else (0, 0))[: len(widths)]
    penalties = (*hidden_penalties, 0 if penalized_layers == "none" else 0.3)
    config = TrainingConfig(
        widths, penalties, activation, loss, l2_penalty=0.02, label_smoothing=0.1
    )
    dataset = make_dataset(n_classes)
    trainer, parameters, gradient = run_first_step(dataset, config)
    inputs = build_design_matrix(dataset)

    def compute_objective(parameters):
        return sum(compute_objective_terms(trainer, parameters, inputs, dataset))

    expected = [
        (compute_objective(parameters + step) - compute_objective(parameters - step)) / 2e-6
        for step in 1e-6 * np.eye(len(parameters))
    ]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    loss_and_penalty = compute_objective_terms(trainer, parameters, inputs, dataset)[:2]
    np.testing.assert_allclose(trainer.pop_metric_sums()[:2], loss_and_penalty, atol=1e-5)


# Widths on both sides of a vector's.
@pytest.mark.parametrize("widths", [(16, 32), (37, 50), (2, 33), (150, 140), (1,)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("loss", "n_classes"), [("log", 2), ("log", 35), ("squared", 2)])
def test_gradient_with_dropout_and_gates_matches_autograd(widths, activation, loss, n_classes):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    penalties = (0.01,) * len(widths) + (0.2,)
    config = TrainingConfig(
        widths, penalties, activation, loss, l2_penalty=0.02, dropout=0.3, input_gates="sparse"
    )
    dataset = make_dataset(n_classes, n_dense=40, soft_targets=True)
    trainer, parameters, gradient = run_first_step(dataset, config)

    rows = trainer.batch.rows[:N_ROWS]
    weights, biases = (
        [torch.tensor(array, requires_grad=True) for array in arrays]
        for arrays in split_parameters(trainer, parameters)
    )
    gates = torch.ones(len(weights[0]), dtype=torch.float64, requires_grad=True)
    row_weights = torch.tensor(dataset.sample_weights[rows] / dataset.sample_weights.sum()).double()
    targets = torch.tensor(build_targets(dataset, config)[rows], dtype=torch.float64)
    apply_activation = getattr(functional, {"logistic": "sigmoid"}.get(activation, activation))
    inputs, objective = torch.tensor(build_design_matrix(dataset)[rows]) * gates, 0
    for layer, (matrix, bias, strength) in enumerate(zip(weights, biases, penalties, strict=True)):
        z = inputs @ matrix + bias
        objective += strength / 2 * row_weights @ z.square().sum(1) + 0.01 * matrix.square().sum()
        keep_mask = read_layer_values(trainer, trainer.buffers.activations, layer) != 0
        inputs = apply_activation(z) * torch.tensor(keep_mask) / 0.7
    if loss == "log":
        objective += row_weights @ functional.cross_entropy(z, targets, reduction="none")
    else:
        objective += row_weights @ (z[:, 0].tanh() - (2 * targets[:, 1] - 1)).square() / 2
    (objective + 0.04 * gates.square().sum()).backward()

    expected = np.concatenate([tensor.grad.ravel() for tensor in weights + biases])
    np.testing.assert_allclose(gradient, expected, atol=2e-5)
    gate_moments = trainer.layout.unpack_parameters(trainer.adam.first_moments).gates
    np.testing.assert_allclose(gate_moments / (1 - BETA_1), gates.grad, atol=2e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_numpy_forward_pass_matches_kernel(activation):
    dataset = make_dataset(3)
    config = TrainingConfig((40, 7), (0, 0, 0.1), activation, input_gates="free")
    trainer = Trainer(dataset, np.arange(N_ROWS), config, ENCODING, seed=0)
    trainer.run_steps(20)
    network = trainer.copy_network()
    trainer.run_steps(1)
    kernel_logits = read_layer_values(trainer, trainer.buffers.pre_activations, layer=2)
    logits = network.compute_logits(dataset.features, trainer.batch.rows[:N_ROWS])
    np.testing.assert_allclose(logits, kernel_logits, atol=1e-4)


def test_dropout_zeroes_configured_fraction_of_units():
    config = TrainingConfig((400,), (0, 0), "logistic", dropout=0.3)
    trainer, *_ = run_first_step(make_dataset(2), config)
    activations = read_layer_values(trainer, trainer.buffers.activations, layer=0)
    assert np.mean(activations == 0) == pytest.approx(0.3, abs=0.02)


def test_input_noise_has_configured_standard_deviation():
    dataset = make_dataset(2, n_dense=300)
    trainer, *_ = run_first_step(dataset, TrainingConfig((), (0,), input_noise=0.2), NO_ENCODING)
    inputs = np.hstack(trainer.buffers.inputs.reshape(-1, pad_to_lanes(300), LANES)).T
    noise = inputs[:N_ROWS, :300] - dataset.features.dense[trainer.batch.rows[:N_ROWS]]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.2), abs=0.01)


def test_draw_batch_samples_new_permutation_each_epoch():
    rows, drawn_rows = np.arange(3, 23), []
    config = TrainingConfig((), (0,), batch_size=8)
    trainer = Trainer(make_dataset(2), rows, config, NO_ENCODING, seed=0)
    for _ in range(5):
        trainer.run_steps(1)
        drawn_rows += trainer.batch.rows[:8].tolist()
    assert sorted(drawn_rows[:20]) == sorted(drawn_rows[20:]) == rows.tolist()
    assert drawn_rows[:20] != drawn_rows[20:]
