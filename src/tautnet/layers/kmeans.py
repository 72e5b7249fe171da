"""k-means clustering, which initializes the centers and widths of a radial basis layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.limits import check_memory

LLOYD_ITERATION_COUNT = 5  # gradient descent refines the centers afterwards
POINTS_PER_BLOCK = 64
NEIGHBOR_COUNT = 2
MAX_POINTS_PER_CENTER = 40  # more points improve a center no more than the first training steps do


def find_cluster_centers(points: NDArray[Any], center_count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the k-means centers of `points`, which must be shuffled. With too few distinct points, some coincide."""
    # From each center to every point, and in `estimate_rbf_widths` to every other center.
    distance_count = center_count * max(center_count, len(points))
    check_memory(3 * 8 * distance_count, f"Initializing {center_count:,} RBF centers", "Use fewer units.")

    points = points[: MAX_POINTS_PER_CENTER * center_count]
    mean = points.mean(axis=0, dtype=np.float64)
    points = points - mean
    point_count, feature_count = points.shape
    centers = _draw_initial_centers(points, center_count, rng)

    # BLAS starts no threads for a stack of small products. Its threads would keep spinning during training.
    block_count = math.ceil(point_count / POINTS_PER_BLOCK)
    blocks = np.zeros((block_count, POINTS_PER_BLOCK, feature_count + 1))
    augmented_points = blocks.reshape(-1, feature_count + 1)[:point_count]
    augmented_points[:, :-1] = points
    augmented_points[:, -1] = 1
    scores = np.empty((block_count, POINTS_PER_BLOCK, center_count))  # p·c − c²/2, largest for the nearest center
    label_dtype = np.min_scalar_type(center_count)  # small integers sort faster

    for _ in range(LLOYD_ITERATION_COUNT):
        augmented_centers = np.vstack([centers.T, -0.5 * np.vecdot(centers, centers)])
        np.matmul(blocks, augmented_centers, out=scores)
        labels = scores.argmax(axis=2).ravel()[:point_count].astype(label_dtype)
        cluster_sizes = np.bincount(labels, minlength=center_count)
        cluster_starts = cluster_sizes.cumsum() - cluster_sizes
        is_nonempty = cluster_sizes > 0
        cluster_sums = np.add.reduceat(points[labels.argsort(stable=True)], cluster_starts[is_nonempty])
        centers[is_nonempty] = cluster_sums / cluster_sizes[is_nonempty, None]
    return np.asarray(centers + mean)


def _draw_initial_centers(
    points: NDArray[np.float64], center_count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Draw centers by k-means++: with probability proportional to the squared distance from the nearest so far."""
    squared_norms = np.vecdot(points, points)
    min_squared_distances = np.full(len(points), np.inf)
    center_indices = [0]
    for uniform in rng.random(center_count - 1):
        last_index = center_indices[-1]
        squared_distances = squared_norms - 2 * np.vecdot(points, points[last_index]) + squared_norms[last_index]
        np.minimum(min_squared_distances, np.maximum(squared_distances, 0), out=min_squared_distances)
        cumulative_weights = min_squared_distances.cumsum()
        center_indices.append(int(cumulative_weights.searchsorted(uniform * cumulative_weights[-1])))
    return points[center_indices]


def estimate_rbf_widths(centers: NDArray[Any], points: NDArray[Any]) -> NDArray[np.float64]:
    """Return each center's RMS distance to its nearest distinct centers.

    The points' total variance replaces the squared distance to a neighbor that does not exist.
    """
    sample = points[: MAX_POINTS_PER_CENTER * len(centers)]
    total_variance = float(sample.var(axis=0, dtype=np.float64).sum()) or 1.0
    centers = centers - centers.mean(axis=0)  # avoids catastrophic cancellation in the squared distances
    squared_norms = np.vecdot(centers, centers)
    squared_distances = squared_norms[:, None] - 2 * np.vecdot(centers[:, None], centers) + squared_norms
    is_distinct = squared_distances > 1e-12 * total_variance
    nearest = np.sort(np.where(is_distinct, squared_distances, np.inf), axis=1)[:, :NEIGHBOR_COUNT]
    nearest = np.where(np.isfinite(nearest), nearest, total_variance)
    return np.asarray(np.sqrt(nearest.mean(axis=1)))
