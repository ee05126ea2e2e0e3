import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from lcnn.torch.networks import ZeroInitMode, build_network
from lcnn.torch.vision.caffe_networks import Cifar10Quick, LeNet


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def apply_caffe_pooling(maps, reduce):
    """Pool 3 x 3 windows with stride 2, truncating the last window at the edge."""
    starts = range(0, maps.shape[-1] - 1, 2)
    windows = [
        reduce(maps[..., top : top + 3, left : left + 3], (2, 3))
        for top in starts
        for left in starts
    ]
    return torch.stack(windows, -1).unflatten(-1, (len(starts), len(starts)))


def get_neighbor_names(network, layer_type, offset):
    """Return the name of the layer at `offset` from each layer of `layer_type`."""
    names, layers = zip(*network.named_children(), strict=True)
    return [
        names[index + offset] for index, layer in enumerate(layers) if isinstance(layer, layer_type)
    ]


def test_caffe_networks_have_caffe_parameter_counts():
    assert [count_parameters(LeNet()), count_parameters(Cifar10Quick())] == [431_080, 145_578]


def test_lenet_matches_caffe_definition():
    network, pixels = build_network("lenet", 10, n_channels=1), 255 * torch.rand(16, 1, 28, 28)
    body = network.body
    maps = pixels / 256
    for layer in (body.conv1, body.conv2):
        maps = functional.max_pool2d(functional.conv2d(maps, layer.weight, layer.bias), 2)
    assert_close(network(pixels), body.fc2(body.fc1(maps.flatten(1)).relu()))


def test_cifar10_quick_matches_caffe_definition():
    mean_image, pixels = 255 * torch.rand(3, 32, 32), 255 * torch.rand(16, 3, 32, 32)
    network = build_network("cifar10-quick", 10, mean_image=mean_image)
    body = network.body

    def apply_convolution(layer, maps):
        return functional.conv2d(maps, layer.weight, layer.bias, padding=2)

    maps = apply_convolution(body.conv1, pixels - mean_image)
    maps = apply_caffe_pooling(maps, torch.amax).relu()
    for layer in (body.conv2, body.conv3):
        maps = apply_caffe_pooling(apply_convolution(layer, maps).relu(), torch.mean)
    assert_close(network(pixels), body.fc2(body.fc1(maps.flatten(1))))


@pytest.mark.parametrize("network_class", [LeNet, Cifar10Quick])
def test_layer_options_insert_dropout_and_batch_norm(network_class):
    def get_layers_after_dropout(**options):
        return get_neighbor_names(network_class(**options), nn.Dropout, 1)

    assert get_layers_after_dropout() == []
    assert get_layers_after_dropout(dropout=0.5) == ["fc2"]
    assert get_layers_after_dropout(dropout=0.5, dropout_at="all") == ["fc1", "fc2"]
    convolution_names = ["conv1", "conv2", "conv3"][: 2 if network_class is LeNet else 3]
    norm_types = nn.BatchNorm1d | nn.BatchNorm2d
    normalized_names = get_neighbor_names(network_class(batch_norm=True), norm_types, -1)
    assert normalized_names == [*convolution_names, "fc1"]


@pytest.mark.parametrize(
    ("name", "size", "n_parameters", "n_heads"),
    [
        ("alexnet", 227, 61_100_840, 1),
        ("vgg19", 224, 143_667_240, 1),
        ("googlenet", 224, 13_004_888, 3),
    ],
)
def test_imagenet_networks_have_expected_parameters_and_heads(name, size, n_parameters, n_heads):
    with torch.device("meta"):
        network = build_network(name, 1000)
        output = network(torch.empty(2, 3, size, size))
    assert count_parameters(network) == n_parameters
    logits_by_head = output if n_heads > 1 else [output]
    assert [logits.shape for logits in logits_by_head] == [(2, 1000)] * n_heads
    assert network.get_linear_head().out_features == 1000


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet_18", {}, "Did you mean 'resnet18'"),
        ("hf-hub:someone/model", {}, "Unknown network"),
        ("lenet", {"size": 64}, "size 28"),
        ("lenet", {"pretrained": True}, "no pretrained"),
        ("lenet", {"dropout_at": "D-A"}, "dropout_at"),
        ("alexnet", {"size": 32}, "from 64"),
        ("resnet18", {"batch_norm": True}, "Only lenet"),
    ],
)
def test_build_network_rejects_invalid_arguments(name, options, message):
    with pytest.raises(ValueError, match=message):
        build_network(name, 2, **options)


@pytest.mark.parametrize("name", ["lenet", "test_resnet", "test_vit"])
def test_zero_init_mode_builds_zeroed_network_that_loads_weights(name):
    random_network = build_network(name, 3).eval()
    with ZeroInitMode():
        zeroed_network = build_network(name, 3).eval()
    assert not zeroed_network.get_linear_head().weight.any()
    assert random_network.get_linear_head().weight.any()
    zeroed_network.load_state_dict(random_network.state_dict())
    pixels = 255 * torch.rand(1, 3, random_network.size, random_network.size)
    assert torch.equal(zeroed_network(pixels), random_network(pixels))
