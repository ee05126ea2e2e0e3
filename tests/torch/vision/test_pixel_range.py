import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import lcnn
from lcnn.torch import ImageClassifier
from lcnn.torch.vision.loading import load_images, measure_pixel_range


def write_png(path, values):
    """Write 16-bit gray or RGB `values`. Pillow cannot write the latter."""

    def create_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2 * (values.ndim == 3), 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(create_chunk, chunks)))


def write_tiff(path, values):
    Image.fromarray(values).save(path, "TIFF")


@pytest.mark.parametrize(
    ("write_image", "dtype", "n_channels", "black", "white"),
    [
        (write_png, np.uint16, 1, 0, 1023),
        (write_png, np.uint16, 3, 0, 4095),
        (write_png, np.uint16, 3, 0, 65535),
        (write_png, np.uint16, 1, 31000, 32000),
        (write_tiff, np.int32, 1, -1000, 3000),
        (write_tiff, np.float32, 1, 0, 1 / 64),
        (write_tiff, np.float32, 1, 0, 255),
        (None, np.uint16, 3, 0, 1023),
    ],
)
def test_high_depth_images_load_like_8_bit_copies(
    tmp_path, write_image, dtype, n_channels, black, white
):
    expected = np.random.default_rng(0).integers(0, 256, (4, 32, 32, n_channels))
    expected[0] //= 200  # A scale per image would brighten this one.
    source = list((black + expected.squeeze() * (white - black) / 255).astype(dtype))
    if write_image is not None:
        for index, values in enumerate(source):
            source[index] = tmp_path / f"{index}.png"
            write_image(source[index], values)
    pixels, _ = load_images(source, 32, n_channels, pixel_range=measure_pixel_range(source))
    np.testing.assert_array_equal(pixels, expected)


def test_pixel_range_ignores_hot_pixel_but_not_sparse_signal():
    noisy_images = np.random.default_rng(0).integers(0, 1000, (20, 32, 32), np.uint16)
    sparse_images = np.zeros_like(noisy_images)
    noisy_images[3, 0, 0], sparse_images[3, 0, 0] = 65535, 4000
    assert measure_pixel_range(noisy_images) == (0, 1023)
    assert measure_pixel_range(sparse_images) == (0, 4095)
    assert measure_pixel_range(noisy_images.astype(np.uint8)) is None


def test_model_stores_pixel_range_of_training_images(bar_images, tmp_path):
    pixels, labels = bar_images[0][:60, ..., 0], bar_images[1][:60]
    paths = [tmp_path / f"{index}.png" for index in range(60)]
    for path, image in zip(paths, pixels, strict=True):
        write_png(path, np.rint(image * (1023 / 255)))
    model = ImageClassifier("lenet", epochs=3, batch_size=16).fit(paths, labels)
    lcnn.save(model, tmp_path / "m.lcnn")
    loaded_model = lcnn.load(tmp_path / "m.lcnn")
    assert loaded_model.pixel_range_ == (0, 1023)
    assert loaded_model.score(paths, labels) > 0.9
    expected = model.predict_proba(pixels)
    np.testing.assert_allclose(loaded_model.predict_proba(paths), expected, atol=1e-4)
