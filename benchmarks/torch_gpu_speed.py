"""Training speed on one GPU, against plain PyTorch loops whose data is already on the GPU.

    python benchmarks/torch_gpu_speed.py --data DIR

Each loop trains from the same weights with Caffe's solver. lcnn's times include copying the images
to the GPU and capturing the graph. The loops alternate, after one untimed run of each.
"""

import argparse
import csv
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_accuracy import NETWORK_BY_DATASET, RESULTS_DIRECTORY, load_split

from lcnn.torch.device import create_device_context
from lcnn.torch.networks import build_network
from lcnn.torch.recipes import CAFFE_RECIPES
from lcnn.torch.training import predict_logits, train
from lcnn.torch.vision.convolution import FlattenMaps

WARM_UP_STEPS = 20


def prepare_plain_loop(network, pixels, labels, recipe, device, is_tuned):
    """Move everything to `device`, and return a function that trains with standard layers."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | FlattenMaps):
            layer.__class__ = nn.Conv2d if isinstance(layer, nn.Conv2d) else nn.Flatten
    memory_format = torch.channels_last if is_tuned else torch.contiguous_format
    network.to(device, memory_format=memory_format)
    network.mean = network.mean if is_tuned else network.mean.contiguous()
    inputs = torch.tensor(pixels, device=device).permute(0, 3, 1, 2).float()
    inputs = inputs.contiguous(memory_format=memory_format)
    targets = torch.tensor(labels, device=device)
    groups = [
        {
            "params": [tensor for tensor in network.parameters() if (tensor.ndim == 1) == is_bias],
            "lr": recipe.learning_rate * (recipe.bias_rate_factor if is_bias else 1),
        }
        for is_bias in (False, True)
    ]
    optimizer = torch.optim.SGD(
        groups, momentum=0.9, weight_decay=recipe.weight_decay, fused=is_tuned or None
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, recipe.compute_learning_rate_factor)

    def run_loop():
        n_epochs = recipe.n_steps * recipe.batch_size // len(labels) + 1
        order = torch.cat([torch.randperm(len(labels), device=device) for _ in range(n_epochs)])
        for indices in order.split(recipe.batch_size)[: recipe.n_steps]:
            optimizer.zero_grad()
            functional.cross_entropy(network(inputs[indices]), targets[indices]).backward()
            optimizer.step()
            scheduler.step()

    return run_loop


def prepare_lcnn_loop(network, pixels, labels, recipe, device, strength=0.0, cuda_graph=True):
    """Return a function that trains with lcnn, from images in host memory."""
    options = {"hardware": create_device_context(device, "float32"), "cuda_graph": cuda_graph}
    return partial(train, network, pixels, labels, replace(recipe, strength=strength), **options)


LOOPS = {
    "plain": partial(prepare_plain_loop, is_tuned=False),
    "plain, channels-last with fused SGD": partial(prepare_plain_loop, is_tuned=True),
    "lcnn without the graph": partial(prepare_lcnn_loop, cuda_graph=False),
    "lcnn with the graph": prepare_lcnn_loop,
    "lcnn with the graph and the penalty": partial(prepare_lcnn_loop, strength=0.01),
}


def measure_network(args, dataset):
    """Yield one result row per loop."""
    name = NETWORK_BY_DATASET[dataset]
    pixels, labels = load_split(dataset, args.data, "train")
    test_pixels, test_labels = load_split(dataset, args.data, "test")
    seconds, accuracies = {loop: [] for loop in LOOPS}, {}
    for n_steps in (WARM_UP_STEPS, *[args.steps] * args.repeats):
        for loop, prepare_loop in LOOPS.items():
            torch.manual_seed(0)
            network = build_network(name, 10, n_channels=pixels.shape[3])
            recipe = replace(CAFFE_RECIPES[name], n_steps=n_steps)
            run_loop = prepare_loop(network, pixels, labels, recipe, args.device)
            torch.get_device_module(args.device).synchronize()
            start_time = time.perf_counter()
            run_loop()
            torch.get_device_module(args.device).synchronize()
            seconds[loop].append(time.perf_counter() - start_time)
            predictions = predict_logits(network, test_pixels).argmax(1)
            accuracies[loop] = np.mean(predictions == test_labels)
    for loop, (_, *durations) in seconds.items():
        yield {
            "network": name,
            "loop": loop,
            "microseconds_per_step": round(1e6 * np.median(durations) / args.steps),
            "spread": round(np.ptp(durations) / np.median(durations), 2),
            "speedup": round(np.median(seconds["plain"][1:]) / np.median(durations), 2),
            "accuracy": accuracies[loop],
        }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="directory of mnist/ and cifar10/")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--results", type=Path, default=RESULTS_DIRECTORY, help="directory for the CSV file"
    )
    args = parser.parse_args()
    rows = [row for dataset in ("mnist", "cifar10") for row in measure_network(args, dataset)]
    path = args.results / "torch-gpu-speed.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(path.read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    main()
