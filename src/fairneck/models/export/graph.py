"""A small builder of ONNX graphs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 3}
ROWS = "rows"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@dataclass
class Graph:
    """Values are known by name. An operand that is not a name becomes a constant."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [
            each if isinstance(each, str) else self._constant(each) for each in operands
        ]
        result = f"fairneck/{len(self.nodes)}"
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        self.nodes.append(
            helper.make_node(operator, names, [result], domain=domain, **attributes)
        )
        return result

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        self.inputs.append(
            helper.make_tensor_value_info(name, element_type(dtype), [ROWS, *shape])
        )
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *shape: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(
            helper.make_tensor_value_info(name, element_type(dtype), [ROWS, *shape])
        )

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=element_type(dtype))

    def beside(self, values: list[str]) -> str:
        return self("Concat", *values, axis=1)

    def columns(self, value: str, positions: Any) -> str:
        return self("Gather", value, np.array(positions, dtype=np.int64), axis=1)

    def as_column(self, value: str) -> str:
        return self("Unsqueeze", value, [1])

    def affine(self, value: str, weight: Any, bias: Any) -> str:
        product = self("MatMul", value, np.asarray(weight, dtype=np.float64))
        return self("Add", product, np.asarray(bias, dtype=np.float64))

    def filled(self, value: str, filling: float) -> str:
        """A float32 value with `filling` in place of NaN."""
        return self("Where", self("IsNaN", value), np.float32(filling), value)

    def softplus(self, value: str) -> str:
        small = self("Exp", self("Neg", self("Abs", value)))
        # ONNX has no log1p, and log(1 + x) would round a tiny x away and tie the lowest
        # values.
        logarithm = self("Log", self("Add", small, 1.0))
        tail = self("Where", self("Less", small, 1e-8), small, logarithm)
        return self("Add", self("Max", value, 0.0), tail)

    def one_hot(self, codes: str, width: int) -> str:
        return self.cast(
            self("Equal", codes, np.arange(width, dtype=np.int64)), np.float32
        )

    def normal_noise(self, like: str, width: int) -> str:
        """Box-Muller on the caller's entropy, in the shape of `like`.

        The runtime seeds its own generator from the clock, which an attacker can
        search. So entropy is a required input, and the runtime's numbers are only added
        to it, in case the caller passes a constant.
        """
        words = self.input("entropy", np.uint32, 2 * width)
        entropy = self("Div", self.cast(words, np.float64), 2.0**32)
        uniforms = []
        for half in np.arange(2 * width).reshape(2, -1):
            # Reshaping refuses entropy for too few rows, which broadcasting would share
            # between them.
            given = self("Reshape", self.columns(entropy, half), self("Shape", like))
            total = self("Add", given, self("RandomUniformLike", like))
            uniforms.append(self("Mod", total, 1.0, fmod=1))
        logarithm = self("Log", self("Sub", 1.0, uniforms[0]))
        radius = self("Sqrt", self("Mul", logarithm, -2.0))
        return self("Mul", radius, self("Sin", self("Mul", uniforms[1], 2 * np.pi)))

    def splice(self, other: onnx.GraphProto) -> str:
        """Add the nodes of a graph whose inputs this one has, and return its output."""
        for node in other.node:
            # These notes hold stack traces, with the paths of the machine that exports.
            del node.metadata_props[:]
        self.nodes += other.node
        self.constants += other.initializer
        return str(other.output[0].name)

    def model(self, properties: dict[str, str]) -> onnx.ModelProto:
        used = {name for node in self.nodes for name in node.input}
        constants = [each for each in self.constants if each.name in used]
        graph = helper.make_graph(
            self.nodes, "fairneck", self.inputs, self.outputs, constants
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            ir_version=9,
        )
        helper.set_model_props(model, properties)
        return model

    def _constant(self, value: Any) -> str:
        name = f"fairneck/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
