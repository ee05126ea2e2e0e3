"""`lcnn images`: train an image classifier on a directory, predict with it and evaluate it."""

import json
import os
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from lcnn.cli.commands.evaluate import print_scores
from lcnn.cli.options import JsonOption, SeedOption
from lcnn.cli.paths import check_csv_output, check_output_path
from lcnn.cli.terminal import (
    format_file_size,
    print_stderr,
    print_table,
    require_torch,
    show_stage_progress,
)
from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_count, format_list

if TYPE_CHECKING:
    import numpy as np

    from lcnn.metrics.evaluation import Scores
    from lcnn.torch import ImageClassifier
    from lcnn.torch.vision.datasets import LabeledImages
    from lcnn.torch.vision.loading import ProgressCallback

app = Typer(help="Classify images. Requires the torch extra.", rich_markup_mode=None)

# Typer cannot resolve `type` statements.
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A model file written by `lcnn images fit`.")
]

_MAX_LISTED_CLASSES = 10


def _create_option(metavar: str, description: str, default_text: str) -> Any:
    """Create an option whose value is None if omitted, so that the library's default applies."""
    return Option(metavar=metavar, help=f"{description}  [default: {default_text}]")


@app.command("fit")
def fit_classifier(
    dataset: Annotated[
        str,
        Argument(
            metavar="DIRECTORY",
            help="A directory with one subdirectory per class, or mnist, fashion-mnist or cifar10.",
        ),
    ],
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    network: Annotated[
        str | None,
        _create_option(
            "NAME",
            "lenet, cifar10-quick, alexnet, vgg19, googlenet or a timm model.",
            "resnet18.a1_in1k",
        ),
    ] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Do not start from pretrained weights.")
    ] = False,
    strength: Annotated[
        float | None, _create_option("LAMBDA", "The penalty strength; 0 disables it.", "auto")
    ] = None,
    layers: Annotated[
        str | None, _create_option("[last|all]", "The linear layers to penalize.", "last")
    ] = None,
    size: Annotated[
        int | None, _create_option("PIXELS", "The side length to resize images to.", "automatic")
    ] = None,
    epochs: Annotated[int | None, _create_option("N", "The number of epochs.", "automatic")] = None,
    batch_size: Annotated[
        int | None, _create_option("N", "Images per step, summed over all processes.", "automatic")
    ] = None,
    learning_rate: Annotated[
        float | None, _create_option("RATE", "AdamW's peak learning rate.", "automatic")
    ] = None,
    augmentation: Annotated[
        str | None, _create_option("KIND", "none, crop or crop-mirror.", "crop")
    ] = None,
    precision: Annotated[
        str | None, _create_option("KIND", "auto, float32, bfloat16 or float16.", "auto")
    ] = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    data_dir: Annotated[
        Path | None,
        _create_option(
            "DIR", "The directory for mnist, fashion-mnist and cifar10.", "~/.cache/lcnn"
        ),
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Discard an interrupted run's checkpoint.")
    ] = False,
) -> None:
    """Train an image classifier and save it. Repeat the command to resume an interrupted run."""
    options = {
        "network": network,
        "pretrained": False if from_scratch else None,
        "strength": strength,
        "layers": layers,
        "size": size,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "augmentation": augmentation,
        "precision": precision,
    }
    with require_torch("images"):
        from lcnn.torch import ImageClassifier

        model = ImageClassifier(device=device, random_state=seed)
        model.set_params(**{name: value for name, value in options.items() if value is not None})
        _fit_and_save(model, dataset, data_dir, output_path, restart)


@app.command("predict")
def predict_classes(
    model_path: ModelArgument,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Image files, or directories of images.")
    ],
    output_path: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="The CSV file.  [default: standard output]"),
    ] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Report unreadable images and skip them.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Predict each image's class and probabilities, as CSV."""
    with require_torch("images"):
        model = _load_classifier(model_path, device)
        from lcnn.data.io.prediction_writer import open_prediction_writer

        image_paths = [image_path for path in paths for image_path in _expand_path(path)]
        check_csv_output(output_path, model_path, *image_paths)
        results = _predict_files(model, image_paths, skip_unreadable)
        with open_prediction_writer(output_path, list(model.classes_), ["path"]) as writer:
            for probabilities, chunk in results:
                path_cells = [os.fsencode(path).decode(errors="backslashreplace") for path in chunk]
                writer.write_rows(probabilities.argmax(1), probabilities, [path_cells])


