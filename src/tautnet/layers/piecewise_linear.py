"""An input layer for tables: a learned scale for each feature, and piecewise-linear embeddings of the numeric ones."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.expression import Symbol, maximum, minimum
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.layer import DATA_DEPENDENT, Backward, Layer, Parameter

INITIAL_TOTAL_INCREMENT_STD = 1.5  # of a function's change from its first knot to its last
INCREMENT_LR_MULTIPLIER = 3.0
MIN_BIN_WIDTH = 1e-5  # a steeper ramp would amplify rounding errors


@dataclass(frozen=True)
class PiecewiseLinearEmbedding(Layer):
    """Outputs scale · (x − center) for every feature, then `size` functions of each of the first `numeric_count`:

        scale · Σ increment · (clip((x − knot) · inverse_width, 0, 1) − ramp_mean), summed over `bin_count` bins.

    The embeddings are ordered by function, then by feature. A feature shares one scale with its embedding, so that
    weight decay can remove the feature entirely. `lr_multiplier` multiplies the learning rate of the scales.
    """

    numeric_count: int = 0
    size: int = 3
    bin_count: int = 16
    lr_multiplier: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "numeric_count", validate_integer("numeric_count", self.numeric_count, minimum=0))
        object.__setattr__(self, "size", validate_integer("size", self.size))
        object.__setattr__(self, "bin_count", validate_integer("bin_count", self.bin_count))
        if not isinstance(self.lr_multiplier, int | float) or not 0 <= self.lr_multiplier < 1e6:
            raise ArgumentError("lr_multiplier", f"must be at least 0 and below 1e6, but is {self.lr_multiplier!r}.")

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1 or shape[0] < self.numeric_count:
            raise InputError(f"it needs rows of the shape (features,), with at least {self.numeric_count} features")
        return (shape[0] + self.numeric_count * self.size,)

    def parameters(self, shape: Shape) -> list[Parameter]:
        parameters = [
            Parameter("scale", shape, start=1.0, lr_multiplier=self.lr_multiplier),
            Parameter("center", shape, start=DATA_DEPENDENT, trainable=False),
        ]
        if self.numeric_count:
            increment_shape = (self.size, self.bin_count, self.numeric_count)
            bin_shape = (self.numeric_count, self.bin_count)
            parameters += [
                Parameter("increment", increment_shape, start=_draw_increments, lr_multiplier=INCREMENT_LR_MULTIPLIER),
                Parameter("knot", bin_shape, start=DATA_DEPENDENT, trainable=False),
                Parameter("inverse_width", bin_shape, start=DATA_DEPENDENT, trainable=False),
                Parameter("ramp_mean", bin_shape, start=DATA_DEPENDENT, trainable=False),
            ]
        return parameters

    def initialize_from_data(self, inputs: NDArray[Any], rng: np.random.Generator) -> list[NDArray[Any]]:
        center = inputs.mean(axis=0, dtype=np.float64)
        if not self.numeric_count:
            return [center]
        # A feature with few distinct values leaves its last bins at 0, where they have no effect.
        knot, inverse_width, ramp_mean = np.zeros((3, self.numeric_count, self.bin_count))
        for index in range(self.numeric_count):
            values, counts = np.unique(inputs[:, index], return_counts=True)
            edges = _compute_bin_edges(values, counts, self.bin_count)
            used_bin_count = len(edges) - 1
            knot[index, :used_bin_count] = edges[:-1]
            inverse_width[index, :used_bin_count] = 1 / np.maximum(np.diff(edges), MIN_BIN_WIDTH)
            ramps = ((values - knot[index, :, None]) * inverse_width[index, :, None]).clip(0, 1)
            ramp_mean[index] = np.einsum("bv,v->b", ramps, counts / len(inputs))
        return [center, knot, inverse_width, ramp_mean]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        # Subscripts: r for rows, n for numeric features, b for bins, e for the elements of an embedding.
        scale, center, *bin_parameters = parameters
        row_count, feature_count = x.shape
        numeric_count = self.numeric_count
        numeric = slice(numeric_count)

        def view_embeddings(outputs: Tensor) -> Tensor:  # (r, e, n)
            return outputs[:, feature_count:].windows(1, numeric_count, numeric_count)

        a = ops.empty((row_count, *self.output_shape(x.shape[1:])))
        ops.map(lambda x, center, scale: (x - center) * scale, x, center, scale, out=a[:, :feature_count])
        if numeric_count:
            increment, knot, inverse_width, ramp_mean = bin_parameters
            ramps = ops.map(_compute_ramp, x[:, numeric, None], knot, inverse_width, ramp_mean)
            W = ops.map(operator.mul, increment, scale[numeric])
            ops.product("rnb,ebn->ren", ramps, W, out=view_embeddings(a))

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
            dlinear = da[:, :feature_count]
            dscale = ops.sum(lambda dlinear, x, center: dlinear * (x - center), dlinear, x, center, axis=0)
            dx = ops.map(operator.mul, dlinear, scale)
            if not numeric_count:
                return dx, (dscale, None)

            dembeddings = view_embeddings(da)
            dW = ops.product("rnb,ren->ebn", ramps, dembeddings)
            dscale_from_embeddings = ops.sum(operator.mul, dW, increment, axis=(0, 1))
            ops.map(operator.add, dscale[numeric], dscale_from_embeddings, out=dscale[numeric])
            dramps = ops.product("ren,ebn->rnb", dembeddings, W)
            dx_from_embeddings = ops.sum(_compute_ramp_dx, dramps, x[:, numeric, None], knot, inverse_width, axis=2)
            ops.map(operator.add, dx[:, numeric], dx_from_embeddings, out=dx[:, numeric])
            dincrement = ops.map(operator.mul, dW, scale[numeric])
            return dx, (dscale, None, dincrement, None, None, None)

        return a, backward


def _compute_ramp(x: Symbol, knot: Symbol, inverse_width: Symbol, ramp_mean: Symbol) -> Symbol:
    return minimum(maximum((x - knot) * inverse_width, 0), 1) - ramp_mean


def _compute_ramp_dx(dramp: Symbol, x: Symbol, knot: Symbol, inverse_width: Symbol) -> Symbol:
    position = (x - knot) * inverse_width
    return dramp * inverse_width * (position >= 0) * (position < 1)


def _draw_increments(rng: np.random.Generator, shape: Shape) -> NDArray[np.float64]:
    bin_count = shape[1]
    return rng.normal(0, INITIAL_TOTAL_INCREMENT_STD / bin_count**0.5, shape)


def _compute_bin_edges(values: NDArray[Any], counts: NDArray[Any], bin_count: int) -> NDArray[Any]:
    """Return the distinct quantiles of the sorted `values`, each of which occurs `counts` times."""
    # The square root reduces the weight of ties, so that a column of mostly zeros keeps knots for its tail.
    cumulative_weights = np.cumsum(np.sqrt(counts))
    quantile_weights = np.linspace(cumulative_weights[0], cumulative_weights[-1], bin_count + 1)
    return values[np.unique(np.searchsorted(cumulative_weights, quantile_weights))]
