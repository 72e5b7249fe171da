"""A whole model as one ONNX graph: what `Model.predict` does, from the user's inputs to the predictions."""

import json
from typing import assert_never

import numpy as np
import onnx

from tautnet.common.errors import InputError
from tautnet.data.targets import ClassTarget, MultilabelTarget, RegressionTarget
from tautnet.export.onnx.builder import Dimensions, OnnxBuilder
from tautnet.export.onnx.columns import write_columns
from tautnet.export.onnx.network import NetworkWriter, supports_dynamic_length
from tautnet.export.onnx.values import Value
from tautnet.ir.tensor import BATCH
from tautnet.model.model import Model
from tautnet.model.postprocessing import ConformalIntervals, Postprocessor


def build_onnx_model(model: Model, interval: float | None) -> onnx.ModelProto:
    preprocessor = model.coding
    intervals = model.postprocessor.intervals
    if interval is not None and intervals is None:
        raise InputError("Only a regression model from `fit` has intervals to export. Leave the interval out.")

    builder = OnnxBuilder(() if preprocessor.encoding is None else preprocessor.encoding.column_types)
    has_dynamic_length = all(supports_dynamic_length(member.spec) for member in model.members)
    x = Value(_write_inputs(builder, model, has_dynamic_length), (BATCH, *preprocessor.input_shape))
    outputs = _write_ensemble(builder, model, x)

    target = preprocessor.target
    leading_axes: Dimensions = ["rows", *target.shape[:-1]]
    if has_dynamic_length and target.is_per_step:
        leading_axes = ["rows", "output steps"]
    match target:
        case RegressionTarget():
            predictions = _write_regression_output(builder, target, model.postprocessor, outputs, leading_axes)
            if interval is not None and intervals is not None:
                _write_interval_output(builder, intervals, interval, predictions, x.name)
        case ClassTarget():
            _write_class_outputs(builder, target, outputs, model.config.dtype, leading_axes)
        case MultilabelTarget():
            _write_multilabel_outputs(builder, outputs, model.config.dtype, [*leading_axes, target.shape[-1]])
        case _:
            assert_never(target)
    return builder.build({} if model.classes is None else {"classes": json.dumps(model.classes.tolist())})


def _write_inputs(builder: OnnxBuilder, model: Model, has_dynamic_length: bool) -> str:
    """Declare the inputs, and return the rows as the networks take them."""
    preprocessor = model.coding
    dtype = model.config.dtype
    if preprocessor.encoding is not None:
        return builder.from_float32(write_columns(builder, preprocessor.encoding), dtype)
    shape: Dimensions = ["rows", *preprocessor.input_shape]
    if has_dynamic_length:
        shape = ["rows", "steps", *preprocessor.input_shape[1:]]
    scaler = preprocessor.scaler
    if scaler is None:
        return builder.add_input("X", dtype, shape)
    centered = builder.add(
        "Sub", builder.add_input("X", np.float64, shape), builder.constant(scaler.center, np.float64)
    )
    return builder.cast(builder.add("Div", centered, builder.constant(scaler.scale, np.float64)), dtype)


def _write_ensemble(builder: OnnxBuilder, model: Model, x: Value) -> str:
    averages_logits = model.postprocessor.averages_logits
    outputs = [NetworkWriter(builder, member).write(x, raw=averages_logits).name for member in model.members]
    if len(outputs) > 1:
        outputs = [
            builder.add("Mul", output, builder.constant(weight, model.config.dtype))
            for output, weight in zip(outputs, model.ensemble_weights, strict=True)
        ]
    average = builder.add("Sum", *outputs)
    return builder.add("Softmax", average) if averages_logits else average


def _write_regression_output(
    builder: OnnxBuilder, target: RegressionTarget, postprocessor: Postprocessor, outputs: str, leading_axes: Dimensions
) -> str:
    """Return the predictions, in float64, as the target's units may need its precision."""
    predictions = builder.cast(outputs, np.float64)
    if target.scale is not None and target.center is not None:
        scaled = builder.add("Mul", predictions, builder.constant(target.scale, np.float64))
        predictions = builder.add("Add", scaled, builder.constant(target.center, np.float64))
    if postprocessor.bounds is not None:
        bounds = [builder.constant(bound, np.float64) for bound in postprocessor.bounds]
        predictions = builder.add("Clip", predictions, *bounds)
    if target.is_flat:
        builder.add_output("prediction", builder.gather(predictions, 0, axis=-1), np.float64, leading_axes)
    else:
        builder.add_output("prediction", predictions, np.float64, [*leading_axes, target.shape[-1]])
    return predictions


