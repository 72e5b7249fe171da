"""Conversion of a model's specification to and from its record. A record's field names are the stored keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from tautnet.data.preprocessing.channel_scaler import ChannelScaler
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.targets import ClassTarget, MultilabelTarget, RegressionTarget, Target
from tautnet.ir.tensor import Shape
from tautnet.layers.network import Network
from tautnet.model.metadata import ModelMetadata
from tautnet.model.postprocessing import ConformalIntervals, Postprocessor
from tautnet.model.serialization import schema
from tautnet.model.serialization.convert_layers import deserialize_network, serialize_layer, serialize_network
from tautnet.model.serialization.convert_values import deserialize_array, serialize_array, serialize_float
from tautnet.model.serialization.errors import locate_errors, require
from tautnet.training.config import ClassWeight, TrainingConfig
from tautnet.training.run import History
lazy from tautnet.model.serialization.convert_encoding import deserialize_encoding, serialize_encoding


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """All of a model except its parameter values and its `about`."""

    preprocessor: Preprocessor
    networks: tuple[Network, ...]
    ensemble_weights: tuple[float, ...]
    training_config: TrainingConfig
    history: History
    postprocessor: Postprocessor
    metadata: ModelMetadata = field(default_factory=ModelMetadata)


def serialize_model(spec: ModelSpec, about: object) -> schema.ModelRecord:
    return schema.ModelRecord(
        coding=_serialize_preprocessor(spec.preprocessor),
        networks=tuple(map(serialize_network, spec.networks)),
        shares=tuple(map(serialize_float, spec.ensemble_weights)),
        options=_serialize_training_config(spec.training_config),
        history=_serialize_history(spec.history),
        finish=_serialize_postprocessor(spec.postprocessor),
        metadata=_serialize_metadata(spec.metadata),
        about=about,
    )


def deserialize_model(record: schema.ModelRecord) -> ModelSpec:
    """Return the specification in `record`. Each part is validated alone, and not yet against the others."""
    preprocessor = _deserialize_preprocessor(record.coding)
    networks = [
        deserialize_network(network, f"model.networks[{index}]") for index, network in enumerate(record.networks)
    ]
    with locate_errors("model.options"):
        training_config = _deserialize_training_config(record.options)
    with locate_errors("model.finish"):
        postprocessor = _deserialize_postprocessor(record.finish)
    intervals = postprocessor.intervals
    if intervals is not None and intervals.extrapolation is not None:
        require(intervals.extrapolation.shape[1:] == preprocessor.input_shape, "its intervals do not match its inputs")
    return ModelSpec(
        preprocessor=preprocessor,
        networks=tuple(networks),
        ensemble_weights=tuple(map(float, record.shares)),
        training_config=training_config,
        history=_deserialize_history(record.history),
        postprocessor=postprocessor,
        metadata=_deserialize_metadata(record.metadata) if record.metadata else ModelMetadata.from_about(record.about),
    )


def get_array_shapes(spec: ModelSpec) -> dict[str, Shape]:
    """Return the stored name and the shape of every array, in the order of the networks' parameters."""
    shapes = {}
    for network_index, network in enumerate(spec.networks):
        layer_parameters = network.parameters(spec.preprocessor.input_shape)
        for layer_index, (layer, parameters) in enumerate(zip(network.layers, layer_parameters, strict=True)):
            names = serialize_layer(layer).get_parameter_names()
            for parameter_index, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
                shapes[schema.format_array_name(network_index, layer_index, parameter_index, name)] = parameter.shape
    return shapes


def _serialize_preprocessor(preprocessor: Preprocessor) -> schema.PreprocessorRecord:
    return schema.PreprocessorRecord(
        encoding=None if preprocessor.encoding is None else serialize_encoding(preprocessor.encoding),
        input_shape=preprocessor.input_shape,
        target=_serialize_target(preprocessor.target),
        scaling=None if preprocessor.scaler is None else _serialize_scaler(preprocessor.scaler),
        columns=preprocessor.feature_names,
    )


def _deserialize_preprocessor(record: schema.PreprocessorRecord) -> Preprocessor:
    return Preprocessor(
        encoding=None if record.encoding is None else deserialize_encoding(record.encoding),
        input_shape=record.input_shape,
        target=_deserialize_target(record.target),
        scaler=None if record.scaling is None else _deserialize_scaler(record.scaling),
        feature_names=record.columns,
    )


