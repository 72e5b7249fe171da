"""Detecting duplicate rows. With a copy on each side of a split, memorization would inflate the held-out scores.

Rows are duplicates if they agree more closely than chance explains. Columns with few values give equal rows in new data
too, and a model may learn those.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import SparseMatrix
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.data.neighbors import find_noisy_copies

type Features = NDArray[Any] | SparseMatrix
type Hashes = NDArray[np.uint64]
type Indices = NDArray[np.intp]

_MIN_DUPLICATE_FRACTION = 0.02
_MIN_CLASS_DUPLICATE_FRACTION = 0.2  # an oversampled rare class matters, however few its rows are
_MIN_EXCESS_FACTOR = 10  # observed pairs of equal rows, as a multiple of those that independent columns would give
_MAX_INDEPENDENT_COLUMNS = 3  # columns are correlated, so a product over more would underestimate chance collisions
_MIN_ROWS_PER_VALUE = 8  # from which on a column's repeated values are not accidental
_MAX_KEY_COLLISION_RATIO = 1.5  # a column that collides at most this many times as often as whole rows is a lookup key
_MAX_DISAGREEMENT_RATIO = 0.1  # of the targets of rows with equal inputs, relative to that of random rows
_MIN_COPY_COUNT = 5
_MIN_CLUSTERS_PER_CLASS = 5  # with fewer, the clusters of near-duplicates are the classes themselves
_MAX_CLUSTER_FRACTION = 0.1  # of the rows, for near-duplicates
_MAX_COMPARED_COLUMNS = 256  # rows with more are only compared as a whole
_MAX_MATRIX_WIDTH = 2_048  # of encoded features, for the same purpose
_BLOCKING_KEY_COUNT = 12
_MAX_PATTERN_COUNT = 12
_MAX_ISOLATION_COLUMNS = 32
_MAX_ADDED_MATCHES = 0.2  # by ignoring another column, as a fraction of the matches
_SAMPLE_ROWS = 2_000
_SAMPLE_PAIRS = 200
_BLOCK_CELLS = 1 << 18
_MAX_LISTED_COLUMNS = 4


@dataclass(frozen=True, kw_only=True)
class DuplicateRows(Diagnostic):
    """`count` omits the first row of each cluster."""

    kind = "duplicate_rows"

    ignored_columns: tuple[str, ...] = ()  # dropped, or different between the copies
    has_noise: bool = False
    is_kept_together: bool = True

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        degree = "nearly the same" if self.has_noise else "the same"
        text = f"Found {self.count:,} row(s) with {degree} inputs and target as another row"
        if self.ignored_columns:
            names = [repr(name) for name in self.ignored_columns[:_MAX_LISTED_COLUMNS]]
            if len(self.ignored_columns) > _MAX_LISTED_COLUMNS:
                names.append("...")
            text += f", ignoring {', '.join(names)}"
        if self.is_kept_together:
            return f"{text}. Such rows stay on one side of every split, so that the scores hold for new rows."
        return f"{text}. They span too many groups or times to stay together, so the scores may be optimistic."


@dataclass(frozen=True, kw_only=True)
class DuplicateTestRows(Diagnostic):
    kind = "duplicate_test_rows"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"The training data has duplicates of {self.count:,} of the test rows, so the scores are optimistic."


class Duplicates(NamedTuple):
    clusters: NDArray[Any]  # a label for each of the rows that were searched, which its duplicates share
    ignored_columns: tuple[int, ...] = ()  # the indices of the columns in which near-duplicates may differ
    has_noise: bool = False


def find_duplicates(
    features: Features,
    y: NDArray[Any],
    row_indices: Indices,
    *,
    has_classes: bool,
    columns: Sequence[Sequence[int]] | None = None,
    is_exact: bool = False,
) -> Duplicates | None:
    """Return the clusters of duplicates among `row_indices`, or None if there are too few to matter.

    `y` holds class indices if `has_classes`. `columns` lists the feature indices of each source column, and by default
    each feature is a column. Unless `is_exact`, rows may differ in up to half of the columns, or by noise.
    """
    if isinstance(features, np.ndarray):
        if features.ndim > 2:  # a pixel or a step is no column
            columns = ()
        features = features.reshape(len(features), -1)
    features = _take_rows(features, row_indices)
    y = y.reshape(len(y), -1)[row_indices]
    hashes = hash_rows(features, y)
    if has_classes and _count_distinct(hashes) < 2 * _count_distinct(y[:, 0]):
        return None  # each class is one prototype, so no split could keep its copies together
    exact = Duplicates(hashes) if _has_exact_duplicates(features, y, hashes, has_classes) else None
    if is_exact:
        return exact

    # Near-duplicates are sought among the distinct rows, so that exact ones are not counted as evidence again.
    if _count_distinct(hashes) == len(y):
        return _find_near_duplicates(features, y, has_classes, columns)
    _, first_indices, cluster_indices = np.unique(hashes, return_index=True, return_inverse=True)
    near = _find_near_duplicates(_take_rows(features, first_indices), y[first_indices], has_classes, columns)
    return exact if near is None else near._replace(clusters=near.clusters[cluster_indices])


def hash_rows(matrix: Features, y: NDArray[Any]) -> Hashes:
    """Return a hash of each row of `matrix` together with its target. Both must be numeric."""
    column_count = matrix.shape[1]
    y = y.reshape(len(y), -1)
    multipliers = _draw_multipliers(column_count + y.shape[1])
    return _hash_matrix(matrix, multipliers[:column_count]) + _hash_matrix(y, multipliers[column_count:])


def has_duplicate_rows(matrix: NDArray[Any], row_hashes: Hashes) -> bool:
    """Return whether `matrix` has more equal rows than the distributions of its columns explain."""
    if not _has_many_copies(row_hashes):
        return False
    return _exceeds_chance(row_hashes, _estimate_chance_probability(matrix, row_hashes))


def merge_clusters(clusters: Indices, first: Indices, second: Indices) -> Indices:
    """Return `clusters` with those of the rows `first[i]` and `second[i]` merged. Labels are below the row count."""
    parents = np.arange(len(clusters))
    first = clusters[first]
    second = clusters[second]
    while (first != second).any():
        np.minimum.at(parents, np.maximum(first, second), np.minimum(first, second))
        while ((grandparents := parents[parents]) != parents).any():
            parents = grandparents
        first = parents[first]
        second = parents[second]
    return parents[clusters]


def pair_equal_keys(keys: NDArray[Any]) -> tuple[Indices, Indices]:
    """Return pairs of indices that chain all the elements with the same key."""
    order = np.argsort(keys)
    is_equal = keys[order[1:]] == keys[order[:-1]]
    return order[:-1][is_equal], order[1:][is_equal]


def _take_rows(features: Features, row_indices: Indices) -> Features:
    if np.array_equal(row_indices, np.arange(features.shape[0])):
        return features
    if isinstance(features, np.ndarray):
        return features[row_indices]
    lengths = np.diff(features.indptr)[row_indices]
    indptr = np.cumulative_sum(lengths, include_initial=True)
    entries = np.arange(indptr[-1]) + np.repeat(features.indptr[row_indices] - indptr[:-1], lengths)
    return SparseMatrix(features.data[entries], features.indices[entries], indptr, (len(lengths), features.shape[1]))


def _draw_multipliers(count: int) -> Hashes:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * 2 + 1


def _to_bits(values: NDArray[Any]) -> Hashes:
    """Return an integer for each value, which is 0 for both signed zeros."""
    bits: Hashes = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> 32  # floats with short mantissas differ only in their high bits, which a product discards
    return bits


def _hash_matrix(matrix: Features, multipliers: Hashes) -> Hashes:
    """Return the sum of each row's cell hashes, modulo 2⁶⁴. A multiplier of 0 omits its column."""
    if isinstance(matrix, SparseMatrix):
        sums = np.cumulative_sum(_to_bits(matrix.data) * multipliers[matrix.indices], include_initial=True)
        return np.diff(sums[matrix.indptr])
    block_rows = _BLOCK_CELLS // len(multipliers) + 1
    blocks = (matrix[start : start + block_rows] for start in range(0, len(matrix), block_rows))
    return np.concatenate([np.einsum("rc,c->r", _to_bits(block), multipliers) for block in blocks])


