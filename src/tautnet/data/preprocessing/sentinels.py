"""Missing-value codes: numbers such as -999 that stand for a missing value."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import ArgumentError
from tautnet.data.schema.columns import FloatArray

type MissingValues = Iterable[float | str] | float | str | None  # None: detect them

MAX_MISSING_VALUES = 100
CODE_TOLERANCE = 1e-7  # relative, so that a code also matches after rounding to float32

_MAX_CODES_PER_SIDE = 3  # such as 97, 98 and 99
_MIN_REGULAR_VALUES = 3  # distinct ones
_MIN_CODE_MAGNITUDE = 9
_ROUND_DIGITS = re.compile(r"(\d)\1*\d?0*")  # the significant digits of 200, 65000, 888 or 9998
_NINES = re.compile(r"-?9{3,}(\.9+)?")
_NINES_CODE = re.compile(r"9+[789](\.9+)?")  # such as 97, 9998 or 999.9


@dataclass(frozen=True, kw_only=True)
class SentinelValues(Diagnostic):
    """`examples` are the codes."""

    kind = "sentinel_values"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Column {self.column!r} holds {' or '.join(self.examples)} in {self.count:,} cell(s), far from all its "
            f"other values. Each is treated as missing. To list the missing-value codes yourself, or none, "
            f"set {format_option('missing')}."
        )


def format_number(value: float) -> str:
    return f"{value:.10g}"


def split_missing_values(missing: Iterable[float | str] | float | str) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """Return the finite numbers in `missing`, which may be given as text, and all of its values as text."""
    values = list(missing) if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    if len(values) > MAX_MISSING_VALUES:
        raise ArgumentError("missing", f"may list up to {MAX_MISSING_VALUES} values, but has {len(values):,}.")
    texts = [value.strip() if isinstance(value, str) else str(value).removesuffix(".0") for value in values]
    numbers = []
    for text in texts:
        with contextlib.suppress(ValueError):
            numbers.append(float(text))
    return tuple(dict.fromkeys(filter(math.isfinite, numbers))), tuple(dict.fromkeys(filter(None, texts)))


def match_codes(values: NDArray[Any], codes: Sequence[float]) -> NDArray[np.bool_]:
    """Return the mask of the `values` that equal one of `codes`."""
    mask = np.zeros(values.shape, bool)
    for code in codes:
        tolerance = np.float64(CODE_TOLERANCE * abs(code))
        mask |= (values >= code - tolerance) & (values <= code + tolerance)
    return mask


def can_be_sentinel(values: FloatArray) -> NDArray[np.bool_]:
    """Return which `values` could be a code. 0 never is, nor is the fraction that standardization turns it into."""
    return np.asarray((np.abs(values) >= _MIN_CODE_MAGNITUDE) | ((values < 0) & (values == np.rint(values))))


def find_sentinels(values: NDArray[Any], sorted_sample: FloatArray | None = None) -> tuple[float, ...]:
    """Return the values of a column that repeat and lie far outside all the others. A run of nines need not repeat.

    `sorted_sample` saves a sort. It is a sample of `values` that includes their minimum and maximum.
    """
    if sorted_sample is None:
        sorted_sample = np.sort(values).astype(np.float64)
    sorted_sample = sorted_sample[np.isfinite(sorted_sample)]
    if len(sorted_sample) <= _MIN_REGULAR_VALUES:
        return ()
    distinct = sorted_sample[np.append(True, sorted_sample[1:] != sorted_sample[:-1])]
    return tuple(sorted(_find_last_sentinels(values, distinct) + _find_last_sentinels(values, distinct[::-1])))


def find_target_sentinels(values: NDArray[Any]) -> tuple[float, ...]:
    """Return the sentinels that are negative or like 999. A far round target, such as a top price, is often real."""
    return tuple(code for code in find_sentinels(values) if code < 0 or _NINES_CODE.fullmatch(f"{code:.7g}"))


def _find_last_sentinels(values: NDArray[Any], distinct: FloatArray) -> list[float]:
    """Return the sentinels at the end of `distinct`, which is in ascending or descending order."""
    for code_count in range(min(_MAX_CODES_PER_SIDE, len(distinct) - _MIN_REGULAR_VALUES), 0, -1):
        candidates = distinct[-code_count:]
        if not _is_isolated(candidates.item(0), distinct[:-code_count]) or not can_be_sentinel(candidates).all():
            continue
        codes: list[float] = candidates.tolist()
        if all(_NINES.fullmatch(f"{code:.7g}") or np.count_nonzero(values == code) > 1 for code in codes):
            return codes
    return []


def _is_isolated(value: float, others: FloatArray) -> bool:
    """Return whether `value` is far beyond the last of the sorted, distinct `others`.

    Only the nearer half of `others` sets the scale, because the other end may hold codes too.
    """
    near_half = others[len(others) // 2 :]
    edge = near_half.item(-1)
    gap = abs(value - edge)
    half_range = abs(edge - near_half.item(0))
    if gap < max(abs(value), abs(edge), half_range) / 2:  # 2020 is not far from the years 1990 to 1999
        return False
    spacings = np.abs(np.diff(near_half))
    is_round = _ROUND_DIGITS.fullmatch(f"{abs(value):.6e}".partition("e")[0].replace(".", "")) is not None
    is_only_negative = value < 0 <= edge
    if is_round and is_only_negative:
        return bool(gap > 3 * spacings.mean())
    # A real extreme can repeat too, such as the population of the largest city, but it is seldom a round number.
    min_gap = (2 if is_round or is_only_negative else 30) * half_range
    # A heavy tail or a geometric series has wide gaps of its own.
    return bool(gap > min_gap and gap > 12 * spacings.max())
