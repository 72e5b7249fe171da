"""The row permutations of each epoch."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tautnet.backends.cpu.shuffle import generate_permutations


@given(st.lists(st.integers(0, 10**12), max_size=40), st.integers(0, 2**70))
def test_permutation_depends_only_on_seed_and_epoch(row_indices, seed):
    row_indices = np.array(row_indices, np.int64)
    permutations = generate_permutations(row_indices, seed, range(5))
    np.testing.assert_array_equal(np.sort(permutations), np.tile(np.sort(row_indices), (5, 1)))
    np.testing.assert_array_equal(generate_permutations(row_indices, seed, range(3, 5)), permutations[3:])


def test_permutations_are_uniformly_distributed():
    permutations = generate_permutations(np.arange(4), 0, range(48_000))
    counts = Counter(map(tuple, permutations.tolist()))
    assert len(counts) == 24
    np.testing.assert_allclose(list(counts.values()), 2000, rtol=0.09)  # four standard deviations


def test_consecutive_seeds_give_distinct_permutations():
    permutations = np.concatenate([generate_permutations(np.arange(30), seed, range(20)) for seed in range(20)])
    assert len(np.unique(permutations, axis=0)) == 400
