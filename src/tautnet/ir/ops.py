"""The operations that layers, losses and optimizers are written in."""

from collections.abc import Callable, Sequence
from typing import Protocol

from numpy.typing import ArrayLike

from tautnet.ir.expression import Scalar
from tautnet.ir.tensor import Shape, Tensor

type ScalarFunction = Callable[..., Scalar]
type Axes = int | tuple[int, ...] | None


class Ops(Protocol):
    """Operands broadcast as in NumPy. An operation whose result is never used is eliminated, and costs nothing."""

    training: bool
    uses_dropout: bool  # whether the `dropout` keyword of training applies after hidden layers
    # For sequences of unequal length: (rows, steps, 1), with 0 at the padded steps and 1 elsewhere.
    # Padded steps hold finite values that must not affect other steps, and their gradient is 0.
    mask: Tensor | None

    def product(
        self, subscripts: str, a: Tensor, b: Tensor, out: Tensor | None = None, accumulate: bool = False
    ) -> Tensor:
        """Return an einsum such as "ri,io->ro". With `accumulate`, add it to the contents of `out`."""

    def map(self, function: ScalarFunction, *operands: Tensor, out: Tensor | None = None) -> Tensor:
        """Apply `function` elementwise. `out` may be one of the operands, but must not overlap them otherwise.

        Without `out`, a function that returns an argument unchanged gives that operand, not a copy.
        """

    def map_many(
        self, function: Callable[..., Sequence[Scalar]], *operands: Tensor, out: Sequence[Tensor | None] = ()
    ) -> list[Tensor]:
        """Apply a function with several results, in one pass over the operands."""

    def sum(self, function: ScalarFunction, *operands: Tensor, axis: Axes = None) -> Tensor:
        """Return the sum of `function` over `axis`, or over all axes."""

    def max(self, function: ScalarFunction, *operands: Tensor, axis: Axes = None) -> Tensor:
        """Return the maximum of `function` over `axis`, or over all axes. NaN propagates."""

    def one_hot(self, codes: Tensor, cardinality: int) -> Tensor:
        """Return a sparse (rows, cardinality) tensor. It can only be the left operand of `product`."""

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Keep the first axis and reshape the others. The result may be a view or a copy, so write to neither."""

    def empty(self, shape: Shape) -> Tensor:
        """Return an uninitialized tensor, to be filled through `out`."""

    def constant(self, values: ArrayLike) -> Tensor: ...

    def hyperparameter(self, name: str) -> Tensor:
        """Return a scalar whose value is supplied for each step, so that changing it compiles nothing."""

    def uniform(self, shape: Shape) -> Tensor:
        """Return random numbers in [0, 1), drawn anew for each row and step. Only in training."""


def identity(x: Scalar) -> Scalar:
    return x
