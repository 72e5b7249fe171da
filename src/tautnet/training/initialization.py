"""Initial parameter values: drawn at random, provided by the user, or computed from the training rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.backends.registry import DEFAULT_DEVICE
from tautnet.common.errors import InputError
from tautnet.common.limits import check_memory
from tautnet.data.arrays import as_finite_array, split_into_chunks
from tautnet.layers.initializers import INITIALIZERS
from tautnet.layers.layer import DATA_DEPENDENT
from tautnet.layers.network import Network
from tautnet.layers.sequential import get_preceding_layers
from tautnet.layers.spec import NetworkSpec, get_network_spec
from tautnet.training.config import TrainingConfig
from tautnet.training.parameters import NetworkParameters

type Arrays = dict[str, NDArray[Any]]

SAMPLE_ROWS = 4096


def initialize_parameters(
    spec: NetworkSpec, config: TrainingConfig, dataset: Dataset, row_indices: RowIndices
) -> NetworkParameters:
    """Return the parameters that `config.init` and `config.seed` ask for, to be trained on `row_indices`."""
    if not isinstance(config.init, str):
        return convert_initial_weights(spec, config.init)
    arrays = draw_parameters(spec, config.init, config.seed)
    return NetworkParameters(spec, arrays | fit_data_dependent(spec, arrays, dataset, row_indices, config.seed))


def convert_initial_weights(spec: NetworkSpec, weights: Sequence[ArrayLike]) -> NetworkParameters:
    """Validate and copy arrays that the user provides in the order of `model.weights`."""
    arrays = [as_finite_array(f"init[{index}]", array, spec.dtype) for index, array in enumerate(weights)]
    return NetworkParameters.from_list(spec, arrays)


def draw_parameters(spec: NetworkSpec, initializer_name: str, seed: int) -> Arrays:
    """Return new, writable arrays for all the parameters that are not `DATA_DEPENDENT`."""
    check_memory(spec.parameter_count * np.dtype(spec.dtype).itemsize, "The network", "Use fewer or smaller layers.")
    initializer = INITIALIZERS[initializer_name]
    random = np.random.default_rng(seed)
    arrays = {}
    for path, parameter in spec.parameters.items():
        if parameter.start == DATA_DEPENDENT:
            continue
        array = arrays[path] = np.empty(parameter.shape, spec.dtype)
        if callable(parameter.start):
            array[...] = parameter.start(random, parameter.shape)
        elif parameter.start is not None:
            array[...] = parameter.start
        elif parameter.role == "weight":
            for chunk in split_into_chunks(array):  # the draws are float64, and would triple the memory
                chunk[...] = initializer.draw_weights(random, chunk.shape, *parameter.fans)
        else:
            array[...] = initializer.bias
    return arrays


def fit_data_dependent(
    spec: NetworkSpec,
    drawn: Mapping[str, NDArray[Any]],
    dataset: Dataset,
    row_indices: RowIndices,
    seed: int,
    device: str = DEFAULT_DEVICE,
) -> Arrays:
    """Return the parameters that `drawn` lacks, such as RBF centers, from each layer's inputs for a sample of rows."""
    fitted: Arrays = {}
    if len(drawn) == len(spec.parameters):
        return fitted
    if not isinstance(dataset.features, np.ndarray):
        raise InputError("A layer that is initialized from the data, such as RBF, needs dense rows. Use X.toarray().")
    random = np.random.default_rng([seed, 1])
    sample_indices = random.permutation(row_indices)[:SAMPLE_ROWS]
    for index, leaf in enumerate(spec.leaves):
        missing_paths = [path for path in leaf.parameters if path not in drawn]
        if not missing_paths:
            continue
        if index == 0:
            inputs = dataset.features[sample_indices]
        else:
            earlier_layers = _select_preceding_layers(spec, {**drawn, **fitted}, index)
            inputs = earlier_layers.to_device(device).predict(dataset, sample_indices, raw=True)
        for path, values in zip(missing_paths, leaf.layer.initialize_from_data(inputs, random), strict=True):
            fitted[path] = np.asarray(values, spec.dtype)
    return fitted


def _select_preceding_layers(
    spec: NetworkSpec, arrays: Mapping[str, NDArray[Any]], leaf_index: int
) -> NetworkParameters:
    layers = get_preceding_layers(spec.network.layers, spec.leaves[leaf_index].path)
    paths = [path for leaf in spec.leaves[:leaf_index] for path in leaf.parameters]
    preceding_spec = get_network_spec(Network(*layers), spec.input_shape, spec.dtype)
    return NetworkParameters.from_list(preceding_spec, [arrays[path] for path in paths])
