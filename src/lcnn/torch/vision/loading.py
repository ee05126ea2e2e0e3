"""Loading of images at a network's input size: into memory if they fit, and lazily otherwise."""

import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lcnn.torch.vision.datasets import ImageSource
from lcnn.torch.vision.image_io import (
    LazyImages,
    ResizedImages,
    UnreadableImageError,
    convert_to_pillow,
    extract_high_depth_values,
    hash_image,
    map_in_threads,
    read_image,
    read_longer_side,
)
from lcnn.torch.vision.pixel_range import PixelRange, estimate_pixel_range

# Above this total size, images are decoded and resized again for each batch.
MEMORY_LIMIT_BYTES = 2 * 2**30
FILES_PER_CHUNK = 128

# Called with the stage's name, the completed count and the total count.
type ProgressCallback = Callable[[str, int, int], None]


def _warn_unreadable(error: UnreadableImageError) -> None:
    warnings.warn(f"{error} The file is skipped.", stacklevel=3)


def load_images(
    source: ImageSource,
    size: int,
    n_channels: int = 3,
    progress: ProgressCallback | None = None,
    on_unreadable: Callable[[UnreadableImageError], None] = _warn_unreadable,
    pixel_range: PixelRange | None = None,
) -> tuple[ResizedImages, np.ndarray]:
    """Return the readable images of `source`, resized, and their indices in `source`.

    Every file is decoded now. An unreadable file is passed to `on_unreadable` and skipped.
    """
    if not _contains_only_paths(source):
        return resize_images(source, size, n_channels, pixel_range), np.arange(len(source))
    paths = [Path(path) for path in source]
    fits_in_memory = len(paths) * size * size * n_channels <= MEMORY_LIMIT_BYTES
    pixels = np.empty((len(paths) if fits_in_memory else 0, size, size, n_channels), np.uint8)
    readable_indices: list[int] = []
    hashes = []

    def try_read_image(path: Path) -> np.ndarray | UnreadableImageError:
        try:
            return read_image(path, size, n_channels, pixel_range)
        except UnreadableImageError as error:
            return error

    for start in range(0, len(paths), FILES_PER_CHUNK):
        if progress is not None:
            progress("Reading images", start, len(paths))
        chunk = paths[start : start + FILES_PER_CHUNK]
        for index, result in enumerate(map_in_threads(try_read_image, chunk), start):
            if isinstance(result, UnreadableImageError):
                on_unreadable(result)
                continue
            if fits_in_memory:
                pixels[len(readable_indices)] = result
            else:
                hashes.append(hash_image(result))
            readable_indices.append(index)
    indices = np.array(readable_indices, dtype=int)
    if fits_in_memory:
        return pixels[: len(indices)], indices
    readable_paths = [paths[index] for index in readable_indices]
    hash_array = np.array(hashes, np.uint64)
    return LazyImages(readable_paths, size, n_channels, hash_array, pixel_range), indices


def resize_images(
    source: ImageSource, size: int, n_channels: int, pixel_range: PixelRange | None = None
) -> ResizedImages:
    """Resize the images of `source`. Files are decoded on use, and raise then if unreadable."""
    if _contains_only_paths(source):
        return LazyImages([Path(path) for path in source], size, n_channels, None, pixel_range)
    if isinstance(source, np.ndarray) and source.dtype == np.uint8:
        pixels = source[..., None] if source.ndim == 3 else source
        if pixels.shape[1:] == (size, size, n_channels):
            return pixels
    images = LazyImages(list(source), size, n_channels, None, pixel_range)
    return images if math.prod(images.shape) > MEMORY_LIMIT_BYTES else images.decode_images()


def estimate_median_size(source: ImageSource) -> int:
    """Return the median of max(width, height) over a sample of the images of `source`."""
    sample = _sample_evenly(source, 100)
    if _contains_only_paths(sample):
        sizes = [size for path in sample if (size := read_longer_side(Path(path)))]
    else:
        sizes = [max(convert_to_pillow(image).size) for image in sample]
    return int(np.median(sizes or [0]))


def measure_pixel_range(source: ImageSource) -> PixelRange | None:
    """Return the range of a sample of the images with more than 8 bits per channel, or None."""
    arrays = map(extract_high_depth_values, _sample_evenly(source, 500))
    return estimate_pixel_range(array for array in arrays if array is not None)


def _sample_evenly(source: ImageSource, min_count: int) -> list[Any]:
    return [source[index] for index in range(0, len(source), max(1, len(source) // min_count))]


def _contains_only_paths(source: ImageSource) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in source)
