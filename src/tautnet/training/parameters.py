"""A network's parameter values: as plain arrays on the host, and in a back end's buffer on a device."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.base import LossQuery, ParameterBuffer
from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.backends.registry import DEFAULT_DEVICE, get_backend
from tautnet.common.errors import InputError
from tautnet.layers.spec import NetworkSpec
from tautnet.training.graphs import get_loss_graph, get_prediction_graph


class NetworkParameters:
    """Read-only NumPy arrays by path, in the order and layout of `spec.parameters`. This is what a model holds.

    It takes ownership of `arrays`. They never change, so it can cache a copy on each device that it predicts on.
    """

    def __init__(
        self, spec: NetworkSpec, arrays: Mapping[str, ArrayLike], device_copy: DeviceNetwork | None = None
    ) -> None:
        converted = {path: np.asarray(array, spec.dtype) for path, array in arrays.items()}
        shapes = {path: array.shape for path, array in converted.items()}
        if shapes != spec.signature.parameter_shapes:
            raise ValueError(f"the network needs the parameters {spec.signature.parameter_shapes}, but got {shapes}")
        for array in converted.values():
            array.flags.writeable = False
        self.spec = spec
        self.arrays: Mapping[str, NDArray[Any]] = MappingProxyType({path: converted[path] for path in spec.parameters})
        self._device_copies = {} if device_copy is None else {device_copy.device: device_copy}

    @classmethod
    def from_list(cls, spec: NetworkSpec, arrays: Sequence[ArrayLike]) -> NetworkParameters:
        """Copy arrays that are in Keras's order, such as `model.weights`."""
        expected = list(spec.signature.parameter_shapes.values())
        actual = [np.shape(array) for array in arrays]
        if actual != expected:
            raise InputError(f"The network needs weights of the shapes {expected}, but got {actual}.")
        copies = [np.array(array, spec.dtype) for array in arrays]
        return cls(spec, dict(zip(spec.parameters, copies, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkParameters, (self.spec, dict(self.arrays))

    def with_arrays(self, replacements: Mapping[str, ArrayLike]) -> NetworkParameters:
        return NetworkParameters(self.spec, {**self.arrays, **replacements})

    def to_device(self, device: str = DEFAULT_DEVICE) -> DeviceNetwork:
        """Return the cached copy to predict with. It is shared, so train a `copy_to_device` instead."""
        network = self._device_copies.get(device)
        if network is None:
            network = self._device_copies[device] = self.copy_to_device(device)
        return network

    def copy_to_device(self, device: str = DEFAULT_DEVICE) -> DeviceNetwork:
        network = DeviceNetwork(self.spec, device)
        network.buffer.write(self.arrays)
        return network


class DeviceNetwork:
    """A network with its parameters on a device, all zero at first. Training changes `buffer` in place."""

    def __init__(self, spec: NetworkSpec, device: str = DEFAULT_DEVICE, buffer: ParameterBuffer | None = None) -> None:
        self.spec = spec
        self.device = device
        self.backend = get_backend(device)
        self.buffer = self.backend.allocate(spec.signature) if buffer is None else buffer

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceNetwork, (self.spec, self.device, self.buffer)

    def copy(self, out: DeviceNetwork | None = None) -> DeviceNetwork:
        network = out or DeviceNetwork(self.spec, self.device)
        network.buffer.copy_from(self.buffer)
        return network

    def into_parameters(self) -> NetworkParameters:
        """Return the parameters as plain arrays that keep this network as their device copy: do not train it again."""
        return NetworkParameters(self.spec, self.buffer.read(), device_copy=self)

    def predict(
        self, dataset: Dataset, row_indices: RowIndices | None = None, thread_count: int | None = 1, raw: bool = False
    ) -> NDArray[Any]:
        """Return probabilities, rates or plain values, as the loss implies, or with `raw` the last layer's output.

        If dense features without padding hold a value that is not finite, every output is NaN.
        """
        spec = self.spec.with_input_shape(dataset.features.shape[1:])
        graph = get_prediction_graph(spec, dataset.input_format, raw)
        return self.backend.predict(graph, self.buffer, dataset, row_indices, thread_count)

    def make_loss_query(self, dataset: Dataset, row_indices: RowIndices | None = None) -> LossQuery:
        spec = self.spec.with_input_shape(dataset.features.shape[1:])
        graph = get_loss_graph(spec, dataset.input_format, dataset.sample_weight is not None)
        return LossQuery(graph, dataset, dataset.validate_row_indices(row_indices))

    def compute_mean_loss(
        self, dataset: Dataset, row_indices: RowIndices | None = None, thread_count: int = 1
    ) -> float:
        """Return the mean loss, weighted by the sample weights and without any penalty."""
        return self.backend.compute_loss(self.make_loss_query(dataset, row_indices), self.buffer, thread_count)

    def estimate_row_seconds(self, dataset: Dataset) -> float:
        """Return a repeatable estimate of the time that `predict` takes for each of many rows."""
        spec = self.spec.with_input_shape(dataset.features.shape[1:])
        return self.backend.estimate_row_seconds(get_prediction_graph(spec, dataset.input_format, False), dataset)
