"""Conversion of networks, layers and activations to and from their records."""

import math
from typing import Any, assert_never

from tautnet.ir.expression import Expression
from tautnet.layers.activations import ACTIVATIONS, Activation
from tautnet.layers.batch_norm import BatchNorm
from tautnet.layers.convolution import Conv1D, Conv2D
from tautnet.layers.dense import Dense
from tautnet.layers.dropout import Dropout
from tautnet.layers.embedding import Embedding
from tautnet.layers.flatten import Flatten
from tautnet.layers.inverse_symlog import InverseSymlog
from tautnet.layers.layer import Layer
from tautnet.layers.losses import LOSSES
from tautnet.layers.network import Network
from tautnet.layers.piecewise_linear import PiecewiseLinearEmbedding
from tautnet.layers.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
from tautnet.layers.radial_basis import RBF
from tautnet.layers.recurrent_cells import GRU, LSTM, RNN
from tautnet.layers.registry import LAYER_REGISTRY
from tautnet.model.serialization import schema
from tautnet.model.serialization.errors import ModelFormatError, locate_errors, require

MAX_INSTRUCTIONS = 500  # expressions are traced by recursion


def serialize_network(network: Network) -> schema.NetworkRecord:
    loss = network.loss
    require(LOSSES.get(loss.name) == loss, f"the loss {loss.name!r} is not one of tautnet's")
    return schema.NetworkRecord(layers=tuple(map(serialize_layer, network.layers)), loss=loss.name)


def deserialize_network(record: schema.NetworkRecord, location: str) -> Network:
    layers = []
    for index, layer_record in enumerate(record.layers):
        with locate_errors(f"{location}.layers[{index}]"):
            layers.append(deserialize_layer(layer_record))
    require(record.loss in LOSSES, f"{location}.loss cannot be {record.loss!r:.60}")
    with locate_errors(location):
        return Network(*layers, loss=LOSSES[record.loss])


def serialize_layer(layer: Layer) -> schema.LayerRecord:
    if type(layer) in LAYER_REGISTRY:  # the patterns below would also match a user's subclass
        match layer:
            case Dense():
                return schema.DenseRecord(units=layer.units, activation=serialize_activation(layer.activation))
            case Dropout():
                return schema.DropoutRecord(rate=layer.rate)
            case Embedding():
                return schema.EmbeddingRecord(levels=layer.cardinalities, size=layer.size)
            case Conv1D():
                return schema.Conv1DRecord(
                    filters=layer.filters,
                    size=layer.size,
                    activation=serialize_activation(layer.activation),
                    stride=layer.stride,
                    padding=layer.padding,
                )
            case Conv2D():
                return schema.Conv2DRecord(
                    filters=layer.filters,
                    size=layer.size,
                    activation=serialize_activation(layer.activation),
                    stride=layer.stride,
                    padding=layer.padding,
                )
            case MaxPool():
                return schema.MaxPoolRecord(size=layer.size, stride=layer.stride, padding=layer.padding)
            case AveragePool():
                return schema.AveragePoolRecord(size=layer.size, stride=layer.stride, padding=layer.padding)
            case GlobalMaxPool():
                return schema.GlobalMaxPoolRecord()
            case GlobalAveragePool():
                return schema.GlobalAveragePoolRecord()
            case Flatten():
                return schema.FlattenRecord()
            case BatchNorm():
                return schema.BatchNormRecord(
                    activation=serialize_activation(layer.activation), momentum=layer.momentum, epsilon=layer.epsilon
                )
            case RNN():
                return schema.RNNRecord(
                    units=layer.units, sequences=layer.sequences, activation=serialize_activation(layer.activation)
                )
            case GRU():
                return schema.GRURecord(units=layer.units, sequences=layer.sequences)
            case LSTM():
                return schema.LSTMRecord(units=layer.units, sequences=layer.sequences)
            case RBF():
                return schema.RBFRecord(units=layer.units)
            case PiecewiseLinearEmbedding():
                return schema.PiecewiseLinearEmbeddingRecord(
                    numbers=layer.numeric_count, size=layer.size, pieces=layer.bin_count, pace=layer.lr_multiplier
                )
            case InverseSymlog():
                return schema.InverseSymlogRecord(knee=layer.linear_threshold)
    raise ModelFormatError(f"the file format does not support the layer type {type(layer).__name__}")


