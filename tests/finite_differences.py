"""Back-propagation against central differences: `check_gradients(*make_problem(device, network, input_shape))`."""

import numpy as np

from tautnet.backends.dataset import Dataset
from tautnet.layers.spec import get_network_spec
from tautnet.training.parameters import NetworkParameters
from tautnet.training.state import ObjectiveFunction

STEP_SIZE = 1e-6


def draw_nonzero_parameters(spec, rng):
    """Return parameters without zeros, which could mask a missing term. Variances need positive values."""
    arrays = {}
    for path, parameter in spec.parameters.items():
        if parameter.trainable:
            arrays[path] = rng.normal(0, max(parameter.fans[0], 4) ** -0.5, parameter.shape)
        else:
            arrays[path] = rng.uniform(0.5, 1.5, parameter.shape)
    return NetworkParameters(spec, arrays)


def draw_targets(spec, row_count, rng):
    shape = (row_count, *spec.signature.target_shape)
    draw_by_kind = {
        "numbers": lambda: rng.normal(0, 1.5, shape),
        "counts": lambda: rng.poisson(2, shape),
        "flags": lambda: rng.integers(2, size=shape),
        "classes": lambda: rng.integers(spec.signature.output_shape[-1], size=shape),
    }
    return draw_by_kind[spec.network.loss.target_kind]().astype(spec.dtype)


def make_problem(device, network, input_shape, row_count=17, *, weighted=False, dtype="float64", seed=0):
    """Return a `DeviceNetwork` with random parameters, and a random `Dataset` whose targets suit the loss."""
    spec = get_network_spec(network, input_shape, dtype)
    parameters = draw_nonzero_parameters(spec, np.random.default_rng(seed))
    rng = np.random.default_rng(seed + 1)
    features = rng.normal(size=(row_count, *input_shape)).astype(dtype)
    sample_weight = rng.uniform(0.1, 3, row_count).astype(dtype) if weighted else None
    return parameters.copy_to_device(device), Dataset(features, draw_targets(spec, row_count, rng), sample_weight)


def evaluate_objective(network, dataset, row_indices=None, *, training=False, l2=0.0, l1=0.0, thread_count=1):
    """Return the objective's value, and its gradients by path."""
    objective = ObjectiveFunction(network, dataset, row_indices, training)
    value = objective(l2, l1, thread_count)
    return value, objective.gradients.read()


def check_gradients(network, dataset, *, l2=0.0, l1=0.0, training=False, probe_count=6, tolerance=1e-6):
    """Check each trainable parameter at its first and last element, `probe_count` others and a random direction."""
    objective = ObjectiveFunction(network, dataset, training=training)
    rng = np.random.default_rng(0)
    initial_arrays = network.buffer.read()

    def evaluate_at(path, shift):
        # All arrays are written, since a pass in training mode may have updated a layer's moving statistics.
        network.buffer.write(initial_arrays | {path: initial_arrays[path] + shift})
        return objective(l2, l1)

    value = objective(l2, l1)
    assert np.isfinite(value)
    for path, gradient in objective.gradients.read().items():
        if not network.spec.parameters[path].trainable:
            continue
        size = gradient.size
        directions = {"a random direction": rng.normal(size=size) / size**0.5}
        for index in {0, size - 1, *rng.integers(size, size=probe_count).tolist()}:
            directions[f"element {index}"] = np.eye(1, size, index)
        for description, direction in directions.items():
            shift = STEP_SIZE * direction.reshape(gradient.shape)
            np.testing.assert_allclose(
                np.vdot(gradient, shift) / STEP_SIZE,
                (evaluate_at(path, shift) - evaluate_at(path, -shift)) / (2 * STEP_SIZE),
                rtol=tolerance,
                atol=tolerance * max(abs(value), 1) / 100,
                equal_nan=False,
                err_msg=f"parameter {path} {gradient.shape}, {description}",
            )
    network.buffer.write(initial_arrays)
