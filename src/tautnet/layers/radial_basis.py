"""The radial basis function layer: Gaussian units with learned centers and widths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.expression import exp
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.kmeans import estimate_rbf_widths, find_cluster_centers
from tautnet.layers.layer import DATA_DEPENDENT, Backward, Layer, Parameter


@dataclass(frozen=True)
class RBF(Layer):
    """a = exp(−‖x − center‖² / (2 width²)) for each unit.

    Neither parameter is regularized: a center at 0 is no simpler than any other.
    """

    units: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", validate_integer("units", self.units))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise InputError("it needs rows of the shape (features,). Put Flatten before it")
        return (self.units,)

    def parameters(self, shape: Shape) -> list[Parameter]:
        # Learning its logarithm keeps a width positive.
        return [
            Parameter("centers", (shape[0], self.units), start=DATA_DEPENDENT, regularized=False),
            Parameter("log_widths", (self.units,), start=DATA_DEPENDENT, regularized=False),
        ]

    def initialize_from_data(self, inputs: NDArray[Any], rng: np.random.Generator) -> list[NDArray[Any]]:
        centers = find_cluster_centers(inputs, self.units, rng)
        return [centers.T, np.log(estimate_rbf_widths(centers, inputs))]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        centers, log_widths = parameters
        points = x[:, :, None]  # broadcasts with the centers to (rows, features, units)
        # Not expanded to x² − 2xc + c², which suffers catastrophic cancellation on data far from 0.
        squared_distance = ops.sum(lambda x, center: (x - center) ** 2, points, centers, axis=1)
        precision = ops.map(lambda log_width: exp(-2 * log_width), log_widths)  # 1 / width²
        a = ops.map(lambda squared, precision: exp(-0.5 * squared * precision), squared_distance, precision)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            # The factor that all three gradients share.
            delta = ops.map(lambda da, a, precision: da * a * precision, da, a, precision)
            dx = ops.sum(lambda delta, x, center: delta * (center - x), delta[:, None], points, centers, axis=2)
            dcenters = ops.sum(lambda delta, x, center: delta * (x - center), delta[:, None], points, centers, axis=0)
            dlog_widths = ops.sum(lambda delta, squared: delta * squared, delta, squared_distance, axis=0)
            return dx, (dcenters, dlog_widths)

        return a, backward
