"""Back-propagation against finite differences, in float64, for shapes that Hypothesis generates."""

from finite_differences import check_gradients, make_problem
from hypothesis import given, settings
from hypothesis import strategies as st

import tautnet as tn

SIZES = st.integers(1, 3)
ROW_COUNTS = st.sampled_from([1, 3, 9, 20])
PADDINGS = st.sampled_from(["valid", "same"])


def check_layers(device, layers, input_shape, row_count, training=False):
    # The gradient of a preceding layer depends on the gradient with respect to the input of `layers`.
    first_layer = tn.Conv2D(input_shape[-1], 1) if len(input_shape) == 3 else tn.Dense(input_shape[-1])
    problem = make_problem(device, tn.Network(first_layer, *layers), input_shape, row_count)
    check_gradients(*problem, training=training, probe_count=2, l2=0.01)


@settings(max_examples=12)
@given(st.data(), st.sampled_from([tn.Conv1D, tn.Conv2D]), st.sampled_from([tn.MaxPool, tn.AveragePool]), ROW_COUNTS)
def test_convolution_and_pooling(device, data, convolution_class, pool_class, row_count):
    draw = data.draw
    spatial_sizes = st.tuples(*[SIZES] * convolution_class.dimensions)
    convolution = convolution_class(draw(SIZES), draw(spatial_sizes), "tanh", draw(spatial_sizes), draw(PADDINGS))
    input_shape = (*(2 + 2 * size for size in draw(spatial_sizes)), draw(SIZES))
    pool_size = tuple(draw(st.integers(1, min(size, 3))) for size in convolution.output_shape(input_shape)[:-1])
    pool = pool_class(pool_size, draw(spatial_sizes), draw(PADDINGS))
    check_layers(device, [convolution, pool, tn.Flatten()], input_shape, row_count)


@settings(max_examples=8)
@given(
    st.sampled_from([tn.RNN, tn.GRU, tn.LSTM]), st.integers(1, 9), st.booleans(), st.tuples(SIZES, SIZES), ROW_COUNTS
)
def test_recurrent(device, layer_class, units, sequences, input_shape, row_count):
    check_layers(device, [layer_class(units, sequences=sequences)], input_shape, row_count)


@settings(max_examples=5)
@given(st.lists(SIZES, min_size=1, max_size=3), st.booleans(), st.sampled_from([4, 20]))
def test_batch_norm(device, input_shape, training, row_count):
    check_layers(device, [tn.BatchNorm("tanh"), tn.Flatten()], tuple(input_shape), row_count, training)


@settings(max_examples=4)
@given(st.integers(1, 30), SIZES, ROW_COUNTS)
def test_radial_basis(device, units, feature_count, row_count):
    check_layers(device, [tn.RBF(units)], (feature_count,), row_count)


def test_every_vector_unit(device_variant):
    check_layers(device_variant, [tn.Conv1D(3, 2, padding="same"), tn.MaxPool(2), tn.GRU(3)], (5, 2), 11)
