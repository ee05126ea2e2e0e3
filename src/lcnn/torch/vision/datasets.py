"""Labeled image datasets: a directory with one subdirectory per class, or a standard dataset."""

import gzip
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from lcnn.common.atomic_write import PathLike
from lcnn.torch.vision.image_io import LazyImages, is_image

_FASHION_MNIST_CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"
_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
STANDARD_DATASET_CLASSES = {
    "mnist": list("0123456789"),
    "fashion-mnist": _FASHION_MNIST_CLASSES.split(),
    "cifar10": _CIFAR10_CLASSES.split(),
}
_IDX_TRAIN_IMAGES_FILE = "train-images-idx3-ubyte.gz"
# These match directory names such as train, Training, train_set and seg_train.
_TRAIN_PATTERN, _TEST_PATTERN, _VALIDATION_PATTERN = (
    re.compile(rf"(.+[_-])?({names})([ _-]?(set|data|images))?", re.IGNORECASE)
    for names in ("train|training", "test|testing", "val|valid|validation")
)

# One array of images, or a sequence of paths, Pillow images or arrays.
type ImageSource = np.ndarray | Sequence[Any]
# Everything that the estimator accepts as X.
type ImageInput = PathLike | Image.Image | torch.Tensor | ImageSource | LazyImages
type Split = Literal["train", "test"]


@dataclass(frozen=True)
class LabeledImages:
    """Images at their original sizes, the label of each, and the files of their dataset."""

    source: ImageSource
    labels: np.ndarray
    files: Sequence[Path] = ()


def open_dataset(
    name: PathLike, data_dir: PathLike | None = None
) -> tuple[LabeledImages, LabeledImages | None]:
    """Return a dataset's training split, and its test split or None.

    `name` is one of:

    - a directory with one subdirectory per class;
    - a directory with `train` and `test` (or `val`) subdirectories of that form;
    - a directory with MNIST's four `.gz` files;
    - "mnist", "fashion-mnist" or "cifar10", which is read from `data_dir/NAME`, and downloaded
      there if it is missing.
    """
    directory = Path(name)
    dataset_name = _normalize_dataset_name(os.fspath(name))
    is_standard_name = dataset_name in STANDARD_DATASET_CLASSES
    if is_standard_name and (data_dir is not None or not directory.is_dir()):
        return _open_standard_dataset(dataset_name, Path(data_dir or _get_cache_directory()))
    if (directory / _IDX_TRAIN_IMAGES_FILE).exists():
        dataset_name = _normalize_dataset_name(directory.resolve().name)
        return _read_idx_dataset(directory, STANDARD_DATASET_CLASSES.get(dataset_name))
    if not directory.is_dir():
        raise FileNotFoundError(
            f"{name} is not a directory. Pass a directory with one subdirectory per class, "
            f"or one of {', '.join(STANDARD_DATASET_CLASSES)}."
        )
    directory = _skip_wrapper_directories(directory)
    train_directories, test_directories = _find_split_directories(directory)
    if not train_directories:
        return _scan_class_directories(directory), None
    if len(train_directories) > 1:
        raise ValueError(
            f"{train_directories[0]} and {train_directories[1]} are both named like a training "
            "split. Pass one of them."
        )
    training_set = _scan_class_directories(train_directories[0])
    # A competition's test directory has no class subdirectories, and therefore no labels.
    classes = set(training_set.labels)
    labeled_directories = [
        test_directory
        for test_directory in test_directories
        if classes & {child.name for child in _list_subdirectories(test_directory)}
    ]
    test_set = _scan_class_directories(labeled_directories[0]) if labeled_directories else None
    return training_set, test_set


