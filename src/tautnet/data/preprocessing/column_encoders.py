"""The fitted parameters of each source column's transform, as immutable data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tautnet.data.preprocessing.sentinels import format_number
from tautnet.data.schema.categories import MISSING, UNSEEN, CategoryMatcher
from tautnet.data.schema.columns import ColumnFormat
from tautnet.data.schema.names import normalize_text

LINEAR_THRESHOLD = 3.0  # the transform of a scaled value is linear up to this magnitude, and logarithmic beyond
BASE_CLIP_LIMIT = 1000.0  # scaled values are clipped here, or farther out in a heavy-tailed column
_OUTLIER_THRESHOLD = 5.0  # a normal distribution gives such a scaled value in under one row of a million
MAX_ONE_HOT_CATEGORIES = 32
TAIL_FRACTIONS = (0.0, 0.01, 0.05)  # a numeric column stores the quantiles that cut these off at each end

# Periods, in seconds.
DAY = 86400.0
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
_PERIOD_NAMES = {DAY: "time of day", WEEK: "day of the week", YEAR: "time of year"}


def get_period_name(period: float) -> str:
    return _PERIOD_NAMES.get(period, f"cycle of {period:g} s")


@dataclass(frozen=True)
class NumericEncoder:
    """Encodes a number x, or a date as seconds since 1970. In float64, with T = LINEAR_THRESHOLD:

        x = fill_value if x is missing, x if lower_limit <= x <= upper_limit, else clip(x, floor, ceiling)
        z = clip((x - center) / scale, -clip_limit, clip_limit)
        input = z if |z| <= T else sign(z) · (T + log(1 + |z| - T))

    NaN, infinity and `missing_values` are missing. Each of `periods` adds the sine and cosine of
    2π · (x mod period) / period, from the unclipped x; both are 0 if x is missing. If the training rows had missing
    values, a missing indicator is added too.
    """

    name: str
    center: float
    scale: float
    floor: float
    ceiling: float
    fill_value: float
    missing_count: int  # in the training rows
    continuous: bool  # whether there are more than two distinct values
    unit: str = ""
    is_date: bool = False
    periods: tuple[float, ...] = ()
    # The distances of lower_limit and upper_limit from the center, as multiples of those of floor and ceiling.
    tail_factors: tuple[float, ...] = (1.0, 1.0)
    missing_values: tuple[float, ...] = ()  # codes such as -999
    # Models of formats 1 and 2 lack the rest.
    format: ColumnFormat | None = None  # how the training cells were written
    row_count: int = 0  # in training
    quantiles: tuple[float, ...] = ()  # in ascending order, from the minimum to the maximum: see TAIL_FRACTIONS

    @property
    def lower_limit(self) -> float:
        return self.floor + (self.tail_factors[0] - 1) * (self.floor - self.center)

    @property
    def upper_limit(self) -> float:
        return self.ceiling + (self.tail_factors[1] - 1) * (self.ceiling - self.center)

    @property
    def clip_limit(self) -> float:
        return BASE_CLIP_LIMIT * max(self.tail_factors)

    @property
    def expected_range(self) -> tuple[float, float]:
        """The range of values that need no diagnostic. It is wider at an end where training had outliers itself."""
        lower = self.lower_limit
        upper = self.upper_limit
        if self.quantiles and self.center - self.quantiles[0] > _OUTLIER_THRESHOLD * self.scale:
            lower = min(lower, 2 * self.floor - self.center)
        if self.quantiles and self.quantiles[-1] - self.center > _OUTLIER_THRESHOLD * self.scale:
            upper = max(upper, 2 * self.ceiling - self.center)
        return lower, upper

    def format_value(self, value: float) -> str:
        if self.is_date and abs(value) < 1e15:
            return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")
        return f"{100 * value:.6g}%" if self.unit == "%" else f"{value:.7g}"

    def format_range(self) -> str:
        """Return the range of the training values, or "" if it is not stored."""
        if not self.quantiles:
            return ""
        return f"{self.format_value(self.quantiles[0])} to {self.format_value(self.quantiles[-1])}"

    def describe(self) -> str:
        if self.is_date:
            text = ", ".join(["date: time", *map(get_period_name, self.periods)])
        elif self.floor == self.ceiling:
            text = f"number: always {self.fill_value:.6g}"
        elif self.continuous:
            text = f"number: centered on {self.center:.6g} and divided by {self.scale:.4g}, with tails compressed"
        else:
            text = f"number: {self.center:.6g} as 0 and {self.center + self.scale:.6g} as 1"
        if self.unit:
            text += "; percentages as fractions" if self.unit == "%" else f"; in {self.unit}"
        if self.missing_values:
            text += f"; {' or '.join(map(format_number, self.missing_values))} read as missing"
        if self.missing_count:
            text += f"; {self.missing_count:,} missing value(s) imputed with the median and flagged"
        return text


@dataclass(frozen=True)
class CategoricalEncoder:
    """Encodes text by matching it to `categories`, which are in descending order of frequency.

    If `embedded`, the single input is the category's index plus 1, or 0 for any other value. Otherwise there is a
    one-hot input for each of `indicators`, and any other value sets them all to `unknown_value`.
    """

    name: str
    categories: tuple[str, ...]
    embedded: bool
    # Cell counts in the training rows:
    missing_count: int
    merged_count: int  # rare spelling variants that were merged into their category
    rare_count: int  # values whose category was too infrequent to keep
    row_count: int = 0  # 0 in models of formats 1 and 2
    format: ColumnFormat | None = None  # how the training cells were written
    missing_values: tuple[str, ...] = ()  # besides the usual markers, such as "NA"
    # Where one input encodes two categories, 0 is the first of them, so an unknown value gets the input's mean.
    unknown_value: float = 0.0
    matches_float32: bool = False  # whether a number matches a category that equals it in float32

    @property
    def is_binary(self) -> bool:
        """Whether every training value is one of two, counting a missing value, so that one input is enough."""
        return not self.embedded and not self.rare_count and len(self.categories) + bool(self.missing_count) == 2

    @property
    def indicators(self) -> tuple[str, ...]:
        """The categories that have a one-hot input, with "" for a missing value."""
        if self.embedded:
            return ()
        categories = (*self.categories, "") if self.missing_count else self.categories
        return categories[1:] if self.is_binary else categories

    def match(self, raw_values: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Return each raw value's category index (or MISSING or UNSEEN), and whether it matched only as a variant."""
        indices, is_variant = self._matcher.match(raw_values)
        if self.matches_float32:
            for index in (indices == UNSEEN).nonzero()[0].tolist():
                indices[index] = self._indices_by_float32.get(round_to_float32(raw_values[index]), UNSEEN)
        if self.missing_values:
            is_missing = match_missing_text(raw_values, self.missing_values)
            indices[is_missing] = MISSING
            is_variant[is_missing] = False
        return indices, is_variant

    @cached_property
    def lookup_table(self) -> NDArray[np.float32]:
        """The inputs for each category index. MISSING and UNSEEN are negative, so they index the last two rows."""
        category_count = len(self.categories)
        if self.embedded:
            return np.append(np.arange(1, category_count + 1), [0, 0]).astype(np.float32)[:, None]
        table = np.zeros((category_count + 2, len(self.indicators)), np.float32)
        table[UNSEEN] = self.unknown_value
        if not self.missing_count:
            table[MISSING] = self.unknown_value
        for input_index, category in enumerate(self.indicators):
            table[self.categories.index(category) if category else MISSING, input_index] = 1
        return table

    @cached_property
    def _matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories)

    @cached_property
    def _indices_by_float32(self) -> dict[float | None, int]:
        indices: dict[float | None, int] = {None: UNSEEN}
        for index, category in enumerate(self.categories):
            key = round_to_float32(category)
            indices[key] = UNSEEN if key in indices else index
        return indices

    def describe(self) -> str:
        inputs = "a learned embedding" if self.embedded else f"{len(self.indicators)} one-hot input(s)"
        noun = "category" if len(self.categories) == 1 else "categories"
        text = f"categorical: {len(self.categories):,} {noun}, {inputs}"
        if self.missing_count:
            treatment = "read as unknown" if self.embedded else "kept as a category"
            text += f"; {self.missing_count:,} missing value(s) {treatment}"
        if self.merged_count:
            text += f"; {self.merged_count:,} spelling variant(s) merged"
        if self.rare_count:
            text += f"; {self.rare_count:,} value(s) of rare categories read as unknown"
        return text


@dataclass(frozen=True)
class DroppedColumn:
    """A source column that produces no input."""

    name: str
    reason: str

    def describe(self) -> str:
        return f"dropped: {self.reason}"


type ColumnEncoder = NumericEncoder | CategoricalEncoder | DroppedColumn


def round_to_float32(text: str) -> float | None:
    """Return the number in `text`, rounded to float32, or None unless it has a fractional part.

    Integers are left out because long codes that differ would round to the same value.
    """
    try:
        value = float(text)
    except ValueError:
        return None
    return float(np.float32(value)) if abs(value) < 2**23 and not value.is_integer() else None


def match_missing_text(raw_values: Sequence[str], missing_values: Sequence[str]) -> NDArray[np.bool_]:
    """Return the mask of the `raw_values` that are among `missing_values`."""
    return np.array([normalize_text(value).removesuffix(".0") in missing_values for value in raw_values], bool)
