"""Validation of scalar arguments. Each function returns the value as a built-in type, or raises ArgumentError."""

import math
import numbers

from tautnet.common.errors import ArgumentError

_FLOAT32_LIMIT = 1e38


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(name, f"must be an integer of at least {minimum}, but is {value!r}.")
    return int(value)


def validate_fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise ArgumentError(name, f"must be at least 0 and below 1, but is {value!r}.")
    return float(value)


def validate_non_negative(name: str, value: object) -> float:
    """Return `value`, which must also be finite in float32."""
    number = _as_float(value)
    if not 0 <= number < _FLOAT32_LIMIT:
        raise ArgumentError(name, f"must be a finite number of 0 or more, but is {value!r}.")
    return number


def validate_positive(name: str, value: object) -> float:
    """Return `value`, which must also be finite in float32."""
    number = _as_float(value)
    if not 0 < number < _FLOAT32_LIMIT:
        raise ArgumentError(name, f"must be a finite number above 0, but is {value!r}.")
    return number


def _as_float(value: object) -> float:
    return float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
