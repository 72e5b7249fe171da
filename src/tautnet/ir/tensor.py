"""Logical tensors: a shape and a view of some storage, with no memory layout and no values."""

from collections.abc import Iterable
from types import EllipsisType
from typing import Literal, NamedTuple, Protocol, Self

from tautnet.common.errors import InputError

type Shape = tuple[int, ...]
type Index = int | slice | EllipsisType | None
type Key = Index | tuple[Index, ...]

SPARSE_INPUT_MESSAGE = "Sparse rows must go straight into a Dense layer."


class BatchDim(int):
    """The size of the batch axis. The number of rows is known only at run time, so the value is an upper bound."""


# Graphs are traced for any number of rows. The value is arbitrary, and unlike the size of any other axis.
BATCH = BatchDim(2**20 + 7)


class Binding(NamedTuple):
    """The name of storage that outlives one run of a graph, and that the back end provides."""

    kind: Literal["parameter", "optimizer_state", "gradient", "hyperparameter", "result"]
    name: str  # a parameter's path, or the name of a scalar
    slot: int = 0  # for optimizer state: which of the parameter's state arrays


class Storage:
    """The identity of an array. Unless it is bound, the first node that has it as an output creates it."""

    __slots__ = ("binding", "is_sparse", "shape")

    def __init__(self, shape: Shape, binding: Binding | None = None, is_sparse: bool = False) -> None:
        self.shape = shape
        self.binding = binding
        self.is_sparse = is_sparse  # such storage can only be the left operand of a product


class Viewable(Protocol):
    """A back end's own kind of tensor, on which a logical tensor's views are replayed."""

    def __getitem__(self, key: Key) -> Self: ...

    def transpose(self, *axes: int) -> Self: ...

    def windows(self, axis: int, size: int, step: int = 1) -> Self: ...


class IndexView(NamedTuple):
    indices: tuple[int | slice | None, ...]  # one for each axis, and None for each new axis

    def apply[T: Viewable](self, x: T) -> T:
        return x[self.indices]


class TransposeView(NamedTuple):
    axes: tuple[int, ...]

    def apply[T: Viewable](self, x: T) -> T:
        return x.transpose(*self.axes)


class WindowView(NamedTuple):
    axis: int
    size: int
    step: int

    def apply[T: Viewable](self, x: T) -> T:
        return x.windows(self.axis, self.size, self.step)


type View = IndexView | TransposeView | WindowView


class Tensor:
    """`storage`, seen through each of `views` in turn. Taking a view adds nothing to the graph."""

    __slots__ = ("shape", "storage", "views")

    def __init__(self, storage: Storage, shape: Shape, views: tuple[View, ...] = ()) -> None:
        if min(shape, default=1) < 1:
            raise ValueError(f"every axis needs an element, but the shape is {shape}")
        self.storage = storage
        self.shape = shape
        self.views = views

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape})"

    def __getitem__(self, key: Key) -> Tensor:
        """NumPy's basic indexing. The batch axis can only be taken whole."""
        indices = expand_key(key, len(self.shape))
        sizes = iter(self.shape)
        shape = []
        for index in indices:
            size = 1 if index is None else next(sizes)
            if index is None or index == slice(None):
                shape.append(size)
            elif isinstance(size, BatchDim):
                raise ValueError(f"the batch axis can only be taken whole, but the index is {index}")
            elif isinstance(index, slice):
                shape.append(len(range(size)[index]))
            elif not -size <= index < size:
                raise IndexError(f"the index {index} is out of range for an axis of size {size}")
        return self._add_view(IndexView(indices), tuple(shape))

    def transpose(self, *axes: int) -> Tensor:
        return self._add_view(TransposeView(axes), tuple(self.shape[axis] for axis in axes))

    def windows(self, axis: int, size: int, step: int = 1) -> Tensor:
        """Return every `step`-th window of `size` along `axis`. A new last axis runs within each window."""
        if isinstance(self.shape[axis], BatchDim):
            raise InputError(f"Windows cannot run along the batch axis, but axis is {axis}.")
        shape = list(self.shape)
        shape[axis] = (shape[axis] - size) // step + 1
        return self._add_view(WindowView(axis, size, step), (*shape, size))

    def _add_view(self, view: View, shape: Shape) -> Tensor:
        if self.storage.is_sparse:
            raise InputError(SPARSE_INPUT_MESSAGE)
        return Tensor(self.storage, shape, (*self.views, view))

    def apply_views[T: Viewable](self, whole: T) -> T:
        """Return the same view of `whole`, which is a back end's tensor for all of `storage`."""
        for view in self.views:
            whole = view.apply(whole)
        return whole


def expand_key(key: Key, rank: int) -> tuple[int | slice | None, ...]:
    """Return `key` with a full slice for each axis that it leaves to an ellipsis or omits."""
    indices = key if isinstance(key, tuple) else (key,)
    explicit = [index for index in indices if index is not ...]
    omitted_count = rank - len(explicit) + explicit.count(None)
    if omitted_count < 0:
        raise IndexError(f"the key {key} has too many indices for {rank} axes")
    position = indices.index(...) if len(explicit) < len(indices) else len(indices)
    return (*explicit[:position], *[slice(None)] * omitted_count, *explicit[position:])


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    """Broadcast as NumPy does, and keep the batch axis a BatchDim."""
    shapes = list(shapes)
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size == 1:
                continue
            if result[axis] not in (1, size):
                raise ValueError(f"the shapes {shapes} do not broadcast")
            if not isinstance(result[axis], BatchDim):
                result[axis] = size
    return tuple(result)
