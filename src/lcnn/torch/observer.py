"""Callbacks of the training loop."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Step:
    """One optimizer step, as passed to an `Observer`.

    Attributes
    ----------
    number : int
        The step's number, counting from 1.
    n_steps : int
        The number of steps in the run.
    network : torch.nn.Module
        The network that is being trained.
    loss, penalty : Tensor
        The scalar cross-entropy loss and complexity penalty on this process's shard of the batch.
    """

    number: int
    n_steps: int
    network: nn.Module
    loss: Tensor
    penalty: Tensor


class Observer:
    """The base class of training callbacks. Each process calls its own observer."""

    def needs_before_backward(self, step_number: int) -> bool:
        """Return whether to call `before_backward` at a step, which then cannot use a CUDA graph.

        Parameters
        ----------
        step_number : int
            The step's number, counting from 1.

        Returns
        -------
        bool
            By default, True at every step if `before_backward` is overridden.
        """
        return getattr(self.before_backward, "__func__", None) is not Observer.before_backward

    def before_backward(self, step: Step) -> None:
        """Run before the backward pass.

        Parameters
        ----------
        step : Step
            `step.loss` and `step.penalty` still have their graph, for `torch.autograd.grad`.
        """

    def after_step(self, step: Step) -> None:
        """Run after the optimizer step.

        Parameters
        ----------
        step : Step
            Each parameter of `step.network` is updated, and its `grad` is the gradient applied.
        """

    def after_epoch(self, step: Step) -> Mapping[str, float]:
        """Run at the end of each epoch and of training, before that step's `after_step`.

        Parameters
        ----------
        step : Step
            The epoch's last step.

        Returns
        -------
        mapping of str to float
            Additional metrics for this epoch's entry in the history.
        """
        return {}
