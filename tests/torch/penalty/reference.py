"""A reference implementation of the penalty.

The tests compare parameter gradients, because a correct value can still lack a gradient.
"""

import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

STRENGTH = 0.3


class TwoLayerNetwork(nn.Module):
    def __init__(self, checkpointing=None):
        super().__init__()
        self.head = nn.Linear(8, 3)  # Registered first, but called last.
        self.hidden = nn.Linear(5, 8)
        self.checkpointing = checkpointing

    def compute_features(self, x):
        return self.hidden(x).relu_()

    def forward(self, x):
        if self.checkpointing is None:
            return self.head(self.compute_features(x))
        return self.head(
            checkpoint(self.compute_features, x, use_reentrant=self.checkpointing == "reentrant")
        )


def compute_penalty_term(z, strength=STRENGTH):
    """Return (λ/2) · mean ‖z‖²."""
    return strength / 2 * (z**2).sum(-1).mean()


def compute_gradients(model, loss):
    """Return the gradient of `loss` by parameter name, with zeros for unused parameters."""
    model.zero_grad()
    loss.backward()
    return {
        name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.clone()
        for name, parameter in model.named_parameters()
    }


def apply_linear(layer, x):
    """Return the layer's output without triggering its hooks."""
    return functional.linear(x, layer.weight, layer.bias)


def compute_task_loss(logits):
    return logits.logsumexp(-1).mean()


def compute_reference_loss(model, x, layers="all"):
    """Return the penalized loss of a `TwoLayerNetwork`, computed without hooks."""
    hidden = apply_linear(model.hidden, x)
    logits = apply_linear(model.head, hidden.relu())
    return (
        compute_task_loss(logits)
        + compute_penalty_term(logits)
        + (compute_penalty_term(hidden) if layers == "all" else 0)
    )


def assert_step_gradients(model, regularizer, x, layers="all", run_model=None):
    actual = compute_gradients(
        model,
        compute_task_loss((model if run_model is None else run_model)(x)) + regularizer.penalty(),
    )
    assert_close(actual, compute_gradients(model, compute_reference_loss(model, x, layers)))
