"""Parses dates and times into timestamps: seconds since 1970 in UTC."""

import re
from collections.abc import Collection
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.data.schema.columns import FloatArray
from tautnet.data.schema.numbers import normalize_cells

DEFAULT_LATEST_YEAR = 2049

_SECONDS_PER_DAY = 86400
_MAX_INCIDENTAL_GAP = 3  # years; a sample from a whole century has such gaps anywhere
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTH_NUMBERS |= {name[:3]: number for name, number in _MONTH_NUMBERS.items()} | {"sept": 9}
_NUMERIC_DATE_SEPARATORS = ["-", "/", ".", ". ", "年"]

ISO_8601 = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?:Z|[+-][0-9]{2}:[0-9]{2})?)?$"
)
# 20240205 and 05Feb2024
_COMPACT_DATE = r"^(?:((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})|([0-9]{1,2})([a-z]{3})([0-9]{4}|[0-9]{2}))$"
# The groups a, b and c are the date's components as written: which is the year, month or day is decided afterward.
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<separator>[-/., 年]+)(?P<b>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:[-/., 月]+(?P<c>\d{1,4})日?)?"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<am_pm>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<zone_sign>[+-])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d)?)?)?$"
).replace(r"\d", "[0-9]")


class ParsedDates(NamedTuple):
    """Timestamps under each date order: NaN where a cell is missing, or invalid in that order."""

    day_first: FloatArray
    month_first: FloatArray
    is_missing: NDArray[np.bool_]
    utc_offsets: FloatArray | None = None  # in seconds, and NaN for a naive time; None if all are naive
    two_digit_years: frozenset[int] = frozenset()


def convert_to_timestamps(datetimes: pl.Series) -> FloatArray:
    return np.asarray(datetimes.dt.epoch("us").to_numpy() / 1e6)


def parse_dates(cells: pl.Series, latest_year: int = DEFAULT_LATEST_YEAR) -> ParsedDates:
    """Parse `cells`. A two-digit year is within the 100 years that end with `latest_year`."""
    if cells.null_count() < len(cells) and cells.str.contains(ISO_8601).all():
        try:
            timestamps = convert_to_timestamps(cells.str.to_datetime(time_unit="us", time_zone="UTC"))
            return ParsedDates(timestamps, timestamps, np.isnan(timestamps), _parse_iso_offsets(cells))
        except pl.exceptions.PolarsError:  # mixed formats, or a day that does not exist
            pass
    return _parse_any_format(cells, latest_year)


def _parse_iso_offsets(cells: pl.Series) -> FloatArray | None:
    """Return the UTC offsets of cells that all have the same ISO 8601 format."""
    if not re.search("[Z+-]", cells.drop_nulls()[0][len("2024-01-31") :]):
        return None
    suffixes = cells.str.tail(6)
    minutes = 60 * _parse_floats(suffixes.str.slice(1, 2)) + _parse_floats(suffixes.str.tail(2))
    sign = np.where(suffixes.str.starts_with("-").fill_null(False).to_numpy(), -1, 1)
    offsets: FloatArray = np.nan_to_num(60 * sign * minutes)  # "Z" does not parse
    offsets[cells.is_null().to_numpy()] = np.nan
    return offsets


def infer_date_order(cells: pl.Series) -> str | None:
    """Return the order, "day-first" or "month-first", in which more cells parse, or None on a tie."""
    parsed = parse_dates(cells)
    day_first_failures = np.isnan(parsed.day_first).sum()
    month_first_failures = np.isnan(parsed.month_first).sum()
    if day_first_failures == month_first_failures:
        return None
    return "day-first" if day_first_failures < month_first_failures else "month-first"


def infer_latest_year(two_digit_years: Collection[int]) -> int:
    """Return the end of the 100 years in which `two_digit_years` lie.

    That is 2049, unless a year would then be in the future, and the years have a gap that is over twice as wide as
    the one at 2049. In that case they end before that gap, so that 38, 45, 62 and 85 are all in the 1900s.
    """
    years = np.sort([year + (2000 if year <= DEFAULT_LATEST_YEAR % 100 else 1900) for year in two_digit_years])
    current_year = date.today().year
    if years[-1] <= current_year:
        return DEFAULT_LATEST_YEAR
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() <= _MAX_INCIDENTAL_GAP:
        return current_year
    if gaps.max() <= 2 * gaps[-1]:
        return DEFAULT_LATEST_YEAR
    return int(years[gaps == gaps.max()][-1])


def compute_latest_year(min_timestamp: float, max_timestamp: float) -> int | None:
    """Return the end of the 100 years that are centered on a column's dates, or None if these span more."""
    if not -6e10 < min_timestamp <= max_timestamp < 2e11:  # the years 69 to 8307
        return None
    first_year, last_year = (
        1970 + np.array([min_timestamp, max_timestamp]).astype("M8[s]").astype("M8[Y]").astype(int)
    ).tolist()
    return None if last_year - first_year >= 100 else int((first_year + last_year + 99) // 2)


class _DateComponent:
    """One of the groups a, b and c, for every row."""

    def __init__(self, text: pl.Series) -> None:
        self._text = text
        self.number = _parse_floats(text)
        self.length = text.str.len_bytes().fill_null(0).to_numpy()

    def parse_month_names(self) -> FloatArray:
        return self._text.replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Float64).to_numpy()


