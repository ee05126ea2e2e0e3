"""Training of one network by several processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch.distributed as dist
from torch import nn

from lcnn.torch.device import DeviceContext


@contextmanager
def use_data_parallel(network: nn.Module, device_context: DeviceContext) -> Iterator[nn.Module]:
    """Yield the module to train. Afterwards, every process has the same `network`."""
    if device_context.n_ranks == 1:
        yield network
        return
    is_cuda = device_context.device.type == "cuda"
    with ExitStack() as stack:
        if is_cuda:  # SyncBatchNorm has no CPU kernels.
            stack.enter_context(synchronize_batch_norm(network))
        device_ids = [device_context.device] if is_cuda else None
        yield nn.parallel.DistributedDataParallel(network, device_ids=device_ids)
    broadcast_buffers(network)


@contextmanager
def synchronize_batch_norm(network: nn.Module) -> Iterator[None]:
    """Inside the block, compute BatchNorm's statistics over the batches of all processes.

    The substitute layers share their tensors with the original layers, which return on exit.
    """
    # PyTorch's converter would drop the activation that timm's BatchNormAct2d includes.
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    # For the same reason, a subclass with its own `forward` is left as it is.
    convertible_methods = (nn.BatchNorm2d.forward, BatchNormAct2d.forward)
    original_layers = [
        (parent, name, layer)
        for parent in network.modules()
        for name, layer in parent.named_children()
        if layer.training and type(layer).forward in convertible_methods
    ]
    for parent, name, layer in original_layers:
        setattr(parent, name, convert_sync_batchnorm(layer))
    try:
        yield
    finally:
        for parent, name, layer in original_layers:
            setattr(parent, name, layer)


def broadcast_buffers(network: nn.Module) -> None:
    """Copy the buffers of rank 0, such as unsynchronized BatchNorm statistics, to every rank."""
    for buffer in network.buffers():
        contiguous_buffer = buffer.contiguous()  # NCCL rejects any other layout.
        dist.broadcast(contiguous_buffer, 0)
        buffer.copy_(contiguous_buffer)
