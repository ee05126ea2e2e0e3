"""The job that test_distributed.py runs under torchrun. Its argument is the output directory."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from lcnn.torch import attach
from lcnn.torch.device import create_device_context
from lcnn.torch.lightning import LCNNCallback
from lcnn.torch.recipes import Recipe
from lcnn.torch.training import Observer, train
from lcnn.torch.vision.checkpoints import CheckpointWriter
from tests.torch.penalty import trainers


class DiscardedHeadNetwork(nn.Module):
    def __init__(self, *extra_layers):
        super().__init__()
        self.backbone = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), *extra_layers, nn.Tanh())
        self.head = nn.Linear(8, 3)
        self.discarded_head = nn.Linear(8, 3)

    def forward(self, pixels):
        features = self.backbone(pixels / 255)
        self.discarded_head(features)
        return self.head(features)


class KillOnceObserver(Observer):
    """Records the step numbers, and kills this process at step 5 unless `marker_path` exists."""

    def __init__(self, marker_path):
        self.should_kill = not marker_path.exists()
        self.marker_path = marker_path
        self.step_numbers = []

    def after_step(self, step):
        self.step_numbers.append(step.number)
        if step.number == 5 and self.should_kill:
            dist.barrier()
            self.marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def make_network(*extra_layers):
    torch.manual_seed(0)
    return DiscardedHeadNetwork(*extra_layers)


def make_dataset():
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(24, 4, 4, 1), dtype=np.uint8), rng.integers(3, size=24)


def compute_penalized_gradients(device_context):
    model = make_network()
    if device_context.n_ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    regularizer = attach(model, 0.3, "all")
    pixels = torch.tensor(make_dataset()[0]).chunk(device_context.n_ranks)[device_context.rank]
    for _ in range(2):
        model.zero_grad()
        (model(pixels).logsumexp(1).mean() + regularizer.penalty()).backward()
    return [parameter.grad for parameter in model.parameters()]


def train_network(device_context, *extra_layers, **options):
    model = make_network(*extra_layers)
    model.discarded_head.requires_grad_(False)
    # A batch size of 7 does not divide evenly between two ranks.
    recipe = Recipe(9, 7, 0.1, strength=0.3, augmentation="crop-mirror")
    history = train(model, *make_dataset(), recipe, hardware=device_context, **options)
    return model.state_dict(), history


def run_trainer_steps(device_context, output_directory):
    """Return the weights after one Lightning step and one transformers step on eight rows."""
    n_ranks = device_context.n_ranks
    accumulation_steps = 4 // n_ranks
    torch.manual_seed(0)
    module, model = trainers.TokenClassifier(), trainers.make_llama()
    batch = trainers.make_padded_batch()
    trainers.fit_lightning_module(
        module,
        [LCNNCallback(0.5, "all")],
        accumulate_grad_batches=accumulation_steps,
        devices=n_ranks,
    )
    trainer = trainers.make_trainer(
        model, batch, output_directory, gradient_accumulation_steps=accumulation_steps
    )
    attach(trainer, 0.5, "all")
    trainer.train()
    assert module.trainer.world_size == trainer.args.world_size == n_ranks
    return module.state_dict(), model.state_dict()


def main(output_directory):
    device_context = create_device_context("cpu", "float32")
    CheckpointWriter.is_due = lambda self: True
    observer = KillOnceObserver(output_directory / "killed")
    resume_options = {"checkpoint": output_directory / "checkpoint", "observer": observer}
    results = {
        "resumed": train_network(
            device_context, nn.Dropout(0.2), nn.BatchNorm1d(8), **resume_options
        ),
        "uninterrupted": train_network(device_context, nn.Dropout(0.2), nn.BatchNorm1d(8)),
        "step_numbers": observer.step_numbers,
        "trained": train_network(device_context),
        "gradients": compute_penalized_gradients(device_context),
        "trainers": run_trainer_steps(device_context, output_directory),
    }
    torch.save(results, output_directory / f"rank{device_context.rank}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
