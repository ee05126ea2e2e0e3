from functools import partial

import numpy as np
import pytest
from PIL import ExifTags, Image

from lcnn.torch.vision.image_io import UnreadableImageError, read_image

# White on the left and dark on the right, with a gray top-left corner to expose any rotation.
PIXELS = np.full((32, 32), 40, np.uint8)
PIXELS[:, :16], PIXELS[:16, :16] = 255, 128


def write_with_exif_rotation(path, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path, image_format, exif=exif.tobytes(), quality=95)


def write_with_alpha(path, mode):
    # The transparent pixels store black, and must decode as white.
    channels = np.dstack([np.where(PIXELS == 255, 0, PIXELS), 255 * (PIXELS != 255)])
    Image.fromarray(channels.astype(np.uint8)).convert(mode).save(path, "PNG")


def write_with_transparent_palette(path):
    Image.fromarray(PIXELS * (PIXELS != 255)).convert("P").save(path, "GIF", transparency=0)


WRITERS = {
    "gray": lambda path: Image.fromarray(PIXELS).save(path, "PNG"),
    "large": lambda path: Image.fromarray(PIXELS.repeat(40, 0).repeat(25, 1)).save(path, "JPEG"),
    "cmyk": lambda path: Image.fromarray(PIXELS).convert("CMYK").save(path, "JPEG", quality=95),
    "16-bit": lambda path: Image.fromarray(PIXELS.astype(np.uint16) * 257).save(path, "PNG"),
    "float": lambda path: Image.fromarray(PIXELS / np.float32(255)).save(path, "TIFF"),
    "heic": lambda path: Image.fromarray(PIXELS).convert("RGB").save(path, "HEIF", quality=95),
    "heic-exif": partial(write_with_exif_rotation, image_format="HEIF"),
    "exif": partial(write_with_exif_rotation, image_format="JPEG"),
    "rgba": partial(write_with_alpha, mode="RGBA"),
    "gray-alpha": partial(write_with_alpha, mode="LA"),
    "palette": write_with_transparent_palette,
}


@pytest.mark.parametrize("encoding", WRITERS)
@pytest.mark.parametrize("n_channels", [1, 3])
def test_read_image_decodes_every_encoding_to_same_pixels(encoding, n_channels, tmp_path):
    WRITERS[encoding](path := tmp_path / "image")
    pixels = read_image(path, 32, n_channels)
    assert pixels.shape == (32, 32, n_channels)
    assert np.abs(pixels.astype(int) - PIXELS[..., None]).mean() < 2


def test_read_image_without_heic_decoder_gives_install_hint(tmp_path, monkeypatch):
    WRITERS["heic"](path := tmp_path / "phone.HEIC")
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(UnreadableImageError, match="pip install pillow-heif"):
        read_image(path, 32)
