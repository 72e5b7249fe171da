"""Holdout and cross-validation splits: stratified, grouped or in time order."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import RowIndices
from tautnet.backends.registry import get_backend
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
lazy from tautnet.data.duplicates import merge_clusters, pair_equal_keys

type Split = tuple[RowIndices, RowIndices]  # the training rows and the holdout rows

_GOLDEN_RATIO_CONJUGATE = 0.618034  # more digits would change the splits
_MAX_JOINED_FRACTION = 0.5  # of the rows, in one group or at the earliest time, beyond which they cannot be split


@dataclass(frozen=True, kw_only=True)
class ExcludedRows(Diagnostic):
    """Rows that would leak into held-out rows through a group or the order."""

    kind = "excluded_rows"

    has_groups: bool
    has_order: bool

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        reasons = []
        if self.has_groups:
            reasons.append("sharing a group with")
        if self.has_order:
            reasons.append("being no earlier than")
        return f"Excluded {self.count:,} row(s) from training, for {', or '.join(reasons)} held-out rows."


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits row indices. Each of the optional arrays has one element for each row of the dataset."""

    seed: int
    classes: NDArray[Any] | None = None  # class indices to stratify by, unless there is an order
    groups: NDArray[Any] | None = None  # a group is never on both sides of a split
    order: NDArray[Any] | None = None  # holdout rows are later than all training rows

    def hold_out(self, row_indices: RowIndices, fraction: float) -> Split:
        """Hold out about `fraction` of `row_indices`, and at least one row."""
        fraction = max(fraction, 1 / len(row_indices))
        if self.order is not None:
            return self._split_by_time(row_indices, self.order, [1 - fraction])[0]
        positions = self._draw_positions(row_indices)
        is_holdout = positions < fraction
        if not is_holdout.any() or is_holdout.all():  # a few large groups: hold out one of them
            is_holdout = positions == positions.min()
        return self._make_split(row_indices[~is_holdout], row_indices[is_holdout])

    def make_folds(self, row_indices: RowIndices, fold_count: int) -> list[Split]:
        """Return up to `fold_count` splits with disjoint holdout rows. Empty folds are omitted."""
        if self.order is not None:
            return self._split_by_time(row_indices, self.order, np.linspace(0.5, 1, fold_count, endpoint=False))
        row_folds = np.floor(self._draw_positions(row_indices) * fold_count)
        folds = [fold for fold in range(fold_count) if (row_folds == fold).any()] or [0]
        return [self._make_split(row_indices[row_folds != fold], row_indices[row_folds == fold]) for fold in folds]

    def join_duplicates(self, row_indices: RowIndices, clusters: NDArray[Any], row_count: int) -> Splitter | None:
        """Return a splitter that keeps each of `clusters` together, or None if too many rows would be inseparable.

        `clusters` labels `row_indices`, of `row_count` in all. Duplicates join their groups, and take their first time.
        """
        cluster_indices = np.unique(clusters, return_inverse=True)[1]
        if self.groups is None:
            groups = np.arange(row_count) + len(row_indices)
            groups[row_indices] = cluster_indices
        else:
            first, second = pair_equal_keys(cluster_indices)
            groups = merge_clusters(self.groups, row_indices[first], row_indices[second])
            max_size = max(_MAX_JOINED_FRACTION * len(row_indices), int(np.bincount(self.groups[row_indices]).max()))
            if np.bincount(groups[row_indices]).max() > max_size:
                return None
        if self.order is None:
            return replace(self, groups=groups)

        first_times = np.full(len(row_indices), np.inf)
        np.minimum.at(first_times, cluster_indices, self.order[row_indices])
        times = first_times[cluster_indices]
        if np.mean(times == times.min()) > _MAX_JOINED_FRACTION:
            return None
        order = self.order.copy()
        order[row_indices] = times
        return replace(self, groups=groups, order=order)

    def exclude_related(self, row_indices: RowIndices, holdout_indices: RowIndices, role: str) -> RowIndices:
        """Return the `row_indices` that do not leak into the user's `holdout_indices` through a group or the order.

        `role` is "validation" or "test", for the error message.
        """
        is_excluded = np.zeros(len(row_indices), bool)
        reasons = []
        if self.groups is not None:
            is_in_holdout_group = np.isin(self.groups[row_indices], self.groups[holdout_indices])
            if is_in_holdout_group.any():
                is_excluded |= is_in_holdout_group
                reasons.append(f"share a group with the {role} rows")
        if self.order is not None:
            is_late = self.order[row_indices] >= self.order[holdout_indices].min()
            if is_late.any():
                is_excluded |= is_late
                reasons.append(f"are not earlier than all the {role} rows")
        excluded_count = is_excluded.sum()
        if 2 * excluded_count > len(row_indices):
            raise InputError(
                f"{excluded_count:,} of the {len(row_indices):,} training rows {' or '.join(reasons)}, and would have "
                "to be excluded.",
                remedy=f"Give {role} rows that do not overlap with them, or give all the rows together to be split.",
            )
        return row_indices[~is_excluded]

    def _draw_positions(self, row_indices: RowIndices) -> NDArray[np.float64]:
        """Return a random position in [0, 1) for each row: equal within a group, and evenly spaced within a class.

        The only row or group of a class gets the position 1, so that it is never held out.
        """
        classes = np.zeros(len(row_indices), int) if self.classes is None else self.classes[row_indices]
        if self.groups is None:
            return self._draw_stratified_positions(classes, np.ones(len(row_indices), int))
        _, first_indices, group_indices, group_sizes = np.unique(
            self.groups[row_indices], return_index=True, return_inverse=True, return_counts=True
        )
        return self._draw_stratified_positions(classes[first_indices], group_sizes)[group_indices]

    def _draw_stratified_positions(self, classes: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.float64]:
        """Return a position for each group of `sizes` rows, which has one of `classes`."""
        permutation = self._draw_permutation(len(classes))
        permutation = permutation[np.argsort(classes[permutation], kind="stable")]
        sorted_classes = classes[permutation]
        sorted_sizes = sizes[permutation]
        class_sizes = np.bincount(classes, sizes)
        class_starts = np.cumsum(class_sizes) - class_sizes
        ranks = np.cumsum(sorted_sizes) - sorted_sizes - class_starts[sorted_classes]
        # Each class has another offset, so that small classes do not all miss the same fold.
        offsets = (0.5 + sorted_classes * _GOLDEN_RATIO_CONJUGATE) % 1
        row_counts = class_sizes[sorted_classes]
        positions = np.empty(len(classes))
        positions[permutation] = np.where(row_counts > sorted_sizes, (ranks + offsets * sorted_sizes) / row_counts, 1)
        return positions

    def _draw_permutation(self, size: int) -> RowIndices:
        epochs = range(-size - 1, -size)  # negative, so that the random stream differs from those of training
        return np.asarray(get_backend("cpu").generate_permutations(np.arange(size), self.seed, epochs)[0])

    def _split_by_time(self, row_indices: RowIndices, order: NDArray[Any], quantiles: Iterable[float]) -> list[Split]:
        """Cut the rows at `quantiles` of `order`. Each interval is held out, with all earlier rows for training."""
        row_count = len(row_indices)
        times = order[row_indices]
        sorted_times = np.sort(times)
        # Rows with equal times stay together, and the earliest ones are always training rows.
        min_rank = np.searchsorted(sorted_times, sorted_times[0], side="right")
        ranks = [min(max(int(quantile * row_count), min_rank), row_count - 1) for quantile in quantiles]
        cutoffs = sorted({sorted_times[rank] for rank in ranks})

        splits = []
        for start, end in itertools.pairwise([*cutoffs, np.inf]):
            is_train = times < start
            holdout_indices = row_indices[(times >= start) & (times < end)]
            if self.groups is not None:
                is_train &= ~np.isin(self.groups[row_indices], self.groups[holdout_indices])
            splits.append(self._make_split(row_indices[is_train], holdout_indices))
        return splits

    def _make_split(self, train_indices: RowIndices, holdout_indices: RowIndices) -> Split:
        """Return the split, or raise InputError if one side is empty."""
        if len(train_indices) and len(holdout_indices):
            return train_indices, holdout_indices
        constraints = []
        if self.groups is not None:
            constraints.append("each group together")
        if self.order is not None:
            constraints.append("later rows apart")
        condition = f" while keeping {' and '.join(constraints)}" if constraints else ""
        units = "rows" if self.groups is None else "groups"
        raise InputError(
            f"There are too few {units} to hold some out{condition}.",
            remedy=f"Add {units}, or give the held-out rows yourself.",
            code="too_few_rows_to_split",
        )
