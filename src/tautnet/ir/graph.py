"""A device-neutral graph: what a back end lowers to kernels, and what the ONNX exporter translates.

Nodes run in order. They are not in SSA form: an output may be a view of storage that an earlier node created or read.
The output of `Reshape` or `OneHot` may alias its input, so a pass must not move a write to either across their uses.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from tautnet.ir.expression import Expression
from tautnet.ir.tensor import Shape, Tensor

type Tensors = tuple[Tensor, ...]
type ReduceOp = Literal["sum", "max"]

# The inputs, outputs and scalars that have a meaning for a back end.
FEATURES, TARGETS, SAMPLE_WEIGHT = "features", "targets", "sample_weight"
PREDICTION = "prediction"
SEED = "seed"  # a hyperparameter in [0, 1). A back end that splits a batch derives another for each block
LOSS_SCALE = "loss_scale"  # the hyperparameter that multiplies each row's loss, and the only one of a loss graph
RESULT_NAMES = LOSS, PENALTY = "loss", "penalty"


class Input(NamedTuple):
    """Load the batch's rows of one of the dataset's arrays."""

    inputs: Tensors
    outputs: Tensors
    name: str


class Output(NamedTuple):
    """Hand a tensor to the back end: the prediction, or the gradient of the parameter with the path `name`."""

    inputs: Tensors
    outputs: Tensors
    name: str


class Constant(NamedTuple):
    inputs: Tensors
    outputs: Tensors
    values: NDArray[Any]


class Empty(NamedTuple):
    """Create storage that later nodes fill."""

    inputs: Tensors
    outputs: Tensors


class Map(NamedTuple):
    """outputs = expression(inputs) at each element. The inputs broadcast to the outputs' shape."""

    inputs: Tensors
    outputs: Tensors
    expression: Expression


class Reduce(NamedTuple):
    """The reduction of expression(inputs) over `axes`. The inputs broadcast to `shape`."""

    inputs: Tensors
    outputs: Tensors
    expression: Expression
    op: ReduceOp
    shape: Shape
    axes: frozenset[int]


class Einsum(NamedTuple):
    """The product of two inputs, of which the first may be sparse. With `accumulate` it is added to the output."""

    inputs: Tensors
    outputs: Tensors
    subscripts: tuple[str, str, str]  # of the two inputs and the output
    accumulate: bool


class OneHot(NamedTuple):
    """Sparse rows from category codes. A code that is out of range counts as 0."""

    inputs: Tensors
    outputs: Tensors


class Reshape(NamedTuple):
    inputs: Tensors
    outputs: Tensors


class Uniform(NamedTuple):
    """hash_uniform(hash_uniform(seed, row + stream · STREAM_SPACING), element), where the input is the seed."""

    inputs: Tensors
    outputs: Tensors
    stream: int


STREAM_SPACING = 1 << 12

type Node = Input | Output | Constant | Empty | Map | Reduce | Einsum | OneHot | Reshape | Uniform


class Signature(NamedTuple):
    """What all the graphs of one network have in common. The first three shapes are those of one row."""

    dtype: str
    input_shape: Shape
    output_shape: Shape
    target_shape: Shape
    parameter_shapes: Mapping[str, Shape]  # by path
    macs_per_row: int  # multiply-adds of a forward pass
    activations_per_row: int  # elements of the input and of every layer's output


class Graph:
    """Immutable, and hashed by identity, so that a back end can cache what it compiles from one."""

    __slots__ = ("hyperparameter_names", "nodes", "signature")

    def __init__(self, signature: Signature, nodes: tuple[Node, ...], hyperparameter_names: tuple[str, ...]) -> None:
        self.signature = signature
        self.nodes = nodes
        self.hyperparameter_names = hyperparameter_names  # in the order in which their values are supplied

    @property
    def output_names(self) -> list[str]:
        return [node.name for node in self.nodes if isinstance(node, Output)]
