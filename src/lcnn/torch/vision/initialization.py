"""Data-dependent initialization of an image network. Both functions modify it in place."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lcnn.torch.networks import ImageNetwork
from lcnn.torch.training import predict_logits
from lcnn.torch.vision.batches import prefetch_images
from lcnn.torch.vision.image_io import ResizedImages

SAMPLE_SIZE = 2000
# The variance of the Gaussian prior on the head's weights, for features of mean squared norm 1.
HEAD_PRIOR_VARIANCE = 30.0
# L-BFGS waits for a GPU hundreds of times per iteration, so a CPU is faster up to this many
# multiplications per forward pass.
_MAX_CPU_MULTIPLICATIONS = 2**26


def standardize_network_(network: ImageNetwork, images: ResizedImages) -> None:
    """Standardize the network's input on `images`, and apply PyTorch's default initialization.

    Caffe's input scale and initial weights suit only Caffe's solvers and datasets.
    """
    sample_indices = np.arange(0, len(images), max(1, len(images) // SAMPLE_SIZE))
    _, sample = next(prefetch_images(images, [sample_indices]))
    network.mean[:] = torch.tensor(sample.mean((0, 1, 2)))[:, None, None]
    network.scale.fill_(1 / max(float(sample.std()), 1.0))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.reset_parameters()


def fit_head_(
    network: ImageNetwork, images: ResizedImages, labels: np.ndarray, strength: float
) -> None:
    """Fit the last layer to the pretrained features of a stratified sample of `images`.

    The first gradients of a randomly initialized head would degrade the pretrained features more
    than a small dataset can restore. A head that is not a single linear layer is left unchanged.
    """
    head = network.get_linear_head()
    if head is None:
        return
    sample_indices = _select_stratified_sample(labels, max(SAMPLE_SIZE, 10 * head.out_features))
    head_inputs: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0].clone())):
        predict_logits(network, images[sample_indices])
    expected_shape = (len(sample_indices), head.in_features)
    if not head_inputs or (features := torch.cat(head_inputs)).shape != expected_shape:
        return  # The head's input is not one feature vector per image.
    if features.numel() * head.out_features <= _MAX_CPU_MULTIPLICATIONS:
        features = features.cpu()
    targets = torch.as_tensor(labels[sample_indices], dtype=torch.int64, device=features.device)
    _fit_logistic_regression_(head, features, targets, strength)


def _select_stratified_sample(labels: np.ndarray, sample_size: int) -> np.ndarray:
    """Return sorted indices that keep the class proportions and include every class."""
    indices = np.argsort(labels, kind="stable")[:: max(1, len(labels) // sample_size)]
    return np.union1d(indices, np.unique(labels, return_index=True)[1])


def _fit_logistic_regression_(
    head: nn.Linear, features: Tensor, targets: Tensor, strength: float
) -> None:
    mean = features.mean(0) if head.bias is not None else torch.zeros_like(features[0])
    scale = (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    features = (features - mean) / scale

    weight = features.new_zeros(head.weight.shape, requires_grad=True)
    bias = weight.new_zeros(len(weight), requires_grad=head.bias is not None)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(features, weight, bias)
        loss = functional.cross_entropy(logits, targets)
        penalty = strength / 2 * logits.square().sum(1).mean()
        prior = weight.square().sum() / (2 * HEAD_PRIOR_VARIANCE * len(targets))
        objective = loss + penalty + prior
        objective.backward()
        return objective

    optimizer.step(evaluate_objective)
    with torch.no_grad():
        head.weight.copy_(weight / scale)
        if head.bias is not None:
            head.bias.copy_(bias - (weight / scale) @ mean)