def _write_interval_output(
    builder: OnnxBuilder, intervals: ConformalIntervals, level: float, predictions: str, features: str
) -> None:
    """Write `ConformalIntervals.predict_interval`. An offset is linear between the knots: a sum of clipped ramps."""
    knots = np.unique(intervals.knots)
    offsets = intervals.compute_offsets(knots, level)
    bounds = builder.add("Add", predictions, builder.constant(offsets[0], np.float64))
    if len(knots) > 1:
        starts = builder.constant(knots[:-1], np.float64)
        stops = builder.constant(knots[1:], np.float64)
        slopes = builder.constant(np.diff(offsets, axis=0) / np.diff(knots)[:, None], np.float64)
        ramps = builder.add("Sub", builder.add("Min", builder.add("Max", predictions, starts), stops), starts)
        bounds = builder.add("Add", bounds, builder.add("MatMul", ramps, slopes))
    margins = _write_extrapolation_margins(builder, intervals, features)
    bounds = builder.add("Add", bounds, margins)
    if intervals.bounds is not None:
        # Negating the lower side makes both sides upper bounds.
        signs = builder.constant([-1, 1], np.float64)
        limits = builder.constant(np.multiply(intervals.bounds, [-1, 1]), np.float64)
        is_beyond = builder.add("Greater", builder.add("Mul", predictions, signs), limits)
        widened = builder.add("Mul", builder.add("Add", predictions, margins), signs)
        limits = builder.add("Where", is_beyond, widened, limits)
        bounds = builder.add("Mul", builder.add("Min", builder.add("Mul", bounds, signs), limits), signs)
    builder.add_output("interval", bounds, np.float64, ["rows", 2])


def _write_extrapolation_margins(builder: OnnxBuilder, intervals: ConformalIntervals, features: str) -> str:
    """Return what extrapolation adds to the lower and the upper bound, which broadcasts to (rows, 2)."""
    if intervals.extrapolation is None:
        return builder.constant([0, 0], np.float64)
    lower_limits, upper_limits, slopes = intervals.extrapolation
    features = builder.cast(features, np.float64)
    below = builder.add("Sub", builder.constant(lower_limits, np.float64), features)
    above = builder.add("Sub", features, builder.constant(upper_limits, np.float64))
    excess = builder.add("Max", below, above, builder.constant(0, np.float64))
    distances = builder.add("Sub", builder.add("Exp", excess), builder.constant(1, np.float64))
    return builder.add("MatMul", distances, builder.constant(np.outer(slopes, [-1, 1]), np.float64))


def _write_class_outputs(
    builder: OnnxBuilder, target: ClassTarget, probabilities: str, dtype: str, leading_axes: Dimensions
) -> None:
    if target.shape[-1] == 1:
        complement = builder.add("Sub", builder.constant(1, dtype), probabilities)
        probabilities = builder.concatenate([complement, probabilities], axis=-1)
    labels = target.labels.astype(str) if target.labels.dtype.kind == "O" else target.labels
    class_indices = builder.add("ArgMax", probabilities, axis=len(leading_axes), keepdims=0)
    predictions = builder.add("Gather", builder.constant(labels, labels.dtype), class_indices)
    builder.add_output("prediction", predictions, labels.dtype, leading_axes)
    builder.add_output("probabilities", probabilities, dtype, [*leading_axes, len(labels)])


def _write_multilabel_outputs(builder: OnnxBuilder, probabilities: str, dtype: str, shape: Dimensions) -> None:
    is_positive = builder.add("Greater", probabilities, builder.constant(0.5, dtype))
    builder.add_output("prediction", builder.cast(is_positive, np.int64), np.int64, shape)
    builder.add_output("probabilities", probabilities, dtype, shape)
