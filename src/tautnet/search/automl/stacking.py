"""Stacking: a sum of the candidates' outputs with non-negative weights, fitted to their out-of-fold predictions.

For classification the outputs are logits. The weights need not sum to 1 and each class has an offset, so the same fit
also calibrates the probabilities. On pure noise the weights fall to 0, which leaves the constant baseline.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tautnet.metrics.scores import Array
from tautnet.model.postprocessing import softmax

OFFSET_PRIOR_PRECISION = 25.0  # the inverse variance of the offsets' normal prior
# So few weights need no more data than this.
MAX_FIT_ROWS = 100_000
MAX_FIT_ELEMENTS = 4_000_000
CHUNK_ELEMENTS = 1 << 19  # keeps the intermediate arrays in cache
NEWTON_TOLERANCE = 0.02  # in log-likelihood, summed over the rows
MAX_NEWTON_STEPS = 30


class StackingWeights(NamedTuple):
    weights: Array  # (candidates,)
    offsets: Array  # (outputs,)

    @classmethod
    def make_uniform(cls, candidate_count: int, output_count: int, total: float = 1.0) -> StackingWeights:
        return cls(np.full(candidate_count, total / candidate_count), np.zeros(output_count))

    @property
    def normalized_weights(self) -> Array:
        """They sum to 1, unless all are 0."""
        return self.weights / (self.weights.sum() or 1)

    def combine(self, outputs: Array) -> Array:
        """Return (outputs, rows) from (candidates, outputs, rows)."""
        nonzero = np.flatnonzero(self.weights)
        return np.asarray(np.einsum("c,ckr->kr", self.weights[nonzero], outputs[nonzero]) + self.offsets[:, None])


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The raw outputs of some candidates, for rows that they were not trained on. One output means regression."""

    outputs: Array  # (candidates, outputs, rows), minus `constant_outputs`
    constant_outputs: Array  # (outputs,), of the constant baseline
    targets: Array  # (rows,): class indices, or standardized regression targets
    sample_weight: Array  # (rows,), with a mean of 1

    def take(self, row_indices: Array) -> OutOfFoldPredictions:
        return OutOfFoldPredictions(
            outputs=self.outputs.take(row_indices, axis=2),
            constant_outputs=self.constant_outputs,
            targets=self.targets[row_indices],
            sample_weight=self.sample_weight[row_indices],
        )

    def predict(self, stacking: StackingWeights) -> Array:
        """Return the ensemble's probabilities or standardized values: (outputs, rows)."""
        predictions = np.empty(self.outputs.shape[1:])
        for chunk in self._split_into_chunks():
            z = stacking.combine(self.outputs[..., chunk]) + self.constant_outputs[:, None]
            predictions[:, chunk] = softmax(z, axis=0) if len(z) > 1 else z
        return predictions

    def compute_loss(self, predictions: Array) -> float:
        """Return the squared loss or the cross-entropy, summed over the rows."""
        if len(predictions) == 1:
            return float(np.sum(0.5 * self.sample_weight * (predictions[0] - self.targets) ** 2))
        target_probabilities = predictions[self.targets, np.arange(len(self.targets))]
        return float(-np.sum(self.sample_weight * np.log(target_probabilities + 1e-300)))

    def fit_weights(self, prior_precision: float, initial: StackingWeights | None = None) -> StackingWeights:
        """Return the MAP estimate under a half-normal prior on each weight, by Newton's method."""
        candidate_count, output_count, row_count = self.outputs.shape
        sample_indices = self._subsample(np.arange(row_count))
        if len(sample_indices) < row_count:
            return self.take(sample_indices).fit_weights(prior_precision, initial)

        precisions = np.repeat([prior_precision, OFFSET_PRIOR_PRECISION], [candidate_count, output_count])
        is_regression = output_count == 1
        if is_regression and row_count:  # a squared error is a log-likelihood only in units of the noise variance
            squared_errors = (self.outputs[:, 0] - self.targets) ** 2 @ self.sample_weight
            precisions = precisions * max(squared_errors.min() / row_count, 1e-12)

        def unpack(x: Array) -> StackingWeights:
            return StackingWeights(x[:candidate_count], x[candidate_count:])

        def evaluate(x: Array) -> tuple[float, Array]:
            predictions = self.predict(unpack(x))
            return self.compute_loss(predictions) + 0.5 * float(precisions @ (x * x)), predictions

        if initial is None:
            initial = StackingWeights.make_uniform(candidate_count, output_count, total=0.5)
        x = np.concatenate([initial.weights, initial.offsets])
        objective, predictions = evaluate(x)
        for _ in range(MAX_NEWTON_STEPS):
            gradient, hessian = self._compute_derivatives(predictions)
            new_x = _solve_bounded_quadratic(hessian + np.diag(precisions), gradient - hessian @ x, x, candidate_count)
            if is_regression or (gradient + precisions * x) @ (x - new_x) < NEWTON_TOLERANCE:
                return unpack(new_x)
            new_objective, predictions = evaluate(new_x)
            while new_objective > objective and not np.allclose(new_x, x):  # backtracking line search
                new_x = (new_x + x) / 2
                new_objective, predictions = evaluate(new_x)
            x = new_x
            objective = new_objective
        return unpack(x)

    def cross_fit(
        self, partitions: Array, prior_precision: float, initial: StackingWeights
    ) -> tuple[Array, list[StackingWeights]]:
        """Predict each partition of the rows with weights fitted to the others. Return the predictions and weights."""
        predictions = np.empty(self.outputs.shape[1:])
        stackings = []
        for partition in np.unique(partitions):
            fit_indices = self._subsample(np.flatnonzero(partitions != partition))
            stacking = self.take(fit_indices).fit_weights(prior_precision, initial)
            stackings.append(stacking)
            holdout_indices = np.flatnonzero(partitions == partition)
            predictions[:, holdout_indices] = self.take(holdout_indices).predict(stacking)
        return predictions, stackings

    def _split_into_chunks(self) -> list[slice]:
        candidate_count, output_count, row_count = self.outputs.shape
        chunk_size = CHUNK_ELEMENTS // (candidate_count * output_count) + 1
        return [slice(start, start + chunk_size) for start in range(0, max(row_count, 1), chunk_size)]

    def _subsample(self, row_indices: Array) -> Array:
        elements_per_row = len(self.outputs) * len(self.constant_outputs)
        max_row_count = min(MAX_FIT_ROWS, max(MAX_FIT_ELEMENTS // elements_per_row, MAX_FIT_ROWS // 10))
        while len(row_indices) > max_row_count:
            row_indices = row_indices[::2]
        return row_indices

    def _compute_derivatives(self, predictions: Array) -> tuple[Array, Array]:
        """Return the loss's gradient and Hessian with respect to the weights and then the offsets."""
        size = len(self.outputs) + len(self.constant_outputs)
        gradient = np.zeros(size)
        hessian = np.zeros((size, size))
        for chunk in self._split_into_chunks():
            x = self.outputs[..., chunk].astype(self.outputs.dtype)  # (candidates, outputs, rows)
            p = predictions[..., chunk].astype(x.dtype)  # (outputs, rows)
            sample_weight = self.sample_weight[chunk].astype(x.dtype)
            targets = self.targets[chunk]
            if len(p) == 1:
                residuals = sample_weight * (p - targets)
                curvature = sample_weight[None]
                weighted_x = curvature * x
                offset_block = np.diag(curvature.sum(axis=1))
            else:
                one_hot = targets == np.arange(len(p))[:, None]
                residuals = sample_weight * (p - one_hot)
                curvature = sample_weight * p
                weighted_x = curvature * (x - np.einsum("ckr,kr->cr", x, p)[:, None])
                offset_block = np.diag(curvature.sum(axis=1)) - curvature @ p.T
            flat_x = x.reshape(len(x), -1)
            weight_block = weighted_x.reshape(len(x), -1) @ flat_x.T
            cross_block = weighted_x.sum(axis=2)
            gradient += np.concatenate([flat_x @ residuals.ravel(), residuals.sum(axis=1)])
            hessian += np.block([[weight_block, cross_block], [cross_block.T, offset_block]])
        return gradient, hessian


def _solve_bounded_quadratic(hessian: Array, linear_term: Array, initial: Array, bounded_count: int) -> Array:
    """Minimize ½ xᵀ hessian x + linear_term · x with x[:bounded_count] ≥ 0, by Lawson and Hanson's active set."""
    x = initial.copy()
    is_bounded = np.arange(len(x)) < bounded_count
    is_free = (x > 0) | ~is_bounded
    for _ in range(10 * len(x)):
        solution = np.zeros(len(x))
        solution[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], -linear_term[is_free])
        infeasible = np.flatnonzero(is_bounded & (solution < 0))
        if infeasible.size:  # step as far as the first bound, and fix that element at 0
            step_sizes = x[infeasible] / (x[infeasible] - solution[infeasible])
            x += step_sizes.min() * (solution - x)
            blocking_index = infeasible[step_sizes.argmin()]
            x[blocking_index] = 0
            is_free[blocking_index] = False
            continue
        x = solution
        multipliers = np.where(is_free, 0, hessian @ solution + linear_term)
        if multipliers.min() > -1e-9:
            break
        is_free[multipliers.argmin()] = True
    return np.where(is_bounded, np.maximum(x, 0), x)