def _count_distinct(values: NDArray[Any]) -> int:
    values = np.sort(values)
    return 1 + int(np.count_nonzero(values[1:] != values[:-1]))


def _has_many_copies(row_hashes: Hashes) -> bool:
    return 3 <= _count_distinct(row_hashes) <= (1 - _MIN_DUPLICATE_FRACTION) * len(row_hashes)


def _has_exact_duplicates(features: Features, y: NDArray[Any], hashes: Hashes, has_classes: bool) -> bool:
    subsets: list[Indices | slice] = [slice(None)]
    if not _has_many_copies(hashes):
        subsets = list(_iter_oversampled_classes(y[:, 0], hashes)) if has_classes else []
    for rows in subsets:
        if isinstance(features, np.ndarray) and features.shape[1] <= _MAX_MATRIX_WIDTH:
            probability = _estimate_chance_probability(features[rows], hashes[rows])
            if probability is None:
                continue
            if _exceeds_chance(hashes[rows], probability):
                return True
        # Bits, pixels and words say little one at a time, so the two halves of a row count as two columns.
        multipliers = _draw_multipliers(features.shape[1])
        is_even = np.arange(len(multipliers)) % 2 == 0
        even, odd = (_hash_matrix(features, multipliers * mask) for mask in (is_even, ~is_even))
        probability = math.prod(_measure_collision_probability(half[rows]) for half in (even, odd))
        if _exceeds_chance(hashes[rows], probability) and _determines_target(even + odd, y):
            return True
    return False


