"""ONNX export of an image classifier, or of an autoencoder's encoder."""

import copy
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lcnn.common.atomic_write import PathLike, write_atomically
from lcnn.torch.autoencoder import SparseAutoencoder
from lcnn.torch.calibration import CalibratedSoftmax
from lcnn.torch.global_state import use_full_precision
from lcnn.torch.vision.classifier import ImageClassifier
from lcnn.torch.vision.convolution import FlattenMaps

OPSET_VERSION = 18
# Protobuf limits a file to 2 GiB, and PyTorch's exporter limits its weights to this.
MAX_EMBEDDED_BYTES = 1536 * 2**20


class _PixelConverter(nn.Module):
    """Converts uint8 (batch, height, width, channels) to float (batch, channels, height, width)."""

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.float().permute(0, 3, 1, 2)


def export_onnx(model: ImageClassifier | SparseAutoencoder, path: PathLike) -> None:
    """Atomically write the fitted `model` to `path`, and very large weights to `path`.data."""
    check_is_fitted(model)
    if isinstance(model, SparseAutoencoder):
        program = _convert_encoder(model)
    else:
        program = _convert_classifier(model)
    initializers = program.model.graph.initializers.values()
    sizes = [value.const_value.nbytes for value in initializers if value.const_value is not None]
    if sum(sizes) <= MAX_EMBEDDED_BYTES:
        with write_atomically(path) as temporary_path:
            program.save(temporary_path, external_data=False)
        return
    # The graph refers to the weights by file name, so both are written under their final names.
    target_path = Path(path).resolve()
    with TemporaryDirectory(prefix=".lcnn-", dir=target_path.parent) as directory:
        program.save(Path(directory, target_path.name), external_data=True)
        for file_path in sorted(Path(directory).iterdir(), reverse=True):
            file_path.replace(target_path.with_name(file_path.name))


def _convert_classifier(model: ImageClassifier) -> torch.onnx.ONNXProgram:
    network = copy.deepcopy(model.network_).cpu()
    if isinstance(getattr(network.body, "flatten", None), FlattenMaps):
        network.body.flatten = nn.Flatten()  # The same output, without transpose nodes.
    for layer in network.modules():
        if isinstance(layer, nn.AvgPool2d) and layer.padding == 0:
            # Otherwise some runtimes count the part of a `ceil_mode` window outside the input.
            layer.count_include_pad = False
    softmax = CalibratedSoftmax(model.calibration_, len(model.classes_))
    pipeline = nn.Sequential(_PixelConverter(), network, softmax)
    input_shape = (2, network.size, network.size, network.n_channels)
    example_input = torch.zeros(input_shape, dtype=torch.uint8)
    program = _convert_module(pipeline, example_input, "pixels", "probabilities")
    metadata = program.model.metadata_props
    metadata["classes"] = json.dumps(model.classes_.tolist(), default=str)
    if model.pixel_range_ is not None:
        metadata["pixel_range"] = json.dumps(model.pixel_range_)
    return program


def _convert_encoder(model: SparseAutoencoder) -> torch.onnx.ONNXProgram:
    weight, bias = model.get_encoder_weights()
    layer = nn.utils.skip_init(nn.Linear, *weight.T.shape)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    example_input = torch.zeros(2, weight.shape[1])
    return _convert_module(nn.Sequential(layer, nn.Sigmoid()), example_input, "X", "codes")


def _convert_module(
    module: nn.Module, example_input: Tensor, input_name: str, output_name: str
) -> torch.onnx.ONNXProgram:
    with use_full_precision(example_input.device):
        program = torch.onnx.export(
            module.eval(),
            (example_input,),
            input_names=[input_name],
            output_names=[output_name],
            dynamic_shapes=({0: "rows"},),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which contain local paths.
    return program
