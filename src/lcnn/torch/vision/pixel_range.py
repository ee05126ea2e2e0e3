"""Scaling of images with more than 8 bits per channel, on one range for a whole dataset."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

# The pixel values that become black and white.
type PixelRange = tuple[float, float]

# The range ignores this fraction of values at each end, such as a sensor's hot pixels, but only
# where they are further from the other values than `_OUTLIER_DISTANCE` times those values' spread.
_OUTLIER_FRACTION = 0.001
_OUTLIER_DISTANCE = 3
_VALUES_PER_IMAGE = 4096
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_high_depth_values(image: Image.Image) -> np.ndarray | None:
    """Return the upright values of `image`, or None if it has at most 8 bits per channel."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(ImageOps.exif_transpose(image))
    tiles = getattr(image, "tile", None)
    if not tiles or not _get_raw_mode(tiles[0]).startswith(("RGB;16", "RGBA;16")):
        return None
    if image.format not in ("PNG", "TIFF") or not (path := getattr(image, "filename", None)):
        return None
    # Pillow keeps only the high byte of 16-bit color. The opposite byte order gives the low byte.
    with Image.open(path) as low_image, Image.open(path) as high_image:
        low_image.tile = [_swap_byte_order(tile) for tile in low_image.tile]
        low_bytes, high_bytes = (
            np.asarray(ImageOps.exif_transpose(part), np.uint16) for part in (low_image, high_image)
        )
    return high_bytes << 8 | low_bytes


def estimate_pixel_range(images: Iterable[np.ndarray]) -> PixelRange | None:
    """Return one range for the values of all `images`, or None if they have no two values."""
    rng, samples, minimum, maximum = np.random.default_rng(0), [], math.inf, -math.inf
    for image in images:
        values = image[..., :3] if image.ndim == 3 else image  # Without the alpha channel.
        values = values[np.isfinite(values)]
        if values.size:
            minimum, maximum = min(minimum, float(values.min())), max(maximum, float(values.max()))
            samples.append(rng.choice(values, _VALUES_PER_IMAGE).astype(np.float64))
    if not minimum < maximum:
        return None
    low, high = np.quantile(np.concatenate(samples), [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
    if margin := _OUTLIER_DISTANCE * (high - low):
        minimum = minimum if minimum >= low - margin else float(low)
        maximum = maximum if maximum <= high + margin else float(high)
    if not 0 <= minimum <= maximum / 2:
        return minimum, maximum
    # The range of the smallest sufficient bit depth, so that an 8-bit copy has the same pixels.
    if maximum <= 1:
        return 0.0, 2.0 ** math.ceil(math.log2(maximum))
    return 0.0, 2.0 ** math.ceil(math.log2(maximum + 1)) - 1


def scale_to_uint8(values: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Map `pixel_range` to 0-255. None selects the standard range of the dtype of `values`."""
    floats = np.nan_to_num(values.astype(np.float32))
    black, white = pixel_range or (0, _infer_white_level(values.dtype, floats))
    scaled = (floats - black) * (255 / (white - black))
    if values.shape[2:] == (4,):  # Alpha always spans the 16 bits.
        scaled[..., 3] = floats[..., 3] * (255 / 65535)
    return scaled.clip(0, 255).round().astype(np.uint8)


def _infer_white_level(dtype: np.dtype, values: np.ndarray) -> float:
    """Return the smallest standard maximum that covers `values`. 32-bit files store no range."""
    if dtype.itemsize == 2:
        return 65535
    levels = (1, 255, 65535) if dtype.kind == "f" else (255, 65535)
    return next((level for level in levels if values.max() <= level), float(values.max()))


def _get_raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swap_byte_order(tile: Any) -> Any:
    raw_mode = _get_raw_mode(tile)
    raw_mode = raw_mode[:-1] + _OPPOSITE_BYTE_ORDERS[raw_mode[-1]]
    return tile._replace(
        args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
    )
