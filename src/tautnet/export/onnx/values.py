"""What the storage of a traced graph becomes in ONNX, and how a tensor's views are replayed on it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tautnet.export.onnx.builder import OnnxBuilder
from tautnet.ir.tensor import Key, Shape, expand_key

_SLICE_END = np.iinfo(np.int64).max


class Value(NamedTuple):
    """An ONNX value, and the shape that it has in training. A sequence may have another length at run time."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class ComputedArray:
    """The output of an ONNX node. Each view of it adds nodes."""

    builder: OnnxBuilder
    name: str
    rank: int

    def read(self) -> str:
        return self.name

    def __getitem__(self, key: Key) -> ComputedArray:
        builder = self.builder
        name = self.name
        axis = 0
        for index in expand_key(key, self.rank):
            if isinstance(index, int):
                name = builder.gather(name, index, axis)
                continue
            if index is None:
                name = builder.add("Unsqueeze", name, builder.int_constant([axis]))
            elif index != slice(None):
                step = index.step or 1
                default_start, default_stop = (0, _SLICE_END) if step > 0 else (-1, -_SLICE_END)
                start = default_start if index.start is None else index.start
                stop = default_stop if index.stop is None else index.stop
                name = builder.add("Slice", name, *(builder.int_constant([n]) for n in (start, stop, axis, step)))
            axis += 1
        return ComputedArray(builder, name, axis)

    def transpose(self, *axes: int) -> ComputedArray:
        name = self.builder.add("Transpose", self.name, perm=[axis % self.rank for axis in axes])
        return ComputedArray(self.builder, name, self.rank)

    def windows(self, axis: int, size: int, step: int = 1) -> ComputedArray:
        builder = self.builder
        length = builder.gather(builder.add("Shape", self.name), axis, 0)
        stop = builder.add("Sub", length, builder.int_constant(size - 1))
        starts = builder.add("Range", builder.int_constant(0), stop, builder.int_constant(step))
        starts = builder.add("Unsqueeze", starts, builder.int_constant([1]))
        indices = builder.add("Add", starts, builder.int_constant(range(size)))
        windows = builder.add("Gather", self.name, indices, axis=axis)
        window_axis_last = [*range(axis + 1), *range(axis + 2, self.rank + 1), axis + 1]
        return ComputedArray(builder, builder.add("Transpose", windows, perm=window_axis_last), self.rank + 1)


class _NumpyView:
    """Its views are taken by NumPy during the export, and add no nodes."""

    array: NDArray[Any]

    def _with_array(self, array: NDArray[Any]) -> Self:
        raise NotImplementedError

    def __getitem__(self, key: Key) -> Self:
        return self._with_array(np.asarray(self.array[key]))

    def transpose(self, *axes: int) -> Self:
        return self._with_array(self.array.transpose(axes))

    def windows(self, axis: int, size: int, step: int = 1) -> Self:
        return self._with_array(sliding_window_view(self.array, size, axis)[*[slice(None)] * axis, ::step])


class ConstantArray(_NumpyView):
    """A parameter or a constant."""

    def __init__(self, builder: OnnxBuilder, array: NDArray[Any]) -> None:
        self.array = array
        self._builder = builder
        self._name = ""

    def _with_array(self, array: NDArray[Any]) -> Self:
        return type(self)(self._builder, array)

    def read(self) -> str:
        self._name = self._name or self._builder.constant(self.array, self.array.dtype)
        return self._name


@dataclass
class _WrittenPieces:
    source_columns: NDArray[np.int64]  # for each element of a row, its column in the concatenated pieces
    names: list[str] = field(default_factory=list)
    width: int = 0


class WritableArray(_NumpyView):
    """A view of storage from `Ops.empty`. ONNX cannot write in place, so the pieces are concatenated when read.

    `array` holds the flat index of each element of one row.
    """

    def __init__(self, builder: OnnxBuilder, pieces: _WrittenPieces, element_indices: NDArray[np.int64]) -> None:
        self.array = element_indices
        self._builder = builder
        self._pieces = pieces

    @classmethod
    def create(cls, builder: OnnxBuilder, row_shape: Shape) -> Self:
        size = math.prod(row_shape)
        return cls(builder, _WrittenPieces(np.zeros(size, np.int64)), np.arange(size).reshape(1, *row_shape))

    def _with_array(self, array: NDArray[Any]) -> Self:
        return type(self)(self._builder, self._pieces, array)

    def write(self, name: str) -> None:
        pieces = self._pieces
        pieces.source_columns[self.array.ravel()] = pieces.width + np.arange(self.array.size)
        pieces.names.append(name if self.array.ndim == 2 else self._builder.add("Flatten", name))
        pieces.width += self.array.size

    def read(self) -> str:
        concatenated = self._builder.concatenate(self._pieces.names, 1)
        columns = self._pieces.source_columns[self.array[0]]
        if np.array_equal(columns, np.arange(self._pieces.width)):
            return concatenated
        return self._builder.gather(concatenated, columns, 1)


type OnnxArray = ComputedArray | ConstantArray | WritableArray
