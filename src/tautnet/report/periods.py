"""The score of each period of rows in time order, for the terminal, the report and result.json."""

import math

import numpy as np

from tautnet.report.context import OrderType, ReportContext, Result
from tautnet.report.text import capitalize_first, format_score


def convert_order_value(value: float, order_type: OrderType | None) -> str | float:
    """Return a date, which `value` holds as seconds since 1970, in ISO 8601. A number is unchanged."""
    if order_type != "date" or not math.isfinite(value):
        return value
    return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")


def _format_order_value(value: float, order_type: OrderType) -> str:
    converted = convert_order_value(value, order_type)
    return converted.replace("T", " ") if isinstance(converted, str) else f"{converted:.12g}"


def build_period_table(result: Result, context: ReportContext) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows. Periods are numbered if `context` does not have the order's type."""
    rows = []
    for number, period in enumerate(result.periods, start=1):
        label = str(number)
        if context.order_type is not None:
            bounds = dict.fromkeys(
                _format_order_value(value, context.order_type) for value in (period.start, period.end)
            )
            label = " to ".join(bounds)
        rows.append([label, f"{period.row_count:,}", *format_score(result.metric.name, period.score, result.score)])
    return ["Period", "Rows", capitalize_first(result.metric.label), "95% interval"], rows
