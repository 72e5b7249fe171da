"""Parameters in the padded layout that the kernels read."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.cpu import allocation, layout
from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.layout import Layout
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.cpu.target import CpuTarget, get_host_target
from tautnet.common.limits import check_memory
from tautnet.ir.graph import Signature
from tautnet.ir.tensor import Shape

COPY_CHUNK_ELEMENTS = 1 << 17  # a transposing copy is much faster in chunks that stay in cache


class ParameterLayout:
    """The offset and strides of each parameter within one slot. It is hashed by identity, to key compiled programs."""

    def __init__(self, shapes: tuple[tuple[str, Shape], ...], target: CpuTarget) -> None:
        self.shapes = dict(shapes)
        self.target = target
        self.tensors: dict[str, StridedTensor] = {}
        self.slot_bytes = 0
        tensor_layout = Layout(target)
        for path, shape in shapes:
            tensor = tensor_layout.allocate_default(shape)
            tensor.buffer.byte_offset = self.slot_bytes
            self.tensors[path] = tensor
            self.slot_bytes += tensor_layout.count_bytes(tensor.buffer)

    def locate(self, path: str, base: ContextField, byte_offset: int = 0) -> StridedTensor:
        """Return a parameter's tensor in the slot that starts `byte_offset` after the address in `base`."""
        tensor = self.tensors[path]
        buffer = replace(tensor.buffer, base=base, byte_offset=tensor.buffer.byte_offset + byte_offset)
        return StridedTensor(buffer, tensor.shape, tensor.strides)

    def is_equivalent(self, other: ParameterLayout) -> bool:
        """Return whether every parameter has the same dtype, offset and strides in `other`."""
        return self is other or (self.target == other.target and [*self.shapes.items()] == [*other.shapes.items()])

    def validate(self, signature: Signature) -> None:
        """Raise `ValueError` unless `signature` has these shapes and dtype: its kernels would run out of bounds."""
        if signature.parameter_shapes != self.shapes or signature.dtype != self.target.dtype:
            raise ValueError(
                f"the graph needs {signature.dtype} parameters of the shapes {signature.parameter_shapes}, "
                f"but the buffer holds {self.target.dtype} parameters of the shapes {self.shapes}"
            )


_get_cached_layout = functools.lru_cache(maxsize=64)(ParameterLayout)


def get_parameter_layout(signature: Signature) -> ParameterLayout:
    target = get_host_target(np.dtype(signature.dtype).itemsize)
    return _get_cached_layout(tuple(signature.parameter_shapes.items()), target)


class CpuParameterBuffer:
    """Implements `ParameterBuffer`. The slots lie one after another in `memory`."""

    def __init__(self, signature: Signature, slot_count: int = 1) -> None:
        self.signature = signature
        self.slot_count = slot_count
        self.layout = get_parameter_layout(signature)
        byte_count = self.layout.slot_bytes * slot_count
        check_memory(byte_count, "The network", "Use fewer or smaller layers.")
        self.memory = allocation.allocate_aligned(byte_count)
        allocation.prefault_pages(self.memory)
        self.address: int = self.memory.ctypes.data

    @functools.cached_property
    def _views(self) -> list[dict[str, NDArray[Any]]]:
        """For each slot, a NumPy view of each parameter that skips the padding."""
        target = self.layout.target
        return [
            {
                path: layout.view_as_array(x, self.memory, target, x.buffer.byte_offset + slot * self.layout.slot_bytes)
                for path, x in self.layout.tensors.items()
            }
            for slot in range(self.slot_count)
        ]

    @functools.cached_property
    def gradient_sums(self) -> CpuParameterBuffer:
        """Scratch space for batches of several blocks. It is kept, as a new one would cost a page fault per page."""
        return CpuParameterBuffer(self.signature)

    def read(self, slot: int = 0, out: Mapping[str, NDArray[Any]] | None = None) -> dict[str, NDArray[Any]]:
        views = self._views[slot]
        if out is None:
            return {path: view.copy(order="K") for path, view in views.items()}
        for path, array in out.items():
            _copy_array(path, views[path], array)
        return dict(out)

    def write(self, arrays: Mapping[str, ArrayLike], slot: int = 0) -> None:
        views = self._views[slot]
        for path, array in arrays.items():
            _copy_array(path, np.asarray(array), views[path])

    def copy_from(self, other: CpuParameterBuffer) -> None:
        if self.slot_count != other.slot_count or not self.layout.is_equivalent(other.layout):
            raise ValueError("cannot copy between buffers that differ in slot count, parameter shapes or dtype")
        self.memory[:] = other.memory

    def is_finite(self) -> bool:
        # `all` takes three times as long as `count_nonzero` on a small array.
        return all(np.count_nonzero(np.isfinite(view)) == view.size for views in self._views for view in views.values())

    def __reduce__(self) -> tuple[Any, ...]:
        # Another processor has another layout, so only the values are pickled.
        return CpuParameterBuffer, (self.signature, self.slot_count), self._views

    def __setstate__(self, slots: list[dict[str, NDArray[Any]]]) -> None:
        for slot, arrays in enumerate(slots):
            self.write(arrays, slot)


def _copy_array(path: str, source: NDArray[Any], destination: NDArray[Any]) -> None:
    if source.shape != destination.shape:
        raise ValueError(f"cannot copy the shape {source.shape} to {destination.shape}, for the parameter {path!r}")
    if source.size <= COPY_CHUNK_ELEMENTS or source.flags.fnc:
        destination[...] = source
        return
    chunk_length = COPY_CHUNK_ELEMENTS * len(source) // source.size or 1
    for start in range(0, len(source), chunk_length):
        destination[start : start + chunk_length] = source[start : start + chunk_length]
