"""The default networks and training settings for a dataset's size and shape. docs/commands.md lists them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.data.labeled.arrays import is_one_hot
from tautnet.ir.tensor import Shape
from tautnet.layers.dense import Dense
from tautnet.layers.flatten import Flatten
from tautnet.layers.layer import Layer
from tautnet.layers.network import Network
from tautnet.layers.parsing import parse_layers
from tautnet.layers.spec import get_network_spec


class SizeDefaults(NamedTuple):
    max_row_count: float
    hidden: str
    batch_size: int
    max_epochs: int
    lr_range: tuple[float, float]  # the grid's initial range, for Adam
    l2_range: tuple[float, float]


SIZE_DEFAULTS = (
    SizeDefaults(300, "32,32", 32, 100, (1e-3, 3e-2), (1e-5, 1e-1)),
    SizeDefaults(1_000, "64,64", 32, 80, (1e-3, 3e-2), (1e-5, 1e-2)),
    SizeDefaults(6_250, "64,64", 64, 30, (1e-3, 3e-2), (1e-5, 1e-2)),
    SizeDefaults(30_000, "128,128", 128, 30, (1e-3, 3e-2), (1e-6, 1e-3)),
    SizeDefaults(300_000, "128,128", 256, 10, (3e-3, 3e-2), (1e-6, 1e-4)),
    SizeDefaults(math.inf, "64,64", 256, 2, (3e-3, 3e-2), (1e-7, 1e-5)),
)
DEFAULT_IMAGE_LAYERS = "conv2d:10:3:relu:same,maxpool:2,flatten,dense:50:relu"
DEFAULT_SEQUENCE_LAYERS = "lstm:64"
MAC_BUDGET = 1e10  # rows × epochs × multiply-accumulates per row, for one network
MIN_STEP_COUNT = 300  # takes precedence over MAC_BUDGET
_UNLIMITED_LENGTH = 1 << 20


@dataclass(frozen=True)
class NetworkBuilder:
    """Builds a dataset's networks from a description of their hidden layers, and adds the output layer."""

    input_shape: Shape
    output_count: int  # classes, or regression targets

    def build_mlp(self, hidden: str, activation: str, loss: str) -> Network:
        """Return a dense network. `hidden` is its widths, such as "50,20", or "none"."""
        layers: list[Layer] = []
        if len(self.input_shape) > 1:
            layers.append(Flatten())
        if hidden != "none":
            layers.extend(Dense(int(width), activation) for width in hidden.split(","))
        return self._add_output_layer(layers, loss)

    def build_from_layers(self, layers: str, loss: str) -> Network:
        """Return the network whose hidden layers are `layers`, in the syntax of `parse_layers`."""
        return self._add_output_layer(parse_layers(layers), loss)

    def _add_output_layer(self, layers: Sequence[Layer], loss: str) -> Network:
        units = 1 if loss == "binary_cross_entropy" else self.output_count
        return Network(*layers, Dense(units), loss=loss)


def get_size_defaults(row_count: int) -> SizeDefaults:
    return next(defaults for defaults in SIZE_DEFAULTS if row_count <= defaults.max_row_count)


def get_default_settings(
    row_count: int, builder: NetworkBuilder, task: str, layer_specs: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the default arguments of `builder.build_mlp` and of training.

    With `layer_specs`, they suit the largest of those networks, and `hidden` and `activation` are left out.
    """
    defaults = get_size_defaults(row_count)
    loss = "cross_entropy" if task == "classification" else "squared"
    if layer_specs:
        networks = [builder.build_from_layers(spec, loss) for spec in layer_specs]
    else:
        networks = [builder.build_mlp(defaults.hidden, "gelu", loss)]
    network_specs = [get_network_spec(network, builder.input_shape, "float32") for network in networks]
    macs_per_row = max(spec.signature.macs_per_row for spec in network_specs)
    epochs = max(MAC_BUDGET / (row_count * macs_per_row), MIN_STEP_COUNT * defaults.batch_size / row_count)

    settings = {
        "activation": "gelu",
        "optimizer": "adam",
        "schedule": "cosine",
        "hidden": defaults.hidden,
        "loss": loss,
        "batch_size": defaults.batch_size,
        "epochs": min(defaults.max_epochs, math.ceil(epochs)),
    }
    if layer_specs:
        del settings["hidden"], settings["activation"]
    return settings


def get_default_layers(X: NDArray[Any], y: NDArray[Any]) -> str:
    """Return hidden layers for `X`, which holds images or sequences, in the syntax of `parse_layers`."""
    if X.ndim > 3 or X.dtype == np.uint8:  # bytes are pixels
        return DEFAULT_IMAGE_LAYERS
    has_step_targets = y.shape[1:2] == X.shape[1:2] and not is_one_hot(y, False)
    return f"{DEFAULT_SEQUENCE_LAYERS}:sequences" if has_step_targets else DEFAULT_SEQUENCE_LAYERS


def select_input_shape(candidates: Sequence[Shape], layer_stacks: Sequence[Sequence[Layer]]) -> Shape:
    """Return the first of `candidates` that passes through the most layers of `layer_stacks`.

    If it does not pass through all, building the network raises an error that names the layer at fault.
    """

    def rank_shape(shape: Shape) -> tuple[int, int]:
        # The enlarged shape distinguishes a window that is too large from one with the wrong number of axes.
        enlarged_shape = (_UNLIMITED_LENGTH,) * (len(shape) - 1) + shape[-1:]
        return (
            sum(_count_compatible_layers(shape, layers) for layers in layer_stacks),
            sum(_count_compatible_layers(enlarged_shape, layers) for layers in layer_stacks),
        )

    return max(candidates, key=rank_shape)


def _count_compatible_layers(shape: Shape, layers: Sequence[Layer]) -> int:
    for index, layer in enumerate(layers):
        try:
            shape = layer.output_shape(shape)
        except InputError:
            return index
    return len(layers)