def resolve_labeled_images(X: ImageInput, y: Any, split: Split) -> LabeledImages:
    """Pair the images `X` with `y`, or open the dataset `X` and return `split` if it has splits."""
    if isinstance(X, str | os.PathLike):
        if y is not None:
            raise ValueError(
                f"y must be None when X is a directory ({X}): its subdirectories name the classes."
            )
        training_set, test_set = open_dataset(X)
        if split == "train":
            return training_set
        if test_set is not None:
            return test_set
        if Path(X).is_dir() and _find_split_directories(_skip_wrapper_directories(Path(X)))[0]:
            raise ValueError(
                f"{X} has no test directory with the classes of its training directory. Pass a "
                "directory with one subdirectory per class."
            )
        return training_set
    if y is None:
        raise ValueError(
            "y is None. Pass the labels as y, or pass a directory with one subdirectory per class "
            "as X."
        )
    source, labels = resolve_image_source(X), np.asarray(y)
    if labels.shape != (len(source),):
        raise ValueError(
            f"y must contain one label for each of the {len(source)} images, got shape "
            f"{labels.shape}."
        )
    return LabeledImages(source, labels)


def resolve_image_source(X: ImageInput) -> ImageSource:
    """Convert a single image, a directory or any collection of images to an indexable source."""
    if isinstance(X, str | os.PathLike):
        return find_images(X) if Path(X).is_dir() else [X]
    if isinstance(X, Image.Image):
        return [X]
    if isinstance(X, LazyImages):
        return X.items
    if not isinstance(X, np.ndarray | torch.Tensor):
        return list(X)
    # A tensor may be channels-first.
    channel_counts = {X.shape[-1], len(X)} if isinstance(X, torch.Tensor) else {X.shape[-1]}
    if X.ndim == 2 or (X.ndim == 3 and channel_counts & {3, 4}):
        raise ValueError(
            f"X has shape {tuple(X.shape)}, which is the shape of a single image. Wrap it in a "
            "list, or pass an array of shape (n_images, height, width, channels)."
        )
    return X.numpy(force=True) if isinstance(X, torch.Tensor) else X


def find_images(folder: PathLike) -> list[Path]:
    """List the image files in a directory, recursively and in a deterministic order.

    Hidden files and files that are not images are skipped. Symbolic links are followed.

    Parameters
    ----------
    folder : str or path-like
        The directory to search.

    Returns
    -------
    list of pathlib.Path
        Each directory's files sorted by name, followed by those of its sorted subdirectories.

    Raises
    ------
    OSError
        If `folder` or one of its subdirectories cannot be listed.
    """
    image_paths, visited_directories = [], set()
    for parent, child_names, file_names in os.walk(folder, followlinks=True, onerror=_raise_error):
        if (real_path := os.path.realpath(parent)) in visited_directories:  # A symlink cycle.
            child_names.clear()
            continue
        visited_directories.add(real_path)
        child_names[:] = sorted(filter(_is_visible, child_names))
        paths = (Path(parent, name) for name in sorted(filter(_is_visible, file_names)))
        image_paths += [path for path in paths if _is_image_file(path)]
    return image_paths


