"""A traced graph as ONNX nodes, so that a layer's own forward pass is its export."""

from collections.abc import Callable, Mapping
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.export.onnx.builder import OnnxBuilder
from tautnet.export.onnx.expressions import write_expression
from tautnet.export.onnx.values import ComputedArray, ConstantArray, OnnxArray, Value, WritableArray
from tautnet.ir import graph
from tautnet.ir.graph import Graph, Node
from tautnet.ir.tensor import BatchDim, Shape, Storage, Tensor, broadcast_shapes
from tautnet.ir.tracer import Tracer
from tautnet.training.parameters import NetworkParameters

_REDUCE_OPERATORS = {"sum": "ReduceSum", "max": "ReduceMax"}


def write_traced(
    builder: OnnxBuilder, parameters: NetworkParameters, function: Callable[..., Tensor], *inputs: Value
) -> Value:
    """Trace `function(ops, *tensors)`, and write its graph. Each input has the batch as its first axis."""
    ops = Tracer(parameters.spec.signature)
    result = function(ops, *(ops.input(value.name, value.shape[1:]) for value in inputs))
    ops.output(graph.PREDICTION, result)
    lowering = OnnxLowering(builder, parameters.spec.dtype, parameters.arrays, inputs[0])
    return Value(lowering.lower(ops.finish()), result.shape)


class OnnxLowering:
    """An `Input` node's name is that of an ONNX value. `reference` supplies the run-time numbers of rows and steps."""

    def __init__(
        self, builder: OnnxBuilder, dtype: str, parameters: Mapping[str, NDArray[Any]], reference: Value
    ) -> None:
        self._builder = builder
        self._dtype = dtype
        self._parameters = parameters
        self._reference = reference
        self._storage: dict[Storage, OnnxArray] = {}

    def lower(self, source: Graph) -> str:
        """Return the name of the output, which is the graph's last node."""
        for node in source.nodes:
            self._lower_node(node)
        return self._read(source.nodes[-1].inputs[0])

    def _get_array(self, tensor: Tensor) -> OnnxArray:
        storage = tensor.storage
        if storage.binding is not None and storage not in self._storage:
            self._storage[storage] = ConstantArray(self._builder, self._parameters[storage.binding.name])
        return tensor.apply_views(self._storage[storage])

    def _read(self, tensor: Tensor) -> str:
        return self._get_array(tensor).read()

    def _write(self, tensor: Tensor, name: str) -> None:
        if tensor.storage not in self._storage and tensor.storage.binding is None:
            self._storage[tensor.storage] = ComputedArray(self._builder, name, len(tensor.shape))
            return
        destination = self._get_array(tensor)
        if not isinstance(destination, WritableArray):
            raise InputError(f"it overwrites a tensor of the shape {_format_shape(tensor.shape)} in place.")
        destination.write(name)

    def _lower_node(self, node: Node) -> None:
        builder = self._builder
        inputs = [self._read(tensor) for tensor in node.inputs]
        match node:
            case graph.Map():
                names = write_expression(builder, node.expression, inputs, self._dtype)
                is_whole = len(names) == 1 and self._spans(node.inputs, node.outputs[0].shape)
                for tensor, name in zip(node.outputs, names, strict=True):
                    self._write(tensor, name if is_whole else self._expand(name, tensor.shape))
            case graph.Reduce():
                [terms] = write_expression(builder, node.expression, inputs, self._dtype)
                if not self._spans(node.inputs, node.shape):
                    terms = self._expand(terms, node.shape)
                axes = builder.int_constant(sorted(node.axes))
                name = builder.add(_REDUCE_OPERATORS[node.op], terms, axes, keepdims=0, noop_with_empty_axes=1)
                self._write(node.outputs[0], name)
            case graph.Einsum():
                self._write(node.outputs[0], self._write_einsum(node, *inputs))
            case graph.OneHot():
                self._write(node.outputs[0], self._write_codes(inputs[0], cardinality=node.outputs[0].shape[1]))
            case graph.Reshape():
                # A size of 0 keeps that of the input.
                sizes = [0 if isinstance(size, BatchDim) else size for size in node.outputs[0].shape]
                self._write(node.outputs[0], builder.add("Reshape", inputs[0], builder.int_constant(sizes)))
            case graph.Input():
                self._write(node.outputs[0], node.name)
            case graph.Constant():
                self._storage[node.outputs[0].storage] = ConstantArray(builder, node.values)
            case graph.Empty():
                shape = node.outputs[0].shape
                if not _has_batch_axis(shape):
                    raise InputError(f"its buffer of the shape {shape} has no batch dimension.")
                self._storage[node.outputs[0].storage] = WritableArray.create(builder, shape[1:])
            case graph.Uniform():
                raise InputError("it draws random numbers.")
            case graph.Output():
                pass
            case _:
                assert_never(node)

    @staticmethod
    def _spans(inputs: tuple[Tensor, ...], shape: Shape) -> bool:
        return broadcast_shapes(tensor.shape for tensor in inputs) == shape

    def _expand(self, name: str, shape: Shape) -> str:
        """Broadcast to `shape`, with the run-time number of rows and, for a sequence, of steps."""
        builder = self._builder
        if not _has_batch_axis(shape):
            return builder.add("Expand", name, builder.int_constant(shape))
        reference = self._reference
        has_steps = len(shape) == len(reference.shape) == 3 and shape[1] == reference.shape[1]
        dynamic_count = 2 if has_steps else 1
        sizes = [builder.add("Shape", reference.name, end=dynamic_count), builder.int_constant(shape[dynamic_count:])]
        return builder.add("Expand", name, builder.concatenate(sizes, 0))

    def _write_einsum(self, node: graph.Einsum, a: str, b: str) -> str:
        builder = self._builder
        left, right, result = node.subscripts
        if node.inputs[0].storage.is_sparse:
            product = builder.add("Gather", b, a, axis=0)
        elif len(right) == 2 and left[-1] == right[0] and result == left[:-1] + right[1]:
            product = builder.add("MatMul", a, b)
        else:
            product = builder.add("Einsum", a, b, equation=f"{left},{right}->{result}")
        return builder.add("Add", self._read(node.outputs[0]), product) if node.accumulate else product

    def _write_codes(self, values: str, cardinality: int) -> str:
        """One-hot rows are represented by their integer codes, where one that is out of range counts as 0."""
        builder = self._builder
        codes = builder.cast(values, np.int64)
        zero = builder.int_constant(0)
        is_in_range = builder.add(
            "Equal", codes, builder.add("Clip", codes, zero, builder.int_constant(cardinality - 1))
        )
        return builder.add("Where", is_in_range, codes, zero)


def _has_batch_axis(shape: Shape) -> bool:
    return bool(shape) and isinstance(shape[0], BatchDim)


def _format_shape(shape: Shape) -> str:
    return f"({', '.join('rows' if isinstance(size, BatchDim) else str(size) for size in shape)})"
