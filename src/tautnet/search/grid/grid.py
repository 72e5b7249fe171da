"""The axes of a sweep. The default axes expand while the best point lies on their edge."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tautnet.common.errors import ArgumentError
from tautnet.layers.network import Network
from tautnet.model.train import validate_network
from tautnet.search.grid.evaluator import GridPoint
from tautnet.training.config import TrainingConfig

# All the values that a default axis can expand to.
GRID_VALUES: dict[str, list[float]] = {
    "lr": [float(f"{digit}e{power}") for power in range(-9, 2) for digit in (1, 3)],
    "l2": [0.0, *(float(f"1e{power}") for power in range(-9, 3))],
}
INITIAL_L2_RANGE = (1e-6, 1e-1)
INITIAL_LR_RANGES = {"sgd": (3e-3, 1.0), "momentum": (1e-3, 0.3), "nesterov": (1e-3, 0.3), "adagrad": (3e-3, 1.0)}
INITIAL_ADAPTIVE_LR_RANGE = (3e-4, 0.1)

type Networks = Network | Sequence[Network] | Callable[..., Network]
type InitialRanges = Mapping[str, tuple[float, float]]


def get_initial_ranges(optimizer: object) -> InitialRanges:
    return {"lr": INITIAL_LR_RANGES.get(str(optimizer), INITIAL_ADAPTIVE_LR_RANGE), "l2": INITIAL_L2_RANGE}


def _is_axis(name: str, value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not is_array and not isinstance(value, list | tuple | range):
        return False
    is_initial_weights = name == "init" and any(isinstance(item, np.ndarray) for item in value)
    return not is_initial_weights


def _validate_axis(name: str, axis: Any) -> list[Any]:
    values: list[Any] = axis.tolist() if isinstance(axis, np.ndarray) else list(axis)
    if not values:
        raise ArgumentError(name, "is empty. Give it one value or more.")
    if name != "init":  # lists of arrays cannot be compared
        for index, value in enumerate(values):
            if value in values[:index]:
                raise ArgumentError(name, f"has the value {value!r} twice.")
    return values


class Grid:
    """Each keyword that is a list is an axis. `lr` and `l2` get default axes unless they are given.

    Without `initial_ranges`, they get them only if there is no other axis. `network` may be a function that builds a
    network: it receives the keywords that its parameters name, which can be axes too.
    """

    def __init__(
        self, network: Networks, keywords: Mapping[str, Any], initial_ranges: InitialRanges | None = None
    ) -> None:
        arguments = {"network": network, **keywords}
        axes = {name: _validate_axis(name, value) for name, value in arguments.items() if _is_axis(name, value)}
        self.fixed = {name: value for name, value in arguments.items() if name not in axes}
        if "dtype" in axes:
            axes["dtype"] = [TrainingConfig(dtype=dtype).dtype for dtype in axes["dtype"]]
        if initial_ranges is None:
            has_other_axes = any(name not in GRID_VALUES for name in axes)
            initial_ranges = {} if has_other_axes else get_initial_ranges(arguments.get("optimizer"))

        self._expansion_values: dict[str, list[float]] = {}  # for each default axis
        for name, (low, high) in initial_ranges.items():
            if arguments.get(name) is not None:
                continue
            self.fixed.pop(name, None)
            values = GRID_VALUES[name]
            axes[name] = [value for value in values if low <= value <= high]
            if name == "l2":  # much weaker penalties all act like none, so the axis expands straight to 0
                values = [value for value in values if not 0 < value < low / 20]
            self._expansion_values[name] = values
        self.axes = {name: axes[name] for name in (*GRID_VALUES, *axes) if name in axes}  # `lr` and `l2` come first

    def list_points(self, **narrowed_axes: list[Any]) -> list[GridPoint]:
        """Return all points, or only those with the values in `narrowed_axes`."""
        axes = self.axes | narrowed_axes
        return [self._make_point(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]

    def _make_point(self, settings: dict[str, Any]) -> GridPoint:
        keywords = self.fixed | settings
        network = keywords.pop("network")
        if inspect.isfunction(network):
            parameter_names = inspect.signature(network).parameters
            network = network(**{name: keywords.pop(name) for name in parameter_names if name in keywords})
        return GridPoint(settings, validate_network(network), TrainingConfig().with_overrides(keywords))

    def get_coordinates(self, point: GridPoint) -> list[int]:
        """Return the point's index on each axis. Values match by identity, as initial weights have no equality."""
        coordinates = []
        for name, axis in self.axes.items():
            coordinates.append(next(index for index, value in enumerate(axis) if value is point.settings[name]))
        return coordinates

    def expand(self, best: GridPoint | None) -> list[GridPoint]:
        """Add a value beyond each edge that `best` lies on, and return the new points.

        If all points diverged, `best` is None, and a lower learning rate is added.
        """
        new_points = []
        for name, values in self._expansion_values.items():
            axis = self.axes[name]
            if best is not None:
                best_value = best.settings[name]
            elif name == "lr":
                best_value = axis[0]
            else:
                continue
            if best_value == axis[0] and axis[0] != values[0]:
                new_value = values[values.index(axis[0]) - 1]
                axis.insert(0, new_value)
            elif best_value == axis[-1] and axis[-1] != values[-1]:
                new_value = values[values.index(axis[-1]) + 1]
                axis.append(new_value)
            else:
                continue
            new_points += self.list_points(**{name: [new_value]})
        return new_points
