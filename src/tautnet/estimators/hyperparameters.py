"""An MLP estimator's constructor parameters, their validators, and the attributes that fitting adds."""

import math
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tautnet.common.errors import ArgumentError, get_by_name
from tautnet.common.validation import validate_fraction, validate_integer, validate_non_negative, validate_positive
from tautnet.layers.activations import ACTIVATIONS, Activation

type Validator = Callable[[str, Any], object]  # takes a parameter's name and value


class _DeclaredAttributes:
    """Declared outside the dataclass, so that they are not keywords of its constructor."""

    hidden_layer_sizes: Any
    activation: str | Activation

    n_features_in_: int
    n_layers_: int
    n_outputs_: int
    out_activation_: str
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    _no_improvement_count: int
    _reference_loss: float  # for the test of divergence


@dataclass(eq=False, repr=False, kw_only=True)
class MLPAttributes(_DeclaredAttributes):
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    # The rest are not scikit-learn's.
    dropout: float = 0.0
    l1: float = 0.0
    scoring: str | None = None
    n_jobs: int | None = None


def validate_hidden_sizes(sizes: Any) -> list[int]:
    if not isinstance(sizes, Collection) or isinstance(sizes, str):
        sizes = [sizes]
    return [validate_integer("Each of hidden_layer_sizes", size) for size in sizes]


def get_hidden_activation(activation: str | Activation) -> Activation:
    if isinstance(activation, Activation):
        return activation
    return get_by_name("activation", activation, {"logistic": ACTIVATIONS["sigmoid"], **ACTIVATIONS})


def make_choice_validator(*choices: str) -> Validator:
    return lambda name, value: get_by_name(name, value, dict.fromkeys(choices))


def _make_validator(is_valid: Callable[[Any], object], expected: str) -> Validator:
    def validate(name: str, value: Any) -> None:
        if not is_valid(value):
            raise ArgumentError(name, f"must be {expected}, but is {value!r}.")

    return validate


def _is_integer(value: Any, minimum: float, maximum: float = math.inf) -> bool:
    return isinstance(value, numbers.Integral) and minimum <= int(value) <= maximum


def _is_string(value: object, expected: str) -> bool:
    """An array would compare elementwise."""
    return isinstance(value, str) and value == expected


validate_n_jobs = _make_validator(
    lambda value: value is None or (_is_integer(value, -math.inf) and value), "None or an integer other than 0"
)

VALIDATORS: dict[str, Validator] = {
    "hidden_layer_sizes": lambda name, value: validate_hidden_sizes(value),
    "activation": lambda name, value: get_hidden_activation(value),
    "solver": make_choice_validator("adam", "sgd", "lbfgs"),
    "learning_rate": make_choice_validator("constant", "invscaling", "adaptive"),
    **dict.fromkeys(("alpha", "l1", "power_t", "tol"), validate_non_negative),
    **dict.fromkeys(("learning_rate_init", "epsilon"), validate_positive),
    **dict.fromkeys(("validation_fraction", "beta_1", "beta_2", "dropout"), validate_fraction),
    **dict.fromkeys(("max_iter", "max_fun"), validate_integer),
    **dict.fromkeys(
        ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"),
        _make_validator(lambda value: isinstance(value, bool | np.bool_), "True or False"),
    ),
    "batch_size": _make_validator(
        lambda value: _is_string(value, "auto") or _is_integer(value, 1), "'auto' or an integer above 0"
    ),
    "momentum": _make_validator(
        lambda value: isinstance(value, numbers.Real) and 0 <= float(value) <= 1, "from 0 to 1"
    ),
    "n_iter_no_change": _make_validator(
        lambda value: _is_integer(value, 1) or (isinstance(value, numbers.Real) and float(value) == math.inf),
        "an integer above 0, or infinity",
    ),
    "random_state": _make_validator(
        lambda value: isinstance(value, np.random.RandomState | None) or _is_integer(value, 0, 2**32 - 1),
        "None, an integer from 0 to 2**32 - 1, or a numpy.random.RandomState",
    ),
    "verbose": _make_validator(
        lambda value: isinstance(value, np.bool_) or _is_integer(value, 0), "True, False or a level"
    ),
    "scoring": _make_validator(lambda value: value is None or _is_string(value, "loss"), "None or 'loss'"),
    "n_jobs": validate_n_jobs,
}
