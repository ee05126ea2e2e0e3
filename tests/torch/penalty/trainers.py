"""Small models and trainers for the Lightning, transformers and distributed tests."""

import copy
import pickle

import lightning
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

STRENGTH = 0.5


def compute_penalty_term(z):
    return STRENGTH / 2 * (z**2).sum(-1).mean()


def simulate_sgd_step(model, compute_loss):
    """Return the state of a copy of `model` after one SGD step with learning rate 1."""
    model = copy.deepcopy(model)
    compute_loss(model).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    return model.state_dict()


class TokenClassifier(lightning.LightningModule):
    def __init__(self, step_result="tensor"):
        super().__init__()
        self.head = nn.Linear(6, 3)
        self.hidden = nn.Linear(4, 6)
        self.step_result = step_result

    def training_step(self, batch):
        x, y = batch
        logits = self.head(self.hidden(x).tanh())
        loss = functional.cross_entropy(logits.flatten(0, 1), y.flatten())
        if self.step_result == "error":
            raise ZeroDivisionError
        pickle.dumps(self.head)  # A hooked layer must stay picklable.
        return {"tensor": loss, "dict": {"loss": loss, "y": y}, "none": None}[self.step_result]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def fit_lightning_module(module, callbacks, accumulate_grad_batches=4, **options):
    """Train on eight padded sequences; return the trainer and the unpadded inputs and labels."""
    generator = torch.Generator().manual_seed(1)
    x, y = torch.randn(8, 3, 4, generator=generator), torch.randint(3, (8, 3), generator=generator)
    y[:, 2] = -100
    trainer = lightning.Trainer(
        callbacks=callbacks,
        max_epochs=1,
        accumulate_grad_batches=accumulate_grad_batches,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    try:
        trainer.fit(module, DataLoader(TensorDataset(x, y), batch_size=2))
    finally:
        assert "training_step" not in vars(trainer.strategy)
        assert not any(layer._forward_hooks for layer in module.modules())
    return trainer, x[:, :2].flatten(0, 1), y[:, :2].flatten()


def make_trainer(
    model, batch, output_directory, loss_function=None, gradient_accumulation_steps=4, **options
):
    arguments = transformers.TrainingArguments(
        output_directory,
        optim="sgd",
        learning_rate=1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        max_steps=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=gradient_accumulation_steps,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    rows = [{name: values[index] for name, values in batch.items()} for index in range(8)]
    return transformers.Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows, compute_loss_func=loss_function
    )


def make_llama():
    config = transformers.LlamaConfig(
        vocab_size=11,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    config.initializer_range = 0.3
    return transformers.LlamaForCausalLM(config)


def make_padded_batch(lengths=(6, 2, 3, 3, 5, 6, 2, 4)):
    mask = torch.arange(6) < torch.tensor(lengths)[:, None]
    tokens = torch.randint(1, 11, (8, 6)) * mask
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.where(mask, -100)}
