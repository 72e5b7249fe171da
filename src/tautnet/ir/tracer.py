"""The tracer: it implements `Ops` by checking each operation's shapes and recording it as a node of a graph."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tautnet.common.errors import InputError
from tautnet.ir import graph
from tautnet.ir.expression import Expression, Scalar, trace
from tautnet.ir.graph import Graph, Node, ReduceOp, Signature
from tautnet.ir.ops import Axes, ScalarFunction, identity
from tautnet.ir.passes import eliminate_dead_code
from tautnet.ir.tensor import BATCH, SPARSE_INPUT_MESSAGE, BatchDim, Binding, Shape, Storage, Tensor, broadcast_shapes

COPY = trace(identity, 1)


def trace_elementwise[T](
    function: Callable[..., Scalar | Sequence[Scalar]], operands: Sequence[T]
) -> tuple[Expression, tuple[T, ...]]:
    """Return the expression of `function`, and the operands that it uses.

    Inputs are numbered in order of first use, so functions that differ only in argument order share a kernel.
    """
    expression = trace(function, len(operands))
    used_positions = expression.inputs
    instructions = tuple(
        ("input", used_positions.index(instruction[1])) if instruction[0] == "input" else instruction
        for instruction in expression.instructions
    )
    return Expression(instructions, expression.outputs), tuple(operands[position] for position in used_positions)


def _require_symbolic_batch(shape: Shape) -> None:
    """`BATCH` stands for a size that is not known yet, so its numeric value must not become the size of an array."""
    if any(size == BATCH and not isinstance(size, BatchDim) for size in shape):
        raise InputError(
            "A layer used the number of rows, x.shape[0], as an ordinary number, but it is known only at run time.",
            remedy="Pass it to ops.empty unchanged, and give ops.constant the shape of one row, which broadcasts.",
        )


def _create_tensor(shape: Shape, is_sparse: bool = False) -> Tensor:
    return Tensor(Storage(shape, is_sparse=is_sparse), shape)


def _require_dense(operands: Sequence[Tensor]) -> None:
    if any(operand.storage.is_sparse for operand in operands):
        raise InputError(SPARSE_INPUT_MESSAGE)


class Tracer:
    """Records one graph. See `Ops` for the operations."""

    def __init__(
        self,
        signature: Signature,
        hyperparameter_names: tuple[str, ...] = (),
        *,
        training: bool = False,
        uses_dropout: bool = False,
    ) -> None:
        self.training = training
        self.uses_dropout = uses_dropout
        self.mask: Tensor | None = None
        self._signature = signature
        self._hyperparameter_names = hyperparameter_names
        self._nodes: list[Node] = []
        # Each constant, hyperparameter and draw advances it. That rule decides which dropout masks a seed gives.
        self._next_stream = 0

    def finish(self) -> Graph:
        return Graph(self._signature, eliminate_dead_code(self._nodes), self._hyperparameter_names)

    def input(self, name: str, row_shape: Shape, is_sparse: bool = False) -> Tensor:
        tensor = _create_tensor((BATCH, *row_shape), is_sparse)
        self._nodes.append(graph.Input((), (tensor,), name))
        return tensor

    def output(self, name: str, x: Tensor) -> None:
        _require_dense([x])
        self._nodes.append(graph.Output((x,), (), name))

    def bind(self, binding: Binding) -> Tensor:
        """Return the tensor of a scalar, or of an array that has a parameter's shape."""
        is_scalar = binding.kind in ("hyperparameter", "result")
        shape = () if is_scalar else self._signature.parameter_shapes[binding.name]
        return Tensor(Storage(shape, binding), shape)

    def bind_parameters(self) -> dict[str, Tensor]:
        return {path: self.bind(Binding("parameter", path)) for path in self._signature.parameter_shapes}

    def hyperparameter(self, name: str) -> Tensor:
        if name not in self._hyperparameter_names:
            raise ValueError(f"the hyperparameter {name!r} is not among {self._hyperparameter_names}")
        self._next_stream += 1
        return self.bind(Binding("hyperparameter", name))

    def empty(self, shape: Shape) -> Tensor:
        _require_symbolic_batch(shape)
        tensor = _create_tensor(tuple(shape))
        self._nodes.append(graph.Empty((), (tensor,)))
        return tensor

    def constant(self, values: ArrayLike) -> Tensor:
        _require_symbolic_batch(np.shape(values))
        array = np.array(values, self._signature.dtype)
        tensor = _create_tensor(array.shape)
        self._nodes.append(graph.Constant((), (tensor,), array))
        self._next_stream += 1
        return tensor

    def uniform(self, shape: Shape) -> Tensor:
        if not self.training:
            raise InputError("A layer can draw random numbers only in training, but ops.training is False.")
        _require_symbolic_batch(shape)
        stream = self._next_stream
        seed = self.hyperparameter(graph.SEED)
        self._next_stream += 1
        tensor = _create_tensor(shape)
        self._nodes.append(graph.Uniform((seed,), (tensor,), stream))
        return tensor

    def map(self, function: ScalarFunction, *operands: Tensor, out: Tensor | None = None) -> Tensor:
        return self.map_many(lambda *symbols: [function(*symbols)], *operands, out=[out])[0]

    def map_many(
        self, function: Callable[..., Sequence[Scalar]], *operands: Tensor, out: Sequence[Tensor | None] = ()
    ) -> list[Tensor]:
        _require_dense(operands)
        expression, inputs = trace_elementwise(function, operands)
        out_shapes = [tensor.shape for tensor in out if tensor is not None]
        shape = broadcast_shapes([*(operand.shape for operand in operands), *out_shapes])
        if expression == COPY and not out_shapes and inputs[0].shape == shape:
            return list(inputs)
        if any(out_shape != shape for out_shape in out_shapes):
            raise ValueError(f"cannot store the shape {shape} in {out_shapes}")

        destinations = [*out, *[None] * (len(expression.outputs) - len(out))]
        outputs = [_create_tensor(shape) if tensor is None else tensor for tensor in destinations]
        self._nodes.append(graph.Map(inputs, tuple(outputs), expression))
        return outputs

    def sum(self, function: ScalarFunction, *operands: Tensor, axis: Axes = None) -> Tensor:
        return self._reduce("sum", function, operands, axis)

    def max(self, function: ScalarFunction, *operands: Tensor, axis: Axes = None) -> Tensor:
        return self._reduce("max", function, operands, axis)

    def _reduce(self, op: ReduceOp, function: ScalarFunction, operands: Sequence[Tensor], axis: Axes) -> Tensor:
        _require_dense(operands)
        expression, inputs = trace_elementwise(function, operands)
        shape = broadcast_shapes(operand.shape for operand in operands)
        all_axes = range(len(shape))
        if axis is None:
            axes = frozenset(all_axes)
        else:
            axes = frozenset(all_axes[index] for index in ((axis,) if isinstance(axis, int) else axis))
        output = _create_tensor(tuple(shape[index] for index in all_axes if index not in axes))
        self._nodes.append(graph.Reduce(inputs, (output,), expression, op, shape, axes))
        return output

    def product(
        self, subscripts: str, a: Tensor, b: Tensor, out: Tensor | None = None, accumulate: bool = False
    ) -> Tensor:
        left, right, result = subscripts.replace("->", ",").split(",")
        sizes = dict(zip(left, a.shape, strict=True))
        if any(sizes.setdefault(letter, size) != size for letter, size in zip(right, b.shape, strict=True)):
            raise ValueError(f"{subscripts} does not fit the shapes {a.shape} and {b.shape}")
        shape = tuple(sizes[letter] for letter in result)
        if out is not None and out.shape != shape:
            raise ValueError(f"cannot store the shape {shape} in {out.shape}")
        if accumulate and out is None:
            raise ValueError("accumulate=True needs out")
        if b.storage.is_sparse or (a.storage.is_sparse and not _is_lookup_or_scatter(left, right, result)):
            raise ValueError(f"sparse rows come first, in 'ri,io->ro' or 'ri,ro->io', but this is {subscripts!r}")

        output = _create_tensor(shape) if out is None else out
        self._nodes.append(graph.Einsum((a, b), (output,), (left, right, result), accumulate))
        return output

    def one_hot(self, codes: Tensor, cardinality: int) -> Tensor:
        output = _create_tensor((codes.shape[0], cardinality), is_sparse=True)
        self._nodes.append(graph.OneHot((codes,), (output,)))
        return output

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if math.prod(shape) != math.prod(x.shape) or shape[0] != x.shape[0]:
            raise ValueError(f"cannot reshape {x.shape} to {shape} and keep the first axis")
        if shape == x.shape:
            return x
        _require_dense([x])
        output = _create_tensor((x.shape[0], *shape[1:]))
        self._nodes.append(graph.Reshape((x,), (output,)))
        return output


def _is_lookup_or_scatter(left: str, right: str, result: str) -> bool:
    row, column, output = left[0], left[-1], result[-1]
    return (right, result) in ((column + output, row + output), (row + output, column + output))
