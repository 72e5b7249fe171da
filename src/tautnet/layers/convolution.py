"""Convolutional layers: a dense layer's equations, with the same weights at every position of a sliding window."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tautnet.common.errors import InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.activations import Activation, get_activation
from tautnet.layers.layer import Backward, Layer, Parameter
from tautnet.layers.window import SHAPE_DESCRIPTIONS, Extent, Window, validate_extent, validate_padding


@dataclass(frozen=True, init=False)
class Convolution(Layer):
    """The base class of `Conv1D` and `Conv2D`. Channels are the last axis."""

    filters: int
    size: Extent
    activation: Activation
    stride: Extent
    padding: str

    dimensions: ClassVar[int]  # the number of spatial axes

    def __init__(
        self,
        filters: int,
        size: int | Sequence[int],
        activation: Activation | str = "identity",
        stride: int | Sequence[int] = 1,
        padding: str = "valid",
    ) -> None:
        object.__setattr__(self, "filters", validate_integer("filters", filters))
        object.__setattr__(self, "size", validate_extent("size", size))
        object.__setattr__(self, "activation", get_activation(activation))
        object.__setattr__(self, "stride", validate_extent("stride", stride))
        object.__setattr__(self, "padding", validate_padding(padding))

    def get_window(self, shape: Shape) -> Window:
        """Return the sliding window for input rows of `shape`."""
        if len(shape) != self.dimensions + 1:
            requirement = f"it needs rows of the shape {SHAPE_DESCRIPTIONS[self.dimensions]}"
            if len(shape) == self.dimensions:
                requirement += ". For one channel, use X[..., None]"
            raise InputError(requirement)
        return Window.from_input_shape(shape, self.size, self.stride, self.padding)

    def output_shape(self, shape: Shape) -> Shape:
        return (*self.get_window(shape).output_lengths, self.filters)

    def parameters(self, shape: Shape) -> list[Parameter]:
        sizes = self.get_window(shape).sizes
        channel_count = shape[-1]
        fan_in = math.prod(sizes) * channel_count
        fan_out = math.prod(sizes) * self.filters
        return [
            Parameter("kernel", (*sizes, channel_count, self.filters), "weight", fans=(fan_in, fan_out)),
            Parameter("bias", (self.filters,), "bias"),
        ]

    def compute_mask(self, mask: Tensor) -> Tensor:
        window = self.get_window(mask.shape[1:])
        if self.padding == "same" and window.strides != (1,):  # the padding widths would depend on each row's length
            raise InputError(f"With sequences of unequal length, {self} needs padding='valid' or stride=1.")
        return window.compute_mask(mask)

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        # Subscripts: r for rows, p for output positions, k for kernel offsets, i and o for input and output channels.
        p = "pq"[: self.dimensions]
        k = "kl"[: self.dimensions]
        W, b = parameters
        f = self.activation
        window = self.get_window(x.shape[1:])
        mask = ops.mask  # read now: by the backward pass, later layers have replaced it

        def apply_mask(values: Tensor) -> Tensor:
            # With padding="same", windows extend past the end of a short sequence, where they must read zeros.
            if mask is not None and self.padding == "same":
                return ops.map(operator.mul, values, mask)
            return values

        patches = window.view_patches(window.pad(ops, apply_mask(x), fill_value=0))
        xW = ops.product(f"r{p}i{k},{k}io->r{p}o", patches, W)
        a = ops.map(lambda xW, b: f.value(xW + b), xW, b)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            delta = ops.map(lambda da, xW, b, a: da * f.slope(xW + b, a), da, xW, b, a)
            db = ops.sum(identity, delta, axis=tuple(range(self.dimensions + 1)))
            dx_padded = ops.map(lambda: 0, out=window.allocate_padded(ops, x))
            dpatches = window.view_patches(dx_padded)
            for offset in window.iterate_offsets():  # one at a time, because patches overlap in memory
                ops.product(f"r{p}o,io->r{p}i", delta, W[offset], out=dpatches[..., *offset], accumulate=True)
            dW = ops.product(f"r{p}i{k},r{p}o->{k}io", patches, delta)
            dx = apply_mask(window.crop(dx_padded))
            return dx, (dW, db)

        return a, backward


class Conv1D(Convolution):
    """A convolution with `filters` kernels of `size` steps, over rows of the shape (steps, channels)."""

    dimensions = 1


class Conv2D(Convolution):
    """A convolution with `filters` kernels of `size` × `size`, over rows of the shape (height, width, channels)."""

    dimensions = 2
