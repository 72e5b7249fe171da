"""Finding noisy copies: rows that are much closer to each other than to all other rows, and agree on the target."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import SparseMatrix

type Indices = NDArray[np.intp]
type Points = NDArray[np.float32]

_MAX_DIMENSION = 64  # wider rows are projected, which approximately preserves their distances
_NEIGHBOR_COUNT = 32  # a larger cluster is a mode of the distribution
_MAX_LEAF_ROWS = 1_024
_TREE_COUNT = 4  # a single tree separates the copies that lie on one of its boundaries
_SAMPLE_ROWS = 256
_MIN_ISOLATED_ROWS = 10  # of the sample
_MIN_ISOLATED_FRACTION = 0.15
_TOLERANCE_FACTOR = 4  # a multiple of the median difference between copies
_MAX_TABLE_WIDTH = 512  # in wider rows, such as images, a change to a few values is noise too
_MAX_DISAGREEMENT_RATIO = 0.4  # of the targets of a row and its copy, relative to that of its farther neighbors
_MIN_EXPECTED_DISAGREEMENTS = 4
_BLOCK_CELLS = 1 << 20


class _GapThreshold(NamedTuple):
    ratio: float  # of the distances to the first row outside a cluster and the last row inside it
    surprise: float  # the negative log probability of that ratio, for independent rows


_DETECTION_THRESHOLD = _GapThreshold(2.0, 7.0)
_LINKING_THRESHOLD = _GapThreshold(1.4, 3.5)  # where there are copies, a missed link does more harm than a wrong one


class _Tolerance(NamedTuple):
    distance: float
    disagreement: float
    volatile_columns: NDArray[np.bool_]  # those in which copies differ by much more than noise, such as a timestamp


class _Neighbors(NamedTuple):
    """The nearest other rows of each of `query_indices`, in ascending order of distance."""

    query_indices: Indices
    indices: Indices
    distances: NDArray[np.float64]

    def measure_disagreements(self, y: NDArray[Any], has_classes: bool) -> NDArray[np.float64]:
        """Return the absolute difference of each neighbor's target from its row's, or 1 for another class."""
        y = y[:, :_MAX_DIMENSION]
        differences = y[self.indices] - y[self.query_indices, None].astype(np.float64)
        return np.asarray((differences != 0 if has_classes else np.abs(differences)).mean(axis=2))

    def find_copies(self, threshold: _GapThreshold) -> NDArray[np.bool_]:
        """Return a mask of the neighbors that precede the widest gap in distance that meets `threshold`.

        Among independent rows of intrinsic dimension D, the distances of the neighbors k + 1 and k have a ratio above r
        with the probability r^(-k D). So a gap that is common on a line is significant in ten dimensions.
        """
        log_distances = np.log(self.distances)
        neighbor_count = log_distances.shape[1]
        doubling_gaps = log_distances[:, -1] - log_distances[:, neighbor_count // 2 - 1]
        dimension = math.log(2) / max(float(np.median(doubling_gaps)), 1e-3)
        gaps = np.diff(log_distances, axis=1)
        surprises = np.arange(1, neighbor_count) * dimension * gaps
        is_significant = (gaps >= math.log(threshold.ratio)) & (surprises >= threshold.surprise)
        copy_counts = np.where(is_significant.any(axis=1), 1 + (surprises * is_significant).argmax(axis=1), 0)
        return np.asarray(np.arange(neighbor_count) < copy_counts[:, None])


def find_noisy_copies(
    features: NDArray[Any] | SparseMatrix, y: NDArray[Any], has_classes: bool
) -> tuple[Indices, Indices]:
    """Return the indices of pairs of rows that are noisy copies. `features` and `y` have two dimensions.

    A sample decides whether there are any, and only then are all the rows searched. The time is O(n log n).
    """
    random = np.random.default_rng(0)
    points = _project_rows(features, random)
    tolerance = _estimate_tolerance(features, points, y, has_classes, random)
    if tolerance is None:
        return np.arange(0), np.arange(0)
    if tolerance.volatile_columns.any():
        stable_points = points[:, ~tolerance.volatile_columns]
        stable_tolerance = _estimate_tolerance(features, stable_points, y, has_classes, random)
        if stable_tolerance is not None:
            points = stable_points
            tolerance = stable_tolerance

    first = []
    second = []
    is_query = np.ones(len(points), bool)
    for _ in range(1 if len(points) <= _MAX_LEAF_ROWS else _TREE_COUNT):
        for neighbors in _iter_neighbors(points, is_query, random):
            is_copy = neighbors.find_copies(_LINKING_THRESHOLD) & (neighbors.distances <= tolerance.distance)
            is_copy &= neighbors.measure_disagreements(y, has_classes) <= tolerance.disagreement
            first.append(neighbors.query_indices[is_copy.nonzero()[0]])
            second.append(neighbors.indices[is_copy])
    return np.concatenate(first), np.concatenate(second)


def _estimate_tolerance(
    features: NDArray[Any] | SparseMatrix,
    points: Points,
    y: NDArray[Any],
    has_classes: bool,
    random: np.random.Generator,
) -> _Tolerance | None:
    """Return how much copies may differ, or None if too few rows of a sample have a copy that reveals their target."""
    classes = y[:, 0] if has_classes else np.zeros(len(y), np.intp)
    weights = 1 / np.bincount(classes)[classes]  # a rare class is the one that gets oversampled
    is_query = random.random(len(y)) < _SAMPLE_ROWS * weights / weights.sum()
    neighbors = _Neighbors(*map(np.concatenate, zip(*_iter_neighbors(points, is_query, random), strict=True)))
    is_copy = neighbors.find_copies(_DETECTION_THRESHOLD)
    is_isolated = is_copy[:, 0].copy()
    if isinstance(features, np.ndarray) and features.shape[1] <= _MAX_TABLE_WIDTH and is_isolated.any():
        is_isolated &= _differ_by_noise(features[neighbors.query_indices], features[neighbors.indices[:, 0]])
    if np.count_nonzero(is_isolated) < max(_MIN_ISOLATED_ROWS, _MIN_ISOLATED_FRACTION * len(is_isolated)):
        return None

    is_copy = is_copy[is_isolated]
    disagreements = neighbors.measure_disagreements(y, has_classes)[is_isolated]
    expected_disagreement = disagreements.mean(axis=1, where=~is_copy).sum()
    if has_classes and expected_disagreement < _MIN_EXPECTED_DISAGREEMENTS:
        return None
    if disagreements.mean(axis=1, where=is_copy).sum() >= _MAX_DISAGREEMENT_RATIO * expected_disagreement:
        return None
    differences = points[neighbors.query_indices[is_isolated]] - points[neighbors.indices[is_isolated, 0]]
    column_differences = np.median(np.abs(differences), axis=0)
    noise = np.median(column_differences[column_differences > 0]) if column_differences.any() else 0
    return _Tolerance(
        distance=_TOLERANCE_FACTOR * float(np.median(neighbors.distances[is_isolated][is_copy])),
        disagreement=_TOLERANCE_FACTOR * float(np.median(disagreements[is_copy])),
        volatile_columns=column_differences > _TOLERANCE_FACTOR * noise,
    )


def _differ_by_noise(rows: NDArray[Any], other_rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether each pair differs in most of the non-binary columns. Other close rows just share categories."""
    sorted_columns = np.sort(rows, axis=0)
    non_binary_count = np.count_nonzero((sorted_columns[1:] != sorted_columns[:-1]).sum(axis=0) > 1)
    return np.asarray(2 * (rows != other_rows).sum(axis=1) > non_binary_count)


