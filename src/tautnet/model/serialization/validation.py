"""Checks that the parts of a model are consistent with each other, and within the size limits."""

import math

from tautnet.common.limits import LIMITS, check_limit
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.targets import ClassTarget, RegressionTarget, Target
from tautnet.layers.network import Network
from tautnet.model.serialization.convert import ModelSpec
from tautnet.model.serialization.errors import require

MAX_LAYERS = 10_000  # in all of a model's networks
MAX_INPUT_AXES = 8
MAX_ROW_ELEMENTS = 2**31 - 1


def validate_model_spec(spec: ModelSpec) -> None:
    layer_count = sum(len(network.layers) for network in spec.networks)
    require(0 < layer_count <= MAX_LAYERS, f"it needs 1 to {MAX_LAYERS} layers")
    _validate_preprocessor(spec.preprocessor)

    weights = spec.ensemble_weights
    are_valid_weights = len(weights) == len(spec.networks) and min(weights) >= 0 and abs(sum(weights) - 1) < 1e-4
    require(are_valid_weights, "its ensemble weights (`shares`) do not sum to 1")

    target = spec.preprocessor.target
    postprocessor = spec.postprocessor
    if postprocessor.bounds is not None or postprocessor.intervals is not None:
        is_single_regression = isinstance(target, RegressionTarget) and target.shape == (1,)
        require(is_single_regression, "only a single regression target can have bounds or intervals")

    input_shape = spec.preprocessor.input_shape
    parameter_count = 0
    for network in spec.networks:
        if postprocessor.averages_logits:
            require(network.loss.target_kind == "classes", "only a classifier can average logits")
        shapes = network.infer_shapes(input_shape)
        require(max(map(math.prod, shapes[1:])) <= MAX_ROW_ELEMENTS, "a layer's output is too large")
        matches_target = shapes[-1] == target.shape and _is_compatible(target, network)
        require(matches_target, "its target does not match its networks")
        for parameters in network.parameters(input_shape):
            parameter_count += sum(math.prod(parameter.shape) for parameter in parameters)
    check_limit("parameters", parameter_count, "it")


def _validate_preprocessor(preprocessor: Preprocessor) -> None:
    shape = preprocessor.input_shape
    is_valid_shape = 0 < len(shape) <= MAX_INPUT_AXES and min(shape) > 0 and math.prod(shape) <= MAX_ROW_ELEMENTS
    require(is_valid_shape, "its input shape is invalid")
    if preprocessor.encoding is not None:
        require(shape == (preprocessor.encoding.width,), "its encoding does not match its input shape")
    if preprocessor.scaler is not None:
        require(preprocessor.scaler.center.shape == shape[-1:], "its scaling does not match its input shape")


def _is_compatible(target: Target, network: Network) -> bool:
    """Return whether `target` is self-consistent, and of the kind that the network's loss expects."""
    target_kind = network.loss.target_kind
    unit_count = target.shape[-1]
    if isinstance(target, ClassTarget):
        class_count = 2 if unit_count == 1 else unit_count
        return (
            target.labels.shape == (class_count,)
            and len(set(target.labels.tolist())) == class_count <= LIMITS["classes"]
            and target_kind == ("flags" if unit_count == 1 else "classes")
        )
    if isinstance(target, RegressionTarget):
        statistics = [array for array in (target.center, target.scale) if array is not None]
        return (
            target_kind in ("numbers", "counts")
            and (unit_count == 1 or not target.is_flat)
            and len(statistics) != 1
            and all(array.shape == (unit_count,) and array.dtype.kind == "f" for array in statistics)
            and (target.scale is None or bool((target.scale > 0).all()))
        )
    return target_kind == "flags"
