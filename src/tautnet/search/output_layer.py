"""The last `Dense` layer of a network: starting it at the constant baseline, and rescaling its outputs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.data.targets import Target
from tautnet.layers.embedding import Embedding
from tautnet.layers.spec import NetworkSpec
from tautnet.metrics.scores import Array
from tautnet.training.config import TrainingConfig
from tautnet.training.initialization import draw_parameters
from tautnet.training.parameters import NetworkParameters

EMBEDDING_KERNEL_FACTOR = 0.1


def get_output_paths(spec: NetworkSpec) -> tuple[str, str]:
    """Return the paths of the last layer's kernel and bias."""
    paths = {parameter.name: path for path, parameter in spec.leaves[-1].parameters.items()}
    return paths["kernel"], paths["bias"]


def rescale_outputs(parameters: NetworkParameters, factor: float, offsets: Array | float = 0.0) -> NetworkParameters:
    """Return parameters whose last layer gives factor · outputs + offsets."""
    kernel_path, bias_path = get_output_paths(parameters.spec)
    kernel = parameters.arrays[kernel_path] * factor
    bias = factor * parameters.arrays[bias_path] + offsets
    return parameters.with_arrays({kernel_path: kernel, bias_path: bias})


def compute_constant_outputs(target: Target, dataset: Dataset, row_indices: RowIndices) -> Array:
    """Return the constant baseline's raw outputs for these rows: the class priors' logits, or the mean target."""
    assert dataset.targets is not None
    sample_weight = None
    if dataset.sample_weight is not None:
        sample_weight = dataset.sample_weight[row_indices]
        sample_weight = sample_weight / sample_weight.mean(dtype=np.float64)
    return target.compute_constant_outputs(dataset.targets[row_indices], sample_weight)


class BaselineInitialization(NamedTuple):
    """Random hidden layers, and a last layer with which the network starts as the constant baseline."""

    data_dependent: Mapping[str, Array]  # by path; fitted once, and shared by all folds

    def initialize(self, spec: NetworkSpec, config: TrainingConfig, constant_outputs: Array) -> NetworkParameters:
        arrays = draw_parameters(spec, str(config.init), config.seed)
        kernel_path, bias_path = get_output_paths(spec)
        # An embedding starts at zero, and would get no gradient through a kernel of zeros.
        arrays[kernel_path] *= EMBEDDING_KERNEL_FACTOR if isinstance(spec.leaves[0].layer, Embedding) else 0
        arrays[bias_path][...] = constant_outputs
        return NetworkParameters(spec, {**arrays, **self.data_dependent})
