"""Activation functions. Each is a value a = f(z) and a derivative f′(z), which may reuse a."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from tautnet.common.errors import InputError, get_by_name
from tautnet.ir.expression import Expression, Scalar, Symbol, erf, exp, expm1, maximum, tanh, trace, where


@dataclass(frozen=True, init=False)
class Activation:
    """An activation function `value(z)` and its derivative `slope(z, a)`, where a = value(z).

    Write both with arithmetic and tautnet's math functions. They are traced once, to expressions, so a custom
    activation is compiled like a built-in one and is saved with its model.
    """

    value: Expression = field(repr=False)
    slope: Expression = field(repr=False)

    def __init__(self, value: Callable[[Symbol], Scalar], slope: Callable[[Symbol, Symbol], Scalar]) -> None:
        object.__setattr__(self, "value", _trace_argument("value", value, ("z",)))
        object.__setattr__(self, "slope", _trace_argument("slope", slope, ("z", "a")))

    @property
    def name(self) -> str:
        """The name of the built-in activation with the same expressions, or "custom"."""
        return next((name for name, built_in in _ACTIVATIONS_BY_NAME.items() if built_in == self), "custom")

    def __repr__(self) -> str:
        return repr(self.name)


def _trace_argument(parameter: str, function: Callable[..., Scalar], input_names: tuple[str, ...]) -> Expression:
    try:
        return trace(function, len(input_names))
    except TypeError as error:
        inputs = " and ".join(input_names)
        raise InputError(
            f"An activation's {parameter} is a formula of {inputs}, but the call failed: {error}"
        ) from error


def sigmoid(z: Symbol) -> Symbol:
    return 1 / (1 + exp(-z))


def _normal_cdf(z: Symbol) -> Symbol:
    return 0.5 + 0.5 * erf(z * math.sqrt(0.5))


def _normal_pdf(z: Symbol) -> Symbol:
    return exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))


ACTIVATIONS = {
    "identity": Activation(value=lambda z: z, slope=lambda z, a: 1),
    "sigmoid": Activation(value=sigmoid, slope=lambda z, a: a * (1 - a)),
    "tanh": Activation(value=tanh, slope=lambda z, a: 1 - a * a),
    "relu": Activation(value=lambda z: maximum(z, 0), slope=lambda z, a: a > 0),
    "leaky_relu": Activation(value=lambda z: where(z < 0, 0.01 * z, z), slope=lambda z, a: where(a > 0, 1, 0.01)),
    "elu": Activation(value=lambda z: where(z < 0, expm1(z), z), slope=lambda z, a: where(a > 0, 1, a + 1)),
    "gelu": Activation(value=lambda z: z * _normal_cdf(z), slope=lambda z, a: _normal_cdf(z) + z * _normal_pdf(z)),
    "silu": Activation(value=lambda z: z * sigmoid(z), slope=lambda z, a: a + sigmoid(z) * (1 - a)),
}
# Not in ACTIVATIONS, because its derivative is 0: `Network` replaces it with the perceptron loss.
STEP = Activation(value=lambda z: z > 0, slope=lambda z, a: 0)
_ACTIVATIONS_BY_NAME = ACTIVATIONS | {"step": STEP}


def get_activation(activation: Activation | str) -> Activation:
    """Return `activation` itself, or the built-in activation of that name."""
    if isinstance(activation, Activation):
        return activation
    if activation == "softmax":
        raise InputError(
            "activation='softmax' is not supported, because the loss applies the softmax.",
            remedy="Omit the last layer's activation, and use loss='cross_entropy'.",
        )
    return get_by_name("activation", activation, _ACTIVATIONS_BY_NAME)
