"""Drop-in layers that speed up LeNet and CIFAR-10 Quick on a CPU and differ only in rounding."""

import math
from functools import cache

import torch
from torch import Tensor, nn

# For smaller batches, transforming the kernels costs more than it saves.
MIN_BATCH_SIZE = 16


class FourierConv2d(nn.Conv2d):
    """`nn.Conv2d` with square kernels and stride 1, computed with the Fourier transform.

    With 5 x 5 kernels on small feature maps of many channels, this takes a quarter of the direct
    method's arithmetic, which is the bottleneck on a CPU without bfloat16.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, padding: int = 0
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=padding)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input`, of shape (batch, in_channels, height, width)."""
        if not _can_use_matmul(input):
            return super().forward(input)
        batch_size, in_channels, input_size, _ = input.shape
        input_transform, kernel_transform, output_transform = _build_fourier_transforms(
            input_size, self.kernel_size[0], int(self.padding[0]), input.dtype
        )
        n_terms, output_size = len(input_transform), len(output_transform)

        # The spatial axes come first, so each step is one large matmul with no copy in between.
        maps = input_transform @ _flatten_positions(input).transpose(0, 1).reshape(input_size, -1)
        maps = input_transform.expand(n_terms, -1, -1).bmm(maps.view(n_terms, input_size, -1))
        weights = self.weight.permute(2, 3, 1, 0).reshape(kernel_transform.shape[1], -1)
        kernels = (kernel_transform @ weights).view(n_terms**2, in_channels, -1)
        maps = maps.view(n_terms**2, batch_size, in_channels).bmm(kernels)
        maps = output_transform.expand(n_terms, -1, -1).bmm(maps.view(n_terms, n_terms, -1))
        maps = output_transform @ maps.view(n_terms, -1)
        maps = maps.view(output_size, output_size, batch_size, -1)
        assert self.bias is not None
        return maps.permute(2, 0, 1, 3).contiguous().add_(self.bias).permute(0, 3, 1, 2)


class PatchConv2d(nn.Conv2d):
    """`nn.Conv2d` without padding. For one input channel, where oneDNN is slow, it uses im2col."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input`, of shape (batch, in_channels, height, width)."""
        if self.in_channels > 1 or not _can_use_matmul(input):
            return super().forward(input)
        output_size = input.shape[2] - self.kernel_size[0] + 1
        windows = input.squeeze(1).unfold(1, output_size, 1).unfold(2, output_size, 1)
        windows = windows.permute(1, 2, 0, 3, 4)
        patches = input.new_empty(self.weight[0].numel() + 1, len(input) * output_size**2)
        patches[:-1].view(windows.shape).copy_(windows)
        patches[-1] = 1  # Multiplies the bias.
        assert self.bias is not None
        maps = patches.T @ torch.cat([self.weight.flatten(1).T, self.bias[None]])
        return maps.view(len(input), output_size, output_size, -1).permute(0, 3, 1, 2)


class FlattenMaps(nn.Flatten):
    """`nn.Flatten` whose gradient has the channels-last memory format."""

    def forward(self, input: Tensor) -> Tensor:
        """Flatten (batch, channels, height, width) to (batch, channels * height * width)."""
        return _flatten_positions(input).mT.flatten(1)


def _can_use_matmul(input: Tensor) -> bool:
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and input.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and input.dtype in (torch.float32, torch.float64)
        and input.ndim == 4
        and len(input) >= MIN_BATCH_SIZE
        and input.shape[2] == input.shape[3]
    )


def _flatten_positions(maps: Tensor) -> Tensor:
    """Reshape (batch, channels, height, width) to (batch, height * width, channels)."""
    # The intermediate `flatten` makes the gradient channels-last, the format that pooling uses.
    return maps.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, maps.shape[1]))


@cache
@torch.inference_mode(False)  # Cached tensors must stay usable for training.
def _build_fourier_transforms(
    input_size: int, kernel_size: int, padding: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the real input, kernel and output transforms I, K and O of a convolution.

    Along one axis, conv(x, w) = O @ ((I @ x) * (K @ w)). K is returned for both axes at once.

    Each frequency's complex product takes three real products (Gauss's algorithm):
    (a + ib)(c + id) = [c(a + b) - b(c + d)] + i[c(a + b) + a(d - c)].
    """
    # The convolution is circular, so both edges use the same padding.
    period = input_size + padding
    output_size = input_size + 2 * padding - kernel_size + 1

    def compute_basis(frequency: int, start: int, length: int) -> tuple[Tensor, Tensor]:
        positions = torch.arange(start, start + length, dtype=torch.float64, device="cpu")
        angles = 2 * math.pi * frequency / period * positions
        return angles.cos(), angles.sin()

    terms = []
    for frequency in range(period // 2 + 1):
        a, b = compute_basis(-frequency, 0, input_size)
        c, d = compute_basis(frequency, -padding, kernel_size)
        cos, sin = compute_basis(frequency, 0, output_size)
        if 2 * frequency % period == 0:  # The zero and Nyquist frequencies have no conjugate.
            terms.append((a, c, cos))
        else:
            terms += [(a + b, c, 2 * (cos - sin)), (b, c + d, -2 * cos), (a, d - c, -2 * sin)]
    input_transform, kernel_transform, output_transform = (
        torch.stack(rows) for rows in zip(*terms, strict=True)
    )
    return (
        input_transform.to(dtype),
        kernel_transform.kron(kernel_transform).to(dtype),
        (output_transform.T / period).to(dtype),
    )
