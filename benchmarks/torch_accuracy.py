"""Accuracy of the image networks. Each run is stored on completion, so a command can be resumed.

    python benchmarks/torch_accuracy.py {caffe,tune,small,tiny,finetune} --data DIR

caffe     LeNet and CIFAR-10 Quick with Caffe's solvers and no penalty, on the test sets
tune      strengths and weight decays on 2,000 images, scored on other *training* images
small     the default strength against the baselines on 2,000 images, on the test sets
tiny      LeNet with and without the penalty on 100 and 500 images, scored as in `tune`
finetune  strengths for the default pretrained network, scored as in `tune`
"""

import argparse
import csv
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss

from lcnn.torch import ImageClassifier
from lcnn.torch.networks import CAFFE_SIZES, build_network
from lcnn.torch.recipes import CAFFE_RECIPES
from lcnn.torch.training import predict_logits, train
from lcnn.torch.vision.classifier import DEFAULT_NETWORK
from lcnn.torch.vision.datasets import open_dataset
from lcnn.torch.vision.fitting import FULL_STRENGTH
from lcnn.torch.vision.loading import load_images

NETWORK_BY_DATASET = {"mnist": "lenet", "fashion-mnist": "lenet", "cifar10": "cifar10-quick"}
STRENGTHS = (0.01, 0.03, 0.1, 0.3)
WEIGHT_DECAYS = (0.05, 0.5, 2.0, 6.0)
# The image counts, datasets and strengths of each stage that varies the number of images.
SIZE_GRIDS = {
    "finetune": ((500, 2000), ("cifar10", "fashion-mnist"), (0, 0.003, 0.03)),
    "tiny": ((100, 500), ("mnist", "fashion-mnist"), (0, 0.03)),
}
TUNING_SEED = 100
RESULTS_DIRECTORY = Path(__file__).parent / "results"
RESULT_COLUMNS = ("dataset", "method", "seed", "options", "error", "log_loss", "cpu_seconds")


@cache
def load_split(dataset, data_directory, split_name):
    """Return the pixels and the class indices of the "train" or "test" split."""
    split = open_dataset(dataset, data_directory)[split_name == "test"]
    size = CAFFE_SIZES[NETWORK_BY_DATASET[dataset]]
    pixels, _ = load_images(split.source, size, 3 if "cifar" in dataset else 1)
    return pixels, np.unique(split.labels, return_inverse=True)[1]


def compute_scores(probabilities, labels):
    """Return the error rate and the log-loss, by result column."""
    error = float(np.mean(probabilities.argmax(1) != labels))
    return {"error": round(error, 5), "log_loss": round(log_loss(labels, probabilities), 5)}


def run_caffe_recipe(args, dataset, seed):
    """Train with Caffe's solver on the whole training set, and return the test scores."""
    pixels, labels = load_split(dataset, args.data, "train")
    test_pixels, test_labels = load_split(dataset, args.data, "test")
    network_name = NETWORK_BY_DATASET[dataset]
    torch.manual_seed(seed)
    mean_image = torch.tensor(pixels.mean(0), dtype=torch.float32).permute(2, 0, 1)
    network = build_network(network_name, 10, n_channels=pixels.shape[3], mean_image=mean_image)
    recipe = replace(CAFFE_RECIPES[network_name], seed=seed)
    checkpoint_path = args.data / f"{network_name}-{seed}.checkpoint"
    train(network, pixels, labels, recipe, checkpoint=checkpoint_path)
    scores = compute_scores(softmax(predict_logits(network, test_pixels), axis=1), test_labels)
    checkpoint_path.unlink()
    return scores


def run_classifier(args, dataset, seed, n_images=2000, **options):
    """Fit an `ImageClassifier` on `n_images` images, and return the scores of `args.stage`."""
    pixels, labels = load_split(dataset, args.data, "train")
    permutation = np.random.default_rng(seed).permutation(len(labels))
    is_pretrained = args.stage == "finetune"
    training_indices = permutation[:n_images]
    validation_indices = permutation[-2000 if args.stage in SIZE_GRIDS else -6000 :]
    network_name = DEFAULT_NETWORK if is_pretrained else NETWORK_BY_DATASET[dataset]
    model = ImageClassifier(network_name, random_state=seed, **options)
    model.fit(pixels[training_indices], labels[training_indices])
    if args.stage == "small":
        test_pixels, test_labels = load_split(dataset, args.data, "test")
        return compute_scores(model.predict_proba(test_pixels), test_labels)
    probabilities = model.predict_proba(pixels[validation_indices])
    return compute_scores(probabilities, labels[validation_indices])


