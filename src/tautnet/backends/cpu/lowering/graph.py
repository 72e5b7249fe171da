"""The walk over a graph's nodes, which gives each logical tensor a memory layout."""

from collections.abc import Callable, Iterator
from typing import assert_never

from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.lowering.builder import ProgramBuilder, SparseRows
from tautnet.backends.cpu.lowering.matmul import EinsumOperand
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.dataset import InputFormat
from tautnet.ir import graph
from tautnet.ir.graph import Graph, Node
from tautnet.ir.tensor import BatchDim, Binding, Shape, Storage, Tensor

type BindingResolver = Callable[[Binding], StridedTensor]

_INPUT_SOURCES = {
    graph.FEATURES: ContextField.FEATURES,
    graph.TARGETS: ContextField.TARGETS,
    graph.SAMPLE_WEIGHT: ContextField.SAMPLE_WEIGHT,
}


class GraphLowering:
    """Appends a graph to `builder`, for blocks of at most `block_rows` rows of features in `input_format`."""

    def __init__(
        self, builder: ProgramBuilder, block_rows: int, input_format: InputFormat, resolve_binding: BindingResolver
    ) -> None:
        self._builder = builder
        self._batch_dim = BatchDim(block_rows)
        self._input_format = input_format
        self._resolve_binding = resolve_binding
        self._storage: dict[Storage, StridedTensor] = {}

    def iter_outputs(self, source: Graph) -> Iterator[tuple[str, StridedTensor]]:
        """Lower the nodes, and yield each output as it is reached, so that it can be used while it is in cache."""
        for node in source.nodes:
            inputs = [self._get(tensor) for tensor in node.inputs]
            if isinstance(node, graph.Output):
                yield node.name, inputs[0]
                continue
            for tensor, result in zip(node.outputs, self._lower_node(node, inputs), strict=True):
                self._storage.setdefault(tensor.storage, result)

    def lower(self, source: Graph) -> dict[str, StridedTensor]:
        return dict(self.iter_outputs(source))

    def _get(self, tensor: Tensor) -> StridedTensor:
        storage = tensor.storage
        if storage.binding is not None and storage not in self._storage:
            self._storage[storage] = self._resolve_binding(storage.binding)
        return tensor.apply_views(self._storage[storage])

    def _get_destination(self, tensor: Tensor) -> StridedTensor | None:
        """Return None if the node creates the storage, and so may choose its layout."""
        exists = tensor.storage.binding is not None or tensor.storage in self._storage
        return self._get(tensor) if exists else None

    def _specialize(self, shape: Shape) -> Shape:
        return tuple([self._batch_dim if isinstance(size, BatchDim) else size for size in shape])

    def _lower_node(self, node: Node, inputs: list[StridedTensor]) -> list[StridedTensor]:
        builder = self._builder
        shape = self._specialize(node.outputs[0].shape)
        match node:
            case graph.Map():
                destinations = [self._get_destination(tensor) for tensor in node.outputs]
                return builder.map(node.expression, inputs, shape, destinations)
            case graph.Einsum():
                left, right, result = node.subscripts
                a = EinsumOperand(left, inputs[0])
                b = EinsumOperand(right, inputs[1])
                return [builder.einsum(a, b, result, shape, self._get_destination(node.outputs[0]), node.accumulate)]
            case graph.Reduce():
                return [builder.reduce(node.op, node.expression, inputs, self._specialize(node.shape), node.axes)]
            case graph.Constant():
                return [builder.constant(node.values)]
            case graph.Empty():
                return [builder.layout.allocate_default(shape)]
            case graph.Input():
                is_features = node.name == graph.FEATURES
                input_format = self._input_format if is_features else InputFormat(builder.target.itemsize)
                return [builder.gather_rows(_INPUT_SOURCES[node.name], shape, input_format)]
            case graph.OneHot():
                return [SparseRows(inputs[0].buffer, shape, (0, 0), codes=inputs[0])]
            case graph.Reshape():
                return [builder.reshape(inputs[0], shape)]
            case graph.Uniform():
                return [builder.draw_uniform(inputs[0], node.stream, shape)]
            case graph.Output():
                return []
            case _:
                assert_never(node)