@app.command("evaluate")
def evaluate_classifier(
    model_path: ModelArgument,
    directory: Annotated[
        Path, Argument(metavar="DIRECTORY", help="A directory with one subdirectory per class.")
    ],
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Score a model on labeled images."""
    with require_torch("images"):
        model = _load_classifier(model_path, device)
        from lcnn.torch.vision.datasets import resolve_labeled_images

        with show_stage_progress() as progress:
            test_set = resolve_labeled_images(directory, None, "test")
            scores = _compute_scores(model, test_set, progress)
    if scores.seen_share:
        print_stderr(f"{_describe_training_overlap(scores)}, so these scores are optimistic.")
    if as_json:
        print(json.dumps(asdict(scores), indent=2))
    else:
        print_scores(scores)


def _fit_and_save(
    model: ImageClassifier,
    dataset: str,
    data_directory: Path | None,
    output_path: Path,
    restart: bool,
) -> None:
    """Fit `model` on every rank. Only rank 0 writes files and prints."""
    from lcnn.api import save
    from lcnn.torch.device import is_rank_zero
    from lcnn.torch.vision.checkpoints import CheckpointMismatchError
    from lcnn.torch.vision.datasets import open_dataset

    is_main_process = is_rank_zero()
    checkpoint_path = Path(f"{output_path}.checkpoint")
    if not is_main_process:
        warnings.simplefilter("ignore")  # Rank 0 emits the same warnings.
    training_set, test_set = open_dataset(dataset, data_directory)
    if is_main_process:
        input_paths = [*training_set.files, *(test_set.files if test_set else ())]
        check_output_path(output_path, *input_paths)
        check_output_path(checkpoint_path, *input_paths)
        if restart:
            checkpoint_path.unlink(missing_ok=True)

    start_time = time.perf_counter()
    try:
        with show_stage_progress() as progress:
            model.fit(
                training_set.source,
                training_set.labels,
                checkpoint=checkpoint_path,
                progress=progress if is_main_process else None,
            )
    except CheckpointMismatchError as error:
        raise ValueError(f"{error} --restart deletes it.") from error
    except FloatingPointError as error:
        if is_main_process:
            checkpoint_path.unlink(missing_ok=True)
        raise ValueError(str(error)) from error
    if not is_main_process:
        return
    save(model, output_path)
    checkpoint_path.unlink(missing_ok=True)
    summary_rows = _summarize_fit(model, training_set, time.perf_counter() - start_time)
    if test_set is not None:
        summary_rows.append(("", _describe_test_accuracy(model, test_set)))
    summary_rows.append(("Saved", f"{output_path} ({format_file_size(output_path)})"))
    print_table(summary_rows, "<<")


def _load_classifier(path: Path, device: str) -> ImageClassifier:
    from lcnn.api import load

    model = load(path)  # First, so that a wrong path is reported before PyTorch's slow import.
    from lcnn.torch import ImageClassifier

    if not isinstance(model, ImageClassifier):
        raise ValueError(
            f"{path} is not an image model. For a tabular model, omit `images` from the command."
        )
    return model.set_params(device=device)


def _expand_path(path: Path) -> list[Path]:
    """Return the images below `path` if it is a directory, and otherwise `path` itself."""
    from lcnn.torch.vision.datasets import find_images

    if not path.is_dir():
        return [path]
    if image_paths := find_images(path):
        return image_paths
    raise ValueError(f"The directory {path} contains no images.")


def _predict_files(
    model: ImageClassifier, paths: list[Path], skip_unreadable: bool
) -> list[tuple[np.ndarray, list[Path]]]:
    """Return the probabilities and the readable paths of each chunk of `paths`."""
    from lcnn.torch.vision.loading import FILES_PER_CHUNK

    results, n_readable = [], 0
    with show_stage_progress() as progress:
        for start in range(0, len(paths), FILES_PER_CHUNK):
            if len(paths) > FILES_PER_CHUNK:
                progress("Predicting", start, len(paths))
            chunk = paths[start : start + FILES_PER_CHUNK]
            images, indices = model.load_readable_images(
                chunk, on_unreadable=lambda error: print_stderr(str(error))
            )
            n_readable += len(indices)
            # Once the command is bound to fail, files are read only to report the unreadable ones.
            if len(indices) and (skip_unreadable or n_readable == start + len(chunk)):
                results.append((model.predict_proba(images), [chunk[index] for index in indices]))
    if n_readable < len(paths) and not (skip_unreadable and n_readable):
        hint = " Use --skip-unreadable to predict the other images." if n_readable else ""
        raise ValueError(f"{format_count(len(paths) - n_readable, 'image')} cannot be read.{hint}")
    return results


def _compute_scores(
    model: ImageClassifier, dataset: LabeledImages, progress: ProgressCallback | None = None
) -> Scores:
    from lcnn.metrics.decision_rule import DecisionRule
    from lcnn.metrics.evaluation import score_probabilities
    from lcnn.metrics.training_overlap import TrainingOverlap
    from lcnn.tabular.inspection.labeled_data import get_class_indices

    images, labels = model.load_labeled_images(dataset.source, dataset.labels, progress=progress)
    try:
        true_labels = get_class_indices(model, labels, len(labels))
    except DataError as error:
        raise DataError(
            "No subdirectory with readable images is named after a class of the model: "
            f"{format_list(model.classes_.tolist())}."
        ) from error
    if unknown_classes := sorted(set(labels[true_labels < 0])):
        warnings.warn(
            "The model lacks these classes, so their images count as errors: "
            f"{', '.join(unknown_classes)}.",
            stacklevel=1,
        )
    seen_fraction = model.count_seen_images(images) / len(labels)
    overlap = TrainingOverlap(seen_fraction, is_unseen=not seen_fraction)
    probabilities = model.predict_proba(images)
    return score_probabilities(probabilities, model.classes_, true_labels, DecisionRule(), overlap)


def _describe_training_overlap(scores: Scores) -> str:
    return f"The model was fitted on {round(scores.seen_share * scores.rows):,} of these images"


def _summarize_fit(
    model: ImageClassifier, training_set: LabeledImages, elapsed_seconds: float
) -> list[tuple[str, str]]:
    listed_classes = model.classes_[:_MAX_LISTED_CLASSES]
    class_counts = ", ".join(
        f"{label} ({(training_set.labels == label).sum():,})" for label in listed_classes
    )
    if n_unlisted := len(model.classes_) - len(listed_classes):
        class_counts += f" and {n_unlisted:,} more"
    network = f"{model.network_name_} at {model.network_.size} pixels, λ = {model.strength_:g}"
    accuracy = "unknown: too few images for a validation split"
    if model.validation_accuracy_ is not None:
        accuracy = _format_accuracy(
            model.validation_accuracy_, model.n_validation_, "held-out image"
        )
    n_epochs = int(model.history_[-1]["epoch"])
    return [
        ("Classes", class_counts),
        ("Network", network),
        ("Trained", f"{format_count(n_epochs, 'epoch')} in {elapsed_seconds:,.0f} s"),
        ("Accuracy", accuracy),
    ]


def _describe_test_accuracy(model: ImageClassifier, test_set: LabeledImages) -> str:
    try:
        scores = _compute_scores(model, test_set)
    except DataError as error:  # The model is already saved, so the command still succeeds.
        return f"unknown on the test images. {error}"
    accuracy = _format_accuracy(scores.accuracy, scores.rows, "test image")
    return f"{accuracy}. {_describe_training_overlap(scores)}" if scores.seen_share else accuracy


def _format_accuracy(accuracy: float, n_images: int, noun: str) -> str:
    from lcnn.theory.certificate import compute_proportion_interval

    lower, upper = compute_proportion_interval(round(accuracy * n_images), n_images)
    interval = f"95% interval: {lower:.1%} to {upper:.1%}"
    return f"{accuracy:.1%} on {format_count(n_images, noun)} ({interval})"
