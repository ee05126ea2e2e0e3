"""Decoding of image files, Pillow images and arrays to square uint8 arrays."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps

from lcnn.torch.vision.pixel_range import PixelRange, read_high_depth_values, scale_to_uint8

# pillow-heif is optional because its wheels are licensed under the GPL.
if find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()

# Raster formats only: Pillow would also open PostScript, by running Ghostscript on it.
IMAGE_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_EXTENSIONS = "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png ppm tif tiff webp"
IMAGE_SUFFIXES = frozenset(f".{extension}" for extension in _EXTENSIONS.split())
CHANNEL_COUNTS = (1, 3, 4)
# Resampling can move the values of a float image slightly outside their range.
_RANGE_TOLERANCE = 0.1

type ResizedImages = np.ndarray | LazyImages


class UnreadableImageError(ValueError):
    """A file is missing, is corrupt or is not an image."""


@dataclass(frozen=True)
class LazyImages:
    """A proxy for a uint8 array of shape (n_images, size, size, n_channels), decoded on demand.

    Attributes
    ----------
    items : sequence
        Paths, Pillow images or arrays, at their original sizes.
    size, n_channels : int
        The side length and the channel count of each decoded image.
    cached_hashes : ndarray of shape (n_images,), optional
        The result of `hash_images`, if it is already known.
    pixel_range : tuple of (float, float), optional
        The black and white levels of images with more than 8 bits per channel.
    """

    items: Sequence[Any]
    size: int
    n_channels: int = 3
    cached_hashes: np.ndarray | None = None
    pixel_range: PixelRange | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, indices: np.ndarray) -> Self:
        hashes = None if self.cached_hashes is None else self.cached_hashes[indices]
        return replace(self, items=[self.items[index] for index in indices], cached_hashes=hashes)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the decoded array."""
        return len(self), self.size, self.size, self.n_channels

    def decode_images(self) -> np.ndarray:
        """Decode every item into one array."""
        pixels = np.empty(self.shape, np.uint8)

        def store_image(index: int) -> None:
            pixels[index] = self.decode_item(self.items[index])

        map_in_threads(store_image, range(len(self)))
        return pixels

    def decode_item(self, item: Any) -> np.ndarray:
        """Decode an element of `items` to shape (size, size, n_channels)."""
        if isinstance(item, Path):
            return read_image(item, self.size, self.n_channels, self.pixel_range)
        image = convert_to_pillow(item, self.pixel_range)
        return resize_to_square(image, self.size, self.n_channels, self.pixel_range)


