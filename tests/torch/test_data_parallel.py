import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from lcnn.torch.data_parallel import broadcast_buffers, synchronize_batch_norm
from lcnn.torch.networks import build_network


@pytest.mark.parametrize("name", ["test_efficientnet", "test_byobnet", "test_resnet"])
def test_synchronized_batch_norm_computes_same_function_and_is_undone(name):
    network, reference = build_network(name, 2, size=32), build_network(name, 2, size=32)
    reference.load_state_dict(network.state_dict())
    original_layers, pixels = list(network.modules()), 255 * torch.rand(4, 3, 32, 32)
    with synchronize_batch_norm(network):
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        assert_close(network(pixels), reference(pixels))
    assert list(network.modules()) == original_layers
    assert_close(network.state_dict(), reference.state_dict())


def test_frozen_and_custom_batch_norm_are_not_replaced():
    class NegatedBatchNorm(nn.BatchNorm2d):
        def forward(self, input):
            return -super().forward(input)

    network = nn.Sequential(NegatedBatchNorm(2), nn.BatchNorm2d(2).eval(), nn.BatchNorm1d(2))
    with synchronize_batch_norm(network):
        assert list(map(type, network)) == [NegatedBatchNorm, nn.BatchNorm2d, nn.SyncBatchNorm]


@pytest.mark.parametrize("name", ["lenet", "cifar10-quick"])
def test_broadcast_buffers_sends_contiguous_tensors(name, monkeypatch):
    def mock_broadcast(tensor, source_rank):
        assert tensor.is_contiguous()
        tensor.fill_(7)

    monkeypatch.setattr(dist, "broadcast", mock_broadcast)
    network = build_network(name, 2, n_channels=3)
    broadcast_buffers(network)
    assert all((buffer == 7).all() for buffer in network.buffers())
