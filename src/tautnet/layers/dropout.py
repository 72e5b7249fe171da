"""Inverted dropout."""

from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.validation import validate_fraction
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Tensor
from tautnet.layers.layer import Backward, Layer


def compute_dropout_scale(rate: float) -> float:
    """Return the factor on the kept inputs that leaves their expected sum unchanged."""
    return 1 / (1 - rate)


def _apply_dropout(ops: Ops, x: Tensor, draws: Tensor, rate: Tensor, scale: Tensor) -> tuple[Tensor, Backward]:
    def drop(values: Tensor) -> Tensor:
        return ops.map(lambda x, draw, rate, scale: x * (draw >= rate) * scale, values, draws, rate, scale)

    return drop(x), lambda da: (drop(da), ())


def apply_hidden_dropout(ops: Ops, x: Tensor) -> tuple[Tensor, Backward]:
    """Apply the `dropout` keyword of training. Its rate is a run-time value, so all rates share one graph."""
    draws = ops.uniform(x.shape)
    return _apply_dropout(ops, x, draws, ops.hyperparameter("dropout_rate"), ops.hyperparameter("dropout_scale"))


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, set the fraction `rate` of the inputs to zero and scale up the rest. Otherwise do nothing."""

    rate: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", validate_fraction("dropout", self.rate))

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        if not ops.training or not self.rate:
            return x, lambda da: (da, ())
        draws = ops.uniform(x.shape)
        return _apply_dropout(ops, x, draws, ops.constant(self.rate), ops.constant(compute_dropout_scale(self.rate)))
