"""The layers that ONNX has an operator for. Runtimes run those faster, and on sequences of any length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.export.onnx.builder import OnnxBuilder
from tautnet.export.onnx.expressions import write_expression
from tautnet.export.onnx.values import Value
from tautnet.layers.convolution import Convolution
from tautnet.layers.layer import Layer
from tautnet.layers.pooling import AveragePool, MaxPool
from tautnet.layers.recurrent_cells import GRU, LSTM, RNN

type Arrays = Sequence[NDArray[Any]]
type RecurrentLayer = RNN | GRU | LSTM

_GATE_ORDER = {RNN: [0], GRU: [0, 1, 2], LSTM: [0, 3, 1, 2]}  # for each of ONNX's gates, its index in Keras's order
_RNN_ACTIVATIONS = ("tanh", "relu", "sigmoid")


class NativeWriter:
    """Writes one layer for the input `x` and the sequence mask `mask`. These operators compute in float32."""

    def __init__(self, builder: OnnxBuilder, dtype: str, x: Value, mask: Value | None) -> None:
        self._builder = builder
        self._dtype = dtype
        self._x = x
        self._mask = mask

    def write(self, layer: Layer, arrays: Arrays) -> str | None:
        """Return the name of the output, or None if ONNX has no operator for `layer`."""
        match layer:
            case Convolution():
                return self._write_convolution(layer, arrays)
            case MaxPool():
                return self._write_windowed("MaxPool", layer, self._x.name)
            case AveragePool():
                return self._write_windowed("AveragePool", layer, self._x.name)
            case RNN() | GRU() | LSTM():
                return self._write_recurrent(layer, arrays)
        return None

    def _write_windowed(self, operator: str, layer: Convolution | MaxPool | AveragePool, x: str, *weights: str) -> str:
        """ONNX has the channels first. Runtimes remove the transposes that cancel."""
        builder = self._builder
        window = layer.get_window(self._x.shape[1:])
        last_axis = len(self._x.shape) - 1
        pads = [widths[side] for side in (0, 1) for widths in window.padding_widths]
        channels_first = builder.add("Transpose", x, perm=[0, last_axis, *range(1, last_axis)])
        channels_first = builder.to_float32(channels_first, self._dtype)
        output = builder.add(
            operator, channels_first, *weights, kernel_shape=window.sizes, strides=window.strides, pads=pads
        )
        return builder.add(
            "Transpose", builder.from_float32(output, self._dtype), perm=[0, *range(2, last_axis + 1), 1]
        )

    def _write_convolution(self, layer: Convolution, arrays: Arrays) -> str:
        builder = self._builder
        kernel, bias = arrays
        x = self._x.name
        if self._mask is not None and layer.padding == "same":
            x = builder.add("Mul", x, self._mask.name)
        channels_first_kernel = builder.constant(np.moveaxis(kernel, (-1, -2), (0, 1)))
        z = self._write_windowed("Conv", layer, x, channels_first_kernel, builder.constant(bias))
        activation = layer.activation.value
        [a] = write_expression(builder, activation, [z], self._dtype)
        return a if activation.inputs else builder.add("Expand", a, builder.add("Shape", z))

    def _write_recurrent(self, layer: RecurrentLayer, arrays: Arrays) -> str:
        x = self._to_time_major(self._x)
        if isinstance(layer, RNN) and layer.activation.name not in _RNN_ACTIVATIONS:
            last_state, all_states = self._write_scan(layer, x, arrays)
        else:
            last_state, all_states = self._write_cell(layer, x, arrays)
        if not layer.sequences:
            return self._builder.from_float32(last_state, self._dtype)
        return self._builder.add("Transpose", self._builder.from_float32(all_states, self._dtype), perm=[1, 0, 2])

    def _to_time_major(self, value: Value) -> str:
        # Cast first: onnxruntime 1.32 crashes while it optimizes a Transpose, a Cast and a MatMul in that order.
        return self._builder.add("Transpose", self._builder.to_float32(value.name, self._dtype), perm=[1, 0, 2])

    def _write_cell(self, layer: RecurrentLayer, x: str, arrays: Arrays) -> Sequence[str]:
        builder = self._builder
        cell_type = next(cell_type for cell_type in _GATE_ORDER if isinstance(layer, cell_type))
        columns_by_gate = np.arange(layer.gate_count * layer.units).reshape(layer.gate_count, -1)
        columns = columns_by_gate[_GATE_ORDER[cell_type]].ravel()
        kernel, recurrent_kernel, bias = (array[..., columns] for array in arrays)
        biases = bias if layer.reset_after else np.stack([bias, np.zeros_like(bias)])
        inputs = [builder.constant(array[None]) for array in (kernel.T, recurrent_kernel.T, biases.ravel())]
        if self._mask is not None:
            lengths = builder.add("ReduceSum", self._mask.name, builder.int_constant([1, 2]), keepdims=0)
            inputs.append(builder.cast(lengths, np.int32))

        attributes: dict[str, Any] = {"hidden_size": layer.units}
        if isinstance(layer, GRU):
            attributes["linear_before_reset"] = 1
        if isinstance(layer, RNN):
            attributes["activations"] = [layer.activation.name.title()]
        all_states, last_state = builder.add_many(cell_type.__name__, x, *inputs, output_count=2, **attributes)
        # Remove the axis of directions.
        return (
            builder.add("Squeeze", last_state, builder.int_constant([0])),
            builder.add("Squeeze", all_states, builder.int_constant([1])),
        )

    def _write_scan(self, layer: RNN, x: str, arrays: Arrays) -> Sequence[str]:
        """The fallback for an activation that ONNX's RNN lacks."""
        builder = self._builder
        kernel, recurrent_kernel, bias = map(builder.constant, arrays)
        projected_inputs = builder.add("Add", builder.add("MatMul", x, kernel), bias)

        def write_step(state: str, projected_input: str, mask: str | None = None) -> str:
            z = builder.add("Add", projected_input, builder.add("MatMul", state, recurrent_kernel))
            [new_state] = write_expression(builder, layer.activation.value, [z])
            return new_state if mask is None else builder.add("Where", builder.cast(mask, bool), new_state, state)

        masks = [] if self._mask is None else [self._to_time_major(self._mask)]
        initial_state = builder.add("ConstantOfShape", builder.add("Shape", projected_inputs, start=1))
        return builder.scan(write_step, initial_state, projected_inputs, *masks)