def _parse_any_format(cells: pl.Series, latest_year: int) -> ParsedDates:
    text = normalize_cells(cells).str.to_lowercase()
    text = text.str.replace(r"^([0-9]{1,2}:)", "1970-01-01 ${1}")  # a time with no date
    text = text.str.replace(_COMPACT_DATE, "${1}${4}-${2}${5}-${3}${6}")
    groups = text.str.extract_groups(_DATE).struct.unnest()

    a, b, c = (_DateComponent(groups[name]) for name in "abc")
    a_month = a.parse_month_names()
    b_month = b.parse_month_names()
    a_is_name = ~np.isnan(a_month)
    b_is_name = ~np.isnan(b_month)
    is_year_first = (a.length == 4) & ~a_is_name
    has_no_day = c.length == 0

    expanded_year = latest_year - (latest_year - c.number) % 100
    year_from_b = np.where(b.length == 4, b.number, np.nan)
    year_from_c = np.select([c.length == 4, c.length == 2], [c.number, expanded_year], np.nan)
    year = np.select([is_year_first, has_no_day], [a.number, year_from_b], year_from_c)

    # 1.2.10 is a version, 2024.5 a number and "1 2 10" a list.
    separator = groups["separator"].fill_null("").to_numpy()
    is_short = has_no_day | ((a.length + b.length < 4) & (c.length == 2))
    has_invalid_separator = ((separator == ".") & is_short) | ~np.isin(separator, _NUMERIC_DATE_SEPARATORS)
    year[has_invalid_separator & ~a_is_name & ~b_is_name] = np.nan

    has_no_date = (a.number == 1970) & (b.number == 1) & (c.number == 1)
    utc_offsets = _parse_utc_offsets(groups)
    time_of_day = _parse_time_of_day(groups, has_no_date) - np.nan_to_num(utc_offsets)
    has_two_digit_year = (c.length == 2) & ~is_year_first & ~np.isnan(year)

    def compute_timestamps(default_day: FloatArray, default_month: FloatArray) -> FloatArray:
        """Return the timestamps, using the defaults for the rows whose order is ambiguous."""
        month = np.select(
            [a_is_name, b_is_name, is_year_first, has_no_day], [a_month, b_month, b.number, a.number], default_month
        )
        day = np.select(
            [has_no_day, is_year_first, a_is_name, b_is_name], [1, c.number, b.number, a.number], default_day
        )
        timestamps: FloatArray = _SECONDS_PER_DAY * _compute_days_since_1970(year, month, day) + time_of_day
        return timestamps

    return ParsedDates(
        day_first=compute_timestamps(default_day=a.number, default_month=b.number),
        month_first=compute_timestamps(default_day=b.number, default_month=a.number),
        is_missing=text.is_null().to_numpy(),
        utc_offsets=None if np.isnan(utc_offsets).all() else utc_offsets,
        two_digit_years=frozenset(np.unique(c.number[has_two_digit_year]).astype(int).tolist()),
    )


def _parse_time_of_day(groups: pl.DataFrame, has_no_date: NDArray[np.bool_]) -> FloatArray:
    """Return the seconds since midnight: 0 for a cell with no time, and NaN for an hour out of range."""
    hour, minute, second = (np.nan_to_num(_parse_floats(groups[name])) for name in ("hour", "minute", "second"))
    am_pm = groups["am_pm"].fill_null("").to_numpy()
    is_12_hour = am_pm != ""
    max_hour = np.select([is_12_hour, has_no_date], [12, 99], 23)  # 45:10 with no date is a duration
    is_valid = hour <= max_hour
    hour = np.where(is_12_hour, hour % 12 + np.where(am_pm == "pm", 12, 0), hour)
    return np.where(is_valid, 3600 * hour + 60 * minute + second, np.nan)


def _parse_utc_offsets(groups: pl.DataFrame) -> FloatArray:
    """Return each cell's offset in seconds, or NaN if it has none."""
    magnitude = 3600 * _parse_floats(groups["zone_hour"]) + 60 * np.nan_to_num(_parse_floats(groups["zone_minute"]))
    magnitude[np.isnan(magnitude) & groups["utc"].is_not_null().to_numpy()] = 0
    is_behind_utc = (groups["zone_sign"] == "-").fill_null(False).to_numpy()
    return np.where(is_behind_utc, -magnitude, magnitude)


def _parse_floats(text: pl.Series) -> FloatArray:
    return text.cast(pl.Float64, strict=False).to_numpy()


def _compute_days_since_1970(year: FloatArray, month: FloatArray, day: FloatArray) -> FloatArray:
    """Return the day numbers, with NaN for dates that do not exist."""
    is_valid = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64).astype("M8[M]")
    month_start = months.astype("M8[D]").astype(np.int64)
    next_month_start = (months + np.timedelta64(1, "M")).astype("M8[D]").astype(np.int64)
    is_valid &= day <= next_month_start - month_start
    return np.where(is_valid, month_start + day - 1, np.nan)
