"""The keywords of training. The fields of `TrainingConfig` are the one list of them, with defaults and validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tautnet.common.errors import ArgumentError, UnknownNameError, get_by_name
from tautnet.common.validation import validate_fraction, validate_integer, validate_non_negative, validate_positive
from tautnet.layers.initializers import INITIALIZERS
from tautnet.optim.optimizers import OPTIMIZERS
from tautnet.optim.schedules import SCHEDULES

type ClassWeight = Mapping[Any, float] | str | None
type Validator = Callable[[str, Any], Any]  # from a keyword's name and value to the value to store

_DEFAULTS = {"lr": 0.01, "weight_decay": 0.0, "beta2": 0.999}
_DEFAULTS_BY_OPTIMIZER = {
    "adam": {"lr": 0.001},
    "adamw": {"lr": 0.001, "weight_decay": 0.01},
    "rmsprop": {"lr": 0.001, "beta2": 0.9},
}


def _validate_dtype(name: str, value: Any) -> str:
    if str(value) == "float32" or value is np.float32:
        return "float32"
    if str(value) == "float64" or value is np.float64 or value is float:
        return "float64"
    raise UnknownNameError(name, value, ("float32", "float64"))


def _validate_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(name, f"must be True or False, but is {value!r}.")
    return bool(value)


def _validate_seed(name: str, value: Any) -> int:
    return validate_integer(name, value, minimum=0)


def _make_name_validator(registry: Mapping[str, object], other_types: tuple[type, ...] = ()) -> Validator:
    """The value must be a name in `registry`, unless it has one of `other_types`."""

    def validate(name: str, value: Any) -> Any:
        if not isinstance(value, other_types):
            get_by_name(name, value, registry)
        return value

    return validate


def _keyword(default: Any, validator: Validator) -> Any:
    return field(default=default, metadata={"validator": validator})


@dataclass(frozen=True, eq=False)
class TrainingConfig:
    """See docs/python.md. None selects a default that depends on the optimizer or on the number of rows."""

    optimizer: str = _keyword("adam", _make_name_validator(OPTIMIZERS))
    lr: float | None = _keyword(None, validate_positive)
    schedule: str = _keyword("constant", _make_name_validator(SCHEDULES))
    horizon: int | None = _keyword(None, validate_integer)
    epochs: int = _keyword(100, validate_integer)
    batch_size: int | None = _keyword(None, validate_integer)
    shuffle: bool = _keyword(True, _validate_bool)
    l2: float = _keyword(0.0, validate_non_negative)
    l1: float = _keyword(0.0, validate_non_negative)
    weight_decay: float | None = _keyword(None, validate_non_negative)
    dropout: float = _keyword(0.0, validate_fraction)
    early_stopping: bool = _keyword(False, _validate_bool)
    patience: int = _keyword(10, validate_integer)
    clip_norm: float | None = _keyword(None, validate_positive)
    momentum: float = _keyword(0.9, validate_fraction)
    beta1: float = _keyword(0.9, validate_fraction)
    beta2: float | None = _keyword(None, validate_fraction)
    epsilon: float = _keyword(1e-8, validate_positive)
    class_weight: ClassWeight = _keyword(None, _make_name_validator({"balanced": None}, (Mapping,)))
    init: str | Sequence[ArrayLike] = _keyword("glorot", _make_name_validator(INITIALIZERS, (list, tuple)))
    seed: int = _keyword(0, _validate_seed)
    dtype: str = _keyword("float32", _validate_dtype)

    def __post_init__(self) -> None:
        for name, keyword in KEYWORDS.items():
            value = getattr(self, name)
            if value is not keyword.default:
                object.__setattr__(self, name, keyword.metadata["validator"](name, value))

    def with_overrides(self, keywords: Mapping[str, Any]) -> TrainingConfig:
        for name in keywords:
            if name not in KEYWORDS:
                raise UnknownNameError("keyword", name, KEYWORDS)
        return replace(self, **keywords)

    def resolve_default(self, name: Literal["lr", "weight_decay", "beta2"]) -> float:
        """Return the value of a keyword whose default depends on the optimizer."""
        value = getattr(self, name)
        if value is None:
            value = _DEFAULTS_BY_OPTIMIZER.get(self.optimizer, {}).get(name, _DEFAULTS[name])
        return float(value)

    def resolve_batch_size(self, row_count: int) -> int:
        """The default doubles each time that the number of rows quadruples, from 32 to 256."""
        return self.batch_size or 32 << sum(row_count > threshold for threshold in (1_000, 4_000, 16_000))


KEYWORDS = {keyword.name: keyword for keyword in fields(TrainingConfig)}
