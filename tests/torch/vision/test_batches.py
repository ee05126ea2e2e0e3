from dataclasses import astuple

import numpy as np
import pytest
import torch

from lcnn.torch.device import create_device_context
from lcnn.torch.recipes import Recipe
from lcnn.torch.vision.batches import generate_batches

CPU_CONTEXT = create_device_context("cpu", "float32")


@pytest.mark.parametrize("batch_size", [4, 15])
def test_generate_batches_yields_each_image_once_per_epoch(batch_size):
    pixels, labels = np.zeros((10, 1, 1, 1), np.uint8), np.arange(10)
    recipe = Recipe(60 // batch_size, batch_size, 1)
    batches = generate_batches(pixels, labels, recipe, CPU_CONTEXT, 0)
    labels_by_epoch = torch.cat([batch.labels for batch in batches]).view(6, 10)
    assert (labels_by_epoch.sort(1).values == torch.arange(10)).all()
    assert len(labels_by_epoch.unique(dim=0)) == 6


@pytest.mark.parametrize("augmentation", ["crop", "crop-mirror"])
def test_generate_batches_flips_images_only_with_crop_mirror(augmentation):
    # Brightness increases from left to right.
    pixels = np.broadcast_to(np.arange(0, 160, 10, dtype=np.uint8)[:, None], (50, 16, 16, 1))
    recipe = Recipe(1, 50, 1, augmentation=augmentation)
    (batch,) = generate_batches(pixels, np.zeros(50), recipe, CPU_CONTEXT, 0)
    edge_differences = batch.pixels[:, 0, 0, -1] - batch.pixels[:, 0, 0, 0]
    assert ((edge_differences.abs() > 115) & (edge_differences.abs() <= 150)).all()
    assert len(edge_differences.unique()) > 40
    assert (edge_differences < 0).any() == (augmentation == "crop-mirror")


def test_device_resident_images_give_same_batches(bar_images, monkeypatch):
    def list_batches():
        recipe = Recipe(9, 50, 1, augmentation="crop-mirror")
        return list(map(astuple, generate_batches(*bar_images, recipe, CPU_CONTEXT, 2)))

    expected = list_batches()
    monkeypatch.setattr("lcnn.torch.vision.batches._should_keep_on_device", lambda *_: True)
    monkeypatch.setattr("lcnn.torch.vision.batches._STEPS_PER_TRANSFER", 3)
    torch.testing.assert_close(list_batches(), expected, atol=0, rtol=0)
