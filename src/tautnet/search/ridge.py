"""Ridge regression in closed form. Gradient descent converges slowly along nearly collinear columns."""

from collections.abc import Sequence

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.layers.dense import Dense
from tautnet.layers.embedding import Embedding
from tautnet.layers.inverse_symlog import InverseSymlog
from tautnet.layers.losses import Loss
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.metrics.scores import Array
from tautnet.search.output_layer import get_output_paths
from tautnet.training.parameters import DeviceNetwork, NetworkParameters
from tautnet.training.trainer import Subset

MAX_GRAM_SIZE = 1_000  # the number of columns or of rows, whichever is smaller
MAX_MATRIX_ELEMENTS = 4_000_000  # more rows would hardly change so few coefficients
PENALTIES = np.logspace(-7, 5, 25)
BACKFITTING_ROUNDS = 6


def supports_ridge(preprocessor: Preprocessor, loss: Loss, row_count: int) -> bool:
    """Return whether this is a least-squares problem with one target, on an encoded table that is small enough."""
    if preprocessor.encoding is None or loss.name != "squared" or preprocessor.target.shape != (1,):
        return False
    return min(row_count, preprocessor.encoding.width) <= MAX_GRAM_SIZE


def build_ridge_network(preprocessor: Preprocessor) -> Network:
    """Return a network that is linear in the table's own units: it inverts the encoding's compression of tails."""
    return preprocessor.prepend_embedding(Network(InverseSymlog(LINEAR_THRESHOLD), Dense(1)))


def solve_ridge(network: Network, dataset: Dataset, row_indices: RowIndices) -> NetworkParameters:
    """Return the float32 parameters of a `network` from `build_ridge_network`, fitted to `row_indices`."""
    assert dataset.targets is not None
    assert isinstance(dataset.features, np.ndarray)
    spec = get_network_spec(network, dataset.features.shape[1:], "float32")
    arrays = {path: np.zeros(parameter.shape, spec.dtype) for path, parameter in spec.parameters.items()}
    embeddings = [arrays[path] for leaf in spec.leaves if isinstance(leaf.layer, Embedding) for path in leaf.parameters]
    [input_count] = spec.input_shape
    numeric_count = input_count - len(embeddings)  # the category codes are the last inputs

    row_indices = Subset(dataset, row_indices).get_nonzero_weight_indices("training")
    stride = max(len(row_indices) * input_count // MAX_MATRIX_ELEMENTS, 1)
    row_indices = row_indices[::stride]
    if dataset.sample_weight is None:
        sample_weight = np.ones(len(row_indices))
    else:
        sample_weight = dataset.sample_weight[row_indices].astype(np.float64)
    input_layers = DeviceNetwork(get_network_spec(Network(*network.layers[:-1]), spec.input_shape, spec.dtype))
    coefficients, intercept, effects = _fit_additive_model(
        X=input_layers.predict(dataset, row_indices)[:, :numeric_count],
        codes=dataset.features[row_indices, numeric_count:].T.astype(np.intp),
        cardinalities=[len(embedding) for embedding in embeddings],
        y=dataset.targets[row_indices, 0],
        sample_weight=sample_weight / sample_weight.mean(),
    )

    kernel_path, bias_path = get_output_paths(spec)
    kernel = arrays[kernel_path]
    kernel[:numeric_count, 0] = coefficients
    arrays[bias_path][0] = intercept
    for index, (embedding, effect) in enumerate(zip(embeddings, effects, strict=True)):
        scale = float(np.abs(effect).max()) or 1.0  # InverseSymlog would expand a large embedding like a long tail
        embedding[:, 0] = effect / scale
        kernel[numeric_count + index * embedding.shape[1], 0] = scale
    return NetworkParameters(spec, arrays)


def _fit_additive_model(
    X: Array, codes: Array, cardinalities: Sequence[int], y: Array, sample_weight: Array
) -> tuple[Array, float, list[Array]]:
    """Return the coefficients of X, the intercept, and an effect for each category of each row of `codes`.

    This is backfitting: the coefficients and each column's effects are fitted in turn to the others' residuals.
    """
    ridge = Ridge(X, sample_weight)
    coefficients, intercept = ridge.fit(y)
    if not cardinalities:
        return coefficients, intercept, []

    effects = [np.zeros(cardinality) for cardinality in cardinalities]
    residuals = y - X @ coefficients - intercept
    for _ in range(BACKFITTING_ROUNDS):
        for effect, column_codes in zip(effects, codes, strict=True):
            residuals += effect[column_codes]
            effect[:] = _fit_category_effects(column_codes, len(effect), residuals, sample_weight)
            residuals -= effect[column_codes]
        partial_residuals = residuals + X @ coefficients + intercept
        coefficients, intercept = ridge.fit(partial_residuals)
        residuals = partial_residuals - X @ coefficients - intercept
    return coefficients, intercept, effects


def _fit_category_effects(codes: Array, cardinality: int, y: Array, sample_weight: Array) -> Array:
    """Return each category's mean of y, shrunk toward 0 as a random effect: most for rare and similar categories."""
    total_weights = np.bincount(codes, sample_weight, cardinality)
    sums = np.bincount(codes, sample_weight * y, cardinality)
    is_present = total_weights > 0
    present_count = is_present.sum()
    between_squares = (sums[is_present] ** 2 / total_weights[is_present]).sum()
    within_squares = np.maximum(sample_weight @ (y * y) - between_squares, 0)
    noise_variance = within_squares / np.maximum(len(y) - present_count, 1)
    effect_variance = np.maximum(between_squares - present_count * noise_variance, 0) / len(y)
    return np.asarray(effect_variance * sums / np.maximum(effect_variance * total_weights + noise_variance, 1e-300))


class Ridge:
    """The decomposition of X, which all targets and penalties share. `sample_weight` has a mean of 1."""

    def __init__(self, X: Array, sample_weight: Array) -> None:
        self._sample_weight = sample_weight
        self._column_means = sample_weight @ X / len(X)
        X = (X - self._column_means) * np.sqrt(sample_weight)[:, None]
        self._X = X
        is_tall = len(X) > X.shape[1]
        eigenvalues, eigenvectors = np.linalg.eigh(X.T @ X if is_tall else X @ X.T)
        is_nonzero = eigenvalues > 1e-14 * eigenvalues.max(initial=1)
        eigenvalues = eigenvalues[is_nonzero]
        eigenvectors = eigenvectors[:, is_nonzero]
        self._eigenvalues = eigenvalues
        self._left_singular_vectors = X @ (eigenvectors / np.sqrt(eigenvalues)) if is_tall else eigenvectors
        self._shrinkage = eigenvalues[:, None] / (eigenvalues[:, None] + PENALTIES)  # (components, penalties)
        self._leverages = self._left_singular_vectors**2 @ self._shrinkage + sample_weight[:, None] / len(X)

    def fit(self, y: Array) -> tuple[Array, float]:
        """Return the coefficients and the intercept, for the penalty with the lowest leave-one-out error."""
        U = self._left_singular_vectors
        y_mean = self._sample_weight @ y / len(y)
        y = (y - y_mean) * np.sqrt(self._sample_weight)
        projections = y @ U
        residuals = y[:, None] - U @ (projections[:, None] * self._shrinkage)
        errors = residuals / np.maximum(1 - self._leverages, 1e-12)
        penalty = PENALTIES[(errors * errors).sum(axis=0).argmin()]
        coefficients = (U @ (projections / (self._eigenvalues + penalty))) @ self._X
        return coefficients, float(y_mean - self._column_means @ coefficients)