def _iter_oversampled_classes(classes: NDArray[Any], hashes: Hashes) -> Iterator[Indices]:
    """Yield the rows of each class that has many copies."""
    copy_indices, _ = pair_equal_keys(hashes)
    class_sizes = np.bincount(classes)
    copy_counts = np.bincount(classes[copy_indices], minlength=len(class_sizes))
    is_oversampled = copy_counts >= np.maximum(_MIN_CLASS_DUPLICATE_FRACTION * class_sizes, _MIN_COPY_COUNT)
    for class_index in np.flatnonzero(is_oversampled & (class_sizes - copy_counts >= 3)):
        yield np.flatnonzero(classes == class_index)


def _exceeds_chance(row_hashes: Hashes, chance_probability: float | None) -> bool:
    if chance_probability is None:
        return False
    return _measure_collision_probability(row_hashes) > _MIN_EXCESS_FACTOR * chance_probability


def _estimate_chance_probability(matrix: NDArray[Any], row_hashes: Hashes) -> float | None:
    """Return the probability that two unrelated rows are equal, or None if `matrix` repeats a lookup table."""
    _, first_indices, repeat_counts = np.unique(row_hashes, return_index=True, return_counts=True)
    sample = matrix[first_indices[:_SAMPLE_ROWS]]
    sample_repeats = repeat_counts[:_SAMPLE_ROWS]
    column_probabilities = []
    for column in sample.T:
        values, value_indices = np.unique(column, return_inverse=True)
        repeats_often = sample.shape[1] == 1 or sample_repeats.sum() >= _MIN_ROWS_PER_VALUE * len(values)
        if repeats_often and _are_discrete(values):
            probability = _estimate_collision_probability(np.bincount(value_indices, sample_repeats))
            if probability <= _MAX_KEY_COLLISION_RATIO * _estimate_collision_probability(sample_repeats):
                return None
        else:  # a continuous column, for which duplicate rows count once
            probability = _estimate_collision_probability(np.bincount(value_indices))
        column_probabilities.append(probability)
    return math.prod(sorted(column_probabilities)[:_MAX_INDEPENDENT_COLUMNS])


