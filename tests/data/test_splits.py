import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tautnet.common.errors import InputError
from tautnet.data.splits import Splitter

label_arrays = st.lists(st.integers(0, 5), min_size=12, max_size=200).map(np.array)
non_constant_label_arrays = label_arrays.filter(lambda labels: len(set(labels)) > 1)


@given(classes=label_arrays, fold_count=st.integers(2, 5), seed=st.integers(0, 99))
def test_folds_are_stratified_and_hold_out_each_row_once(classes, fold_count, seed):
    row_indices = np.arange(len(classes))
    class_sizes = np.bincount(classes, minlength=6)
    folds = Splitter(seed, classes).make_folds(row_indices, fold_count)
    all_holdout_indices = np.concatenate([holdout_indices for _, holdout_indices in folds])
    assert sorted(all_holdout_indices) == list(row_indices[class_sizes[classes] > 1])
    for train_indices, holdout_indices in folds:
        assert sorted([*train_indices, *holdout_indices]) == list(row_indices)
        assert (abs(np.bincount(classes[holdout_indices], minlength=6) - class_sizes / fold_count) <= 1).all()
        assert set(classes[train_indices]) == set(classes)


@given(groups=non_constant_label_arrays, seed=st.integers(0, 99))
def test_no_group_is_on_both_sides_of_a_split(groups, seed):
    splitter = Splitter(seed, groups=groups)
    row_indices = np.arange(len(groups))
    for train_indices, holdout_indices in [splitter.hold_out(row_indices, 0.2), *splitter.make_folds(row_indices, 3)]:
        assert not set(groups[train_indices]) & set(groups[holdout_indices])
        assert len(train_indices) + len(holdout_indices) == len(row_indices)


@given(times=non_constant_label_arrays)
def test_time_ordered_holdout_rows_are_later_and_disjoint(times):
    splitter = Splitter(0, order=times)
    row_indices = np.arange(len(times))
    folds = splitter.make_folds(row_indices, 3)
    for train_indices, holdout_indices in [splitter.hold_out(row_indices, 0.2), *folds]:
        assert times[train_indices].max() < times[holdout_indices].min()
    all_holdout_indices = np.concatenate([holdout_indices for _, holdout_indices in folds])
    assert len(set(all_holdout_indices)) == len(all_holdout_indices)


def test_a_single_group_cannot_be_split():
    with pytest.raises(InputError, match="each group together") as error:
        Splitter(0, groups=np.zeros(10)).hold_out(np.arange(10), 0.2)
    assert error.value.code == "too_few_rows_to_split"
