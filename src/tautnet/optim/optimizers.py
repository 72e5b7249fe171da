"""Optimizers. Each maps a weight's gradient g and state to the update that is subtracted from the weight."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex

from tautnet.common.errors import get_by_name
from tautnet.ir.expression import Symbol, sqrt


class OptimizerHyperparameters(NamedTuple):
    """An optimizer's hyperparameters. `lr` and `step`, which counts from 1, may be arrays with a value per step."""

    lr: Any
    step: Any
    momentum: float
    beta1: float
    beta2: float
    epsilon: float


@dataclass(frozen=True)
class Optimizer:
    """An elementwise update rule, with `state_count` state variables for each weight, which start at zero.

    `compute_update(g, *state, *coefficients)` returns the update, followed by the new state.
    `compute_coefficients(hyperparameters)` returns the scalars that all weights share in a step.

    `compute_direction`, if set, replaces `compute_update` for the hidden layers' kernels. It takes the same arguments,
    and returns a direction to orthogonalize and the new first state variable. The last coefficient is the step size.
    """

    state_count: int
    compute_update: Callable[..., tuple[Symbol, ...]] = field(repr=False)
    compute_coefficients: Callable[[OptimizerHyperparameters], tuple[Any, ...]] = field(repr=False)
    compute_direction: Callable[..., tuple[Symbol, Symbol]] | None = field(repr=False, default=None)

    @functools.cached_property
    def coefficient_count(self) -> int:
        placeholder = OptimizerHyperparameters(lr=1, step=1, momentum=0, beta1=0, beta2=0, epsilon=0)
        return len(self.compute_coefficients(placeholder))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # Built-in optimizers are pickled by name, because lambdas cannot be pickled.
        for name, built_in in OPTIMIZERS.items():
            if built_in == self:
                return get_optimizer, (name,)
        return super().__reduce_ex__(protocol)


def _compute_sgd_update(g: Symbol, lr: Symbol) -> tuple[Symbol, ...]:
    return (lr * g,)


def _compute_momentum_update(g: Symbol, velocity: Symbol, lr: Symbol, momentum: Symbol) -> tuple[Symbol, ...]:
    velocity = momentum * velocity + g
    return lr * velocity, velocity


def _compute_nesterov_update(g: Symbol, velocity: Symbol, lr: Symbol, momentum: Symbol) -> tuple[Symbol, ...]:
    velocity = momentum * velocity + g
    return lr * (momentum * velocity + g), velocity


def _compute_adagrad_update(g: Symbol, square_sum: Symbol, lr: Symbol, epsilon: Symbol) -> tuple[Symbol, ...]:
    square_sum = square_sum + g * g
    return lr * g / (sqrt(square_sum) + epsilon), square_sum


def _compute_rmsprop_update(
    g: Symbol, mean_square: Symbol, lr: Symbol, one_minus_beta2: Symbol, epsilon: Symbol
) -> tuple[Symbol, ...]:
    mean_square = mean_square + one_minus_beta2 * (g * g - mean_square)
    return lr * g / (sqrt(mean_square) + epsilon), mean_square


def _compute_adam_update(
    g: Symbol, m: Symbol, v: Symbol, lr: Symbol, one_minus_beta1: Symbol, one_minus_beta2: Symbol, epsilon: Symbol
) -> tuple[Symbol, ...]:
    m = m + one_minus_beta1 * (g - m)  # the first moment
    v = v + one_minus_beta2 * (g * g - v)  # the second moment
    return lr * m / (sqrt(v) + epsilon), m, v


def _compute_adam_coefficients(hyper: OptimizerHyperparameters) -> tuple[Any, ...]:
    # Both bias corrections are the same for every weight, so they are folded into lr and ε.
    m_correction = 1 - hyper.beta1**hyper.step
    sqrt_v_correction = (1 - hyper.beta2**hyper.step) ** 0.5
    lr = hyper.lr * sqrt_v_correction / m_correction
    return lr, 1 - hyper.beta1, 1 - hyper.beta2, hyper.epsilon * sqrt_v_correction


def _compute_muon_direction(
    g: Symbol, m: Symbol, _v: Symbol, _lr: Symbol, one_minus_beta1: Symbol, *_: Symbol
) -> tuple[Symbol, Symbol]:
    m = m + one_minus_beta1 * (g - m)
    return m + one_minus_beta1 * (g - m), m  # Nesterov momentum


ADAM = Optimizer(2, _compute_adam_update, _compute_adam_coefficients)
OPTIMIZERS = {
    "sgd": Optimizer(0, _compute_sgd_update, lambda hyper: (hyper.lr,)),
    "momentum": Optimizer(1, _compute_momentum_update, lambda hyper: (hyper.lr, hyper.momentum)),
    "nesterov": Optimizer(1, _compute_nesterov_update, lambda hyper: (hyper.lr, hyper.momentum)),
    "adagrad": Optimizer(1, _compute_adagrad_update, lambda hyper: (hyper.lr, hyper.epsilon)),
    "rmsprop": Optimizer(1, _compute_rmsprop_update, lambda hyper: (hyper.lr, 1 - hyper.beta2, hyper.epsilon)),
    "adam": ADAM,
    "adamw": ADAM,  # differs only in the default of weight_decay, which every optimizer supports
    # Adam for all but the hidden kernels. The extra coefficient is their step size.
    "muon": Optimizer(
        state_count=2,
        compute_update=lambda *operands: _compute_adam_update(*operands[:-1]),
        compute_coefficients=lambda hyper: (*_compute_adam_coefficients(hyper), hyper.lr),
        compute_direction=_compute_muon_direction,
    ),
}


def get_optimizer(name: str) -> Optimizer:
    return get_by_name("optimizer", name, OPTIMIZERS)
