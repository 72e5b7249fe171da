"""Each layer as the Keras expression that creates it. The expressions use the names `layers` and `penalty`."""

from tautnet.common.errors import InputError
from tautnet.ir.tensor import Shape
from tautnet.layers.activations import Activation
from tautnet.layers.batch_norm import BatchNorm
from tautnet.layers.convolution import Conv1D, Conv2D
from tautnet.layers.dense import Dense
from tautnet.layers.dropout import Dropout
from tautnet.layers.embedding import Embedding
from tautnet.layers.flatten import Flatten
from tautnet.layers.layer import Layer
from tautnet.layers.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
from tautnet.layers.recurrent_cells import GRU, LSTM, RNN
from tautnet.layers.registry import LAYER_REGISTRY

_ACTIVATIONS = {
    **{name: f'"{name}"' for name in ("sigmoid", "tanh", "relu", "elu", "gelu", "silu")},
    "identity": "None",
    "leaky_relu": "lambda z: keras.ops.leaky_relu(z, 0.01)",  # Keras's default slope is 0.2
}
_KERNEL_PENALTY = "kernel_regularizer=penalty"


def _format_activation(activation: Activation) -> str:
    if activation.name not in _ACTIVATIONS:
        raise InputError(f"Keras does not have its {activation.name} activation")
    return _ACTIVATIONS[activation.name]


def _format_activation_argument(activation: Activation) -> list[str]:
    return [] if activation.name == "identity" else [f"activation={_format_activation(activation)}"]


def _format_window_arguments(layer: Conv1D | Conv2D | MaxPool | AveragePool, default_stride: object) -> list[str]:
    arguments = []
    if layer.stride != default_stride:
        arguments.append(f"strides={layer.stride}")
    if layer.padding == "same":
        arguments.append('padding="same"')
    return arguments


def _format_call(class_name: str, *arguments: object) -> str:
    return f"layers.{class_name}({', '.join(map(str, arguments))})"


def _format_recurrent(layer: RNN | GRU | LSTM) -> str:
    class_name = type(layer).__name__
    arguments: list[object] = [layer.units]
    if isinstance(layer, RNN):
        class_name = "SimpleRNN"
        arguments.append(f"activation={_format_activation(layer.activation)}")
    if layer.sequences:
        arguments.append("return_sequences=True")
    return _format_call(class_name, *arguments, _KERNEL_PENALTY, "recurrent_regularizer=penalty")


def format_layer(layer: Layer, input_shape: Shape) -> list[str]:
    """Return one expression, or two if Keras needs a separate activation layer."""
    class_name = type(layer).__name__
    pooling_name = f"{class_name}ing{len(input_shape) - 1}D"
    match layer:
        case _ if type(layer) not in LAYER_REGISTRY:  # a subclass can override anything
            pass
        case Dense():
            activation = _format_activation_argument(layer.activation)
            return [_format_call(class_name, layer.units, *activation, _KERNEL_PENALTY)]
        case Dropout():
            return [_format_call(class_name, layer.rate)]
        case Flatten():
            return [_format_call(class_name)]
        case Conv1D() | Conv2D():
            arguments = [*_format_window_arguments(layer, 1), *_format_activation_argument(layer.activation)]
            return [_format_call(class_name, layer.filters, layer.size, *arguments, _KERNEL_PENALTY)]
        case MaxPool() | AveragePool():
            return [_format_call(pooling_name, layer.size, *_format_window_arguments(layer, layer.size))]
        case GlobalMaxPool() | GlobalAveragePool():
            return [_format_call(pooling_name)]
        case BatchNorm():
            calls = [_format_call("BatchNormalization", f"momentum={layer.momentum}", f"epsilon={layer.epsilon}")]
            if layer.activation.name != "identity":
                calls.append(_format_call("Activation", _format_activation(layer.activation)))
            return calls
        case RNN() | GRU() | LSTM():
            return [_format_recurrent(layer)]
    raise InputError("Keras has no such layer")


def format_embedding(layer: Embedding, input_width: int, variable_name: str) -> list[str]:
    """Return statements that define a sub-model, since Keras's Embedding takes only one column."""
    numeric_count = input_width - len(layer.cardinalities)
    parts = [f"columns[:, :{numeric_count}]"] if numeric_count else []
    for index, cardinality in enumerate(layer.cardinalities, numeric_count):
        table = _format_call("Embedding", cardinality, layer.size, "embeddings_regularizer=penalty")
        parts.append(f"{table}(columns[:, {index}])")
    return [
        f"columns = keras.Input(({input_width},))",
        "parts = [",
        *(f"    {part}," for part in parts),
        "]",
        f"{variable_name} = keras.Model(columns, keras.ops.concatenate(parts, axis=1))",
    ]
