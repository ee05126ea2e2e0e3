import numpy as np
import pytest
import torch
from PIL import Image


@pytest.fixture(autouse=True)
def seed_torch():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def bar_images():
    """Noisy 16 x 16 RGB images of one bar, and their labels: 0 is horizontal and 1 is vertical."""
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 2
    pixels = rng.integers(0, 90, (120, 16, 16, 3), dtype=np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        offset = rng.integers(3, 11)
        (image.swapaxes(0, 1) if label else image)[offset : offset + 3] += 160
    return pixels, labels


@pytest.fixture
def image_directory(bar_images, tmp_path):
    """The first 60 `bar_images` as files of several sizes and formats, in class directories."""
    pixels, labels = bar_images
    directory = tmp_path / "photos"
    for index in range(60):
        path = directory / ("across", "down")[labels[index]] / f"{index:02}"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels[index]).resize((20 + index, 40))
        image.save(path.with_suffix((".png", ".JPG", ".webp")[index % 3]))
    return directory
