"""Max pooling and average pooling of each channel, for sequences and images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.ir.expression import Symbol, maximum, where
from tautnet.ir.ops import Ops, ScalarFunction, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.layer import Backward, Layer
from tautnet.layers.window import SHAPE_DESCRIPTIONS, Extent, Window, validate_extent, validate_padding


@dataclass(frozen=True, init=False)
class Pool(Layer):
    """The base class of `MaxPool` and `AveragePool`."""

    size: Extent
    stride: Extent
    padding: str

    def __init__(
        self, size: int | Sequence[int] = 2, stride: int | Sequence[int] | None = None, padding: str = "valid"
    ) -> None:
        object.__setattr__(self, "size", validate_extent("size", size))
        object.__setattr__(self, "stride", validate_extent("stride", size if stride is None else stride))
        object.__setattr__(self, "padding", validate_padding(padding))

    def get_window(self, shape: Shape) -> Window:
        """Return the sliding window for input rows of `shape`."""
        _check_input_shape(shape)
        return Window.from_input_shape(shape, self.size, self.stride, self.padding)

    def output_shape(self, shape: Shape) -> Shape:
        return (*self.get_window(shape).output_lengths, shape[-1])

    def compute_mask(self, mask: Tensor) -> Tensor:
        if self.padding == "same":
            raise InputError(f"With sequences of unequal length, {self} needs padding='valid'.")
        return self.get_window(mask.shape[1:]).compute_mask(mask)

    def _scatter_gradient(
        self, ops: Ops, x: Tensor, compute_term: ScalarFunction, patch_operands: Sequence[Tensor], priorities: Tensor
    ) -> Tensor:
        """Return dx, in which an element is the sum of `compute_term(*patch_operands, priority)` over its patches.

        `patch_operands` have a value for each patch, and `priorities` one for each offset within a patch.
        """
        window = self.get_window(x.shape[1:])
        dx_padded = window.allocate_padded(ops, x)
        dpatches = window.view_patches(dx_padded)
        if not window.tiles_input:
            ops.map(lambda: 0, out=dx_padded)
        if window.overlaps:
            for offset in window.iterate_offsets():
                totals = dpatches[..., *offset]
                operands = (totals, *patch_operands, priorities[offset])
                ops.map(lambda total, *values: total + compute_term(*values), *operands, out=totals)
        else:
            broadcast_operands = [window.expand_dims(operand) for operand in patch_operands]
            ops.map(compute_term, *broadcast_operands, priorities, out=dpatches)
        return window.crop(dx_padded)


class MaxPool(Pool):
    """The maximum of each window. `stride` defaults to `size`."""

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        window = self.get_window(x.shape[1:])
        patches = window.view_patches(window.pad(ops, x, fill_value=-math.inf))
        a = ops.max(identity, patches, axis=window.offset_axes)
        priorities = _make_priorities(ops, window.sizes)
        argmax = ops.max(_select_priority, patches, window.expand_dims(a), priorities, axis=window.offset_axes)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            return self._scatter_gradient(ops, x, _select_gradient, (da, argmax), priorities), ()

        return a, backward


class AveragePool(Pool):
    """The mean of each window, excluding the padding. `stride` defaults to `size`."""

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        window = self.get_window(x.shape[1:])
        weight = ops.constant(1 / _count_unpadded_elements(window)[..., None])
        patches = window.view_patches(window.pad(ops, x, fill_value=0))
        total = ops.sum(identity, patches, axis=window.offset_axes)
        a = ops.map(lambda total, weight: total * weight, total, weight)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            priorities = _make_priorities(ops, window.sizes)
            dx = self._scatter_gradient(ops, x, lambda da, weight, _priority: da * weight, (da, weight), priorities)
            return dx, ()

        return a, backward


@dataclass(frozen=True)
class GlobalPool(Layer):
    """The base class of `GlobalMaxPool` and `GlobalAveragePool`."""

    def output_shape(self, shape: Shape) -> Shape:
        _check_input_shape(shape)
        return shape[-1:]


class GlobalMaxPool(GlobalPool):
    """Each channel's maximum over the whole sequence or image."""

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        axes = _get_spatial_axes(x)
        mask = ops.constant(1) if ops.mask is None else ops.mask
        priorities = _make_priorities(ops, x.shape[1:-1])[..., None]
        minus_inf = ops.constant(-math.inf)
        x_max = ops.max(lambda x, mask, minus_inf: where(mask, x, minus_inf), x, mask, minus_inf, axis=axes)
        # A sequence whose steps are all masked gives 0.
        a = ops.map(lambda x_max, minus_inf: where(x_max == minus_inf, 0, x_max), x_max, minus_inf)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            argmax = ops.max(_select_priority, x, _insert_axes(x_max, axes), priorities, axis=axes)
            dx = ops.map(_select_gradient, _insert_axes(da, axes), _insert_axes(argmax, axes), priorities)
            return dx, ()

        return a, backward


class GlobalAveragePool(GlobalPool):
    """Each channel's mean over the whole sequence or image."""

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        axes = _get_spatial_axes(x)
        weight = ops.constant(1 / math.prod(x.shape[1:-1]))
        if ops.mask is not None:
            length = ops.sum(identity, ops.mask, axis=1)[:, None]
            weight = ops.map(lambda mask, length: mask / maximum(length, 1), ops.mask, length)
        a = ops.sum(lambda x, weight: x * weight, x, weight, axis=axes)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            dx = ops.map(lambda da, weight: da * weight, _insert_axes(da, axes), weight, out=ops.empty(x.shape))
            return dx, ()

        return a, backward


def _check_input_shape(shape: Shape) -> None:
    if len(shape) - 1 not in SHAPE_DESCRIPTIONS:
        raise InputError(f"it needs rows of the shape {' or '.join(SHAPE_DESCRIPTIONS.values())}")


def _get_spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(x.shape) - 1))


def _insert_axes(pooled: Tensor, spatial_axes: tuple[int, ...]) -> Tensor:
    """Return `pooled`, of the shape (rows, channels), with spatial axes of length 1."""
    new_axes = (None,) * len(spatial_axes)
    return pooled[:, *new_axes]


def _make_priorities(ops: Ops, sizes: Shape) -> Tensor:
    """Return a descending number for each position. An argmax is the highest priority among the maximal elements.

    So the first of several equal maxima receives the whole gradient.
    """
    return ops.constant(np.arange(math.prod(sizes), 0, -1).reshape(sizes))


def _select_priority(x: Symbol, x_max: Symbol, priority: Symbol) -> Symbol:
    return where(x == x_max, priority, 0)


def _select_gradient(da: Symbol, argmax: Symbol, priority: Symbol) -> Symbol:
    return where(argmax == priority, da, 0)


def _count_unpadded_elements(window: Window) -> NDArray[np.float64]:
    """Return the number of input elements in the window at each output position."""
    is_input = np.pad(np.ones(window.input_lengths), window.padding_widths)
    patches = np.lib.stride_tricks.sliding_window_view(is_input, window.sizes)
    strided = tuple(slice(None, None, stride) for stride in window.strides)
    return np.asarray(patches[strided].sum(axis=window.offset_axes))
