"""The solver "lbfgs": SciPy's, on the back end's objective and gradient."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
lazy from scipy.optimize import OptimizeResult, minimize

from tautnet.common.errors import InputError
from tautnet.estimators.compat import get_layer_paths, warn_as_sklearn
from tautnet.estimators.divergence import check_finite, make_divergence_error
from tautnet.estimators.hyperparameters import MLPAttributes
from tautnet.estimators.inputs import TrainingData
from tautnet.estimators.threads import limit_blas_to_one_thread, resolve_n_jobs_for_rows
from tautnet.layers.spec import NetworkSpec
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import ObjectiveFunction


def _split_vector(vector: NDArray[Any], spec: NetworkSpec) -> dict[str, NDArray[Any]]:
    """Return views of all kernels and then all biases: in scikit-learn's order, SciPy's sums round the same way."""
    kernel_paths, bias_paths = get_layer_paths(spec)
    views = {}
    start = 0
    for path in kernel_paths + bias_paths:
        shape = spec.parameters[path].shape
        stop = start + math.prod(shape)
        views[path] = vector[start:stop].reshape(shape)
        start = stop
    return views


def fit_lbfgs(mlp: MLPAttributes, network: DeviceNetwork, data: TrainingData) -> None:
    spec = network.spec
    row_count = len(data.dataset)
    total_weight = data.sum_weights(np.arange(row_count))
    if not total_weight:
        raise InputError("The weights of the rows add up to zero. Give more rows a weight above zero.")
    objective = ObjectiveFunction(network, data.dataset)
    thread_count = resolve_n_jobs_for_rows(mlp.n_jobs, row_count, spec.parameter_count)
    accepted = np.empty(spec.parameter_count, spec.dtype)
    network.buffer.read(out=_split_vector(accepted, spec))
    staging = np.empty_like(accepted)
    staging_arrays = _split_vector(staging, spec)

    def write_parameters(vector: NDArray[Any]) -> None:
        staging[:] = vector
        network.buffer.write(staging_arrays)

    def evaluate(vector: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        write_parameters(vector)
        value = objective(0.5 * mlp.alpha / total_weight, mlp.l1 / total_weight, thread_count)
        objective.gradients.read(out=staging_arrays)
        return math.inf if math.isnan(value) else value, staging.copy()

    def record_iteration(intermediate_result: OptimizeResult) -> None:  # SciPy inspects the parameter's name
        nonlocal accepted
        accepted = intermediate_result.x.copy()
        mlp.loss_ = np.float64(intermediate_result.fun)
        mlp.n_iter_ += 1

    mlp.n_iter_ = 0
    options = {"maxiter": mlp.max_iter, "maxfun": mlp.max_fun, "gtol": mlp.tol}
    try:
        with limit_blas_to_one_thread():
            result = minimize(
                evaluate, accepted, method="L-BFGS-B", jac=True, callback=record_iteration, options=options
            )
        accepted = result.x
    finally:
        # After Ctrl-C, the network would otherwise hold a trial point of the line search.
        write_parameters(accepted)

    mlp.n_iter_ = min(result.nit, mlp.max_iter)
    mlp.loss_ = np.float64(result.fun)
    if not math.isfinite(mlp.loss_):
        raise make_divergence_error(mlp, mlp.loss_)
    check_finite(mlp, network)
    if result.status:
        remedy = "Scaling the data may help."
        if mlp.n_iter_ == mlp.max_iter:
            remedy = f"Increase the number of iterations (max_iter={mlp.max_iter}), or scale the data."
        problem = f"lbfgs failed to converge after {mlp.n_iter_} iteration(s) (status={result.status})"
        warn_as_sklearn(f"{problem}:\n{result.message}\n\n{remedy}", ConvergenceWarning)