def generate_runs(stage, n_seeds, results_directory):
    """Yield (dataset, method, seed, options) for each run of `stage`."""
    if stage == "caffe":
        for dataset, seed in product(("cifar10", "mnist"), range(n_seeds or 3)):
            yield dataset, "Caffe's solver", seed, {}
    elif stage in SIZE_GRIDS:
        seeds = range(TUNING_SEED, TUNING_SEED + (n_seeds or 3))
        for seed, n_images, dataset, strength in product(seeds, *SIZE_GRIDS[stage]):
            options = {"strength": strength, "n_images": n_images}
            yield dataset, f"{n_images} images, λ {strength}", seed, options
    elif stage == "tune":
        seeds = range(TUNING_SEED, TUNING_SEED + (n_seeds or 1))
        for seed, dataset in product(seeds, NETWORK_BY_DATASET):
            for strength in STRENGTHS:
                yield dataset, f"λ {strength}", seed, {"strength": strength}
            for weight_decay in WEIGHT_DECAYS:
                options = {"strength": 0, "weight_decay": weight_decay}
                yield dataset, f"weight decay {weight_decay}", seed, options
    else:
        for seed, dataset in product(range(n_seeds or 5), NETWORK_BY_DATASET):
            yield dataset, "no penalty", seed, {"strength": 0}
            yield dataset, "default penalty", seed, {"strength": FULL_STRENGTH}
            yield dataset, "label smoothing 0.1", seed, {"strength": 0, "label_smoothing": 0.1}
            options = select_weight_decay_options(dataset, results_directory)
            yield dataset, "tuned weight decay", seed, options


def select_weight_decay_options(dataset, results_directory):
    """Return the classifier options with the lowest-error weight decay of the `tune` stage."""
    path = results_directory / "torch-tune.csv"
    rows = [row for row in read_results(path) if row["dataset"] == dataset]
    errors = {
        decay: [float(row["error"]) for row in rows if row["method"] == f"weight decay {decay}"]
        for decay in WEIGHT_DECAYS
    }
    if not all(errors.values()):
        raise SystemExit(f"{path} is incomplete for {dataset}. Run the `tune` stage first.")
    best_decay = min(errors, key=lambda decay: np.mean(errors[decay]))
    if best_decay == ImageClassifier().weight_decay:
        return {"strength": 0}  # The options of "no penalty", so that its stored runs are reused.
    return {"strength": 0, "weight_decay": best_decay}


def read_results(path):
    """Return the rows of a result file, or an empty list if it does not exist."""
    if not path.exists():
        return []
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def read_results_by_key(path):
    """Return the rows of a result file by `format_key`."""
    return {(row["dataset"], row["seed"], row["options"]): row for row in read_results(path)}


def format_key(run):
    """Return the dataset, seed and options of `run`, as the result file stores them."""
    dataset, _, seed, options = run
    return dataset, str(seed), " ".join(f"{name}={value}" for name, value in options.items())


def execute_run(args, run):
    """Return the result row of `run`."""
    torch.set_num_threads(1)
    dataset, method, seed, options = run
    run_experiment = run_caffe_recipe if args.stage == "caffe" else run_classifier
    start_time = time.process_time()
    row = run_experiment(args, dataset, seed, **options)
    row["cpu_seconds"] = round(time.process_time() - start_time)
    return row | {"dataset": dataset, "method": method, "seed": seed, "options": format_key(run)[2]}


def append_result(path, row):
    """Append `row` to a result file, writing the header if the file is new."""
    with path.open("a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, RESULT_COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def print_summary(rows):
    """Print one Markdown table per metric, with the mean and standard deviation over seeds."""
    datasets = list(dict.fromkeys(row["dataset"] for row in rows))
    for metric, scale, digits in (("error", 100, 2), ("log_loss", 1, 3)):
        print(f"\n| {metric} | {' | '.join(datasets)} | geometric mean |")
        print(f"|{'-|' * (len(datasets) + 2)}")
        for method in dict.fromkeys(row["method"] for row in rows):
            values_by_dataset = [
                [
                    scale * float(row[metric])
                    for row in rows
                    if (row["dataset"], row["method"]) == (dataset, method)
                ]
                for dataset in datasets
            ]
            cells = [
                f"{np.mean(values):.{digits}f}"
                + (f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else "")
                for values in values_by_dataset
            ]
            log_means = [np.log(np.mean(values)) for values in values_by_dataset]
            print(f"| {method} | {' | '.join(cells)} | {np.exp(np.mean(log_means)):.{digits}f} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=["caffe", "tune", "small", *SIZE_GRIDS])
    parser.add_argument(
        "--data", type=Path, required=True, help="directory of mnist/, fashion-mnist/ and cifar10/"
    )
    parser.add_argument(
        "--results", type=Path, default=RESULTS_DIRECTORY, help="directory for the CSV files"
    )
    parser.add_argument("--seeds", type=int, help="number of seeds")
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    args = parser.parse_args()

    path = args.results / f"torch-{args.stage}.csv"
    runs = list(generate_runs(args.stage, args.seeds, args.results))
    pending_runs = {
        format_key(run): run for run in runs if format_key(run) not in read_results_by_key(path)
    }
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as executor:
        for row in executor.map(partial(execute_run, args), pending_runs.values()):
            append_result(path, row)
    rows = read_results_by_key(path)
    print_summary([rows[format_key(run)] | {"method": run[1]} for run in runs])


if __name__ == "__main__":
    main()
