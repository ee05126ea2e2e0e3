"""The complexity penalty as a Lightning callback."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lcnn.torch.penalty.backward_check import PenaltyError
from lcnn.torch.penalty.layers import Layers, Strength
from lcnn.torch.penalty.regularizer import Mask, Regularizer


class _PenalizedStep(partial[Any]):
    """A `training_step` that an `LCNNCallback` has wrapped."""


class LCNNCallback(Callback):
    """Add the penalty to the loss that `training_step` returns, and log it as `lcnn/penalty`.

    Each `training_step` counts as one forward pass. Manual optimization is not supported.

    Parameters
    ----------
    strength : float or dict of str to float
        λ, as in `attach`.
    layers : {"last", "all"}, str or list of str, optional
        The layers to penalize, as in `attach`. Names are relative to the `LightningModule`.
    mask : callable, optional
        A function that takes a batch and returns its padding mask.

    Attributes
    ----------
    regularizer : Regularizer or None
        The attached regularizer during training, and None otherwise.
    """

    def __init__(
        self,
        strength: Strength,
        layers: Layers | None = None,
        mask: Callable[[Any], Mask] | None = None,
    ) -> None:
        self.strength = strength
        self.layers = layers
        self.mask = mask
        self.regularizer: Regularizer | None = None
        self._shadowed_step: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Attach the regularizer, and wrap the strategy's `training_step`."""
        if not pl_module.automatic_optimization:
            raise PenaltyError(
                "With manual optimization (automatic_optimization=False), a callback never "
                "receives the loss. Use `lcnn.torch.attach`, and add `penalty()` to the loss "
                "before `manual_backward`."
            )
        self.regularizer = Regularizer(pl_module, self.strength, self.layers)
        # The backward hooks receive a loss already divided for accumulation and scaled for float16.
        # The strategy's step runs before both, and wrapping it keeps the module picklable.
        strategy = trainer.strategy
        self._shadowed_step = vars(strategy).get("training_step")
        vars(strategy)["training_step"] = _PenalizedStep(
            self._run_penalized_step, strategy.training_step, pl_module
        )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Remove the regularizer, and restore the strategy's `training_step`."""
        if self.regularizer is None:
            return
        self.regularizer.remove()
        self.regularizer = None
        # Callbacks end in the order in which they started; only the first has the original step.
        strategy_attributes = vars(trainer.strategy)
        if self._shadowed_step is None:
            strategy_attributes.pop("training_step", None)
        elif not isinstance(self._shadowed_step, _PenalizedStep):
            strategy_attributes["training_step"] = self._shadowed_step
        self._shadowed_step = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        """Clean up as `on_train_end` does."""
        self.on_train_end(trainer, pl_module)

    def _run_penalized_step(
        self, training_step: Callable[..., Any], pl_module: LightningModule, batch: Any, *args: Any
    ) -> Any:
        assert self.regularizer is not None
        with self.regularizer.recording() as outputs:
            result = training_step(batch, *args)
            loss = result.get("loss") if isinstance(result, Mapping) else result
            outputs.append(loss)
        if loss is None:  # The module skips this batch.
            return result
        penalty = self.regularizer.penalty(None if self.mask is None else self.mask(batch))
        pl_module.log("lcnn/penalty", penalty.detach(), batch_size=1)
        return {**result, "loss": loss + penalty} if isinstance(result, Mapping) else loss + penalty
