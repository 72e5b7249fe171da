"""An ONNX graph under construction. Values are referred to by name, and nodes that no output needs are dropped."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

type Dimensions = Sequence[int | str]  # a string names a dynamic dimension

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 18, ML_DOMAIN: 4}
IR_VERSION = 9  # the oldest that has those opsets, so that older runtimes can read the file
MAX_SHARED_CONSTANT_SIZE = 8


def _get_element_type(dtype: DTypeLike) -> int:
    dtype = np.dtype(dtype)
    return int(onnx.TensorProto.STRING if dtype.kind in "UTO" else helper.np_dtype_to_tensor_dtype(dtype))


def make_tensor(values: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> onnx.TensorProto:
    array = np.asarray(values, dtype)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind in "UT" else array, name)


class OnnxBuilder:
    def __init__(self, input_names: Iterable[str] = ()) -> None:
        """`input_names` are reserved, so that no generated name collides with a column's."""
        self._used_names = set(input_names)
        self._counter = itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._constant_names: dict[object, str] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def _reserve_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def _generate_name(self, prefix: str) -> str:
        return self._reserve_name(f"{prefix}_{next(self._counter)}")

    def add_input(self, name: str, dtype: DTypeLike, shape: Dimensions, description: str = "") -> str:
        self._used_names.add(name)
        self._inputs.append(helper.make_tensor_value_info(name, _get_element_type(dtype), shape, description))
        return name

    def add_output(self, name: str, value: str, dtype: DTypeLike, shape: Dimensions) -> None:
        """If an input has that name, the output gets a trailing underscore."""
        name = self._reserve_name(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _get_element_type(dtype), shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        array = np.asarray(values, dtype)
        is_shared = array.size <= MAX_SHARED_CONSTANT_SIZE
        key = (array.dtype, array.shape, repr(array.tolist())) if is_shared else object()
        if key not in self._constant_names:
            name = self._constant_names[key] = self._generate_name("constant")
            self._constants.append(make_tensor(array, name=name))
        return self._constant_names[key]

    def int_constant(self, values: ArrayLike) -> str:
        """Return a constant for axes, indices or sizes."""
        return self.constant(values, np.int64)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(operator, *inputs, output_count=1, **attributes)[0]

    def add_many(self, operator: str, *inputs: str, output_count: int, **attributes: Any) -> list[str]:
        outputs = [self._generate_name(operator.lower()) for _ in range(output_count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def scan(self, step: Callable[..., str], state: str, *sequences: str) -> list[str]:
        """Run `state = step(state, *elements)` along the first axis, in float32. Return the last and all states."""
        outer_nodes = self._nodes
        self._nodes = []
        arguments = [self._generate_name("argument") for _ in (state, *sequences)]
        new_state = step(*arguments)
        results = [new_state, self.add("Identity", new_state)]

        def describe(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]

        body = helper.make_graph(self._nodes, "step", describe(arguments), describe(results))
        self._nodes = outer_nodes
        return self.add_many("Scan", state, *sequences, output_count=2, body=body, num_scan_inputs=len(sequences))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add("Cast", value, to=_get_element_type(dtype))

    def to_float32(self, value: str, dtype: DTypeLike) -> str:
        """Convert a value of `dtype`, for an operator that runtimes implement only in float32."""
        return value if np.dtype(dtype) == np.float32 else self.cast(value, np.float32)

    def from_float32(self, value: str, dtype: DTypeLike) -> str:
        return value if np.dtype(dtype) == np.float32 else self.cast(value, dtype)

    def gather(self, value: str, indices: ArrayLike, axis: int) -> str:
        return self.add("Gather", value, self.int_constant(indices), axis=axis)

    def concatenate(self, values: Sequence[str], axis: int) -> str:
        return self.add("Concat", *values, axis=axis) if len(values) > 1 else values[0]

    def build(self, properties: Mapping[str, str]) -> onnx.ModelProto:
        live_names = {output.name for output in self._outputs}
        live_nodes = []
        for node in reversed(self._nodes):
            if live_names.intersection(node.output):
                subgraph_inputs = (inner.input for attribute in node.attribute for inner in attribute.g.node)
                live_names.update(node.input, *subgraph_inputs)
                live_nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in live_names]
        domains = {node.domain for node in live_nodes}
        model = helper.make_model(
            helper.make_graph(live_nodes[::-1], "tautnet", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(name, version) for name, version in OPSETS.items() if name in domains],
            ir_version=IR_VERSION,
            producer_name="tautnet",
        )
        helper.set_model_props(model, dict(properties))
        return model