def _are_discrete(distinct_values: NDArray[Any]) -> bool:
    """Return whether the sorted `distinct_values` are codes or counts, possibly scaled."""
    values = distinct_values[np.isfinite(distinct_values)].astype(np.float64)
    if len(values) < 3 or (values == np.rint(values)).all():
        return True
    gaps = np.sort(np.diff(values))
    median_gap = gaps[len(gaps) // 2]
    return bool(np.isclose(gaps, median_gap, rtol=1e-3, atol=0).mean() > 0.5)


def _measure_collision_probability(values: NDArray[Any]) -> float:
    return _estimate_collision_probability(np.unique(values, return_counts=True)[1])


def _estimate_collision_probability(value_counts: NDArray[Any]) -> float:
    """Return the probability that two random rows have the same value. It is smoothed, so that it is never 0."""
    row_count = float(value_counts.sum())
    return float((value_counts * (value_counts - 1.0)).sum() + 2) / (row_count * (row_count - 1))


def _determines_target(input_hashes: Hashes, y: NDArray[Any]) -> bool:
    """Return whether rows with equal inputs nearly always have equal targets, as copies do and coincidences do not."""
    first, second = pair_equal_keys(input_hashes)
    random_indices = np.random.default_rng(0).integers(len(y), size=len(first))
    random_disagreements = np.count_nonzero((y[first] != y[random_indices]).any(axis=1))
    disagreements = np.count_nonzero((y[first] != y[second]).any(axis=1))
    return bool(disagreements + 1 <= _MAX_DISAGREEMENT_RATIO * random_disagreements)


def _find_near_duplicates(
    features: Features, y: NDArray[Any], has_classes: bool, columns: Sequence[Sequence[int]] | None
) -> Duplicates | None:
    """Return the clusters of rows that are all distinct."""
    row_count = len(y)
    if row_count * _MAX_CLUSTER_FRACTION < 2:
        return None
    clusters = np.arange(row_count)
    ignored_columns: set[int] = set()
    column_count = features.shape[1] if columns is None else len(columns)
    if isinstance(features, np.ndarray) and 2 < column_count <= _MAX_COMPARED_COLUMNS:
        comparer = _ColumnComparer(features, y, columns or [[index] for index in range(column_count)])
        for pattern, hashes in comparer.iter_partial_duplicates():
            clusters = merge_clusters(clusters, *pair_equal_keys(hashes))
            ignored_columns.update(pattern)
    first, second = find_noisy_copies(features, y, has_classes)
    has_noise = bool((clusters[first] != clusters[second]).any())
    if not has_noise and not ignored_columns:
        return None

    clusters = merge_clusters(clusters, first, second)
    cluster_sizes = np.bincount(clusters)
    class_count = _count_distinct(y[:, 0]) if has_classes else 1
    if cluster_sizes.max() > _MAX_CLUSTER_FRACTION * row_count:
        return None
    if np.count_nonzero(cluster_sizes) < _MIN_CLUSTERS_PER_CLASS * class_count:
        return None
    return Duplicates(clusters, tuple(sorted(ignored_columns)), has_noise)


class _ColumnComparer:
    """Finds rows that are duplicates but for a few columns, such as the time of an export or a serial number."""

    def __init__(self, matrix: NDArray[Any], y: NDArray[Any], columns: Sequence[Sequence[int]]) -> None:
        self._matrix = matrix
        self._y = y
        self._columns = columns
        self._multipliers = _draw_multipliers(matrix.shape[1] + y.shape[1])
        self._target_hashes = _hash_matrix(y, self._multipliers[matrix.shape[1] :])
        self._random = np.random.default_rng(0)

    def iter_partial_duplicates(self) -> Iterator[tuple[tuple[int, ...], Hashes]]:
        """Yield each set of columns without which there are duplicates, and the rows' hashes without it."""
        patterns = self._list_difference_patterns()
        if not patterns:
            return
        all_hashes = self._hash_columns(range(len(self._columns)))
        for pattern in patterns:
            input_hashes = all_hashes - self._hash_columns(pattern)
            hashes = input_hashes + self._target_hashes
            if not _has_many_copies(hashes) or not _determines_target(input_hashes, self._y):
                continue
            remaining = np.delete(self._matrix, self._get_feature_indices(pattern), axis=1)
            if self._are_isolated(hashes, pattern) and _has_exact_duplicates(remaining, self._y, hashes, False):
                yield pattern, hashes

    def _are_isolated(self, hashes: Hashes, pattern: Sequence[int]) -> bool:
        """Return whether ignoring one more column adds few matches. If rows match by chance, it adds many.

        The column that adds the most is exempt, since it may be the only one that identifies a record.
        """
        distinct_count = _count_distinct(hashes)
        other_columns = [index for index in range(len(self._columns)) if index not in pattern]
        added_counts = sorted(
            distinct_count - _count_distinct(hashes - self._hash_columns([index]))
            for index in other_columns[:_MAX_ISOLATION_COLUMNS]
        )
        return len(added_counts) > 1 and sum(added_counts[:-1]) <= _MAX_ADDED_MATCHES * (len(hashes) - distinct_count)

    def _get_feature_indices(self, column_indices: Sequence[int]) -> list[int]:
        return [index for column_index in column_indices for index in self._columns[column_index]]

    def _hash_columns(self, column_indices: Sequence[int]) -> Hashes:
        feature_indices = self._get_feature_indices(column_indices)
        return _hash_matrix(self._matrix.take(feature_indices, axis=1), self._multipliers[feature_indices])

    def _hash_cells(self, row_indices: Indices) -> Hashes:
        """Return an array of shape (rows, columns)."""
        feature_indices = self._get_feature_indices(range(len(self._columns)))
        bits = _to_bits(self._matrix[row_indices].take(feature_indices, axis=1)) * self._multipliers[feature_indices]
        starts = np.cumsum([0, *map(len, self._columns[:-1])])
        return np.asarray(np.add.reduceat(bits, starts, axis=1))

    def _list_difference_patterns(self) -> list[tuple[int, ...]]:
        """Return the most frequent sets of columns, at most half of them, in which rows with equal targets differ.

        As in record linkage, only rows with the same blocking key are compared: the target and a few random columns.
        """
        row_count = len(self._matrix)
        sample = np.sort(self._hash_cells(self._random.permutation(row_count)[:_SAMPLE_PAIRS]), axis=0)
        distinct_counts = 1 + np.count_nonzero(sample[1:] != sample[:-1], axis=0)
        column_count = len(self._columns)
        pairs = []
        for _ in range(_BLOCKING_KEY_COUNT):
            order = self._random.permutation(column_count)[: (column_count + 1) // 2]
            key_length = 1 + np.searchsorted(np.cumsum(np.log(distinct_counts[order])), math.log(4 * row_count))
            keys = self._target_hashes + self._hash_columns(order[:key_length].tolist())
            # Sampling by key keeps both rows of a pair.
            sampled_indices = np.flatnonzero(keys >> 32 < 2**32 * 4 * _SAMPLE_ROWS // row_count)
            first, second = pair_equal_keys(keys[sampled_indices])
            pairs.append(sampled_indices[np.array([first[:_SAMPLE_PAIRS], second[:_SAMPLE_PAIRS]])])
        first, second = np.divmod(np.unique(np.sort(np.hstack(pairs), axis=0).T @ [row_count, 1]), row_count)
        differs = self._hash_cells(first) != self._hash_cells(second)
        differs = differs[2 * differs.sum(axis=1) <= column_count]
        patterns = Counter(tuple(mask.nonzero()[0].tolist()) for mask in differs)
        frequent = patterns.most_common(_MAX_PATTERN_COUNT)
        return [pattern for pattern, count in frequent if pattern and count >= _MIN_COPY_COUNT]