def _find_split_directories(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the training directories, and the test and then validation directories.

    Both lists are empty if `directory` is not divided into splits.
    """
    train_directories, test_directories, validation_directories = (
        [
            _skip_wrapper_directories(child)
            for child in _list_subdirectories(directory)
            if pattern.fullmatch(child.name)
        ]
        for pattern in (_TRAIN_PATTERN, _TEST_PATTERN, _VALIDATION_PATTERN)
    )
    test_directories += validation_directories
    # Without a test directory, "train" is a class name like "bus" or "car".
    if not (train_directories and test_directories):
        return [], []
    return train_directories, test_directories


def _scan_class_directories(directory: Path) -> LabeledImages:
    paths_by_class = {child.name: find_images(child) for child in _list_subdirectories(directory)}
    if not any(paths_by_class.values()):
        raise ValueError(
            f"{directory} has no subdirectories with images. Put each class's images in a "
            f"subdirectory named after the class, such as {directory / 'cats'}."
        )
    if empty_classes := [name for name, paths in paths_by_class.items() if not paths]:
        warnings.warn(
            f"These subdirectories of {directory} contain no images: {', '.join(empty_classes)}.",
            stacklevel=3,
        )
    if unlabeled_paths := _list_top_level_images(directory):
        warnings.warn(
            f"Images outside the class subdirectories are skipped: {min(unlabeled_paths)} "
            f"({len(unlabeled_paths)} in total).",
            stacklevel=3,
        )
    source = [path for paths in paths_by_class.values() for path in paths]
    labels = [name for name, paths in paths_by_class.items() for _ in paths]
    return LabeledImages(source, np.array(labels), [*source, *unlabeled_paths])


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descend while the only subdirectory contains only directories, as in an extracted archive."""
    match _list_subdirectories(directory):
        case [child] if (
            _list_subdirectories(child)
            and not _list_top_level_images(child)
            and not child.is_symlink()
        ):
            return _skip_wrapper_directories(child)
    return directory


def _normalize_dataset_name(name: str) -> str:
    return name.lower().replace("_", "-").replace("cifar-10", "cifar10")


def _open_standard_dataset(
    name: str, data_directory: Path
) -> tuple[LabeledImages, LabeledImages | None]:
    directory = data_directory / name
    if _normalize_dataset_name(data_directory.name) == name and not directory.exists():
        directory = data_directory  # The caller passed the dataset's directory, not its parent.
    if (directory / "train").is_dir():
        return open_dataset(directory.absolute())
    if (directory / _IDX_TRAIN_IMAGES_FILE).exists():
        return _read_idx_dataset(directory, STANDARD_DATASET_CLASSES[name])
    return _download_dataset(name, directory)


def _download_dataset(name: str, directory: Path) -> tuple[LabeledImages, LabeledImages]:
    """Load a standard dataset with torchvision, which downloads it unless it is cached."""
    from filelock import FileLock
    from torchvision.datasets import CIFAR10, MNIST, FashionMNIST

    dataset_class = {"mnist": MNIST, "fashion-mnist": FashionMNIST, "cifar10": CIFAR10}[name]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # Under torchrun, all processes get here concurrently. stdout is reserved for results.
        with FileLock(directory / ".lock"), redirect_stdout(sys.stderr):
            splits = [
                dataset_class(directory, train=is_train, download=True)
                for is_train in (True, False)
            ]
    except (OSError, RuntimeError) as error:
        raise OSError(f"{name} is not in {directory}, and downloading failed: {error}") from error
    classes = np.array(STANDARD_DATASET_CLASSES[name])
    files = list(directory.rglob("*"))
    training_set, test_set = (
        LabeledImages(np.asarray(split.data), classes[np.asarray(split.targets)], files)
        for split in splits
    )
    return training_set, test_set


def _read_idx_dataset(
    directory: Path, classes: list[str] | None
) -> tuple[LabeledImages, LabeledImages]:
    def read_split(prefix: str) -> LabeledImages:
        images_path = directory / f"{prefix}-images-idx3-ubyte.gz"
        labels_path = directory / f"{prefix}-labels-idx1-ubyte.gz"
        class_indices = _read_idx_file(labels_path)
        labels = class_indices.astype(str) if classes is None else np.array(classes)[class_indices]
        return LabeledImages(_read_idx_file(images_path), labels, [images_path, labels_path])

    return read_split("train"), read_split("t10k")


def _read_idx_file(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (EOFError, IndexError, ValueError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is corrupt. Download it again.") from error


def _get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lcnn"


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_dir() and _is_visible(path.name))


def _list_top_level_images(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if _is_visible(path.name) and _is_image_file(path)]


def _is_image_file(path: Path) -> bool:
    # A dangling symlink is included, so that it is reported as unreadable.
    return (path.is_file() or not path.exists()) and is_image(path)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _raise_error(error: OSError) -> None:
    raise error
