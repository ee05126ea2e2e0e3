"""The penalty under `torch.compile`."""

import pytest
import torch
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


@pytest.mark.parametrize("layers", ["last", "all", ["head", "hidden"]])
@pytest.mark.parametrize("compile_loss", [False, True])
def test_compile_preserves_gradients_in_one_graph(x, layers, compile_loss, compile_model):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    run_model = (
        model if compile_loss else compile_model(model, fullgraph=True, backend=record_graph)
    )

    def compute_loss(x):
        return compute_task_loss(run_model(x)) + regularizer.penalty()

    if compile_loss:
        compute_loss = compile_model(compute_loss, fullgraph=True, backend=record_graph)
    expected = compute_gradients(
        model, compute_reference_loss(model, x, "last" if layers == "last" else "all")
    )
    for _ in range(3):
        assert_close(compute_gradients(model, compute_loss(x)), expected)
    assert len(graphs) == 1


def test_compile_supports_single_submodule(x, layers, compile_model):
    model = TwoLayerNetwork()
    regularizer = attach(model, STRENGTH, layers)
    model.hidden.compile(backend="aot_eager")
    for _ in range(2):
        assert_step_gradients(model, regularizer, x, layers)


def test_compile_supports_checkpoint(x, compile_model):
    model = TwoLayerNetwork("non-reentrant")
    regularizer = attach(model, STRENGTH, "all")
    with pytest.raises(torch._dynamo.exc.Unsupported):
        compile_model(model, fullgraph=True)(x)
    torch.compiler.reset()
    assert_step_gradients(model, regularizer, x, run_model=compile_model(model))
    torch.compiler.reset()
    with torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True):
        assert_step_gradients(model, regularizer, x, run_model=compile_model(model, fullgraph=True))


def test_compiled_pass_warns_if_it_cannot_be_checked(x, compile_model):
    model = TwoLayerNetwork()
    regularizer, run_model = attach(model, STRENGTH), compile_model(model)
    with pytest.warns(UserWarning, match="has no penalty"):
        (
            compute_task_loss(run_model(x))
            + regularizer.penalty()
            + compute_task_loss(run_model(-x))
        ).backward()
    run_model(x)
    run_model(x)
    with pytest.warns(UserWarning, match="has no penalty"):
        regularizer.penalty()


def test_attach_after_compiled_pass_is_correct_or_raises(x, compile_model):
    model = TwoLayerNetwork()
    run_model = compile_model(model)
    run_model(x)
    regularizer = attach(run_model, STRENGTH, ["head", "hidden"])
    try:
        assert_step_gradients(model, regularizer, x, run_model=run_model)
    except PenaltyError as error:
        assert "before a compiled model first runs" in str(error)


def test_compiled_model_with_transformed_logits_requires_layer_name(x, compile_model):
    model = nn.Sequential(TwoLayerNetwork(), nn.LogSoftmax(1))
    regularizer = attach(model, STRENGTH)
    compile_model(model)(x)
    with pytest.raises(PenaltyError, match="Name the module"):
        regularizer.penalty()
    model(x)
    compile_model(model)(x)
    expected = compute_penalty_term(
        apply_linear(model[0].head, apply_linear(model[0].hidden, x).relu())
    )
    assert_close(
        compute_gradients(model, regularizer.penalty()), compute_gradients(model, expected)
    )
