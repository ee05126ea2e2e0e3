"""The regularizer that `attach` returns for a transformers `Trainer`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from lcnn.torch.penalty.layers import Layers, Strength, is_dense_layer, unwrap_model
from lcnn.torch.penalty.regularizer import Regularizer

IGNORE_INDEX = -100


class TrainerRegularizer(Regularizer):
    """Adds the penalty to the training loss by wrapping `Trainer.compute_loss`.

    A callback never receives the loss, and a loss computed inside the model may be rescaled.

    If tokens have labels, the labeled positions are the samples. Otherwise `attention_mask` marks
    the padding. The evaluation loss does not include the penalty.
    """

    def __init__(self, trainer: Trainer, strength: Strength, layers: Layers | None = None) -> None:
        assert trainer.model is not None
        model = unwrap_model(trainer.model)
        head_name = _find_language_model_head(model)
        if head_name is not None and layers in (None, "last") and not isinstance(strength, Mapping):
            layers = [head_name]
        super().__init__(model, strength, layers)
        self._is_encoder_decoder = _is_encoder_decoder(model)
        recorder = self._get_recorder()
        is_last_only = recorder.selector.mode == "last" or set(self._strengths) == {head_name}
        if self._is_encoder_decoder and not is_last_only:
            recorder.remove_hooks()
            raise ValueError(
                "An encoder and its decoder are padded differently, so a Trainer can penalize only "
                f"the last layer; got strength={strength!r}, layers={layers!r}. To penalize other "
                "layers, attach to the model and pass `penalty` a mask for each layer."
            )
        self._trainer = trainer
        self._shifts_labels = trainer._loss_shifts_labels or _is_causal_language_model(model)
        self._shadowed_compute_loss = vars(trainer).get("compute_loss")
        self._compute_task_loss = trainer.compute_loss
        vars(trainer)["compute_loss"] = self._compute_penalized_loss

    def remove(self) -> None:
        """Restore the trainer's `compute_loss`, and remove every hook from the model."""
        if self._recorder is not None:
            vars(self._trainer).pop("compute_loss", None)
            if self._shadowed_compute_loss is not None:
                vars(self._trainer)["compute_loss"] = self._shadowed_compute_loss
        super().remove()

    def _compute_penalized_loss(
        self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not torch.is_grad_enabled() or self._recorder is None:
            return self._compute_task_loss(model, inputs, *args, **kwargs)
        # `compute_loss` may pop the labels from `inputs`, so read them first.
        mask, label_count = self._compute_sample_mask(inputs)
        with self.recording() as outputs:
            result: Any = self._compute_task_loss(model, inputs, *args, **kwargs)
            loss, *model_outputs = result if isinstance(result, tuple) else (result,)
            outputs.append(loss)
        scale = self._compute_loss_scale(label_count, kwargs.get("num_items_in_batch"))
        penalty = self._compute_penalty(mask, allow_unused_mask=True)
        loss = loss + (scale * penalty).to(loss.device)
        return (loss, *model_outputs) if model_outputs else loss

    def _compute_sample_mask(
        self, inputs: Mapping[str, Any]
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the padding mask, and the number of labels that the loss includes."""
        labels = inputs.get("shift_labels", inputs.get("labels"))
        attention_mask = inputs.get("attention_mask")
        mask = None
        if isinstance(attention_mask, Tensor) and attention_mask.ndim == 2:
            mask = attention_mask.bool()
        if not isinstance(labels, Tensor):
            return mask, None
        is_in_loss = labels != IGNORE_INDEX
        if labels.ndim == 2 and not labels.is_floating_point():
            if self._shifts_labels and "shift_labels" not in inputs:
                is_in_loss = nn.functional.pad(is_in_loss[:, 1:], (0, 1), value=False)
            input_ids = inputs.get("input_ids")
            if self._is_encoder_decoder:
                # A decoder's labels are never shifted, even if the label count assumes so.
                mask = labels != IGNORE_INDEX
            elif input_ids is not None and input_ids.shape == labels.shape:
                # Labels of any other shape describe the whole sequence.
                mask = is_in_loss
        return mask, is_in_loss.sum()

    def _compute_loss_scale(
        self, label_count: Tensor | None, accumulated_label_count: Any
    ) -> Tensor | float:
        """Return the factor that scales a batch mean as `Trainer.training_step` expects."""
        trainer = self._trainer
        is_scaled = trainer.loss_is_scaled_for_ga
        if is_scaled is None:
            is_scaled = trainer.compute_loss_func is not None or (
                trainer.model_accepts_loss_kwargs and accumulated_label_count is not None
            )
        if not is_scaled:
            return 1.0
        if label_count is None or accumulated_label_count is None:
            if trainer.is_in_train:  # The last step of an epoch may accumulate fewer batches.
                return 1 / trainer.current_gradient_accumulation_steps
            return 1 / trainer.args.gradient_accumulation_steps
        scale = label_count / torch.as_tensor(accumulated_label_count).clamp(min=1)
        if trainer.args.average_tokens_across_devices:  # The count is global, and DDP averages.
            scale = scale * (trainer.accelerator.num_processes // trainer.get_tp_size())
        return scale


def _is_encoder_decoder(model: nn.Module) -> bool:
    # A Trainer accepts any module, so `config` is optional.
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def _find_language_model_head(model: Any) -> str | None:
    if not hasattr(model, "get_output_embeddings"):  # A Trainer accepts any module.
        return None
    head = model.get_output_embeddings()
    names = (name for name, module in model.named_modules() if module is head)
    return next(names, None) if is_dense_layer(head) else None


def _is_causal_language_model(model: nn.Module) -> bool:
    causal_names = set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    # Adapters wrap the model and users subclass it, so check the base classes of every submodule.
    class_names = {cls.__name__ for module in model.modules() for cls in type(module).__mro__}
    return any(name in causal_names or name.endswith("ForCausalLM") for name in class_names)
