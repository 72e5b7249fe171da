"""Parses formatted numbers: decimal and thousands separators, currencies, units and accounting negatives."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.data.schema.categories import MISSING_MARKERS
from tautnet.data.schema.columns import FloatArray

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK"
_UNIT = r"%|\p{Sc}|[\p{L}°][\p{L}°/]{0,9}[23]?"
AMBIGUOUS_PERIOD = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")  # 1.234 may have a thousands separator
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


class ParsedNumbers(NamedTuple):
    values: FloatArray  # NaN where a cell is missing or invalid
    invalid_rows: NDArray[np.intp]
    rows_by_unit: dict[str, NDArray[np.intp]]


def normalize_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` stripped, with ASCII digits, spaces and minus signs, and with null for every missing marker."""
    text = pl.first().str.normalize("NFKC").str.replace_all("−", "-", literal=True).str.strip_chars()
    is_missing = text.str.to_lowercase().is_in(list(MISSING_MARKERS))
    return cells.to_frame().select(pl.when(~is_missing).then(text)).to_series()


@lru_cache
def is_symbol(unit: str) -> bool:
    """Return whether `unit` is a currency or percent sign, which, unlike the "k" of "10k", proves a cell numeric."""
    return unit == "%" or bool(pl.Series([unit]).str.contains(f"^(?:{_CURRENCY})$").item())


def infer_decimal_separator(cells: pl.Series) -> str | None:
    """Return the decimal separator with which more cells parse, or None if they are ambiguous, as 1,234 is."""
    if _cast_to_float(cells, ".").null_count() == cells.null_count():
        # The common case avoids Polars' regular expressions, which are slow to set up for each of many columns.
        has_decimals = any(cell and "." in cell and not AMBIGUOUS_PERIOD.fullmatch(cell) for cell in cells.to_list())
        return "." if has_decimals else None

    text = normalize_cells(cells)
    period_count = int(text.str.contains(_build_number_pattern(".")).sum())
    comma_count = int(text.str.contains(_build_number_pattern(",")).sum())
    if period_count == comma_count:
        return None
    return "." if period_count > comma_count else ","


def suggests_thousands_separator(cells: pl.Series) -> bool:
    """Return whether cells such as 1.250 are mixed with integers such as 950, as when periods group thousands."""
    integers = cells.cast(pl.Int64, strict=False).drop_nulls().to_numpy()
    return len(integers) > 0 and bool(100 < integers.max() < 999)  # 999 is a common missing-value code


def parse_numbers(cells: pl.Series, decimal_separator: str) -> ParsedNumbers:
    """Parse `cells` in up to three passes, each slower than the last and given only the cells that it left."""
    floats = _cast_to_float(cells, decimal_separator)
    if floats.null_count() == cells.null_count():
        return ParsedNumbers(floats.to_numpy(), np.empty(0, np.intp), {})

    values = floats.to_numpy(writable=True)
    rows = (floats.is_null() & cells.is_not_null()).arg_true().to_numpy().astype(np.intp)
    text = normalize_cells(cells.gather(rows))
    floats = _cast_to_float(text, decimal_separator)
    values[rows] = floats.to_numpy()
    is_unparsed = floats.is_null() & text.is_not_null()
    if not is_unparsed.any():
        return ParsedNumbers(values, np.empty(0, np.intp), {})

    rows = rows[is_unparsed.to_numpy()]
    parsed = _parse_formatted(text.filter(is_unparsed), decimal_separator).with_columns(row=pl.Series(rows))
    values[rows] = parsed["value"].to_numpy()
    with_unit = parsed.filter(pl.col("value").is_not_null(), pl.col("unit") != "")
    groups = with_unit.group_by("unit", maintain_order=True).agg("row")
    rows_by_unit = {unit: unit_rows.to_numpy() for unit, unit_rows in zip(groups["unit"], groups["row"], strict=True)}
    return ParsedNumbers(values, rows[np.isnan(values[rows])], rows_by_unit)


def _cast_to_float(cells: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse the cells that are plain numbers, and return null for the others."""
    if decimal_separator == ",":
        # A period is then a thousands separator, which only the full pattern may remove.
        cells = cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def _parse_formatted(text: pl.Series, decimal_separator: str) -> pl.DataFrame:
    """Return the columns `value` and `unit`, which are null where a cell does not match the full pattern."""
    if text.str.contains("-", literal=True).any():
        # Accounting formats write zero as a dash beside the currency sign.
        text = text.str.replace(f"^(?:({_CURRENCY}) *-|- *({_CURRENCY}))$", "${1}${2}0")
    groups = text.str.extract_groups(_build_number_pattern(decimal_separator)).struct.unnest()

    sign_characters = pl.concat_str("leading_sign", "inner_sign", "trailing_sign")
    sign = sign_characters.replace_strict(_SIGNS, default=None, return_dtype=pl.Float64)
    ungrouped = pl.col("digits").str.replace_all(f"[^0-9eE+{decimal_separator}-]", "")
    magnitude = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    divisor = pl.when(pl.col("suffix") == "%").then(100).otherwise(1)
    return groups.select(value=sign * (magnitude / divisor), unit=pl.concat_str("prefix", "suffix"))


@cache
def _build_number_pattern(decimal_separator: str) -> str:
    point = re.escape(decimal_separator)
    if decimal_separator == ".":
        thousands_separator = "[, '’]"
        indian_grouping = r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # 12,34,567
    else:
        thousands_separator = "[. '’]"
        indian_grouping = ""
    integer = rf"[1-9]\d{{0,2}}(?:{thousands_separator}\d{{3}})+{indian_grouping}|\d+"
    digits = rf"(?:(?:{integer})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    pattern = (
        rf"^(?P<leading_sign>[-+(]?) ?(?P<prefix>(?:{_CURRENCY})?) *(?P<inner_sign>[-(]?)"
        rf"(?P<digits>{digits}) ?(?P<suffix>(?:{_UNIT})?)(?P<trailing_sign>[-)]?)$"
    )
    return pattern.replace(r"\d", "[0-9]")  # \d would match the digits of every script
