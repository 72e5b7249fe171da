"""Losses, as functions of the last layer's output z and the target y. A row's loss is the sum over its outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tautnet.common.errors import get_by_name
from tautnet.ir.expression import Symbol, exp, log, log1p, maximum, minimum, sign, where
from tautnet.layers.activations import STEP, sigmoid

# Real numbers, non-negative counts, binary or multilabel indicators, and class indices.
type TargetKind = Literal["numbers", "counts", "flags", "classes"]

HUBER_DELTA = 1.0
MAX_LOG_RATE = 40.0  # above it the Poisson rate grows linearly: e⁴⁰ squared still fits in float32


@dataclass(frozen=True)
class Loss:
    """A loss `value(z, y)`, its `derivative(z, y)` with respect to z, and the `inverse_link(z)` that predicts y.

    With `target_kind="classes"`, `value` receives the log-probability of the true class, and `derivative` receives
    each class's probability and one-hot target. The softmax sums over outputs, so it is not one of these scalar
    functions: `compute_loss_and_gradient` applies it.
    """

    name: str
    target_kind: TargetKind
    value: Callable[[Symbol, Symbol], Symbol] = field(repr=False)
    derivative: Callable[[Symbol, Symbol], Symbol] = field(repr=False)
    inverse_link: Callable[[Symbol], Symbol] = field(repr=False, default=lambda z: z)

    def __reduce__(self) -> tuple[Callable[[str], Loss], tuple[str]]:
        # Pickled by name, because lambdas cannot be pickled.
        return get_loss, (self.name,)


def _compute_huber_loss(z: Symbol, y: Symbol) -> Symbol:
    absolute_error = abs(z - y)
    clipped_error = minimum(absolute_error, HUBER_DELTA)
    return clipped_error * (absolute_error - 0.5 * clipped_error)


def _compute_poisson_rate(z: Symbol) -> Symbol:
    return exp(minimum(z, MAX_LOG_RATE))


def _compute_half_poisson_deviance(z: Symbol, y: Symbol) -> Symbol:
    rate = _compute_poisson_rate(z) * (1 + maximum(z - MAX_LOG_RATE, 0))
    return rate - y * z + where(y > 0, y * log(y), 0) - y


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", "numbers", value=lambda z, y: 0.5 * (z - y) ** 2, derivative=lambda z, y: z - y),
        Loss("absolute", "numbers", value=lambda z, y: abs(z - y), derivative=lambda z, y: sign(z - y)),
        Loss(
            "huber",
            "numbers",
            value=_compute_huber_loss,
            derivative=lambda z, y: maximum(minimum(z - y, HUBER_DELTA), -HUBER_DELTA),
        ),
        Loss(
            "poisson",
            "counts",
            value=_compute_half_poisson_deviance,
            derivative=lambda z, y: _compute_poisson_rate(z) - y,
            inverse_link=_compute_poisson_rate,
        ),
        Loss(
            "binary_cross_entropy",
            "flags",
            value=lambda z, y: maximum(z, 0) - y * z + log1p(exp(-abs(z))),
            derivative=lambda z, y: sigmoid(z) - y,
            inverse_link=sigmoid,
        ),
        # Gradient descent on this loss is Rosenblatt's rule: w += lr · (y − step(z)) · x.
        Loss(
            "perceptron",
            "flags",
            value=lambda z, y: maximum(z, 0) - y * z,
            derivative=lambda z, y: STEP.value(z) - y,
            inverse_link=STEP.value,
        ),
        Loss("cross_entropy", "classes", value=lambda log_p, y: -log_p, derivative=lambda p, y: p - y),
    )
}


def get_loss(loss: Loss | str) -> Loss:
    """Return `loss` itself, or the built-in loss of that name."""
    return loss if isinstance(loss, Loss) else get_by_name("loss", loss, LOSSES)
