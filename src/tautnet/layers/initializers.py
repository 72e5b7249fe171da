"""Weight initializers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.ir.tensor import Shape


class Initializer(NamedTuple):
    """`draw_weights(rng, shape, fan_in, fan_out)` returns the initial weights. Every bias starts at `bias`."""

    draw_weights: Callable[[np.random.Generator, Shape, int, int], NDArray[np.float64]]
    bias: float = 0.0


def _draw_glorot_uniform(rng: np.random.Generator, shape: Shape, fan_in: int, fan_out: int) -> NDArray[np.float64]:
    limit = (6 / (fan_in + fan_out)) ** 0.5
    return rng.uniform(-limit, limit, shape)


def _draw_he_normal(rng: np.random.Generator, shape: Shape, fan_in: int, fan_out: int) -> NDArray[np.float64]:
    return rng.normal(0, (2 / fan_in) ** 0.5, shape)


def _draw_standard_normal(rng: np.random.Generator, shape: Shape, fan_in: int, fan_out: int) -> NDArray[np.float64]:
    return rng.normal(0, 1, shape)


def draw_orthogonal(rng: np.random.Generator, shape: Shape) -> NDArray[np.float64]:
    """Return a random matrix with orthonormal rows, under which a recurrent state neither explodes nor vanishes."""
    matrix = rng.normal(size=shape)
    # Gram-Schmidt with einsum, not QR: after a QR, the BLAS threads would spin on the cores that training needs.
    for index, row in enumerate(matrix):
        previous_rows = matrix[:index]
        projections = np.einsum("rc,c->r", previous_rows, row)
        row -= np.einsum("r,rc->c", projections, previous_rows)
        row /= np.sqrt((row * row).sum())
    return matrix


INITIALIZERS = {
    "glorot": Initializer(_draw_glorot_uniform),
    "he": Initializer(_draw_he_normal),
    "lecture": Initializer(_draw_standard_normal, bias=0.01),
}
