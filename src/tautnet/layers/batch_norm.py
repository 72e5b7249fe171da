"""Batch normalization."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.errors import ArgumentError
from tautnet.common.validation import validate_fraction
from tautnet.ir.expression import Symbol, maximum, sqrt
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.activations import Activation, get_activation
from tautnet.layers.layer import Backward, Layer, Parameter


@dataclass(frozen=True, init=False)
class BatchNorm(Layer):
    """a = f(γ x̂ + β) for each channel, where x̂ = (x − mean) / √(variance + ε).

    Training uses the batch's mean and variance, and updates their moving averages. Prediction uses those, which the
    trainer replaces with the statistics of the final weights. γ and β are not regularized.
    """

    activation: Activation
    momentum: float
    epsilon: float

    uses_batch_statistics = True

    def __init__(
        self, activation: Activation | str = "identity", momentum: float = 0.99, epsilon: float = 1e-3
    ) -> None:
        if not isinstance(epsilon, numbers.Real) or not 0 < epsilon < 1:
            raise ArgumentError("epsilon", f"must be above 0 and below 1, but is {epsilon!r}.")
        object.__setattr__(self, "activation", get_activation(activation))
        object.__setattr__(self, "momentum", validate_fraction("momentum", momentum))
        object.__setattr__(self, "epsilon", float(epsilon))

    def parameters(self, shape: Shape) -> list[Parameter]:
        channel_shape = shape[-1:]
        return [
            Parameter("gamma", channel_shape, start=1.0, regularized=False),
            Parameter("beta", channel_shape, "bias", start=0.0),
            Parameter("moving_mean", channel_shape, start=0.0, trainable=False),
            Parameter("moving_variance", channel_shape, start=1.0, trainable=False),
        ]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        gamma, beta, moving_mean, moving_variance = parameters
        f = self.activation
        axes = tuple(range(len(x.shape) - 1))  # all but the channels

        if ops.training:
            weight = _compute_element_weights(ops, x)
            mean = ops.sum(lambda weight, x: weight * x, weight, x, axis=axes)
            variance = ops.sum(lambda weight, x, mean: weight * (x - mean) ** 2, weight, x, mean, axis=axes)
            momentum = ops.constant(self.momentum)
            ops.map(_update_moving_average, moving_mean, mean, momentum, out=moving_mean)
            ops.map(_update_moving_average, moving_variance, variance, momentum, out=moving_variance)
        else:
            weight = ops.constant(0)  # no element of the batch contributes to the statistics
            mean = moving_mean
            variance = moving_variance

        epsilon = ops.constant(self.epsilon)
        inverse_std = ops.map(lambda variance, epsilon: 1 / sqrt(variance + epsilon), variance, epsilon)
        x_hat = ops.map(lambda x, mean, inverse_std: (x - mean) * inverse_std, x, mean, inverse_std)
        a = ops.map(lambda x_hat, gamma, beta: f.value(gamma * x_hat + beta), x_hat, gamma, beta)

        def compute_delta(da: Symbol, x_hat: Symbol, gamma: Symbol, beta: Symbol, a: Symbol) -> Symbol:
            return da * f.slope(gamma * x_hat + beta, a)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
            delta = ops.map(compute_delta, da, x_hat, gamma, beta, a)
            dgamma = ops.sum(lambda delta, x_hat: delta * x_hat, delta, x_hat, axis=axes)
            dbeta = ops.sum(identity, delta, axis=axes)
            gain = ops.map(lambda gamma, inverse_std: gamma * inverse_std, gamma, inverse_std)
            dx = ops.map(_compute_dx, delta, x_hat, weight, dgamma, dbeta, gain)
            return dx, (dgamma, dbeta, None, None)

        return a, backward


def _compute_dx(delta: Symbol, x_hat: Symbol, weight: Symbol, dgamma: Symbol, dbeta: Symbol, gain: Symbol) -> Symbol:
    """Return the gradient with respect to x. The second term passes through the batch's mean and variance."""
    return gain * (delta - weight * (dbeta + x_hat * dgamma))


def _update_moving_average(average: Symbol, batch_value: Symbol, momentum: Symbol) -> Symbol:
    return batch_value + momentum * (average - batch_value)


def _compute_element_weights(ops: Ops, x: Tensor) -> Tensor:
    """Return each element's weight in its channel's mean: 1 / (element count), and 0 for padding."""
    if ops.mask is not None:
        step_count = ops.sum(identity, ops.mask)
        return ops.map(lambda mask, step_count: mask / maximum(step_count, 1), ops.mask, step_count)
    # The batch's row count is known only at run time, so it is a sum of ones.
    first_element = (0,) * (len(x.shape) - 1)
    row_count = ops.sum(lambda _: 1, x[:, *first_element])
    position_count = ops.constant(math.prod(x.shape[1:-1]))
    return ops.map(lambda row_count, position_count: 1 / (row_count * position_count), row_count, position_count)
