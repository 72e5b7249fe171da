"""Where scikit-learn's MLP has conventions of its own. The same seed gives the same model only with these formulas."""

import functools
import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tautnet.estimators.hyperparameters import get_hidden_activation
from tautnet.ir.expression import Symbol, log, maximum, minimum, where
from tautnet.layers.activations import ACTIVATIONS, Activation, sigmoid
from tautnet.layers.dense import Dense
from tautnet.layers.losses import LOSSES, Loss
from tautnet.layers.network import Network
from tautnet.layers.spec import NetworkSpec, get_network_spec
from tautnet.optim.optimizers import ADAM, Optimizer, OptimizerHyperparameters
from tautnet.training.parameters import DeviceNetwork

LOSSES_BY_OUT_ACTIVATION = {
    "softmax": LOSSES["cross_entropy"],
    "logistic": LOSSES["binary_cross_entropy"],
    "identity": LOSSES["squared"],
    "exp": LOSSES["poisson"],
}

_warning_registry: dict[Any, Any] = {}


def warn_as_sklearn(message: str, category: type[Warning] = UserWarning) -> None:
    """Many programs call `filterwarnings("ignore", module="sklearn")`, so attribute the warning to that module."""
    caller = sys._getframe(1)
    location = caller.f_code.co_filename, caller.f_lineno
    warnings.warn_explicit(message, category, *location, module="sklearn.neural_network", registry=_warning_registry)


@functools.cache
def _get_reported_loss(out_activation: str, dtype: str, output_count: int) -> Loss:
    """Return the loss with its usual derivative, but clipped probabilities or squares averaged over the outputs."""
    loss = LOSSES_BY_OUT_ACTIVATION[out_activation]
    epsilon = float(np.finfo(dtype).eps)

    def compute_binary_log_loss(z: Symbol, y: Symbol) -> Symbol:
        p = minimum(maximum(sigmoid(z), epsilon), 1 - epsilon)
        return -log(where(y > 0, p, 1 - p))

    values = {
        "softmax": lambda log_p, y: -minimum(maximum(log_p, math.log(epsilon)), math.log1p(-epsilon)),
        "logistic": compute_binary_log_loss,
        "identity": lambda z, y: loss.value(z, y) * (1 / output_count),
    }
    return replace(loss, value=values.get(out_activation, loss.value))


@functools.lru_cache(maxsize=64)
def _build_network(units: tuple[int, ...], activation: str | Activation, out_activation: str, dtype: str) -> Network:
    hidden_layers = (Dense(size, get_hidden_activation(activation)) for size in units[:-1])
    return Network(*hidden_layers, Dense(units[-1]), loss=_get_reported_loss(out_activation, dtype, units[-1]))


def get_mlp_spec(
    layer_sizes: Sequence[int], activation: str | Activation, out_activation: str, dtype: str
) -> NetworkSpec:
    """`layer_sizes` runs from the inputs to the outputs."""
    network = _build_network(tuple(layer_sizes[1:]), activation, out_activation, dtype)
    return get_network_spec(network, (layer_sizes[0],), dtype)


def get_layer_paths(spec: NetworkSpec) -> tuple[list[str], list[str]]:
    """Return the paths of the parameters in `coefs_`, and of those in `intercepts_`."""
    kernel_paths = [path for path, parameter in spec.parameters.items() if parameter.role == "weight"]
    bias_paths = [path for path, parameter in spec.parameters.items() if parameter.role == "bias"]
    return kernel_paths, bias_paths


def initialize_network(spec: NetworkSpec, activation: str | Activation, random: np.random.RandomState) -> DeviceNetwork:
    """Draw within Glorot's bounds, for the biases too, and within narrower ones for the sigmoid."""
    network = DeviceNetwork(spec)
    factor = 2 if get_hidden_activation(activation) == ACTIVATIONS["sigmoid"] else 6
    shapes = spec.signature.parameter_shapes
    for kernel_path, bias_path in zip(*get_layer_paths(spec), strict=True):
        bound = math.sqrt(factor / sum(shapes[kernel_path]))
        network.buffer.write({path: random.uniform(-bound, bound, shapes[path]) for path in (kernel_path, bias_path)})
    return network


# The learning rate is inside the velocity, so a new rate takes effect gradually.
def _update_momentum(g: Symbol, velocity: Symbol, lr: Symbol, momentum: Symbol) -> tuple[Symbol, ...]:
    velocity = momentum * velocity + lr * g
    return velocity, velocity


def _update_nesterov(g: Symbol, velocity: Symbol, lr: Symbol, momentum: Symbol) -> tuple[Symbol, ...]:
    velocity = momentum * velocity + lr * g
    return momentum * velocity + lr * g, velocity


def _compute_adam_coefficients(hyperparameters: OptimizerHyperparameters) -> tuple[Any, ...]:
    # ε is added before the bias correction.
    return *ADAM.compute_coefficients(hyperparameters)[:-1], hyperparameters.epsilon


_MOMENTUM = Optimizer(1, _update_momentum, lambda hyperparameters: (hyperparameters.lr, hyperparameters.momentum))
_NESTEROV = replace(_MOMENTUM, compute_update=_update_nesterov)
_ADAM = replace(ADAM, compute_coefficients=_compute_adam_coefficients)


def get_solver_optimizer(solver: str, uses_nesterov: bool) -> Optimizer:
    if solver == "adam":
        return _ADAM
    return _NESTEROV if uses_nesterov else _MOMENTUM