def deserialize_layer(record: schema.LayerRecord) -> Layer:
    """Return the layer that `record` describes. Its constructor validates the ranges of the values."""
    match record:
        case schema.DenseRecord():
            return Dense(units=record.units, activation=deserialize_activation(record.activation))
        case schema.DropoutRecord():
            return Dropout(rate=record.rate)
        case schema.EmbeddingRecord():
            return Embedding(cardinalities=record.levels, size=record.size)
        case schema.Conv1DRecord():
            return Conv1D(
                filters=record.filters,
                size=record.size,
                activation=deserialize_activation(record.activation),
                stride=record.stride,
                padding=record.padding,
            )
        case schema.Conv2DRecord():
            return Conv2D(
                filters=record.filters,
                size=record.size,
                activation=deserialize_activation(record.activation),
                stride=record.stride,
                padding=record.padding,
            )
        case schema.MaxPoolRecord():
            return MaxPool(size=record.size, stride=record.stride, padding=record.padding)
        case schema.AveragePoolRecord():
            return AveragePool(size=record.size, stride=record.stride, padding=record.padding)
        case schema.GlobalMaxPoolRecord():
            return GlobalMaxPool()
        case schema.GlobalAveragePoolRecord():
            return GlobalAveragePool()
        case schema.FlattenRecord():
            return Flatten()
        case schema.BatchNormRecord():
            return BatchNorm(
                activation=deserialize_activation(record.activation), momentum=record.momentum, epsilon=record.epsilon
            )
        case schema.RNNRecord():
            return RNN(
                units=record.units, activation=deserialize_activation(record.activation), sequences=record.sequences
            )
        case schema.GRURecord():
            return GRU(units=record.units, sequences=record.sequences)
        case schema.LSTMRecord():
            return LSTM(units=record.units, sequences=record.sequences)
        case schema.RBFRecord():
            return RBF(units=record.units)
        case schema.PiecewiseLinearEmbeddingRecord():
            return PiecewiseLinearEmbedding(
                numeric_count=record.numbers, size=record.size, bin_count=record.pieces, lr_multiplier=record.pace
            )
        case schema.InverseSymlogRecord():
            return InverseSymlog(linear_threshold=record.knee)
        case _:
            assert_never(record)


def serialize_activation(activation: Activation) -> schema.ActivationRecord:
    """Return a built-in activation's name, or a custom one's instructions, which are data and never code."""
    name = activation.name
    if name in ACTIVATIONS:
        return name
    return schema.CustomActivationRecord(
        value=_serialize_expression(activation.value), slope=_serialize_expression(activation.slope)
    )


def deserialize_activation(record: schema.ActivationRecord) -> Activation:
    if isinstance(record, str):
        require(record in ACTIVATIONS, f"the activation {record!r:.60} is unknown")
        return ACTIVATIONS[record]
    return Activation(
        value=_deserialize_expression(record.value, argument_count=1),
        slope=_deserialize_expression(record.slope, argument_count=2),
    )


def _serialize_expression(expression: Expression) -> list[Any]:
    # Tracing records the result last, so the output index need not be stored.
    return [list(instruction) for instruction in expression.instructions]


def _deserialize_expression(instructions: list[Any], argument_count: int) -> Expression:
    is_valid_length = 0 < len(instructions) <= MAX_INSTRUCTIONS
    require(is_valid_length, f"a custom activation needs 1 to {MAX_INSTRUCTIONS} instructions")
    for index, instruction in enumerate(instructions):
        is_valid = _is_valid_instruction(instruction, index, argument_count)
        require(is_valid, f"instruction {index} of a custom activation is invalid")
    return Expression(instructions=tuple(map(tuple, instructions)), outputs=(len(instructions) - 1,))


def _is_valid_instruction(instruction: object, index: int, argument_count: int) -> bool:
    match instruction:
        case ["input", argument_index]:
            return type(argument_index) is int and 0 <= argument_index < argument_count
        case ["constant", value]:
            return type(value) is float and math.isfinite(value)
        case [str(operation), *operands] if schema.OPERAND_COUNTS.get(operation) == len(operands):
            return all(type(operand) is int and 0 <= operand < index for operand in operands)
    return False
