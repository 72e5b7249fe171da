"""The grid of `tautnet sweep`: the default network and training, overridden by the user's settings."""

from collections.abc import Mapping
from typing import Any

from tautnet.layers.network import Network
from tautnet.model.default_networks import NetworkBuilder, get_default_settings, get_size_defaults
from tautnet.search.grid.grid import Grid, get_initial_ranges


def get_setting_values(settings: Mapping[str, Any], name: str) -> list[Any]:
    """Return the values of the setting `name`: none, one, or an axis."""
    values = settings.get(name, [])
    return values if isinstance(values, list) else [values]


def build_default_grid(row_count: int, builder: NetworkBuilder, task: str, overrides: Mapping[str, Any]) -> Grid:
    """Return a grid of `builder`'s networks. `overrides` has a value, or a list of values, for each setting."""
    layer_specs = get_setting_values(overrides, "layers")
    settings = get_default_settings(row_count, builder, task, layer_specs) | dict(overrides)
    defaults = get_size_defaults(row_count)
    if settings["optimizer"] in ("adam", "adamw"):
        lr_range = defaults.lr_range
    else:
        lr_range = get_initial_ranges(settings["optimizer"])["lr"]

    # The grid passes a plain function the settings that its parameters name.
    def build_mlp(hidden: str, activation: str, loss: str) -> Network:
        return builder.build_mlp(hidden, activation, loss)

    def build_from_layers(layers: str, loss: str) -> Network:
        return builder.build_from_layers(layers, loss)

    return Grid(build_from_layers if layer_specs else build_mlp, settings, {"lr": lr_range, "l2": defaults.l2_range})