def read_image(
    path: Path, size: int, n_channels: int = 3, pixel_range: PixelRange | None = None
) -> np.ndarray:
    """Decode the file at `path` to a uint8 array of shape (size, size, n_channels)."""
    try:
        with _open_image(path) as image:
            # A large JPEG then decodes at as little as 1/8 scale, which is several times faster.
            image.draft(None, (3 * size // 2,) * 2)
            return resize_to_square(image, size, n_channels, pixel_range)
    except Exception as error:  # Decoders raise many exception types, including SyntaxError.
        reason = getattr(error, "strerror", None) or str(error)
        if isinstance(error, Image.UnidentifiedImageError):
            reason = "the file is corrupt or is not an image"
            if path.suffix.lower() in (".heic", ".heif") and "HEIF" not in Image.OPEN:
                reason = "HEIC requires `pip install pillow-heif`"
        raise UnreadableImageError(f"Cannot read {path}: {reason}.") from error


def resize_to_square(
    image: Image.Image, size: int, n_channels: int, pixel_range: PixelRange | None = None
) -> np.ndarray:
    """Apply the EXIF orientation, composite onto white, and resize to a square without cropping."""
    # `convert` would clip these values at 255. Without a range, 16-bit color keeps its high byte.
    needs_scaling = pixel_range is not None or image.mode not in ("RGB", "RGBA")
    values = read_high_depth_values(image) if needs_scaling else None
    if values is None:
        image = ImageOps.exif_transpose(image)
    else:
        image = Image.fromarray(scale_to_uint8(values, pixel_range))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if n_channels == 1:
        image = image.convert("L")
    resized_image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0)
    return np.asarray(resized_image).reshape(size, size, n_channels)


def convert_to_pillow(image: Any, pixel_range: PixelRange | None = None) -> Image.Image:
    """Convert an array or tensor with its channel axis last, first or absent to a Pillow image."""
    if isinstance(image, Image.Image):
        return image
    array = _convert_to_channels_last(image)
    is_16_bit = array.dtype == np.uint16
    return Image.fromarray(
        scale_to_uint8(array, pixel_range) if is_16_bit else _convert_to_uint8(array)
    )


def extract_high_depth_values(item: Any) -> np.ndarray | None:
    """Return the values of a path, Pillow image or array that a `PixelRange` applies to, if any."""
    if isinstance(item, str | os.PathLike):
        try:
            with _open_image(Path(item)) as image:
                return read_high_depth_values(image)
        except Exception:  # `read_image` reports the file.
            return None
    if isinstance(item, Image.Image):
        return read_high_depth_values(item)
    array = _convert_to_channels_last(item)
    return array if array.dtype == np.uint16 else None


def is_image(path: Path) -> bool:
    """Check the suffix first, so that a corrupt image is reported later, and then the header."""
    return path.suffix.lower() in IMAGE_SUFFIXES or read_longer_side(path) is not None


def read_longer_side(path: Path) -> int | None:
    """Return max(width, height) from the file's header, or None without a valid image header."""
    try:
        with _open_image(path) as image:
            return max(image.size)
    except Exception:
        return None


def hash_images(images: ResizedImages) -> np.ndarray:
    """Return the uint64 hash of each image's pixels."""
    if isinstance(images, np.ndarray):
        return np.array([hash_image(image) for image in images], dtype=np.uint64)
    if images.cached_hashes is not None:
        return images.cached_hashes
    hashes = map_in_threads(lambda item: hash_image(images.decode_item(item)), images.items)
    return np.array(hashes, np.uint64)


def hash_image(pixels: np.ndarray) -> int:
    """Return the first 64 bits of the SHA-256 digest of `pixels`."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to each of `items`, with one thread per core available to this process."""
    # torchrun limits PyTorch to one thread, although each process may use 1/n of the cores.
    n_local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 0))
    n_threads = (os.cpu_count() or 1) // n_local_ranks if n_local_ranks else torch.get_num_threads()
    if n_threads <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as executor:
        return list(executor.map(function, items))


def _convert_to_channels_last(image: Any) -> np.ndarray:
    """Return shape (height, width), or (height, width, channels) with 3 or 4 channels."""
    array = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    if array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS and len(array) in CHANNEL_COUNTS:
        array = np.moveaxis(array, 0, 2)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS)
    if array.dtype.kind not in "biuf" or not has_image_shape or not array.size:
        raise ValueError(
            "X must contain either only paths, or Pillow images and numeric arrays of shape "
            f"(height, width) or (height, width, channels); got dtype {array.dtype} and shape "
            f"{array.shape}."
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def _convert_to_uint8(array: np.ndarray) -> np.ndarray:
    """Scale by dtype, as scikit-image does: a scale inferred from values would vary by image."""
    if array.dtype == np.uint8:
        return array
    white_level = 1 if array.dtype.kind in "bf" else 255
    minimum, maximum = float(array.min()), float(array.max())
    if not -_RANGE_TOLERANCE < minimum <= maximum < white_level + _RANGE_TOLERANCE:
        raise ValueError(
            f"Pixel values of dtype {array.dtype} must be in the range 0 to {white_level}, got "
            f"{minimum:g} to {maximum:g}. Pass floats from 0 to 1 or integers from 0 to 255, "
            "without standardizing them."
        )
    return (array * np.float32(255 / white_level)).clip(0, 255).round().astype(np.uint8)


def _open_image(path: Path) -> Image.Image:
    Image.init()
    return Image.open(path, formats=[name for name in IMAGE_FORMATS if name in Image.OPEN])
