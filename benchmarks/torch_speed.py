"""Training speed on one core, against plain PyTorch.

    python benchmarks/torch_speed.py attach
    python benchmarks/torch_speed.py {lenet,cifar10-quick} --data DIR [--loops NAME ...]

`attach` alternates steps with and without the penalty. The others run each loop in a separate
process, from the same weights and on the same batches, so their accuracies should agree.
"""

import argparse
import copy
import csv
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from lcnn.torch import attach
from lcnn.torch.device import create_device_context
from lcnn.torch.networks import CAFFE_SIZES, build_network
from lcnn.torch.recipes import CAFFE_RECIPES
from lcnn.torch.training import Observer, predict_logits, train
from lcnn.torch.vision.batches import generate_batches
from lcnn.torch.vision.convolution import FlattenMaps
from lcnn.torch.vision.datasets import open_dataset
from lcnn.torch.vision.loading import load_images

LOOP_DESCRIPTIONS = {
    "pillow": "plain loop, DataLoader over Pillow images (as torchvision's sets)",
    "tensors": "plain loop, DataLoader over tensors",
    "tuned": "the same, channels-last with fused SGD",
    "compiled": "the same, and torch.compile",
    "lcnn": "lcnn",
}
N_STEPS = {"lenet": 200, "cifar10-quick": 60}
WARM_UP_STEPS = 5
RESULTS_DIRECTORY = Path(__file__).parent / "results"


def measure_step_time_ratios(model, x, y, layers, n_pairs):
    """Return `n_pairs` ratios of a penalized step's duration to an unpenalized step's."""

    def make_step_timer(is_penalized):
        model_copy = copy.deepcopy(model)
        optimizer = torch.optim.SGD(model_copy.parameters(), 1e-3, momentum=0.9)
        reg = attach(model_copy, 1e-4, layers) if is_penalized else None

        def time_step():
            start_time = time.perf_counter()
            optimizer.zero_grad()
            loss = functional.cross_entropy(model_copy(x).flatten(0, -2), y)
            (loss if reg is None else loss + reg.penalty()).backward()
            optimizer.step()
            return time.perf_counter() - start_time

        return time_step

    timers = {is_penalized: make_step_timer(is_penalized) for is_penalized in (False, True)}
    ratios = []
    for pair_index in range(n_pairs + 2):
        order = (True, False) if pair_index % 2 == 0 else (False, True)
        seconds = {is_penalized: timers[is_penalized]() for is_penalized in order}
        ratios.append(seconds[True] / seconds[False])
    return ratios[2:]  # The first two pairs are warm-up.


def build_transformer(width):
    """Return a four-layer transformer encoder with an output head."""
    block = nn.TransformerEncoderLayer(
        width, 4, 4 * width, dropout=0, activation="gelu", batch_first=True
    )
    return nn.Sequential(
        nn.Embedding(100, width), nn.TransformerEncoder(block, 4), nn.Linear(width, 100)
    )


def measure_attach_overhead():
    """Yield one result row per model, with the relative overhead of the penalty."""
    from torchvision.models import resnet18

    tokens = torch.randint(100, (16, 64))
    cases = {
        "ResNet-18, last": (resnet18(), torch.randn(16, 3, 64, 64), tokens[:, 0], "last", 40),
        "transformer 128, all": (build_transformer(128), tokens, tokens.flatten(), "all", 100),
        "transformer 256, all": (build_transformer(256), tokens, tokens.flatten(), "all", 30),
    }
    for name, case in cases.items():
        quartiles = np.quantile(measure_step_time_ratios(*case), [0.25, 0.5, 0.75])
        lower, median, upper = (quartiles - 1).round(3)
        yield {"case": name, "extra_time": median, "lower_quartile": lower, "upper_quartile": upper}


class PillowDataset(Dataset):
    """Converts each sample through Pillow, as torchvision's datasets do."""

    def __init__(self, pixels, labels):
        from torchvision.transforms import ToTensor

        self.pixels, self.labels, self.transform = pixels, labels, ToTensor()

    def __getitem__(self, index):
        image = Image.fromarray(self.pixels[index].squeeze())
        return 255 * self.transform(image), int(self.labels[index])


class StepTimer(Observer):
    """Records a timestamp after each training step."""

    def __init__(self):
        self.timestamps = []

    def after_step(self, step=None):
        self.timestamps.append(time.perf_counter())


