"""A table's encoding in ONNX: from raw columns to the matrix that `Encoding.encode` gives."""

import math
from collections.abc import Sequence

import numpy as np

from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD, CategoricalEncoder, NumericEncoder
from tautnet.data.preprocessing.encoding import Encoding
from tautnet.data.preprocessing.matrix import tabulate_missing_codes
from tautnet.data.preprocessing.tails import clip_outliers, compress_magnitude
from tautnet.data.schema.categories import MISSING, UNSEEN, list_likely_raw_values
from tautnet.data.schema.columns import CategoricalColumn
from tautnet.export.onnx.builder import ML_DOMAIN, OnnxBuilder, make_tensor
from tautnet.export.onnx.expressions import write_expression
from tautnet.ir.expression import Symbol, maximum, sign, trace, where

_INPUT_DESCRIPTIONS = {
    "number": "a number; NaN if missing",
    "date": "seconds since 1970-01-01; NaN if missing",
    "text": "text; empty if missing",
}


def write_columns(builder: OnnxBuilder, encoding: Encoding) -> str:
    """Declare the inputs, and return the (rows, encoding.width) matrix."""
    numeric_encoders = encoding.writer.numeric_encoders
    categorical_encoders = encoding.writer.categorical_encoders
    # A model that was trained on a numeric array takes such an array.
    categories = (category for encoder in categorical_encoders for category in encoder.categories)
    takes_array = not encoding.has_column_names and all(map(_is_number, categories))
    if takes_array:
        X = builder.add_input("X", np.float64, ["rows", len(encoding.encoders)], "NaN if missing")
        columns = {encoder.name: builder.gather(X, index, axis=1) for index, encoder in enumerate(encoding.encoders)}
    else:
        columns = {}
        for name, column_type in encoding.column_types.items():
            dtype = str if column_type == "text" else np.float64
            columns[name] = builder.add_input(name, dtype, ["rows"], _INPUT_DESCRIPTIONS[column_type])

    features = []
    if numeric_encoders:
        new_axis = builder.int_constant([1])
        values = [builder.add("Unsqueeze", columns[encoder.name], new_axis) for encoder in numeric_encoders]
        features += _write_numeric_features(builder, numeric_encoders, builder.concatenate(values, 1))
    for encoder in categorical_encoders:
        features.append(_write_categorical_features(builder, encoder, columns[encoder.name], takes_array))
    return builder.concatenate(features, 1)


def _is_number(category: str) -> bool:
    try:
        return math.isfinite(float(category))
    except ValueError:
        return False


def _transform_numeric(
    x: Symbol,
    floor: Symbol,
    ceiling: Symbol,
    lower_limit: Symbol,
    upper_limit: Symbol,
    center: Symbol,
    scale: Symbol,
    clip_limit: Symbol,
) -> Symbol:
    """The formula in the docstring of `NumericEncoder`."""
    z = (clip_outliers(x, floor, ceiling, lower_limit, upper_limit, where) - center) / scale
    tail = sign(z) * compress_magnitude(maximum(abs(z), LINEAR_THRESHOLD), clip_limit)
    return where(abs(z) > LINEAR_THRESHOLD, tail, z)


def _write_numeric_features(builder: OnnxBuilder, encoders: Sequence[NumericEncoder], values: str) -> list[str]:
    """Return the scaled values, the dates' cycles and the missing indicators. Unix times need float64."""
    is_finite = builder.add("Less", builder.add("Abs", values), builder.constant(np.inf, np.float64))
    is_missing = builder.add("Not", is_finite)
    for lower_bounds, upper_bounds in tabulate_missing_codes(encoders):
        is_above = builder.add("GreaterOrEqual", values, builder.constant(lower_bounds, np.float64))
        is_below = builder.add("LessOrEqual", values, builder.constant(upper_bounds, np.float64))
        is_missing = builder.add("Or", is_missing, builder.add("And", is_above, is_below))
    imputed = builder.add("Where", is_missing, builder.constant([e.fill_value for e in encoders], np.float64), values)
    statistics = [(e.floor, e.ceiling, e.lower_limit, e.upper_limit, e.center, e.scale, e.clip_limit) for e in encoders]
    operands = [imputed, *(builder.constant(column, np.float64) for column in zip(*statistics, strict=True))]
    [scaled] = write_expression(builder, trace(_transform_numeric, len(operands)), operands, np.float64)
    features = [builder.cast(scaled, np.float32)]

    for index, encoder in enumerate(encoders):
        for period in encoder.periods:
            seconds = builder.gather(imputed, [index], 1)
            phase = builder.add("Mod", seconds, builder.constant(period, np.float64), fmod=1)
            angle = builder.add("Mul", phase, builder.constant(2 * math.pi / period, np.float64))
            angle = builder.cast(angle, np.float32)
            cycle = builder.concatenate([builder.add("Sin", angle), builder.add("Cos", angle)], 1)
            features.append(builder.add("Where", builder.gather(is_missing, [index], 1), builder.constant(0), cycle))

    indicator_indices = [index for index, encoder in enumerate(encoders) if encoder.missing_count]
    if indicator_indices:
        features.append(builder.cast(builder.gather(is_missing, indicator_indices, 1), np.float32))
    return features


def _write_categorical_features(
    builder: OnnxBuilder, encoder: CategoricalEncoder, column: str, is_numeric: bool
) -> str:
    """ONNX cannot normalize text, so it gets a lookup table of the encoder's results for the likely raw values."""
    known_values = [*encoder.categories, *encoder.missing_values]
    if is_numeric:
        numbers = np.unique([float(value) for value in known_values if _is_number(value)])
        if encoder.matches_float32:
            numbers = np.union1d(numbers, numbers.astype(np.float32))
        keys = make_tensor(numbers)
        raw_values = CategoricalColumn.from_numbers(numbers).raw_values
    else:
        raw_values = list_likely_raw_values(known_values)
        keys = make_tensor(raw_values, object)
    category_indices, _ = encoder.match(raw_values)
    encoded = encoder.lookup_table[[*category_indices, MISSING, UNSEEN]]
    table, row_indices = np.unique(encoded, axis=0, return_inverse=True)

    row_index = builder.add(
        "LabelEncoder",
        column,
        domain=ML_DOMAIN,
        keys_tensor=keys,
        values_tensor=make_tensor(row_indices[: keys.dims[0]], np.int64),
        default_tensor=make_tensor(row_indices[-1:], np.int64),
    )
    if is_numeric:  # no key can match NaN
        row_index = builder.add("Where", builder.add("IsNaN", column), builder.int_constant(row_indices[-2]), row_index)
    return builder.add("Gather", builder.constant(table), row_index, axis=0)
