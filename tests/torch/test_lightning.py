"""One SGD step of a Lightning `Trainer`, compared with the step on an explicit objective."""

import copy

import lightning
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from lcnn.torch import PenaltyError
from lcnn.torch.lightning import LCNNCallback
from tests.torch.penalty.trainers import (
    STRENGTH,
    TokenClassifier,
    compute_penalty_term,
    fit_lightning_module,
    simulate_sgd_step,
)


@pytest.mark.parametrize(
    ("step_result", "layers", "precision"),
    [
        ("tensor", "last", None),
        ("dict", "all", None),
        ("tensor", "all", "16-mixed"),
        ("tensor", "two", None),
    ],
)
def test_callback_with_accumulation_matches_full_batch(step_result, layers, precision):
    module = TokenClassifier(step_result)
    initial_module = copy.deepcopy(module)
    plugins = None
    if precision:
        scaler = torch.amp.GradScaler("cpu", init_scale=256)
        plugins = lightning.pytorch.plugins.MixedPrecision(precision, "cpu", scaler)
    callbacks = [
        LCNNCallback(STRENGTH, callback_layers, mask=lambda batch: batch[1] != -100)
        for callback_layers in (["hidden", "head"] if layers == "two" else [layers])
    ]
    trainer, x, y = fit_lightning_module(module, callbacks, plugins=plugins)

    def compute_loss(model):
        hidden = model.hidden(x)
        logits = model.head(hidden.tanh())
        return (
            functional.cross_entropy(logits, y)
            + compute_penalty_term(logits)
            + (layers != "last") * compute_penalty_term(hidden)
        )

    tolerance = 3e-3 if precision else 1e-5
    assert_close(
        module.state_dict(), simulate_sgd_step(initial_module, compute_loss), atol=tolerance, rtol=0
    )
    assert trainer.callback_metrics["lcnn/penalty"] > 0


def test_callback_ignores_skipped_batches():
    module = TokenClassifier("none")
    initial_state = copy.deepcopy(module.state_dict())
    fit_lightning_module(module, [LCNNCallback(STRENGTH)])
    assert_close(module.state_dict(), initial_state)


def test_callback_restores_trainer_after_exception():
    with pytest.raises(ZeroDivisionError):
        fit_lightning_module(TokenClassifier("error"), [LCNNCallback(STRENGTH)])


def test_callback_rejects_manual_optimization():
    module = TokenClassifier()
    module.automatic_optimization = False
    with pytest.raises(PenaltyError, match="manual"):
        LCNNCallback(STRENGTH).on_train_start(None, module)
