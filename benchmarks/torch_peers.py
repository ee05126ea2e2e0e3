"""The jobs of `torch_interfaces.py` in plain PyTorch, torchvision and timm. Nothing imports lcnn.

python benchmarks/torch_peers.py fit IMAGE_DIRECTORY WEIGHTS_PATH SIZE EPOCHS
python benchmarks/torch_peers.py predict WEIGHTS_PATH IMAGE_DIRECTORY
"""

import csv
import sys

import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

NETWORK_NAME = "resnet18.a1_in1k"
NORMALIZE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def read_rgb_image(path):
    """Decode an image file to a uint8 tensor."""
    # Faster than Pillow, whose resizing dominates the time for a full-resolution photo.
    return decode_image(path, ImageReadMode.RGB, apply_exif_orientation=True)


def make_training_transform(size):
    """Return the random crop and normalization of training images."""
    return v2.Compose([v2.RandomResizedCrop(size, scale=(0.64, 1)), NORMALIZE])


def fine_tune_network(dataset, epochs):
    """Return a fine-tuned pretrained network, and its validation accuracy."""
    network = timm.create_model(NETWORK_NAME, pretrained=True, num_classes=2)
    network.eval()  # Freezes the BatchNorm statistics.
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4)
    training_set, validation_set = random_split(dataset, [0.9, 0.1])
    for _ in range(epochs):  # No workers: the photos fill one batch, and thumbnails decode quickly.
        for x, y in DataLoader(training_set, 32, shuffle=True):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y).backward()
            optimizer.step()
    with torch.inference_mode():
        n_correct = sum(
            (network(x).argmax(1) == y).sum() for x, y in DataLoader(validation_set, 32)
        )
    return network, n_correct / len(validation_set)


class ArrayDataset:
    """A training dataset of in-memory images."""

    def __init__(self, pixels, labels, size):
        self.pixels, self.labels = torch.from_numpy(pixels).permute(0, 3, 1, 2), labels
        self.transform = make_training_transform(size)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.pixels[index]), self.labels[index]


@torch.inference_mode()
def predict_probabilities(network, pixels):
    """Return the class probabilities of in-memory images."""
    batches = torch.from_numpy(pixels).permute(0, 3, 1, 2).split(32)
    return torch.cat([network(NORMALIZE(batch)).softmax(1) for batch in batches])


def load_network(path):
    """Load the weights that `run_fit_command` saved."""
    network = timm.create_model(NETWORK_NAME, num_classes=2).eval()
    network.load_state_dict(torch.load(path))
    return network


def fit_autoencoder(X, n_components, n_steps):
    """Return an encoder fitted with `SparseAutoencoder`'s defaults and initial weights."""
    x = torch.from_numpy(X)
    encoder, decoder = nn.Linear(x.shape[1], n_components), nn.Linear(n_components, x.shape[1])
    bound = (6 / (x.shape[1] + n_components + 1)) ** 0.5
    initial_weights = np.random.RandomState(0).uniform(-bound, bound, (2, encoder.weight.numel()))
    for layer, initial in zip((encoder, decoder), torch.tensor(initial_weights), strict=True):
        layer.load_state_dict({"weight": initial.view_as(layer.weight), "bias": 0 * layer.bias})
    weights = [*encoder.parameters(), *decoder.parameters()]
    optimizer = torch.optim.LBFGS(
        weights, 1, n_steps, 25 * n_steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def compute_loss():
        optimizer.zero_grad()
        codes = encoder(x).sigmoid()
        z, mean_activation = decoder(codes), codes.mean(0).clamp(1e-7, 1 - 1e-7)
        error = functional.mse_loss(z.sigmoid(), x, reduction="sum") + 1e-4 * z.square().sum()
        divergence = (
            0.05 * (0.05 / mean_activation).log() + 0.95 * (0.95 / (1 - mean_activation)).log()
        )
        squared_weights = encoder.weight.square().sum() + decoder.weight.square().sum()
        loss = error / (2 * len(x)) + 3 * divergence.sum() + 3e-3 / 2 * squared_weights
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return nn.Sequential(encoder, nn.Sigmoid()).requires_grad_(False)


def run_fit_command(image_directory, weights_path, size, epochs):
    """The counterpart of `lcnn images fit`."""
    transform = make_training_transform(int(size))
    dataset = ImageFolder(image_directory, transform, loader=read_rgb_image)
    network, accuracy = fine_tune_network(dataset, int(epochs))
    torch.save(network.state_dict(), weights_path)
    print(f"{accuracy:.1%}")


def run_predict_command(weights_path, image_directory):
    """The counterpart of `lcnn images predict`."""
    network = load_network(weights_path)
    transform = v2.Compose([v2.Resize((224, 224)), NORMALIZE])
    dataset = ImageFolder(image_directory, transform, loader=read_rgb_image)
    n_threads = torch.get_num_threads()
    loader = DataLoader(
        dataset, 8, num_workers=n_threads if n_threads > 1 and len(dataset) > 8 else 0
    )
    with torch.inference_mode():
        probabilities = torch.cat([network(x).softmax(1) for x, _ in loader])
    rows = zip(dataset.samples, probabilities.tolist(), strict=True)
    csv.writer(sys.stdout).writerows([path, *row] for (path, _), row in rows)


if __name__ == "__main__":
    {"fit": run_fit_command, "predict": run_predict_command}[sys.argv[1]](*sys.argv[2:])
