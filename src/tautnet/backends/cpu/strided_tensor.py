"""A logical tensor's memory on the CPU: a buffer, strides and an offset, all in elements."""

from dataclasses import dataclass

from tautnet.backends.cpu.abi import Buffer
from tautnet.ir.tensor import Key, Shape, expand_key


@dataclass(frozen=True, slots=True)
class StridedTensor:
    """Its views are those of `ir.tensor.Tensor`, which has already validated them."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    def __getitem__(self, key: Key) -> StridedTensor:
        axes = zip(self.shape, self.strides, strict=True)
        shape = []
        strides = []
        offset = self.offset
        for index in expand_key(key, len(self.shape)):
            size, stride = (1, 0) if index is None else next(axes)
            if isinstance(index, int):
                offset += range(size)[index] * stride
                continue
            if index is not None and index != slice(None):
                selected = range(size)[index]
                offset += selected.start * stride
                size = len(selected)
                stride *= selected.step
            shape.append(size)
            strides.append(stride)
        return StridedTensor(self.buffer, tuple(shape), tuple(strides), offset)

    def transpose(self, *axes: int) -> StridedTensor:
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return StridedTensor(self.buffer, shape, strides, self.offset)

    def windows(self, axis: int, size: int, step: int = 1) -> StridedTensor:
        shape = list(self.shape)
        shape[axis] = (shape[axis] - size) // step + 1
        strides = list(self.strides)
        strides[axis] *= step
        return StridedTensor(self.buffer, (*shape, size), (*strides, self.strides[axis]), self.offset)
