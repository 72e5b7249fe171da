"""The layer that inverts the preprocessor's symmetric-log transform of long tails."""

from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.errors import ArgumentError
from tautnet.ir.expression import Symbol, exp, maximum, minimum, where
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Tensor
from tautnet.layers.layer import Backward, Layer

MAX_EXPONENT = 17.0  # of |x| − threshold; beyond it the function is linear again, and cannot overflow


@dataclass(frozen=True)
class InverseSymlog(Layer):
    """a = x for |x| ≤ t, and ±(t + exp(|x| − t) − 1) beyond, where t is `linear_threshold`.

    A function that is linear in the raw column is then linear in this layer's output.
    """

    linear_threshold: float

    def __post_init__(self) -> None:
        if not 0 <= self.linear_threshold < 1e6:
            raise ArgumentError(
                "linear_threshold", f"must be at least 0 and below 1e6, but is {self.linear_threshold!r}."
            )

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        threshold = ops.constant(self.linear_threshold)
        a = ops.map(_invert_symlog, x, threshold)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            return ops.map(_compute_dx, da, x, threshold), ()

        return a, backward


def _compute_exponent(x: Symbol, threshold: Symbol) -> Symbol:
    return minimum(maximum(abs(x) - threshold, 0), MAX_EXPONENT)


def _invert_symlog(x: Symbol, threshold: Symbol) -> Symbol:
    exponent = _compute_exponent(x, threshold)
    correction = exp(exponent) - 1 - exponent
    return x + where(x < 0, -correction, correction)


def _compute_dx(da: Symbol, x: Symbol, threshold: Symbol) -> Symbol:
    exponent = _compute_exponent(x, threshold)
    return where(exponent < MAX_EXPONENT, da * exp(exponent), da)
