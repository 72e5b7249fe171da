"""Layers applied one after another: the body of a network, and of any layer that has children."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tautnet.common.errors import InputError
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.dropout import apply_hidden_dropout
from tautnet.layers.layer import Backward, Layer, Parameter


class Tape:
    """The backward functions of a forward pass, each with the index of its layer's first parameter."""

    def __init__(self) -> None:
        self.entries: list[tuple[Backward, int]] = []
        self.input_gradient: Tensor | None = None  # set once `iter_gradients` is exhausted

    def iter_gradients(self, gradient: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Back-propagate the output's gradient, and yield each parameter's index and gradient, last layer first.

        A parameter is no longer read once its gradient has been yielded, so the caller may update it at once.
        """
        for backward, first_index in reversed(self.entries):
            gradient, parameter_gradients = backward(gradient)
            for index, parameter_gradient in enumerate(parameter_gradients, first_index):
                if parameter_gradient is not None:
                    yield index, parameter_gradient
        self.input_gradient = gradient


def is_followed_by_dropout(layer: Layer) -> bool:
    """Return whether the `dropout` keyword of training applies to this layer's output, if that is hidden."""
    if layer.children:
        return is_followed_by_dropout(layer.children[-1])
    return layer.has_hidden_units


def forward_layers(ops: Ops, layers: Sequence[Layer], x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tape]:
    """Apply `layers` in turn. `parameters` are those of all of them, in order."""
    tape = Tape()
    first_index = 0
    for position, layer in enumerate(layers, 1):
        input_shape = x.shape[1:]
        parameter_count = len(layer.parameters(input_shape))
        x, backward = layer.forward(ops, x, parameters[first_index : first_index + parameter_count])
        if x.shape[1:] != tuple(layer.output_shape(input_shape)):  # the declared shape sizes native arrays
            raise InputError(
                f"The forward pass of {layer} gives rows of the shape {x.shape[1:]}, but its output_shape is "
                f"{layer.output_shape(input_shape)}. Define output_shape to match."
            )
        tape.entries.append((backward, first_index))
        first_index += parameter_count

        if ops.mask is not None and not layer.children:
            mask = layer.compute_mask(ops.mask)
            ops.mask = mask if len(x.shape) == 3 else None
        if ops.uses_dropout and position < len(layers) and is_followed_by_dropout(layer):
            x, backward = apply_hidden_dropout(ops, x)
            tape.entries.append((backward, first_index))
    return x, tape


class LeafLayer(NamedTuple):
    path: str  # its index among its siblings, after that of each parent: "2.0"
    layer: Layer
    input_shape: Shape


def iter_leaf_layers(layers: Sequence[Layer], shape: Shape, prefix: str = "") -> Iterator[LeafLayer]:
    """Yield the layers that have no children, in the order in which they are applied."""
    for index, layer in enumerate(layers):
        if layer.children:
            yield from iter_leaf_layers(layer.children, shape, f"{prefix}{index}.")
        else:
            yield LeafLayer(f"{prefix}{index}", layer, shape)
        shape = layer.output_shape(shape)


def get_preceding_layers(layers: Sequence[Layer], path: str) -> list[Layer]:
    """Return the layers that, applied in turn, give the input of the layer at `path`."""
    preceding: list[Layer] = []
    for index in map(int, path.split(".")):
        preceding += layers[:index]
        layers = layers[index].children
    return preceding


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Several layers as one. It is the base of a block, such as a residual one, whose parameters are its children's."""

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise InputError(f"{type(self).__name__} needs one or more layers, such as tn.Dense(10), but got {layers}.")
        object.__setattr__(self, "layers", layers)

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.layers))})"

    @property
    def children(self) -> tuple[Layer, ...]:
        return self.layers

    def output_shape(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.output_shape(shape)
        return shape

    def parameters(self, shape: Shape) -> list[Parameter]:
        return [
            parameter.with_prefix(leaf.path)
            for leaf in iter_leaf_layers(self.layers, shape)
            for parameter in leaf.layer.parameters(leaf.input_shape)
        ]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        output, tape = forward_layers(ops, self.layers, x, parameters)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
            gradients = dict(tape.iter_gradients(da))
            assert tape.input_gradient is not None
            return tape.input_gradient, [gradients.get(index) for index in range(len(parameters))]

        return output, backward
