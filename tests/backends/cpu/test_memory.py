"""The CPU's kernels stay inside their memory, and ignore the contents of padding."""

import functools
import pickle
from dataclasses import replace

import numpy as np
import pytest
from finite_differences import make_problem
from guard_zones import guard_allocations, poison_padding
from sparse_rows import to_sparse
from training_steps import train_with_all_options

from tautnet.backends.cpu import target
from tautnet.backends.dataset import Dataset
from tautnet.common.errors import InputError
from tautnet.layers.dense import Dense
from tautnet.layers.losses import LOSSES
from tautnet.layers.network import Network
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import ObjectiveFunction


@pytest.mark.parametrize(
    ("row_count", "batch_size", "sizes", "is_sparse"),
    [(3, 1, (7, 17, 7), False), (40, 17, (1, 7, 1), False), (600, 513, (17, 33, 7), False), (40, 17, (17, 7, 7), True)],
)
def test_guard_zones_and_nan_padding_change_no_result(vector_unit, row_count, batch_size, sizes, is_sparse):
    feature_count, hidden_units, output_count = sizes
    description = Network(Dense(hidden_units, "relu"), Dense(output_count))

    def train_and_predict(copy_array, has_nan_padding):
        network, source = make_problem("cpu", description, (feature_count,), row_count, weighted=True, dtype="float32")
        if has_nan_padding:
            poison_padding(network.buffer)
        features = to_sparse(np.triu(source.features), copy_array) if is_sparse else copy_array(source.features)
        dataset = Dataset(features, copy_array(source.targets), copy_array(source.sample_weight))
        row_indices = copy_array(np.arange(row_count)[::-1])
        return [
            *train_with_all_options(network, dataset, batch_size),
            network.compute_mean_loss(dataset, row_indices),
            *network.predict(dataset, row_indices).flat,
        ]

    expected = train_and_predict(np.ascontiguousarray, has_nan_padding=False)
    for at_end in (True, False):
        with guard_allocations() as allocator:
            assert train_and_predict(functools.partial(allocator.copy, at_end=at_end), has_nan_padding=True) == expected


@pytest.mark.parametrize("width", [1, 3, 7, 17])
def test_predictions_fill_their_array_and_write_nothing_beyond_it(vector_unit, width, monkeypatch):
    network, dataset = make_problem("cpu", Network(Dense(width)), (7,), dtype="float32")
    expected = network.predict(dataset)
    with guard_allocations() as allocator, monkeypatch.context() as patch:
        output = allocator.allocate(expected.nbytes).view(expected.dtype).reshape(expected.shape)
        patch.setattr(np, "empty", lambda shape, dtype: output)
        assert network.predict(dataset) is output
    np.testing.assert_array_equal(output, expected)


def test_the_guard_zones_detect_an_out_of_bounds_write():
    with pytest.raises(AssertionError, match="outside"), guard_allocations() as allocator:
        np.lib.stride_tricks.as_strided(allocator.allocate(64), (2,), (-1,))[1] = 0


def test_the_guard_zones_cover_parameters_and_the_arena():
    with guard_allocations() as allocator:
        network, dataset = make_problem("cpu", Network(Dense(3)), (7,))
        assert len(allocator.canaries) == 1
        network.predict(dataset)
        assert len(allocator.canaries) > 1


@pytest.mark.parametrize("width", [1, 3, 7, 33])
@pytest.mark.parametrize(("network_dtype", "feature_dtype"), [("float32", "float64"), ("float64", "float32")])
def test_features_of_the_other_dtype_are_converted_as_they_are_read(vector_unit, width, network_dtype, feature_dtype):
    network, dataset = make_problem("cpu", Network(Dense(5)), (width,), 300, dtype=network_dtype)
    features = dataset.features.astype(feature_dtype) / 3
    expected = network.predict(Dataset(features.astype(network_dtype)))
    with guard_allocations() as allocator:
        np.testing.assert_array_equal(network.predict(Dataset(allocator.copy(features))), expected)


@pytest.mark.parametrize(("row_count", "width"), [(2, 2), (3, 33), (9, 7), (301, 2), (1100, 33)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_column_major_features_are_predicted_without_a_copy(vector_unit, row_count, width, dtype):
    network, dataset = make_problem("cpu", Network(Dense(5)), (width,), row_count, dtype="float32")
    expected = network.predict(dataset)
    predict_selected_rows = functools.partial(DeviceNetwork.predict, row_indices=np.arange(2))
    for at_end in (True, False):
        with guard_allocations() as allocator:
            column_major = Dataset(allocator.copy(dataset.features.T.astype(dtype, order="C"), at_end=at_end).T)
            np.testing.assert_allclose(network.predict(column_major, thread_count=2), expected, atol=1e-5)
            for function in (DeviceNetwork.compute_mean_loss, ObjectiveFunction, predict_selected_rows):
                with pytest.raises(InputError, match="by columns"):
                    function(network, replace(column_major, targets=dataset.targets))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_pickled_network_loads_on_a_processor_with_another_layout(loss, monkeypatch):
    monkeypatch.setattr(target, "get_vector_unit", lambda: "avx2")
    network, dataset = make_problem("cpu", Network(Dense(7, "tanh"), Dense(3), loss=loss), (16,))
    expected = network.predict(dataset)
    pickled = pickle.dumps(network)
    monkeypatch.setattr(target, "get_vector_unit", lambda: "sse")
    loaded = pickle.loads(pickled)
    assert loaded.buffer.layout.target != network.buffer.layout.target
    np.testing.assert_allclose(loaded.predict(dataset), expected, atol=1e-13)
