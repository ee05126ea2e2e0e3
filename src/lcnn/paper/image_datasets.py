"""Loading of the image datasets, from the `--data` directories or else by download."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcnn.paper.datasets import find_path
from lcnn.paper.runner.config import UNLIMITED
from lcnn.paper.runner.result_store import DatasetNotFoundError, ResultStore
from lcnn.paper.splits import make_stratified_permutation

# Each dataset's image size in pixels and its number of channels.
IMAGE_SHAPES = {"mnist": (28, 1), "cifar10": (32, 3)}


class ImageSubset(NamedTuple):
    """Shuffled uint8 images of shape (n, size, size, channels), possibly read lazily.

    Labels are 0-based.
    """

    pixels: Any
    labels: np.ndarray

    def slice_rows(self, start: int, stop: int = UNLIMITED) -> ImageSubset:
        """Return the images from index `start` to `stop`, exclusive."""
        indices = np.arange(start, min(stop, len(self.labels)))
        return ImageSubset(self.pixels[indices], self.labels[indices])

    def split_validation(self) -> tuple[ImageSubset, ImageSubset]:
        """Return 90% of the images for training and 10% for validation."""
        n_validation = max(1, len(self.labels) // 10)
        return self.slice_rows(n_validation), self.slice_rows(0, n_validation)


@dataclass(frozen=True)
class ImageDataset:
    """The training and test images of a dataset."""

    train: ImageSubset
    test: ImageSubset
    n_classes: int

    def iter_checksum_arrays(self) -> Iterator[np.ndarray]:
        """Yield the arrays that identify the dataset's contents."""
        from lcnn.torch.vision.image_io import hash_images

        for pixels, labels in (self.train, self.test):
            yield from (hash_images(pixels), labels)


def load_verified_images(store: ResultStore, name: str, max_images: int) -> ImageDataset | None:
    """Return MNIST or CIFAR-10 after `store` verifies its checksum, or None if it is missing."""
    return store.load_dataset(name, partial(load_named_images, store, name, max_images))


def load_named_images(
    store: ResultStore, name: str, max_images: int, shape: tuple[int, int] | None = None
) -> ImageDataset:
    """Load MNIST or CIFAR-10 from `vision/NAME` or `NAME`, or without `--data` download it."""
    from lcnn.torch.vision.datasets import open_dataset

    relative_paths = (
        f"{parent}/{name}/{entry}"
        for parent in ("vision", ".")
        for entry in ("train", "train-images-idx3-ubyte.gz")
    )
    train_path = find_path(store.data_directories, *relative_paths)
    if store.data_directories and train_path is None:
        raise DatasetNotFoundError(f"--data has no vision/{name}. Omit --data to download it.")
    try:
        partitions = open_dataset(name, train_path and train_path.parents[1])
    except OSError as error:
        if train_path:
            raise
        raise DatasetNotFoundError(
            f"{str(error).rstrip('.')}. Pass a --data directory that contains vision/{name}."
        ) from error
    return _decode_images(store, partitions, shape or IMAGE_SHAPES[name], max_images)


def load_image_directory(
    store: ResultStore, directory: Path, image_size: int, max_images: int
) -> ImageDataset:
    """Load RGB images from the train/ and the val/ or test/ subdirectories of `directory`."""
    from lcnn.torch.vision.datasets import open_dataset

    return _decode_images(store, open_dataset(directory.absolute()), (image_size, 3), max_images)


def _decode_images(
    store: ResultStore, partitions: Any, shape: tuple[int, int], max_images: int
) -> ImageDataset:
    from lcnn.torch.vision.loading import load_images

    if partitions[1] is None:
        raise ValueError(
            "The images have no held-out partition. Add val/ or test/ next to train/, with one "
            "subdirectory per class."
        )
    classes = np.unique(partitions[0].labels)
    if len(classes) < 2:
        raise ValueError(
            f"The training images must have two or more classes; got {classes.tolist()}."
        )
    subsets = []
    for partition in partitions:
        if unknown_classes := sorted(set(partition.labels.tolist()) - set(classes.tolist())):
            raise ValueError(
                f"The test images have classes with no training images: {unknown_classes[:5]}."
            )
        labels = classes.searchsorted(partition.labels).astype(np.int64)
        indices = make_stratified_permutation(labels, 0)[:max_images]
        if isinstance(partition.source, np.ndarray):
            source: Any = partition.source[indices]
        else:
            source = [partition.source[index] for index in indices]
        pixels, readable_indices = load_images(source, *shape, store.report_progress)
        subsets.append(ImageSubset(pixels, labels[indices][readable_indices]))
    train, test = subsets
    return ImageDataset(train, test, len(classes))