def run_plain_loop(loop, network, pixels, labels, recipe, timer):
    """Train `network` with standard PyTorch layers, in the variant that `loop` names."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | FlattenMaps):
            layer.__class__ = nn.Conv2d if isinstance(layer, nn.Conv2d) else nn.Flatten
    network.mean = network.mean.contiguous()
    is_tuned = loop in ("tuned", "compiled")
    memory_format = torch.channels_last if is_tuned else torch.contiguous_format
    network.to(memory_format=memory_format)
    model = torch.compile(network) if loop == "compiled" else network
    parameter_groups = [
        {
            "params": [tensor for tensor in network.parameters() if (tensor.ndim == 1) == is_bias],
            "lr": learning_rate,
        }
        for is_bias, learning_rate in (
            (False, recipe.learning_rate),
            (True, 2 * recipe.learning_rate),
        )
    ]
    optimizer = torch.optim.SGD(
        parameter_groups, momentum=0.9, weight_decay=recipe.weight_decay, fused=is_tuned or None
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, recipe.compute_learning_rate_factor)
    tensors = torch.tensor(pixels).permute(0, 3, 1, 2).float().contiguous(), torch.tensor(labels)
    dataset = PillowDataset(pixels, labels) if loop == "pillow" else TensorDataset(*tensors)
    # With the sample indices as labels, the batches give lcnn's sample order.
    batches = generate_batches(
        pixels, np.arange(len(labels)), recipe, create_device_context("cpu"), 0
    )
    for x, y in DataLoader(dataset, batch_sampler=[batch.labels.tolist() for batch in batches]):
        optimizer.zero_grad()
        functional.cross_entropy(model(x.to(memory_format=memory_format)), y).backward()
        optimizer.step()
        scheduler.step()
        timer.after_step()


def run_loop(loop, network_name, pixels, labels):
    """Return the throughput in images per second and the held-out accuracy of `loop`."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = build_network(network_name, 10, n_channels=pixels.shape[3])
    recipe, timer = replace(CAFFE_RECIPES[network_name], n_steps=N_STEPS[network_name]), StepTimer()
    training_args = pixels[2000:], labels[2000:], recipe
    if loop == "lcnn":
        train(network, *training_args, hardware=create_device_context("cpu"), observer=timer)
    else:
        run_plain_loop(loop, network, *training_args, timer)
    images_per_second = recipe.batch_size / np.median(np.diff(timer.timestamps[WARM_UP_STEPS:]))
    accuracy = np.mean(predict_logits(network, pixels[:2000]).argmax(1) == labels[:2000])
    return images_per_second, accuracy


def measure_loop_speeds(network_name, data_directory, loops):
    """Yield one result row for each of `loops`, and one for lcnn."""
    is_grayscale = network_name == "lenet"
    split, _ = open_dataset("mnist" if is_grayscale else "cifar10", data_directory)
    indices = np.random.default_rng(0).permutation(len(split.labels))[:8000]
    source = [split.source[index] for index in indices]
    pixels, _ = load_images(source, CAFFE_SIZES[network_name], 1 if is_grayscale else 3)
    labels = np.unique(split.labels, return_inverse=True)[1][indices]
    results = {}
    for loop in [*loops, "lcnn"]:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            results[loop] = executor.submit(run_loop, loop, network_name, pixels, labels).result()
    for loop, (images_per_second, accuracy) in results.items():
        yield {
            "loop": LOOP_DESCRIPTIONS[loop],
            "images_a_second": round(images_per_second),
            "lcnn_ratio": round(results["lcnn"][0] / images_per_second, 2),
            "accuracy": accuracy,
        }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("subject", choices=["attach", *N_STEPS])
    parser.add_argument("--data", type=Path, help="directory of mnist/ and cifar10/")
    baselines = [loop for loop in LOOP_DESCRIPTIONS if loop != "lcnn"]
    parser.add_argument("--loops", nargs="+", choices=baselines, default=baselines)
    parser.add_argument(
        "--results", type=Path, default=RESULTS_DIRECTORY, help="directory for the CSV file"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    is_attach = args.subject == "attach"
    rows = list(
        measure_attach_overhead()
        if is_attach
        else measure_loop_speeds(args.subject, args.data, args.loops)
    )
    path = args.results / f"torch-speed-{args.subject}.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(path.read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    main()
