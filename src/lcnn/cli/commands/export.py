"""`lcnn export`: convert a model to one ONNX file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lcnn.cli.options import ModelArgument
from lcnn.cli.paths import check_output_path
from lcnn.cli.terminal import format_file_size, print_stderr


def export_model(
    model_path: ModelArgument,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="ONNX", help="The ONNX file to write.")
    ],
    packed: Annotated[
        bool,
        Option("--packed", help="Use one input for all numbers and one for all text (faster)."),
    ] = False,
) -> None:
    """Export a model to ONNX, for serving with onnxruntime alone."""
    from lcnn.api import load, to_onnx

    check_output_path(output_path, model_path)
    try:
        to_onnx(load(model_path), output_path, packed=packed)
    except TypeError as error:
        raise ValueError(f"{model_path} cannot be exported: {error}") from error
    print_stderr(f"Saved {output_path} ({format_file_size(output_path)}).")
