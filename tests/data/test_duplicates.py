"""Duplicate detection must find planted copies, and no others."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from tautnet.data.arrays import as_features
from tautnet.data.duplicates import find_duplicates, hash_rows, merge_clusters

SEEDS = st.integers(0, 2**32 - 1)


def find_clusters(X, y):
    duplicates = find_duplicates(as_features(X, "float32"), y, np.arange(len(y)), has_classes=y.dtype.kind == "i")
    return None if duplicates is None else duplicates.clusters


def count_pairs(*labels):
    counts = np.unique(np.column_stack(labels), axis=0, return_counts=True)[1]
    return (counts * (counts - 1) // 2).sum()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=SEEDS,
    record_count=st.integers(100, 600),
    width=st.integers(8, 100),
    change=st.sampled_from(
        ["none", "sparse", "noise", "rounding", "timestamp", "timestamp and batch", "noise and timestamp"]
    ),
    has_classes=st.booleans(),
)
def test_planted_copies_form_the_clusters(seed, record_count, width, change, has_classes):
    random = np.random.default_rng(seed)
    records = random.permutation(np.repeat(np.arange(record_count), random.integers(1, 6, record_count)))
    X = random.normal(size=(record_count, width))[records]
    y = (random.integers(2, size=record_count) if has_classes else random.normal(size=record_count))[records]
    if change == "noise and timestamp":
        X += 0.02 * random.normal(size=X.shape)
        X[:, 0] = random.random(len(X))
    elif change == "sparse":
        X = scipy.sparse.csr_array(X * (X > -0.5))
    elif change == "noise":
        X += 0.02 * random.normal(size=X.shape)
    elif change == "rounding":
        X[::2] = X[::2].round(2)
    elif change.startswith("timestamp"):
        X[:, 0] = random.random(len(X))
        if change.endswith("batch"):
            X[:, 3] = random.integers(3, size=len(X))
    X = X * 10 ** random.uniform(-3, 3)

    clusters = find_clusters(X, y)
    cluster_indices = np.unique(clusters, return_inverse=True)[1]
    found_pair_count = count_pairs(cluster_indices, records)
    assert found_pair_count >= 0.99 * count_pairs(records)
    assert found_pair_count >= 0.99 * count_pairs(cluster_indices)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    seed=SEEDS,
    row_count=st.integers(100, 3000),
    width=st.integers(1, 12),
    kind=st.sampled_from(["normal", "long tails", "collinear", "counts", "rare flags", "survey", "mixed"]),
    target=st.sampled_from(["exact", "noisy", "class"]),
)
def test_independent_rows_are_not_duplicates(seed, row_count, width, kind, target):
    random = np.random.default_rng(seed)
    normal = random.normal(size=(row_count, width))
    factor = random.normal(size=(row_count, 1))
    counts = random.integers(5, size=(row_count, width))
    X = {
        "normal": normal,
        "long tails": np.exp(2 * normal),
        "collinear": factor + 0.01 * normal,
        "counts": counts,
        "rare flags": normal > 1,
        "survey": 2 * factor + normal > 0,
        "mixed": np.hstack([counts, factor]),
    }[kind].astype(float)
    y = np.sin(3 * X[:, 0]) + X[:, -1]
    if target == "noisy":
        y += random.normal(size=row_count)
    elif target == "class":
        y = 1 * (y > np.median(y))
    assert find_clusters(X, y) is None


@pytest.mark.parametrize("class_count", [3, 50])
def test_tight_classes_are_not_duplicates(class_count):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(class_count), 15)
    X = random.normal(size=(class_count, 8))[y]
    assert find_clusters(X, y) is None
    assert find_clusters(X + 0.05 * random.normal(size=X.shape), y) is None


def test_a_row_has_one_hash_whether_dense_or_sparse():
    X = np.array([[0.0, 1.5], [-0.0, 1.5], [0, 0], [1.5, 0]])
    y = np.zeros(4)
    hashes = hash_rows(X, y)
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3
    np.testing.assert_array_equal(hash_rows(as_features(scipy.sparse.csr_array(X), "float32"), y), hashes)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_merged_clusters_are_the_connected_components(pairs):
    first, second = np.array(pairs, int).reshape(-1, 2).T
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), (first, second)), shape=(20, 20))
    _, expected = scipy.sparse.csgraph.connected_components(graph, directed=False)
    actual = merge_clusters(np.arange(20), first, second)
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)
