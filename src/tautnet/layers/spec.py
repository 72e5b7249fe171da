"""A network bound to an input shape and a dtype, which fixes the names and shapes of its parameters."""

import functools
import math
from typing import Any, NamedTuple

from tautnet.common.errors import InputError
from tautnet.ir.graph import Signature
from tautnet.ir.tensor import Shape
from tautnet.layers.layer import Layer, Parameter
from tautnet.layers.network import Network
from tautnet.layers.sequential import iter_leaf_layers


class LayerSpec(NamedTuple):
    """A layer without children, and its parameters by their paths in the network."""

    path: str
    layer: Layer
    input_shape: Shape
    parameters: dict[str, Parameter]


class NetworkSpec:
    """Get one from `get_network_spec`. It is hashed by identity, which makes it a cheap key for cached graphs.

    A parameter's path is its layer's index and its name: "0.kernel", or "2.1.bias" in the second child of layer 2.
    """

    def __init__(self, network: Network, input_shape: Shape, dtype: str) -> None:
        declared_count = sum(map(len, network.parameters(input_shape)))  # also checks the shapes and the limit
        self.network = network
        self.input_shape = input_shape
        self.dtype = dtype
        self.leaves = [
            LayerSpec(path, layer, shape, _assign_paths(path, layer.parameters(shape)))
            for path, layer, shape in iter_leaf_layers(network.layers, input_shape)
        ]
        self.parameters = {path: parameter for leaf in self.leaves for path, parameter in leaf.parameters.items()}
        if len(self.parameters) != declared_count:
            raise InputError(
                "A layer with children must have exactly their parameters. Put any other in a child layer."
            )
        self.parameter_count = sum(math.prod(parameter.shape) for parameter in self.parameters.values())
        self.signature = self._compute_signature()

    def __reduce__(self) -> tuple[Any, ...]:
        return get_network_spec, (self.network, self.input_shape, self.dtype)

    def _compute_signature(self) -> Signature:
        macs_per_row = 0
        activations_per_row = math.prod(self.input_shape)
        for _, layer, input_shape, parameters in self.leaves:
            output_shape = layer.output_shape(input_shape)
            position_count = math.prod(output_shape[:-1] or input_shape[:-1])  # each weight is used at each of them
            macs_per_row += position_count * sum(math.prod(parameter.shape) for parameter in parameters.values())
            activations_per_row += math.prod(output_shape)

        output_shape = self.network.infer_shapes(self.input_shape)[-1]
        has_class_indices = self.network.loss.target_kind == "classes"
        return Signature(
            dtype=self.dtype,
            input_shape=self.input_shape,
            output_shape=output_shape,
            target_shape=(*output_shape[:-1], 1) if has_class_indices else output_shape,
            parameter_shapes={path: parameter.shape for path, parameter in self.parameters.items()},
            macs_per_row=macs_per_row,
            activations_per_row=activations_per_row,
        )

    @property
    def supports_variable_length(self) -> bool:
        return len(self.input_shape) == 2 and all(leaf.layer.supports_variable_length for leaf in self.leaves)

    def with_input_shape(self, shape: Shape) -> NetworkSpec:
        """Return the spec with the same parameters for rows of `shape`. Only a sequence's length may differ."""
        if shape == self.input_shape:
            return self
        if not self.supports_variable_length or shape[1:] != self.input_shape[1:]:
            expected = f"(steps, {self.input_shape[1]})" if self.supports_variable_length else self.input_shape
            first_layer = self.network.layers[0]
            raise InputError(
                f"X has rows of the shape {shape}, but the network needs {expected} for layer 1, {first_layer}."
            )
        return get_network_spec(self.network, shape, self.dtype)


@functools.lru_cache(maxsize=64)
def get_network_spec(network: Network, input_shape: Shape, dtype: str) -> NetworkSpec:
    return NetworkSpec(network, input_shape, dtype)


def _assign_paths(layer_path: str, parameters: list[Parameter]) -> dict[str, Parameter]:
    """A name that a layer repeats gets the parameter's index as a suffix."""
    by_path: dict[str, Parameter] = {}
    for index, parameter in enumerate(parameters):
        path = f"{layer_path}.{parameter.name}"
        by_path[f"{path}:{index}" if path in by_path else path] = parameter
    return by_path
