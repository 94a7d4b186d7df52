"""Writes an ONNX graph, one operation a call, from a model's named weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

Weights = Mapping[str, NDArray[np.float32]]
Operand = str | list[int] | NDArray[Any]
"""The name of an earlier result, or a constant."""

INPUTS = ("input_ids", "token_type_ids")
_FUSED = "com.microsoft"


class Graph:
    def __init__(self, weights: Weights, *, quantised: bool) -> None:
        self.weights = weights
        self._quantised = quantised
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds an operation, and returns the name of its result."""
        result = f"{kind}_{len(self._nodes)}"
        inputs = [self._name(operand) for operand in operands]
        self._nodes.append(helper.make_node(kind, inputs, [result], name=result, **attributes))
        return result

    def fused(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds one of ONNX Runtime's own operations."""
        return self.op(kind, *operands, domain=_FUSED, **attributes)

    def parameters(self, layer: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]

    def exact_linear(self, x: str, layer: str) -> str:
        weight, bias = self.parameters(layer)
        return self.op("Add", self.op("MatMul", x, weight.T), bias)

    def linear(self, x: str, layer: str) -> str:
        return self.exact_linear(x, layer)

    def serialise(self, output: str) -> bytes:
        shape = ["texts", "tokens"]
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in INPUTS]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_FUSED, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
        )

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name
