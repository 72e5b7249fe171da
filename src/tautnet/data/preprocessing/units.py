"""Conversion of a new column to the unit of the training data."""

import numpy as np

from tautnet.common.errors import InputError
from tautnet.data.preprocessing.column_encoders import NumericEncoder
from tautnet.data.preprocessing.drift import find_column_drift
from tautnet.data.schema.columns import FloatArray, NumericColumn

_MIN_PLAUSIBLE_FRACTION = 0.9  # a few outliers do not rule a scale out


def convert_unit(
    encoder: NumericEncoder, column: NumericColumn, source_name: str, percent_factors: dict[tuple[str, str], float]
) -> FloatArray:
    """Return the values of `column` in the unit of the training data.

    `percent_factors` keeps the scale that was inferred for each column name and unit, for the blocks that follow.
    """
    if column.unit == encoder.unit:
        return column.values
    if column.unit and (encoder.unit or not column.unit_is_symbol):
        expected = f"in {encoder.unit!r}" if encoder.unit else "plain numbers"
        raise InputError(
            f"{source_name}, column {encoder.name!r} is in {column.unit!r}, but in training it was {expected}.",
            remedy="Convert it.",
        )
    if "%" not in (column.unit, encoder.unit):
        return column.values
    if not encoder.quantiles:  # the model does not store its training range
        was_in_percent = column.unit == "%" and abs(encoder.center) + encoder.scale > 2
        return 100 * column.values if was_in_percent else column.values

    key = (encoder.name, column.unit)
    if key not in percent_factors:
        nonzero_values = column.values[np.isfinite(column.values) & (column.values != 0)]
        if not len(nonzero_values):
            return column.values
        percent_factors[key] = _infer_percent_factor(encoder, nonzero_values, source_name)
    return percent_factors[key] * column.values


def _infer_percent_factor(encoder: NumericEncoder, values: FloatArray, source_name: str) -> float:
    """Return the factor that puts `values` in the training range, when only one of the two has percent signs.

    A percentage is read as a fraction, but a plain number may be either: 12% is 0.12, or 12.
    """
    small_factor, large_factor = (0.01, 1.0) if encoder.unit == "%" else (1.0, 100.0)
    with np.errstate(over="ignore"):
        small_values = small_factor * values
        large_values = large_factor * values
    is_small_plausible = _compute_inside_fraction(encoder, small_values, margin=0.5) >= _MIN_PLAUSIBLE_FRACTION
    is_large_plausible = _compute_inside_fraction(encoder, large_values, margin=0.5) >= _MIN_PLAUSIBLE_FRACTION
    if is_small_plausible != is_large_plausible:
        return small_factor if is_small_plausible else large_factor

    # A range that starts near 0 admits any small value, so the smaller scale needs a closer test.
    if is_large_plausible and _is_typical(encoder, large_values) and not _is_typical(encoder, small_values):
        return large_factor
    if encoder.unit == "%":
        example = f"{values[0]:.6g} may mean {values[0]:.6g}% or {100 * values[0]:.6g}%"
        problem = f"has plain numbers, but in training it had percentages: {example}"
        remedy = "Write them with percent signs."
    else:
        example = f"{100 * values[0]:.6g}% may mean {100 * values[0]:.6g} or {values[0]:.6g}"
        problem = f"has percentages, but in training it had plain numbers: {example}"
        remedy = "Write them as plain numbers, as in training."
    raise InputError(
        f"{source_name}, column {encoder.name!r} {problem}, and the training range of {encoder.format_range()} "
        "does not tell which.",
        remedy=remedy,
    )


def _compute_inside_fraction(encoder: NumericEncoder, values: FloatArray, margin: float) -> float:
    """Return the fraction of `values` in the training range, widened at each end by `margin` times its length."""
    minimum = encoder.quantiles[0]
    maximum = encoder.quantiles[-1]
    padding = margin * (maximum - minimum) + 1e-6 * max(abs(minimum), abs(maximum))
    return float(np.mean((minimum - padding <= values) & (values <= maximum + padding)))


def _is_typical(encoder: NumericEncoder, values: FloatArray) -> bool:
    is_mostly_inside = _compute_inside_fraction(encoder, values, margin=0) >= 0.5
    return is_mostly_inside and find_column_drift(encoder, values, len(values)) is None
