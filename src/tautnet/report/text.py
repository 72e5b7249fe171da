"""Formatting of counts, names and scores. Every result is plain text, which the caller escapes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tautnet.metrics.scores import Score

MAX_NAME_LENGTH = 60
NO_INTERVAL = "no interval"
STACKED_LINEAR_NOTE = "The linear model is the ensemble of the linear candidates alone."
_PERCENTAGE_METRICS = ("accuracy", "balanced_accuracy")


class FormattedScore(NamedTuple):
    value: str
    interval: str  # "LOW to HIGH", or NO_INTERVAL


def format_count(count: int, singular: str, plural: str = "") -> str:
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


def capitalize_first(text: str) -> str:
    """Capitalize the first character. Unlike `str.capitalize`, leave the rest unchanged."""
    return text[:1].upper() + text[1:]


def quote_name(name: str) -> str:
    """Quote a column name or a label, truncated in the middle to MAX_NAME_LENGTH."""
    if len(name) > MAX_NAME_LENGTH:
        name = f"{name[: MAX_NAME_LENGTH - 20]}…{name[-19:]}"
    return f"“{name}”"


def format_list(items: Sequence[str], max_items: int = 4) -> str:
    """Return "a, b and c". If two or more items follow the first `max_items`, replace them by their count."""
    if len(items) > max_items + 1:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def format_ensemble_weight(weight: float) -> str:
    """Return a whole percentage, but never "0%" for a positive `weight`."""
    return "under 1%" if 0 < weight <= 0.005 else f"{weight:.0%}"


def format_percentage(numerator: float, denominator: float = 1) -> str:
    """Return the ratio as a percentage with one decimal, or a dash if it is undefined."""
    if not denominator or math.isnan(numerator):
        return "–"
    return f"{numerator / denominator:.1%}"


def format_number(number: float) -> str:
    """Round to three significant digits, or from 100 up to an integer."""
    text = f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:z#.3g}"
    return text.replace("-", "−")


def _select_format_spec(reference: Score, *, is_percentage: bool) -> str:
    """Return a format with as many decimals as the confidence interval of `reference` leaves meaningful."""
    magnitude = max(map(abs, reference))
    if not is_percentage:
        interval_width = max(reference.high - reference.low, magnitude / 100) or 1
        decimals = max(0, 1 - math.floor(math.log10(interval_width)), 2 - math.floor(math.log10(magnitude or 1)))
    elif 0.999 < reference.value < 1:  # a model that makes errors must not show as "100.0%"
        decimals = -math.floor(math.log10(100 * (1 - reference.value)))
    else:
        decimals = 1
    return ".3g" if decimals > 6 or magnitude >= 1e12 else f"z,.{decimals}f"


def format_score(metric_name: str, score: Score, reference: Score | None = None) -> FormattedScore:
    """Format `score` and its confidence interval, at the precision that suits `reference` (by default, `score`)."""
    if reference is None:
        reference = score
    if not all(map(math.isfinite, (*score, *reference))):
        return FormattedScore("undefined" if math.isnan(score.value) else format_number(score.value), NO_INTERVAL)
    is_percentage = metric_name in _PERCENTAGE_METRICS
    format_spec = _select_format_spec(reference, is_percentage=is_percentage)

    def format_value(value: float) -> str:
        text = f"{value * 100:{format_spec}}%" if is_percentage else f"{value:{format_spec}}"
        return text.replace("-", "−")

    return FormattedScore(format_value(score.value), f"{format_value(score.low)} to {format_value(score.high)}")
