"""A model and rows that it was not trained on. Inspection uses a sample of them, which bounds its time.

The times here are estimates from a cost model, never from a clock, so every run draws the same sample.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.inspection.encoded_data import EncodedData
from tautnet.metrics.scores import Array
from tautnet.model.model import Model

MIN_SAMPLE_ROWS = 200
MAX_SAMPLE_ROWS = 50_000
BUDGET_SECONDS = 0.1  # for predicting the sample
SECONDS_PER_OUTPUT = 1e-8  # for NumPy's work on one predicted value


def compute_row_budget(budget_seconds: float, row_seconds: float) -> float:
    """Return how many rows fit in `budget_seconds`, with a margin so that an exact quotient is not rounded down."""
    return budget_seconds / row_seconds * (1 + 1e-12)


def sample_rows(data: EncodedData, row_indices: RowIndices, row_seconds: float = 0) -> RowIndices:
    """Return as many rows as the budget allows at `row_seconds` each, in a fixed random order. None has weight 0."""
    if data.dataset.sample_weight is not None:
        row_indices = row_indices[data.dataset.sample_weight[row_indices] > 0]
    row_seconds += SECONDS_PER_OUTPUT * math.prod(data.preprocessor.target.shape)
    row_budget = max(compute_row_budget(BUDGET_SECONDS, row_seconds), MIN_SAMPLE_ROWS)
    sample_size = int(min(row_budget, MAX_SAMPLE_ROWS, len(row_indices)))
    return np.random.default_rng(0).choice(row_indices, sample_size, replace=False)


@dataclass(frozen=True, eq=False)
class HoldoutSet:
    model: Model
    data: EncodedData
    all_row_indices: RowIndices
    role: Literal["test", "validation"]

    @cached_property
    def _dataset(self) -> Dataset:
        return self.data.dataset.astype(self.model.config.dtype)

    @cached_property
    def row_seconds(self) -> float:
        """The estimated time to predict one row."""
        return sum(member.to_device().estimate_row_seconds(self._dataset) for member in self.model.members)

    @cached_property
    def row_indices(self) -> RowIndices:
        """The sample of `all_row_indices`."""
        return sample_rows(self.data, self.all_row_indices, self.row_seconds)

    @cached_property
    def y_score(self) -> Array:
        """The predictions for `row_indices`."""
        return self.model.predict_scores(self._dataset, self.row_indices, threads=1)
