import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from lcnn.torch.vision.convolution import FourierConv2d, PatchConv2d


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(5, 12), st.integers(1, 5), st.integers(0, 2), st.integers(1, 4))
@pytest.mark.parametrize("layer_class", [FourierConv2d, PatchConv2d])
def test_convolution_matches_direct_convolution(
    layer_class, input_size, kernel_size, padding, in_channels
):
    if layer_class is PatchConv2d:
        layer, in_channels, padding = PatchConv2d(1, 3, kernel_size).double(), 1, 0
    else:
        layer = FourierConv2d(in_channels, 3, kernel_size, padding).double()
    shape = (16, in_channels, input_size, input_size)
    inputs = torch.randn(shape, dtype=torch.float64, requires_grad=True)

    def compute_gradients(output):
        return torch.autograd.grad(output.sin().sum(), [inputs, layer.weight, layer.bias])

    actual = layer(inputs)
    expected = functional.conv2d(inputs, layer.weight, layer.bias, padding=padding)
    assert_close(actual, expected)
    assert_close(compute_gradients(actual), compute_gradients(expected))


def test_fourier_convolution_trains_after_first_use_in_inference_mode():
    layer, inputs = FourierConv2d(2, 2, 3), torch.randn(16, 2, 13, 13)
    with torch.inference_mode():
        layer(inputs)
    layer(inputs).sum().backward()
    assert_close(layer.bias.grad, torch.full((2,), 16.0 * 11 * 11))
