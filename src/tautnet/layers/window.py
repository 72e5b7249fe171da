"""The sliding window of convolution and pooling, over the steps of a sequence or the pixels of an image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tautnet.common.errors import ArgumentError, InputError, UnknownNameError
from tautnet.common.validation import validate_integer
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor

type Extent = int | tuple[int, ...]  # a size or stride: one for all spatial axes, or one for each

SHAPE_DESCRIPTIONS = {1: "(steps, channels)", 2: "(height, width, channels)"}  # by the number of spatial axes
PADDING_MODES = ("valid", "same")
MAX_EXTENT = 2**31 - 1
MAX_UNCHECKED_WINDOW_SIZE = 4096  # elements; up to this, even a window that is mostly padding costs little


def validate_extent(name: str, value: int | Sequence[int]) -> Extent:
    if isinstance(value, tuple | list):
        return tuple(_validate_axis_extent(name, axis_value) for axis_value in value)
    return _validate_axis_extent(name, value)


def _validate_axis_extent(name: str, value: object) -> int:
    extent = validate_integer(name, value)
    if extent > MAX_EXTENT:
        raise ArgumentError(name, f"must be at most {MAX_EXTENT:,}, but is {extent}.")
    return extent


def validate_padding(padding: object) -> str:
    if not isinstance(padding, str) or padding not in PADDING_MODES:
        raise UnknownNameError("padding", padding, PADDING_MODES)
    return str(padding)


def _expand_extent(extent: Extent, axis_count: int) -> Shape:
    return extent if isinstance(extent, tuple) else (extent,) * axis_count


@dataclass(frozen=True)
class Window:
    """A window over inputs of the shape (rows, *input_lengths, channels). Each tuple has one entry per spatial axis.

    A patch is what the window covers at one output position, and an offset is a position within a patch.
    """

    input_lengths: Shape
    sizes: Shape
    strides: Shape
    padding: str

    @classmethod
    def from_input_shape(cls, shape: Shape, size: Extent, stride: Extent, padding: str) -> Window:
        """Return the window over rows of `shape`. Raise InputError, as `Layer.output_shape` does, if none fits."""
        lengths = shape[:-1]
        axis_count = len(lengths)
        sizes = _expand_extent(size, axis_count)
        strides = _expand_extent(stride, axis_count)
        if not axis_count == len(sizes) == len(strides):
            raise InputError(f"its size and stride need {axis_count} number(s) each, one for each spatial axis")
        if padding == "valid" and any(length < size for length, size in zip(lengths, sizes, strict=True)):
            raise InputError(f"it needs at least {(*sizes, shape[-1])}. Use a smaller size, or padding='same'")
        if math.prod(sizes) > max(MAX_UNCHECKED_WINDOW_SIZE, math.prod(2 * length for length in lengths)):
            raise InputError(f"its window of size {size} would be mostly padding. Use a smaller size")
        return cls(lengths, sizes, strides, padding)

    def _iterate_axes(self) -> Iterator[tuple[int, int, int]]:
        return zip(self.input_lengths, self.sizes, self.strides, strict=True)

    @property
    def output_lengths(self) -> Shape:
        """The number of output positions along each axis."""
        if self.padding == "same":
            return tuple((length - 1) // stride + 1 for length, _, stride in self._iterate_axes())
        return tuple((length - size) // stride + 1 for length, size, stride in self._iterate_axes())

    @property
    def padding_widths(self) -> list[tuple[int, int]]:
        """The padding before and after each axis. As in Keras, an odd total has its extra element after."""
        widths = []
        for output_length, (length, size, stride) in zip(self.output_lengths, self._iterate_axes(), strict=True):
            total = max((output_length - 1) * stride + size - length, 0)
            before = total // 2
            widths.append((before, total - before))
        return widths

    @property
    def tiles_input(self) -> bool:
        """Whether every input element is in exactly one patch."""
        return all(size == stride and length % size == 0 for length, size, stride in self._iterate_axes())

    @property
    def overlaps(self) -> bool:
        """Whether neighboring patches share elements."""
        return any(stride < size for _, size, stride in self._iterate_axes())

    @property
    def offset_axes(self) -> tuple[int, ...]:
        """The axes of `view_patches` that index within a patch."""
        return tuple(range(-len(self.sizes), 0))

    def iterate_offsets(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(range, self.sizes))

    def view_patches(self, padded: Tensor) -> Tensor:
        """Return a view of `padded` with the shape (rows, *output_lengths, channels, *sizes)."""
        patches = padded
        for axis, (_, size, stride) in enumerate(self._iterate_axes(), 1):
            patches = patches.windows(axis, size, stride)
        return patches

    def expand_dims(self, outputs: Tensor) -> Tensor:
        """Return `outputs`, which has a value for each patch, with offset axes of length 1."""
        new_axes = (None,) * len(self.sizes)
        return outputs[..., *new_axes]

    def allocate_padded(self, ops: Ops, x: Tensor) -> Tensor:
        """Return an uninitialized tensor with the shape of `x` after padding."""
        padded_lengths = [
            before + length + after
            for length, (before, after) in zip(self.input_lengths, self.padding_widths, strict=True)
        ]
        return ops.empty((x.shape[0], *padded_lengths, x.shape[-1]))

    def pad(self, ops: Ops, x: Tensor, fill_value: float) -> Tensor:
        """Return `x` padded with `fill_value`, or `x` itself if it needs no padding."""
        padding_widths = self.padding_widths
        if not any(before or after for before, after in padding_widths):
            return x
        padded = self.allocate_padded(ops, x)
        fill = ops.constant(fill_value)
        for axis, (length, (before, after)) in enumerate(zip(self.input_lengths, padding_widths, strict=True), 1):
            leading_axes = (slice(None),) * axis
            if before:
                ops.map(identity, fill, out=padded[*leading_axes, :before])
            if after:
                ops.map(identity, fill, out=padded[*leading_axes, before + length :])
        ops.map(identity, x, out=self.crop(padded))
        return padded

    def crop(self, padded: Tensor) -> Tensor:
        """Return a view of `padded` without its padding."""
        slices = [
            slice(before, before + length)
            for length, (before, _) in zip(self.input_lengths, self.padding_widths, strict=True)
        ]
        return padded[:, *slices]

    def compute_mask(self, mask: Tensor) -> Tensor:
        """Return the output's sequence mask. With padding="valid", a patch is unmasked if its last step is."""
        return mask if self.padding == "same" else self.view_patches(mask)[..., -1]