def _serialize_scaler(scaler: ChannelScaler) -> schema.ChannelScalingRecord:
    return schema.ChannelScalingRecord(
        centre=serialize_array(scaler.center, "model.coding.scaling.centre"),
        spread=serialize_array(scaler.scale, "model.coding.scaling.spread"),
    )


def _deserialize_scaler(record: schema.ChannelScalingRecord) -> ChannelScaler:
    with locate_errors("model.coding.scaling"):
        return ChannelScaler(
            center=deserialize_array(record.centre, "model.coding.scaling.centre"),
            scale=deserialize_array(record.spread, "model.coding.scaling.spread"),
        )


def _serialize_target(target: Target) -> schema.TargetRecord:
    location = "model.coding.target"
    match target:
        case ClassTarget():
            labels = serialize_array(target.labels, f"{location}.labels")
            return schema.ClassificationTargetRecord(
                labels=labels, shape=target.shape, positive=0 if target.is_first_class_positive else 1
            )
        case MultilabelTarget():
            return schema.MultilabelTargetRecord(shape=target.shape)
        case RegressionTarget():
            return schema.RegressionTargetRecord(
                shape=target.shape,
                flat=target.is_flat,
                counts=target.is_count,
                centre=None if target.center is None else serialize_array(target.center, f"{location}.centre"),
                spread=None if target.scale is None else serialize_array(target.scale, f"{location}.spread"),
            )
        case _:
            assert_never(target)


def _deserialize_target(record: schema.TargetRecord) -> Target:
    location = "model.coding.target"
    match record:
        case schema.ClassificationTargetRecord():
            return ClassTarget(
                labels=deserialize_array(record.labels, f"{location}.labels"),
                shape=record.shape,
                is_first_class_positive=record.positive == 0,
            )
        case schema.MultilabelTargetRecord():
            return MultilabelTarget(shape=record.shape)
        case schema.RegressionTargetRecord():
            return RegressionTarget(
                shape=record.shape,
                is_flat=record.flat,
                is_count=record.counts,
                center=None if record.centre is None else deserialize_array(record.centre, f"{location}.centre"),
                scale=None if record.spread is None else deserialize_array(record.spread, f"{location}.spread"),
            )
        case _:
            assert_never(record)


def _serialize_metadata(metadata: ModelMetadata) -> schema.MetadataRecord:
    constant = metadata.constant_baseline
    median = metadata.median_baseline
    return schema.MetadataRecord(
        target=metadata.target_name,
        group=metadata.group_name,
        data=metadata.data_name,
        constant_baseline=None if constant is None else serialize_array(constant, "model.metadata.constant_baseline"),
        median_baseline=None if median is None else serialize_array(median, "model.metadata.median_baseline"),
        missing_target_values=metadata.missing_target_values,
    )


def _deserialize_metadata(record: schema.MetadataRecord) -> ModelMetadata:
    return ModelMetadata(
        target_name=record.target,
        group_name=record.group,
        data_name=record.data,
        constant_baseline=_deserialize_baseline(record.constant_baseline, "model.metadata.constant_baseline"),
        median_baseline=_deserialize_baseline(record.median_baseline, "model.metadata.median_baseline"),
        missing_target_values=record.missing_target_values,
    )


def _deserialize_baseline(record: schema.ArrayRecord | None, location: str) -> NDArray[np.float64] | None:
    if record is None:
        return None
    require(record.dtype.startswith("float"), f"{location} does not hold floats")
    return deserialize_array(record, location).astype(np.float64)


def _serialize_training_config(config: TrainingConfig) -> schema.TrainingConfigRecord:
    return schema.TrainingConfigRecord(
        optimizer=config.optimizer,
        lr=config.lr,
        schedule=config.schedule,
        horizon=config.horizon,
        epochs=config.epochs,
        batch_size=config.batch_size,
        shuffle=config.shuffle,
        l2=config.l2,
        l1=config.l1,
        weight_decay=config.weight_decay,
        dropout=config.dropout,
        early_stopping=config.early_stopping,
        patience=config.patience,
        clip_norm=config.clip_norm,
        momentum=config.momentum,
        beta1=config.beta1,
        beta2=config.beta2,
        epsilon=config.epsilon,
        class_weight=_serialize_class_weight(config),
        # Initial arrays would double the file's size, and are not used again.
        init=config.init if isinstance(config.init, str) else (),
        seed=config.seed,
        dtype=config.dtype,
    )


