"""The penalty's value and gradients, its masks, and the regularizer's lifecycle."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from lcnn.torch import PenaltyError, attach
from tests.torch.penalty.reference import (
    STRENGTH,
    TwoLayerNetwork,
    apply_linear,
    assert_step_gradients,
    compute_gradients,
    compute_penalty_term,
    compute_reference_loss,
    compute_task_loss,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lcnn")


@pytest.mark.parametrize("training", [True, False])
def test_penalty_includes_negative_values_before_in_place_relu(x, layers, training):
    model = TwoLayerNetwork().train(training)
    regularizer = attach(model, STRENGTH, layers)
    for _ in range(2):
        assert_step_gradients(model, regularizer, x, layers)
    assert set(regularizer.strengths) == ({"head"} if layers == "last" else {"head", "hidden"})


def test_penalty_applies_per_layer_strengths_and_exposes_values(x):
    model = TwoLayerNetwork()
    regularizer = attach(model, {"hidden": 0.5, "h*": 2.0})
    model(x)
    hidden = apply_linear(model.hidden, x)
    logits = apply_linear(model.head, hidden.relu())
    expected = compute_penalty_term(hidden, 0.5) + compute_penalty_term(logits, 2.0)
    assert_close(
        compute_gradients(model, regularizer.penalty()), compute_gradients(model, expected)
    )
    assert_close(
        regularizer.values,
        {"hidden": compute_penalty_term(hidden, 2), "head": compute_penalty_term(logits, 2)},
    )
    assert not any(value.requires_grad for value in regularizer.values.values())


def test_penalty_sums_calls_of_shared_layer(x):
    shared_layer = nn.Linear(5, 5)
    model = nn.Sequential(shared_layer, nn.Tanh(), shared_layer)
    regularizer = attach(model, STRENGTH, "all")
    model(x)
    first_output = apply_linear(shared_layer, x)
    expected = compute_penalty_term(first_output) + compute_penalty_term(
        apply_linear(shared_layer, first_output.tanh())
    )
    assert_close(
        compute_gradients(model, regularizer.penalty()), compute_gradients(model, expected)
    )


def test_penalty_with_zero_strength_preserves_gradients(x, layers):
    model = TwoLayerNetwork()
    expected = compute_gradients(model, compute_task_loss(model(x)))
    regularizer = attach(model, 0, layers)
    assert_close(
        compute_gradients(model, compute_task_loss(model(x)) + regularizer.penalty()),
        expected,
        atol=0,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-5), (torch.bfloat16, 2e-2), (torch.float16, 2e-3)]
)
def test_penalty_with_accumulation_and_loss_scaling_matches_full_batch(x, layers, dtype, tolerance):
    model = TwoLayerNetwork()
    nn.init.constant_(model.hidden.bias, 2)  # Keeps rounding errors from switching a ReLU off.
    expected = compute_gradients(model, compute_reference_loss(model, x, layers))
    model.zero_grad()
    regularizer = attach(model, STRENGTH, layers)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for micro_batch in x.chunk(4):
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = compute_task_loss(model(micro_batch).float()) + regularizer.penalty()
        scaler.scale(loss / 4).backward()
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    actual = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_penalty_in_float16_neither_overflows_nor_underflows(layers):
    model = nn.Linear(1, 4).half()
    nn.init.zeros_(model.weight)
    nn.init.constant_(model.bias, 300)
    regularizer = attach(model, 1e-5, layers)
    model(torch.zeros(1000, 1).half())
    penalty = regularizer.penalty()
    assert penalty.item() == pytest.approx(1e-5 / 2 * 4 * 300**2)
    assert compute_gradients(model, penalty)["bias"][0].item() == pytest.approx(300e-5, rel=0.02)


def test_penalty_has_correct_second_derivatives_at_zero(layers):
    model = nn.Linear(3, 2, bias=False).double()
    regularizer = attach(model, STRENGTH, layers)

    def compute_penalty(x):
        model(x)
        return regularizer.penalty()

    x = torch.tensor([[0, 0, 0], [1, 2, 3]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(compute_penalty, x)


@pytest.mark.parametrize("method", ["operator", "numpy"])
def test_penalty_ignores_later_in_place_write_to_output(x, method):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, ["head"])
    logits = model(x).detach()
    expected = compute_gradients(
        model, compute_penalty_term(apply_linear(model.head, apply_linear(model.hidden, x).relu()))
    )
    if method == "operator":
        logits.zero_()
    else:
        logits.numpy().fill(0)
    assert_close(compute_gradients(model, regularizer.penalty()), expected)


def test_penalty_skips_frozen_layers(x):
    class FrozenFeatureNetwork(TwoLayerNetwork):
        def forward(self, x):
            with torch.no_grad():
                features = self.compute_features(x)
            return self.head(features)

    model = FrozenFeatureNetwork()
    regularizer = attach(model, STRENGTH, "all")
    model(x)
    expected = compute_penalty_term(
        apply_linear(model.head, apply_linear(model.hidden, x).relu().detach())
    )
    assert_close(
        compute_gradients(model, regularizer.penalty()), compute_gradients(model, expected)
    )


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 3), st.booleans())
def test_masked_penalty_is_invariant_to_padding_and_repetition(
    lengths, extra_padding, is_last_only
):
    torch.manual_seed(0)
    model, layers = TwoLayerNetwork(), "last" if is_last_only else "all"
    mask = torch.arange(max(lengths) + extra_padding) < torch.tensor(lengths)[:, None]
    x = torch.randn(*mask.shape, 5)
    expected = compute_gradients(model, compute_reference_loss(model, x[mask], layers))
    regularizer = attach(model, STRENGTH, layers)
    x, mask = x.repeat(2, 1, 1), mask.repeat(2, 1)
    assert_close(
        compute_gradients(
            model, compute_task_loss(model(x)[mask]) + regularizer.penalty(mask.long())
        ),
        expected,
    )


def test_mask_applies_per_layer_and_after_pooling():
    class PoolingNetwork(TwoLayerNetwork):
        def forward(self, x):
            return self.head(self.compute_features(x)[:, 0])

    model, x = PoolingNetwork(), torch.randn(3, 4, 5)
    mask = torch.arange(4) < torch.tensor([[4], [1], [0]])
    regularizer = attach(model, STRENGTH, "all")
    for mask_argument in (mask, {"hidden": mask, "*": mask[:, 0]}):
        hidden = apply_linear(model.hidden, x)
        expected = compute_penalty_term(hidden[mask]) + compute_penalty_term(
            apply_linear(model.head, hidden.relu()[:2, 0])
        )
        model(x)
        assert_close(
            compute_gradients(model, regularizer.penalty(mask_argument)),
            compute_gradients(model, expected),
        )


def test_mask_of_all_zeros_gives_zero_gradients(x):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, "all")
    model(x)
    assert not any(
        gradient.any()
        for gradient in compute_gradients(model, regularizer.penalty(torch.zeros(12))).values()
    )


@pytest.mark.parametrize(
    "mask", [torch.ones(11), torch.ones(12, 3), torch.full((12,), -100), {"typo": torch.ones(12)}]
)
def test_penalty_rejects_invalid_mask(x, mask):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH)
    model(x)
    with pytest.raises(ValueError, match="mask"):
        regularizer.penalty(mask)


def test_attach_preserves_jacobians(x, layers):
    model = TwoLayerNetwork()
    expected = torch.func.jacrev(model)(x[0]), torch.autograd.functional.jacobian(model, x)
    attach(model, STRENGTH, layers)
    actual = torch.func.jacrev(model)(x[0]), torch.autograd.functional.jacobian(model, x)
    assert_close(actual, expected)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_attach_supports_nested_tensors_in_eval_mode():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()
    x, padding = torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        attach(model, STRENGTH, "all")
        assert_close(model(x, src_key_padding_mask=padding), expected)


def test_attach_preserves_state_dict_and_detaches_copies(x):
    model = TwoLayerNetwork()
    keys = list(model.state_dict())
    model.regularizer = regularizer = attach(model, STRENGTH, "all")
    logits = model(x)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for duplicate in [*copies, torch.optim.swa_utils.AveragedModel(model).module]:
        assert_close(
            duplicate(9 * x), apply_linear(model.head, apply_linear(model.hidden, 9 * x).relu())
        )
        with pytest.raises(PenaltyError, match="is a copy"):
            duplicate.regularizer.penalty()
    actual = compute_gradients(model, compute_task_loss(logits) + regularizer.penalty())
    assert_close(actual, compute_gradients(model, compute_reference_loss(model, x)))
    assert list(model.state_dict()) == keys


def test_remove_deletes_all_hooks(x):
    model = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3))
    with attach(model, STRENGTH, "all") as regularizer:
        expected = model(x)
    torch.save(model, file := io.BytesIO())
    assert b"lcnn" not in file.getvalue()
    assert_close(model(x), expected)
    with pytest.raises(PenaltyError, match="removed"):
        regularizer.penalty()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1,), "at least 0"),
        ((float("nan"),), "finite"),
        (("0.1",), "must be a number"),
        ((0.1, "hiden"), "'hidden'"),
        ((0.1, []), "at least one"),
        ((0.1, [nn.ReLU()]), "specified by name"),
        (({"head": 0.1}, "all"), "layers must be None when strength is a dictionary"),
    ],
)
def test_attach_rejects_invalid_arguments_without_adding_hooks(arguments, message):
    model = TwoLayerNetwork()
    with pytest.raises((TypeError, ValueError), match=message):
        attach(model, *arguments)
    assert not any(module._forward_hooks for module in model.modules())


def test_attach_import_loads_neither_compiler_nor_other_libraries():
    code = "import sys; from lcnn.torch import attach; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert {"torch", "torch._dynamo", "sklearn", "torchvision"} & set(output.split()) == {"torch"}


def test_import_without_pytorch_suggests_install_command():
    code = "import sys; sys.modules['torch'] = None; import lcnn.torch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[torch]"' in result.stderr
