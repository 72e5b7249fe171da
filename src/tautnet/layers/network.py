"""A network: a sequence of layers, and a loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tautnet.common.errors import InputError
from tautnet.common.limits import check_limit
from tautnet.common.validation import validate_integer
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.activations import ACTIVATIONS, STEP
from tautnet.layers.dense import Dense
from tautnet.layers.layer import Layer, Parameter
from tautnet.layers.losses import Loss, get_loss
from tautnet.layers.sequential import Tape, forward_layers
lazy from tautnet.layers.summary import format_summary


@dataclass(frozen=True, init=False)
class Network:
    """`Network(Dense(50, "sigmoid"), Dense(10), loss="cross_entropy")`. The input's shape comes from the data."""

    layers: tuple[Layer, ...]
    loss: Loss

    def __init__(self, *layers: Layer, loss: Loss | str = "squared") -> None:
        if not layers:
            raise InputError("A network needs at least one layer.")
        for layer in layers:
            if not isinstance(layer, Layer):
                raise InputError(f"A network is made of layers, such as tn.Dense(10), but got {layer!r}.")
        layers, loss = _move_activation_into_loss(layers, get_loss(loss))
        if any(getattr(layer, "activation", None) == STEP for layer in _iter_descendants(layers)):
            raise InputError(
                "The derivative of 'step' is 0, so only a last Dense layer can learn with it, by loss='perceptron'. "
                "Elsewhere, use 'sigmoid'."
            )
        object.__setattr__(self, "layers", layers)
        object.__setattr__(self, "loss", loss)

    def __repr__(self) -> str:
        return f"Network({', '.join(map(repr, self.layers))}, loss={self.loss.name!r})"

    def __str__(self) -> str:
        return self.summary()

    def summary(self, shape: Sequence[int] | None = None) -> str:
        """Return a table of the layers, their output shapes and their parameter counts, for input rows of `shape`."""
        input_shape = None
        if shape is not None:
            input_shape = tuple(validate_integer("shape", size) for size in shape)
            self.infer_shapes(input_shape)  # names the layer that the shape does not fit
        return f"Network with the loss {self.loss.name!r}\n{format_summary(self.layers, input_shape)}"

    def infer_shapes(self, input_shape: Shape) -> list[Shape]:
        """Return the shape of one row before each layer, and after the last."""
        if 0 in input_shape:
            raise InputError(f"A network needs at least one input, but its rows have the shape {input_shape}.")
        shapes = [input_shape]
        for position, layer in enumerate(self.layers, 1):
            try:
                shapes.append(layer.output_shape(shapes[-1]))
            except InputError as error:
                message = f"Layer {position}, {layer}, gets rows of the shape {shapes[-1]}, but {error}."
                raise InputError(message) from None
        return shapes

    def parameters(self, input_shape: Shape) -> list[list[Parameter]]:
        """Return each layer's parameters."""
        shapes = self.infer_shapes(input_shape)
        by_layer = [layer.parameters(shape) for layer, shape in zip(self.layers, shapes, strict=False)]
        count = sum(math.prod(parameter.shape) for parameters in by_layer for parameter in parameters)
        check_limit("parameters", count, "The network")
        return by_layer

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tape]:
        """Return the last layer's output, before the loss's softmax or sigmoid, and the tape of the backward pass."""
        output, tape = forward_layers(ops, self.layers, x, parameters)
        if ops.mask is not None and output.shape[1] != x.shape[1]:
            raise InputError(
                f"The network turns {x.shape[1]} steps into {output.shape[1]}, but sequences of unequal length need an "
                "output for each of their steps, or one for the whole. Use padding='same' and no pooling."
            )
        return output, tape


def _move_activation_into_loss(layers: tuple[Layer, ...], loss: Loss) -> tuple[tuple[Layer, ...], Loss]:
    """These losses apply the sigmoid or the step themselves, and a user who names it too means it once."""
    *hidden, last = layers
    if not isinstance(last, Dense):
        return layers, loss
    if last.activation == ACTIVATIONS["sigmoid"] and loss.target_kind == "flags":
        return (*hidden, Dense(last.units)), loss
    if last.activation == STEP and loss.name in ("squared", "perceptron"):
        return (*hidden, Dense(last.units)), get_loss("perceptron")
    return layers, loss


def _iter_descendants(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        yield from _iter_descendants(layer.children)
