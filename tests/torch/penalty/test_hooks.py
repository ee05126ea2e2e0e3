"""Which forward passes the penalty includes: unread passes, `recording()` and checkpoints."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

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


def test_penalty_ignores_unrelated_passes(x, layers):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    unread_output = model(10 * x)
    compute_task_loss(model(3 * x)).backward()
    with pytest.raises(RuntimeError):
        model(x[:, :2])
    logits = model(x)
    for disable_gradients in (torch.no_grad, torch.inference_mode):
        with disable_gradients():
            model(7 * x)
            assert regularizer.penalty() == 0
    actual = compute_gradients(model, compute_task_loss(logits) + regularizer.penalty())
    assert_close(actual, compute_gradients(model, compute_reference_loss(model, x, layers)))
    assert unread_output.requires_grad


@pytest.mark.parametrize("compiled", [False, True])
def test_backward_requires_penalty_of_each_pass(x, layers, compiled, compile_model):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    run_model = compile_model(model, fullgraph=True) if compiled else model
    with pytest.raises(PenaltyError, match="after each forward pass"):
        (
            compute_task_loss(run_model(x))
            + compute_task_loss(run_model(-x))
            + regularizer.penalty()
        ).backward()
    loss = (
        compute_task_loss(run_model(x))
        + regularizer.penalty()
        + compute_task_loss(run_model(-x))
        + regularizer.penalty()
    )
    expected = compute_gradients(
        model, compute_reference_loss(model, x, layers) + compute_reference_loss(model, -x, layers)
    )
    assert_close(compute_gradients(model, loss), expected)
    run_model(5 * x)
    assert_step_gradients(model, regularizer, x, layers, run_model)


@pytest.mark.parametrize("entry_point", ["model", "forward", "submodule"])
def test_backward_rejects_unread_pass_after_penalty(x, entry_point):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, "all")
    run_model = {"model": model, "forward": model.forward, "submodule": model.hidden}[entry_point]
    with pytest.raises(PenaltyError, match="penalty does not include"):
        (
            compute_task_loss(model(x)) + regularizer.penalty() + compute_task_loss(run_model(-x))
        ).backward()


def test_penalty_raises_without_recorded_pass(x):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH)
    model.forward(x)
    with pytest.raises(PenaltyError, match="No forward pass"):
        regularizer.penalty()
    model(x)
    regularizer.penalty()
    with pytest.raises(PenaltyError, match="No forward pass"):
        regularizer.penalty()


def test_forward_warns_if_penalty_is_never_read(x):
    model = TwoLayerNetwork()
    attach(model, STRENGTH)
    with pytest.warns(UserWarning, match="never called"):
        for _ in range(101):
            model(x)


def test_recording_merges_passes_and_submodule_calls(x, layers):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    with regularizer.recording() as outputs:
        loss = compute_task_loss(model.head(model.compute_features(x))) + compute_task_loss(
            model(-x)
        )
        outputs.append(loss)
    expected = compute_gradients(
        model, compute_reference_loss(model, x, layers) + compute_reference_loss(model, -x, layers)
    )
    assert_close(compute_gradients(model, loss + regularizer.penalty()), expected)


def test_recording_includes_layer_called_outside_model(x):
    model = TwoLayerNetwork()
    model.projection = nn.Linear(3, 2)
    regularizer = attach(model, STRENGTH, "all")
    with regularizer.recording():
        logits = model(x)
        model.projection(logits)
    actual = compute_gradients(model, compute_task_loss(logits) + regularizer.penalty())
    projected = apply_linear(
        model.projection, apply_linear(model.head, apply_linear(model.hidden, x).relu())
    )
    assert_close(
        actual,
        compute_gradients(
            model, compute_reference_loss(model, x) + compute_penalty_term(projected)
        ),
    )


def test_penalty_supports_non_reentrant_checkpoints(x, layers):
    model = TwoLayerNetwork("non-reentrant")
    regularizer = attach(model, STRENGTH, layers)
    for _ in range(2):
        assert_step_gradients(model, regularizer, x, layers)
        assert_step_gradients(
            model, regularizer, x, layers, lambda x: checkpoint(model, x, use_reentrant=False)
        )


def test_penalty_rejects_reentrant_checkpoint_only_around_selected_layer(x):
    model = TwoLayerNetwork("reentrant")
    x.requires_grad_()
    with (
        attach(model, STRENGTH, "all") as regularizer,
        pytest.raises(PenaltyError, match="use_reentrant"),
    ):
        model(x)
        regularizer.penalty()
    assert_step_gradients(model, attach(model, STRENGTH), x, "last")


def test_penalty_reports_head_inside_reentrant_checkpoint(x):
    class CheckpointedHeadNetwork(TwoLayerNetwork):
        def forward(self, x):
            return checkpoint(self.head, self.compute_features(x), use_reentrant=True)

    model = CheckpointedHeadNetwork()
    regularizer = attach(model, STRENGTH)
    model(x)
    with pytest.raises(PenaltyError, match="'head' runs inside a reentrant"):
        regularizer.penalty()


def test_finished_pass_is_freed_without_garbage_collection(x, layers):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    gc.disable()
    try:
        for read_penalty in (True, False):
            batch = x.clone()
            batch_reference = weakref.ref(batch)
            model(batch)
            if read_penalty:
                regularizer.penalty()
            else:
                model(x)
            del batch
            assert batch_reference() is None
    finally:
        gc.enable()