@np.errstate(over="ignore")  # infinite coordinates are clipped
def _project_rows(features: NDArray[Any] | SparseMatrix, random: np.random.Generator) -> Points:
    """Return a point for each row, with at most `_MAX_DIMENSION` coordinates. Dense columns are standardized."""
    row_count, width = map(int, features.shape)
    if isinstance(features, SparseMatrix):  # feature hashing
        entries = slice(features.indptr[0], features.indptr[-1])
        indices = features.indices[entries]
        cells = np.repeat(np.arange(row_count) * _MAX_DIMENSION, np.diff(features.indptr))
        cells += random.integers(_MAX_DIMENSION, size=width)[indices]
        values = features.data[entries] * random.normal(size=width)[indices]
        sums = np.bincount(cells, values / (np.abs(values).max(initial=0) or 1), row_count * _MAX_DIMENSION)
        return sums.reshape(row_count, _MAX_DIMENSION).astype(np.float32)

    sample = np.nan_to_num(features[:: row_count // _SAMPLE_ROWS + 1].astype(np.float64))
    center = sample.mean(axis=0)
    spread = sample.std(axis=0)
    # The floor keeps nearly constant columns, such as the border of an image, from dominating.
    scale = np.maximum(spread, np.median(spread) if width > _MAX_DIMENSION else 0)
    is_binary = ((sample == 0) | (sample == 1)).all(axis=0)  # standardizing would isolate the rows of a rare category
    scale[is_binary | (scale == 0)] = 1
    projection: Points | None = None
    if width > _MAX_DIMENSION:
        projection = random.standard_normal((width, _MAX_DIMENSION), np.float32)
    block_rows = _BLOCK_CELLS // width + 1
    blocks = []
    for start in range(0, row_count, block_rows):
        block = features[start : start + block_rows] - center.astype(features.dtype)
        block /= scale.astype(features.dtype)
        block[np.isnan(block)] = 0  # the padding of sequences
        block = np.clip(block, -1e6, 1e6, out=block).astype(np.float32, copy=False)
        blocks.append(block if projection is None else block @ projection)
    return np.concatenate(blocks)


def _partition_rows(points: Points, random: np.random.Generator) -> list[Indices]:
    """Return the leaves of a random projection tree, which keeps most close rows together."""
    level_count = max(math.ceil(math.log2(len(points) / _MAX_LEAF_ROWS)), 0)
    leaves = [np.arange(len(points))]
    for _ in range(level_count):
        heights = points @ random.standard_normal((points.shape[1],), np.float32)
        halves = []
        for leaf in leaves:
            middle = len(leaf) // 2
            halves += np.split(leaf[np.argpartition(heights[leaf], middle)], [middle])
        leaves = halves
    return leaves


def _iter_neighbors(points: Points, is_query: NDArray[np.bool_], random: np.random.Generator) -> Iterator[_Neighbors]:
    """Yield the approximate neighbors of the rows in the mask `is_query`, leaf by leaf."""
    neighbor_count = min(_NEIGHBOR_COUNT, len(points) // 2)
    for leaf in _partition_rows(points, random):
        positions = np.flatnonzero(is_query[leaf])
        if not len(positions):
            continue
        references = points[leaf].astype(np.float64)
        norms = np.einsum("rc,rc->r", references, references)
        squares = norms - 2 * references[positions] @ references.T
        squares[np.arange(len(positions)), positions] = np.inf
        nearest = np.argpartition(squares, neighbor_count, axis=1)[:, :neighbor_count]
        squares = np.take_along_axis(squares, nearest, axis=1) + norms[positions, None]
        order = np.argsort(squares, axis=1)
        distances = np.sqrt(np.maximum(np.take_along_axis(squares, order, axis=1), 1e-12))
        yield _Neighbors(leaf[positions], leaf[np.take_along_axis(nearest, order, axis=1)], distances)
