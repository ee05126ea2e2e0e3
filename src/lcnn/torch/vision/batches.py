"""Training batches. Each depends only on the seed and the step, so a run can resume at any step."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lcnn.torch.device import DeviceContext
from lcnn.torch.recipes import Recipe
from lcnn.torch.vision.image_io import ResizedImages

# A random crop keeps at least this fraction of the image's width and of its height.
MIN_CROP_FRACTION = 0.8
# Images are kept on the GPU if they take at most this fraction of its free memory.
_MAX_RESIDENT_FRACTION = 0.1
_STEPS_PER_TRANSFER = 256


@dataclass
class Batch:
    """One process's shard of a training batch."""

    pixels: Tensor
    labels: Tensor
    loss_weight: float  # Corrects the mean over processes when their shards differ in size.
    dropout_seed: int


def generate_batches(
    images: ResizedImages,
    labels: np.ndarray,
    recipe: Recipe,
    device_context: DeviceContext,
    first_step: int,
) -> Iterator[Batch]:
    """Yield this process's shard of each batch, from `first_step` to `recipe.n_steps`."""
    batch_size, device = recipe.batch_size, device_context.device
    shard = np.array_split(np.arange(batch_size), device_context.n_ranks)[device_context.rank]
    loss_weight = len(shard) * device_context.n_ranks / batch_size
    index_batches = (
        indices[shard] for indices in _generate_batch_indices(len(images), recipe, first_step)
    )
    samples = _select_samples(images, labels, index_batches, device)
    # Each copy to a GPU waits for the queued kernels, so the crops of many steps share one.
    for steps in batched(range(first_step, recipe.n_steps), _STEPS_PER_TRANSFER, strict=False):
        generators = [np.random.default_rng([recipe.seed, 1, step]) for step in steps]
        transforms = None
        if recipe.augmentation != "none":
            mirror = recipe.augmentation == "crop-mirror"
            crops = np.stack([_sample_crops(rng, batch_size, mirror)[shard] for rng in generators])
            transforms = torch.tensor(crops, dtype=torch.float32, device=device)
        for offset, rng in enumerate(generators):
            pixels, targets = next(samples)
            if transforms is not None:
                pixels = _apply_crops(pixels, transforms[offset])
            dropout_seed = int(rng.integers(2**62)) + device_context.rank
            yield Batch(pixels, targets, loss_weight, dropout_seed)


def prefetch_images(
    images: ResizedImages, index_batches: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each of `index_batches` with its pixels, decoding the next batch in the background."""
    if isinstance(images, np.ndarray):
        yield from ((indices, images[indices]) for indices in index_batches)
        return
    with ThreadPoolExecutor(1) as executor:
        pending = None
        for indices in index_batches:
            ready, pending = pending, (indices, executor.submit(images[indices].decode_images))
            if ready is not None:
                yield ready[0], ready[1].result()
        if pending is not None:
            yield pending[0], pending[1].result()


def convert_to_network_input(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Convert uint8 (batch, height, width, channels) to float (batch, channels, height, width)."""
    return torch.from_numpy(pixels).to(device).float().permute(0, 3, 1, 2)


def _select_samples(
    images: ResizedImages,
    labels: np.ndarray,
    index_batches: Iterable[np.ndarray],
    device: torch.device,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the network input and the labels of each of `index_batches`, on `device`."""
    if not (isinstance(images, np.ndarray) and _should_keep_on_device(images, device)):
        for indices, pixels in prefetch_images(images, index_batches):
            targets = torch.as_tensor(labels[indices], dtype=torch.int64, device=device)
            yield convert_to_network_input(pixels, device), targets
        return
    all_pixels = torch.tensor(np.ascontiguousarray(images), device=device)
    all_targets = torch.tensor(labels.astype(np.int64), device=device)
    for chunk in batched(index_batches, _STEPS_PER_TRANSFER, strict=False):
        index_matrix = torch.tensor(np.stack(chunk), device=device)
        for index_row, targets in zip(index_matrix, all_targets[index_matrix], strict=True):
            yield all_pixels.index_select(0, index_row).float().permute(0, 3, 1, 2), targets


def _should_keep_on_device(images: np.ndarray, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return images.nbytes <= _MAX_RESIDENT_FRACTION * free_bytes


def _generate_batch_indices(n_images: int, recipe: Recipe, first_step: int) -> Iterator[np.ndarray]:
    """Yield each step's image indices. A batch may span epochs, so that every batch is full."""
    epoch, offset = divmod(first_step * recipe.batch_size, n_images)
    queue = _shuffle_indices(n_images, recipe.seed, epoch)[offset:]
    for _ in range(first_step, recipe.n_steps):
        while len(queue) < recipe.batch_size:
            epoch += 1
            queue = np.concatenate([queue, _shuffle_indices(n_images, recipe.seed, epoch)])
        yield queue[: recipe.batch_size]
        queue = queue[recipe.batch_size :]


def _shuffle_indices(n_images: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(n_images)


def _sample_crops(rng: np.random.Generator, n_images: int, mirror: bool) -> np.ndarray:
    """Return affine transforms of shape (n_images, 2, 3) from output to input coordinates."""
    scales = np.exp(rng.uniform(math.log(MIN_CROP_FRACTION), 0, (n_images, 2)))
    transforms = np.zeros((n_images, 2, 3))
    transforms[:, [0, 1], [0, 1]] = scales
    transforms[:, :, 2] = (1 - scales) * rng.uniform(-1, 1, (n_images, 2))
    if mirror:
        transforms[:, 0, 0] *= rng.choice([-1, 1], n_images)
    return transforms


def _apply_crops(pixels: Tensor, transforms: Tensor) -> Tensor:
    # torchvision's transforms would apply the same crop to the whole batch.
    grid = functional.affine_grid(transforms, list(pixels.shape), align_corners=False)
    limit = 1 - 1 / pixels.shape[-1]  # The same as padding_mode="border", which MPS lacks.
    crops = functional.grid_sample(pixels, grid.clamp_(-limit, limit), align_corners=False)
    return crops.to(memory_format=torch.channels_last)
