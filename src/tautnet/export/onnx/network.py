"""One network in ONNX, from encoded rows to its prediction."""

import itertools
from collections.abc import Iterator, Sequence

from tautnet.common.errors import InputError
from tautnet.export.onnx.builder import OnnxBuilder
from tautnet.export.onnx.lowering import write_traced
from tautnet.export.onnx.native import NativeWriter
from tautnet.export.onnx.values import Value
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import BATCH, Binding, Shape, Storage, Tensor
from tautnet.ir.tracer import Tracer
from tautnet.layers.convolution import Convolution
from tautnet.layers.layer import Layer
from tautnet.layers.objective import compute_prediction
from tautnet.layers.pooling import Pool
from tautnet.layers.recurrent import Recurrent
from tautnet.layers.sequential import Sequential, iter_leaf_layers
from tautnet.layers.spec import NetworkSpec
from tautnet.training.graphs import compute_sequence_mask, zero_padded_steps
from tautnet.training.parameters import NetworkParameters


def _flatten_layers(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Replace each plain `Sequential` by its children. A block that has its own forward pass stays whole."""
    for layer in layers:
        if type(layer).forward is Sequential.forward:
            yield from _flatten_layers(layer.children)
        else:
            yield layer


def supports_dynamic_length(spec: NetworkSpec) -> bool:
    """Return whether the exported network accepts sequences of any length."""
    if not spec.supports_variable_length:
        return False
    shape = spec.input_shape
    for layer in _flatten_layers(spec.network.layers):
        if len(shape) == 2 and _needs_fixed_length(layer, shape):
            return False
        shape = layer.output_shape(shape)
    return True


def _needs_fixed_length(layer: Layer, input_shape: Shape) -> bool:
    if layer.children:
        # A block is traced whole, so the length becomes a constant of any window or recurrence in it.
        leaves = iter_leaf_layers(layer.children, input_shape)
        has_fixed_leaf = any(isinstance(leaf.layer, Convolution | Pool | Recurrent) for leaf in leaves)
        return has_fixed_leaf or not _supports_mask([layer], input_shape)
    # ONNX's padding is fixed, but that of a strided window with padding="same" depends on the length.
    return isinstance(layer, Convolution | Pool) and layer.padding == "same" and layer.stride not in (1, (1,))


def _propagate_mask(layers: Sequence[Layer], input_shape: Shape, mask: Tensor) -> Tensor:
    """Return the mask after the last of `layers` that gets a sequence. Raise InputError if one takes no mask."""
    for leaf in iter_leaf_layers(layers, input_shape):
        if len(leaf.input_shape) != 2:
            break
        mask = leaf.layer.compute_mask(mask)
    return mask


def _supports_mask(layers: Sequence[Layer], input_shape: Shape) -> bool:
    if len(input_shape) != 2:
        return False
    mask_shape = (BATCH, input_shape[0], 1)
    try:
        _propagate_mask(layers, input_shape, Tensor(Storage(mask_shape), mask_shape))
    except InputError:
        return False
    return True


class NetworkWriter:
    """Writes what `DeviceNetwork.predict` computes. A layer is traced unless ONNX has an operator for it."""

    def __init__(self, builder: OnnxBuilder, parameters: NetworkParameters) -> None:
        self._builder = builder
        self._parameters = parameters
        self._spec = parameters.spec

    def write(self, x: Value, raw: bool) -> Value:
        builder = self._builder
        network = self._spec.network
        mask = None
        if _supports_mask(network.layers, self._spec.input_shape):
            mask = write_traced(builder, self._parameters, compute_sequence_mask, x)
            x = write_traced(builder, self._parameters, zero_padded_steps, x, mask)

        remaining_paths = iter(self._spec.parameters)
        is_sequence = len(x.shape) == 3
        for position, layer in self._enumerate_layers():
            input_shape = x.shape[1:]
            paths = list(itertools.islice(remaining_paths, len(layer.parameters(input_shape))))
            layer_mask = mask
            if mask is None and is_sequence and (not layer.children or _supports_mask([layer], input_shape)):
                # A mask of ones keeps the number of steps out of the layer's constants.
                layer_mask = write_traced(builder, self._parameters, lambda ops, x: ops.map(lambda _: 1, x[..., :1]), x)
            try:
                x = self._write_layer(layer, paths, x, layer_mask)
            except InputError as error:
                raise InputError(f"Layer {position}, {layer}, cannot be exported to ONNX: {error}") from None
            is_sequence = is_sequence and len(x.shape) == 3
            mask = self._write_mask(layer, input_shape, mask) if mask is not None and is_sequence else None

        if raw:
            return x
        return write_traced(builder, self._parameters, lambda ops, z: compute_prediction(ops, network.loss, z), x)

    def _enumerate_layers(self) -> Iterator[tuple[int, Layer]]:
        """Yield each layer to write, with the position in the network of its outermost parent, counted from 1."""
        for position, outer_layer in enumerate(self._spec.network.layers, 1):
            for layer in _flatten_layers([outer_layer]):
                yield position, layer

    def _write_mask(self, layer: Layer, input_shape: Shape, mask: Value) -> Value:
        def propagate(_: Ops, mask: Tensor) -> Tensor:
            return _propagate_mask([layer], input_shape, mask)

        return write_traced(self._builder, self._parameters, propagate, mask)

    def _write_layer(self, layer: Layer, paths: Sequence[str], x: Value, mask: Value | None) -> Value:
        arrays = [self._parameters.arrays[path] for path in paths]
        name = NativeWriter(self._builder, self._spec.dtype, x, mask).write(layer, arrays)
        if name is not None:
            return Value(name, (BATCH, *layer.output_shape(x.shape[1:])))

        def forward(ops: Tracer, x: Tensor, mask: Tensor | None = None) -> Tensor:
            ops.mask = mask
            return layer.forward(ops, x, [ops.bind(Binding("parameter", path)) for path in paths])[0]

        inputs = [x] if mask is None else [x, mask]
        return write_traced(self._builder, self._parameters, forward, *inputs)