def _deserialize_training_config(record: schema.TrainingConfigRecord) -> TrainingConfig:
    return TrainingConfig(
        optimizer=record.optimizer,
        lr=record.lr,
        schedule=record.schedule,
        horizon=record.horizon,
        epochs=record.epochs,
        batch_size=record.batch_size,
        shuffle=record.shuffle,
        l2=record.l2,
        l1=record.l1,
        weight_decay=record.weight_decay,
        dropout=record.dropout,
        early_stopping=record.early_stopping,
        patience=record.patience,
        clip_norm=record.clip_norm,
        momentum=record.momentum,
        beta1=record.beta1,
        beta2=record.beta2,
        epsilon=record.epsilon,
        class_weight=_deserialize_class_weight(record),
        init=record.init,
        seed=record.seed,
        dtype=record.dtype,
    )


def _serialize_class_weight(config: TrainingConfig) -> list[tuple[schema.Label, schema.ExtendedFloat]] | str | None:
    if isinstance(config.class_weight, Mapping):
        return [(label, serialize_float(weight)) for label, weight in config.class_weight.items()]
    return config.class_weight


def _deserialize_class_weight(record: schema.TrainingConfigRecord) -> ClassWeight:
    if isinstance(record.class_weight, list):
        return {label: float(weight) for label, weight in record.class_weight}
    return record.class_weight


def _serialize_history(history: History) -> schema.HistoryRecord:
    return schema.HistoryRecord(
        training=tuple(map(serialize_float, history.training)),
        validation=tuple(map(serialize_float, history.validation)),
        best_epoch=history.best_epoch,
    )


def _deserialize_history(record: schema.HistoryRecord) -> History:
    return History(
        training=list(map(float, record.training)),
        validation=list(map(float, record.validation)),
        best_epoch=record.best_epoch,
    )


def _serialize_postprocessor(postprocessor: Postprocessor) -> schema.PostprocessorRecord:
    bounds = postprocessor.bounds
    return schema.PostprocessorRecord(
        logits=postprocessor.averages_logits,
        bounds=None if bounds is None else (serialize_float(bounds[0]), serialize_float(bounds[1])),
        intervals=None if postprocessor.intervals is None else _serialize_intervals(postprocessor.intervals),
    )


def _deserialize_postprocessor(record: schema.PostprocessorRecord) -> Postprocessor:
    return Postprocessor(
        averages_logits=record.logits,
        bounds=None if record.bounds is None else (float(record.bounds[0]), float(record.bounds[1])),
        intervals=None if record.intervals is None else _deserialize_intervals(record.intervals),
    )


def _serialize_intervals(intervals: ConformalIntervals) -> schema.IntervalsRecord:
    bounds = intervals.bounds
    extrapolation = None
    if intervals.extrapolation is not None:
        extrapolation = serialize_array(intervals.extrapolation, "model.finish.intervals.extrapolation")
    return schema.IntervalsRecord(
        places=serialize_array(intervals.knots, "model.finish.intervals.places"),
        widths=serialize_array(intervals.widths, "model.finish.intervals.widths"),
        errors=serialize_array(intervals.residual_quantiles, "model.finish.intervals.errors"),
        bounds=None if bounds is None else (serialize_float(bounds[0]), serialize_float(bounds[1])),
        extrapolation=extrapolation,
    )


def _deserialize_intervals(record: schema.IntervalsRecord) -> ConformalIntervals:
    extrapolation = None
    if record.extrapolation is not None:
        extrapolation = deserialize_array(record.extrapolation, "model.finish.intervals.extrapolation")
    return ConformalIntervals(
        knots=deserialize_array(record.places, "model.finish.intervals.places"),
        widths=deserialize_array(record.widths, "model.finish.intervals.widths"),
        residual_quantiles=deserialize_array(record.errors, "model.finish.intervals.errors"),
        bounds=None if record.bounds is None else (float(record.bounds[0]), float(record.bounds[1])),
        extrapolation=extrapolation,
    )
