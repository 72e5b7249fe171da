"""`coefs_` and `intercepts_`: plain arrays that users may edit or replace, and their cached copy on the device.

Training copies its result into the arrays. Nobody can edit them before reading or assigning one of the two attributes,
so only from then on does each call copy them to the device.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tautnet.common.errors import InputError
from tautnet.estimators.compat import get_layer_paths, get_mlp_spec
from tautnet.estimators.hyperparameters import MLPAttributes
from tautnet.training.parameters import DeviceNetwork, NetworkParameters


class DeviceCopy:
    """A network on the device, and the arrays that the estimator created for it."""

    def __init__(self, network: DeviceNetwork, activations: tuple[object, object]) -> None:
        self.network = network
        self.activations = activations  # hidden and output: all that decides the network apart from the arrays
        self.converted_network: DeviceNetwork | None = None  # in float64, for such X if the arrays are float32
        kernel_paths, bias_paths = get_layer_paths(network.spec)
        parameters = network.spec.parameters
        self.arrays = {path: np.empty(parameters[path].shape, network.spec.dtype) for path in kernel_paths + bias_paths}
        network.buffer.read(out=self.arrays)
        self.is_exposed = False  # whether the user may hold one of the arrays or lists
        self.is_training = False
        self.lock = threading.RLock()

    def refresh_arrays(self) -> None:
        """While training runs, the device has newer values than the arrays."""
        with self.lock:
            if self.is_training:
                self.network.buffer.read(out=self.arrays)

    def owns(self, arrays: list[Any]) -> bool:
        """Return whether `arrays`, the kernels and then the biases, are this object's own and still fit the network."""
        shapes = self.network.spec.signature.parameter_shapes
        return len(arrays) == len(self.arrays) and all(
            array is owned and owned.shape == shapes[path] and owned.flags.writeable
            for array, (path, owned) in zip(arrays, self.arrays.items(), strict=True)
        )


class _CoefficientList:
    """A descriptor that notes each access. The list is in the estimator's `__dict__`, as any fitted attribute is."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, mlp: CoefficientsMixin | None, owner: type) -> Any:
        if mlp is None or self.name not in vars(mlp):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        mlp._expose_arrays()
        return vars(mlp)[self.name]

    def __set__(self, mlp: CoefficientsMixin, arrays: Any) -> None:
        mlp._expose_arrays()
        vars(mlp)[self.name] = arrays

    def __delete__(self, mlp: CoefficientsMixin) -> None:
        self.__get__(mlp, type(mlp))  # raises if there is none
        del vars(mlp)[self.name]


class CoefficientsMixin(MLPAttributes):
    coefs_ = _CoefficientList()
    intercepts_ = _CoefficientList()
    _device_copy: DeviceCopy | None = None

    def __sklearn_is_fitted__(self) -> bool:
        attributes = vars(self)
        return "coefs_" in attributes and "intercepts_" in attributes

    def _expose_arrays(self) -> None:
        if self._device_copy is not None:
            self._device_copy.refresh_arrays()
            self._device_copy.is_exposed = True

    def _get_dtype(self) -> str:
        if self._device_copy is not None and not self._device_copy.is_exposed:
            return self._device_copy.network.spec.dtype
        return "float32" if {getattr(kernel, "itemsize", 8) for kernel in vars(self)["coefs_"]} == {4} else "float64"

    def _get_network(self, dtype: str) -> DeviceNetwork:
        """Return the cached network, brought up to date, or else a new one from the user's own arrays."""
        cached = self._device_copy
        if cached is None or cached.activations != (self.activation, self.out_activation_):
            return self._create_network(dtype)
        if dtype != cached.network.spec.dtype:
            with cached.lock:
                if cached.converted_network is None or cached.is_exposed or cached.is_training:
                    cached.converted_network = self._create_network(dtype)
                return cached.converted_network
        if cached.is_exposed:
            with cached.lock:
                if not cached.is_training:
                    if not cached.owns([*vars(self)["coefs_"], *vars(self)["intercepts_"]]):
                        return self._create_network(dtype)
                    cached.network.buffer.write(cached.arrays)
        return cached.network

    def _create_network(self, dtype: str) -> DeviceNetwork:
        if self._device_copy is not None:
            self._device_copy.refresh_arrays()
        kernels = vars(self)["coefs_"]
        biases = vars(self)["intercepts_"]
        if len(kernels) != len(biases):
            raise InputError(f"coefs_ has {len(kernels)} layers, but intercepts_ has {len(biases)}.")
        shapes = [np.shape(kernel) for kernel in kernels]
        if {len(shape) for shape in shapes} != {2}:
            raise InputError(f"coefs_ must hold a matrix for each layer, but the shapes are {shapes}.")
        layer_sizes = [shapes[0][0], *(shape[1] for shape in shapes)]
        spec = get_mlp_spec(layer_sizes, self.activation, self.out_activation_, dtype)
        arrays = []
        for kernel, bias in zip(kernels, biases, strict=True):
            is_row_vector = np.shape(bias)[:-1] == (1,)  # scikit-learn broadcasts such a bias
            arrays += [kernel, bias[0] if is_row_vector else bias]
        return NetworkParameters.from_list(spec, arrays).copy_to_device()

    def _adopt_network(self, network: DeviceNetwork) -> DeviceCopy:
        """Make `network` the cached one. If it is new, so are the lists, and the earlier arrays no longer count."""
        if self._device_copy is None or self._device_copy.network is not network:
            cached = DeviceCopy(network, (self.activation, self.out_activation_))
            kernel_paths, bias_paths = get_layer_paths(network.spec)
            vars(self).update(
                _device_copy=cached,
                coefs_=[cached.arrays[path] for path in kernel_paths],
                intercepts_=[cached.arrays[path] for path in bias_paths],
            )
            return cached
        return self._device_copy

    @contextmanager
    def _track_training(self, network: DeviceNetwork) -> Iterator[None]:
        """Adopt `network` while it is trained. Another thread may read the arrays or predict meanwhile."""
        cached = self._adopt_network(network)
        try:
            with cached.lock:
                cached.is_training = True
            yield
        finally:
            with cached.lock:
                network.buffer.read(out=cached.arrays)
                cached.converted_network = None
                cached.is_training = False
