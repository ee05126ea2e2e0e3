"""Selection of the training device and precision, and of the process group under `torchrun`."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.distributed as dist

type Precision = Literal["auto", "float32", "bfloat16", "float16"]
type DeviceLike = str | int | torch.device

# PyTorch's default generator is process-wide, so only one thread at a time may seed it.
_RANDOM_STATE_LOCK = threading.RLock()


@dataclass(frozen=True)
class DeviceContext:
    """The device and precision of this process, and its position in the process group.

    Attributes
    ----------
    device : torch.device
    dtype : torch.dtype
        The autocast dtype. `torch.float32` disables mixed precision.
    rank : int
        The index of this process in the process group.
    n_ranks : int
        The number of processes in the process group.
    """

    device: torch.device
    dtype: torch.dtype
    rank: int = 0
    n_ranks: int = 1

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a `torch.autocast` context manager for `dtype`."""
        is_mixed = self.dtype != torch.float32
        # Inside a caller's autocast block, cached casts would outlive the optimizer's updates.
        return torch.autocast(
            self.device.type, self.dtype if is_mixed else None, is_mixed, cache_enabled=False
        )

    def broadcast_object[T](self, value: T) -> T:
        """Return the `value` of rank 0 on every rank."""
        if self.n_ranks == 1:
            return value
        objects = [value]
        dist.broadcast_object_list(objects)
        return objects[0]

    def gather_objects[T](self, value: T) -> list[T]:
        """Return the `value` of every rank, in rank order, on every rank."""
        if self.n_ranks == 1:
            return [value]
        objects: list[Any] = [None] * self.n_ranks
        dist.all_gather_object(objects, value)
        return objects

    @contextmanager
    def fork_random_state(self, seed: int) -> Iterator[None]:
        """Seed PyTorch inside the block, and restore the caller's random state on exit."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with _RANDOM_STATE_LOCK, torch.random.fork_rng(devices, device_type=self.device.type):
            self.set_seed(seed)
            yield

    def set_seed(self, seed: int) -> None:
        """Seed the default generators of the CPU and of `device`."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        elif self.device.type != "cpu":
            torch.get_device_module(self.device.type).manual_seed(seed)


def is_rank_zero() -> bool:
    """Return whether this process is rank 0, which writes files and reports progress."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank() == 0
    return not _is_under_torchrun() or int(os.environ["RANK"]) == 0


def resolve_device(name: DeviceLike = "auto") -> torch.device:
    """Return the device for "auto" or for anything that `torch.device` accepts, if available."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        device_module = torch.get_device_module(device.type)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            "device must be 'auto' or a PyTorch device such as 'cpu', 'cuda', 'cuda:N' or 'mps', "
            f"got {name!r}."
        ) from error
    if device.type == "cpu":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    if not device_module.is_available() or index >= device_module.device_count():
        raise ValueError(
            f"device={str(name)!r} is unavailable: PyTorch finds no {device.type.upper()} device "
            f"{index}. Use the device 'cpu'."
        )
    return torch.device(device.type, index)


def create_device_context(
    device: DeviceLike = "auto", precision: Precision = "auto"
) -> DeviceContext:
    """Resolve `device` and `precision`, and join the process group under `torchrun`."""
    resolved_device = resolve_device(device)
    dtype = _resolve_dtype(resolved_device, precision)
    if resolved_device.type == "cuda":
        torch.cuda.set_device(resolved_device)
    if _is_under_torchrun() and not dist.is_initialized():
        dist.init_process_group("nccl" if resolved_device.type == "cuda" else "gloo")
        atexit.register(_destroy_process_group)
    if dist.is_available() and dist.is_initialized():
        return DeviceContext(resolved_device, dtype, dist.get_rank(), dist.get_world_size())
    return DeviceContext(resolved_device, dtype)


def retain_freed_memory() -> None:
    """Stop glibc from returning activation buffers to the kernel after every step.

    glibc retains freed blocks up to the size of the largest block freed so far, at most 32 MiB.
    Without that, page faults would take a third of a small network's step time. The block that is
    allocated here is never written, so it occupies no physical memory.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def _resolve_dtype(device: torch.device, precision: Precision) -> torch.dtype:
    if precision in ("float32", "bfloat16", "float16"):
        return getattr(torch, precision)
    if precision != "auto":
        raise ValueError(
            f"precision must be 'auto', 'float32', 'bfloat16' or 'float16', got {precision!r}."
        )
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type != "cpu":
        return torch.float32
    # Without these instructions bfloat16 is emulated, about ten times slower than float32.
    # Only x86 processors report the key.
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
