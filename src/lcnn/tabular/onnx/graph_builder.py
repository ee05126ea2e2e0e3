"""A minimal builder of ONNX graphs, independent of any model."""

import json
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE
INT64, STRING = TensorProto.INT64, TensorProto.STRING

# StringConcat requires opset 20. Nothing newer is used, so that older runtimes can load the graph.
_OPSET_VERSIONS = {"": 20, "ai.onnx.ml": 3}
_IR_VERSION = 9
_ML_OPERATORS = {"Imputer", "LabelEncoder", "Scaler"}
# No standard operator splits a string into characters, so text columns need onnxruntime's.
_RUNTIME_DOMAIN, _RUNTIME_OPERATORS = "com.microsoft", {"Tokenizer"}

# A tensor's name, or a constant. A Python float is stored as float32.
type Operand = str | float | np.ndarray | np.generic


class GraphBuilder:
    """Collects inputs, nodes and constants. Generated tensor names avoid `reserved_names`."""

    def __init__(self, reserved_names: Collection[str]) -> None:
        self.metadata: dict[str, str] = {}
        self._used_names = set(reserved_names)
        self._opset_versions = dict(_OPSET_VERSIONS)
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: dict[tuple[Any, ...], TensorProto] = {}

    def add_input(self, name: str, element_type: int, width: int, description: str) -> str:
        """Declare an input of shape (rows, `width`) and return its tensor name."""
        name = name or self._reserve_name("unnamed")  # In ONNX, an empty name means no tensor.
        shape: list[str | int] = ["rows", width]
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape, description))
        return name

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node and return the name of its output tensor."""
        input_names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        output_name = self._reserve_name(f"{operator}{len(self._nodes)}")
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else None
        if operator in _RUNTIME_OPERATORS:
            domain, self._opset_versions[_RUNTIME_DOMAIN] = _RUNTIME_DOMAIN, 1
        self._nodes.append(
            helper.make_node(operator, input_names, [output_name], domain=domain, **attributes)
        )
        return output_name

    def add_scaler(self, values: str, scale: ArrayLike, offset: ArrayLike = 0) -> str:
        """Return (values - offset) · scale, computed by one node that is faster than Mul or Add."""
        parameters = np.array(np.broadcast_arrays(scale, offset), float)
        scales, offsets = parameters.reshape(2, -1).tolist()
        return self.add_node("Scaler", values, scale=scales, offset=offsets)

    def concatenate_columns(self, tensors: list[str]) -> str:
        """Return `tensors` concatenated along axis 1. A single tensor needs no node."""
        return tensors[0] if len(tensors) == 1 else self.add_node("Concat", *tensors, axis=1)

    def split_columns(self, tensor: str, widths: Sequence[int]) -> list[str]:
        """Return consecutive groups of the columns of `tensor`."""
        first_name = self.add_node("Split", tensor, np.array(widths, np.int64), axis=1)
        self._nodes[-1].output.extend(self._reserve_name(first_name) for _ in widths[1:])
        return list(self._nodes[-1].output)

    def gather_columns(self, tensor: str, column_indices: ArrayLike) -> str:
        """Return the columns of `tensor` at `column_indices`."""
        return self.add_node("Gather", tensor, np.asarray(column_indices), axis=1)

    def slice_first_axis(self, tensor: str, start: int, stop: int) -> str:
        """Return `tensor[start:stop]`."""
        return self.add_node("Slice", tensor, np.array([start]), np.array([stop]))

    def map_strings(
        self, strings: str, add_row_nodes: Callable[[GraphBuilder, str], str], width: int
    ) -> str:
        """Map each row of `strings`, of shape (rows, 1), to a float32 vector of length `width`.

        `add_row_nodes` builds the subgraph, given the tensor of one row, and returns its result.
        """
        body = GraphBuilder(())
        body._used_names, body._opset_versions = self._used_names, self._opset_versions
        row = self._reserve_name("row")
        result = add_row_nodes(body, row)
        subgraph = helper.make_graph(
            body._nodes,
            row,
            [helper.make_tensor_value_info(row, STRING, [1])],
            [helper.make_tensor_value_info(result, FLOAT, [width])],
            list(body._constants.values()),
        )
        # onnxruntime's Scan rejects an empty batch, so one row is added and then removed.
        strings = self.add_node("Concat", strings, np.array([[" "]], object), axis=0)
        results = self.add_node("Scan", strings, body=subgraph, num_scan_inputs=1)
        return self.slice_first_axis(results, 0, -1)

    def add_output(self, name: str, element_type: int, *row_shape: int) -> str:
        """Declare the last node's result as an output of shape (rows, ...). Return its name."""
        self._rename_input(name)
        self._used_names.add(name)
        self._nodes[-1].output[0] = name
        shape: list[str | int] = ["rows", *row_shape]
        self._outputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def build_model(self) -> ModelProto:
        """Return the model with all inputs, nodes and outputs that were added."""
        constants = list(self._constants.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, "lcnn", self._inputs, self._outputs, constants),
            producer_name="lcnn",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opset_versions.items()],
        )
        helper.set_model_props(model, self.metadata)
        return model

    def _rename_input(self, name: str) -> None:
        """Free `name` for an output if an input has it, because ONNX requires unique names."""
        for value_info in self._inputs:
            if value_info.name == name:
                value_info.name = new_name = self._reserve_name(name)
                for node in self._nodes:
                    node.input[:] = [
                        new_name if tensor == name else tensor for tensor in node.input
                    ]
                renamed_inputs = json.loads(self.metadata.get("renamed_inputs", "{}"))
                self.metadata["renamed_inputs"] = json.dumps(renamed_inputs | {name: new_name})
                warnings.warn(
                    f"An ONNX output is named {name!r}, so the input for the column {name!r} is "
                    f"named {new_name!r}.",
                    stacklevel=2,
                )

    def _add_constant(self, value: Operand) -> str:
        """Return the name of the initializer with `value`. Equal constants are stored once."""
        array = np.asarray(value, np.float32 if type(value) is float else None)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._constants:
            name = self._reserve_name(f"constant{len(self._constants)}")
            self._constants[key] = numpy_helper.from_array(array, name)
        return self._constants[key].name

    def _reserve_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name
