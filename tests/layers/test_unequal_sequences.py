"""Sequences of unequal length: padding changes no result."""

import numpy as np
import pytest
from finite_differences import check_gradients, make_problem

import tautnet as tn

LENGTHS = [4, 7, 7, 5, 4, 5, 7, 4, 5, 7, 5]
LAYER_STACKS = {
    "last state": (tn.RNN(3, "relu", sequences=True), tn.LSTM(3)),
    "windows": (tn.Dense(2), tn.Conv1D(3, 3, "tanh", padding="same"), tn.Conv1D(3, 2), tn.MaxPool(2), tn.GRU(3)),
    "global max": (tn.Conv1D(3, 2), tn.GlobalMaxPool()),
    "global average": (tn.Conv1D(3, 2), tn.BatchNorm(), tn.GlobalAveragePool()),
    "sequence output": (tn.GRU(3, sequences=True), tn.Dense(3)),
}


def draw_sequences(lengths=LENGTHS, channel_count=2, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(length, channel_count)) for length in lengths]


def pad_sequences(sequences, length, fill_value=np.nan):
    return np.stack([np.pad(x, [(0, length - len(x)), (0, 0)], constant_values=fill_value) for x in sequences])


@pytest.mark.parametrize("stack", LAYER_STACKS)
def test_predictions_and_gradients_equal_those_without_padding(stack):
    X = draw_sequences()
    if stack == "sequence output":
        y = draw_sequences(channel_count=3, seed=1)
    else:
        y = list(np.random.default_rng(1).normal(size=(len(X), 3)))
    model = tn.train(tn.Network(*LAYER_STACKS[stack]), X, y, epochs=2, lr=0.05, dtype="float64", threads=1)
    predictions = model.predict(X)

    expected_gradients = [np.zeros_like(array) for array in model.weights]
    for length in set(LENGTHS):  # a group of one length has no padding
        indices = np.flatnonzero(np.equal(LENGTHS, length))
        X_group = np.array([X[index] for index in indices])
        y_group = np.array([y[index] for index in indices])
        np.testing.assert_allclose(np.stack(predictions[indices]), model.predict(X_group), atol=1e-12)
        for total, gradient in zip(expected_gradients, model.gradients(X_group, y_group), strict=True):
            total += gradient * len(indices) / len(X)
    for actual, expected in zip(model.gradients(X, y), expected_gradients, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("target_fill_value", [np.nan, 1e6])
def test_more_padding_changes_neither_training_nor_scaling(target_fill_value):
    network = tn.Network(tn.Dense(3), tn.BatchNorm(), tn.GRU(3, sequences=True), tn.Dense(3))
    X = draw_sequences()
    y = draw_sequences(channel_count=3, seed=1)
    keywords = {"epochs": 2, "lr": 0.1, "optimizer": "sgd", "scale": True, "dtype": "float64", "threads": 1}
    expected = tn.train(network, X, y, **keywords)
    actual = tn.train(network, pad_sequences(X, 9), pad_sequences(y, 9, target_fill_value), **keywords)
    np.testing.assert_allclose(actual.history.training, expected.history.training, rtol=1e-12)
    np.testing.assert_allclose(np.concatenate(actual.predict(X)), np.concatenate(expected.predict(X)), atol=1e-10)


def test_the_gradient_of_masked_batch_norm_in_training(device):
    layers = tn.Dense(3), tn.BatchNorm(), tn.GRU(3, sequences=True)
    network, dataset = make_problem(device, tn.Network(*layers), (7, 2), row_count=11)
    dataset.features[...] = pad_sequences(draw_sequences(), 7)
    check_gradients(network, dataset, training=True, probe_count=1)


def test_a_sweep_scores_only_unpadded_steps_even_of_longer_test_rows():
    def make_labels(sequences):
        return [np.where(x[:, 0] > 0.5, "up", "down") for x in sequences]

    X = draw_sequences(LENGTHS * 4)
    X_test = draw_sequences([9, 2, 5] * 4, seed=1)
    y_test = make_labels(X_test)
    network = tn.Network(tn.GRU(3, sequences=True), tn.Dense(2), loss="cross_entropy")
    result = tn.sweep(network, X, make_labels(X), test=(X_test, y_test), folds=1, lr=[0.03], l2=0, epochs=3, threads=1)
    y_pred = result.best.predict(X_test)
    assert [len(labels) for labels in y_pred] == [9, 2, 5] * 4
    row_accuracies = [np.mean(predicted == expected) for predicted, expected in zip(y_pred, y_test, strict=True)]
    assert result.scores["network"]["accuracy"].value == pytest.approx(np.mean(row_accuracies))
    baseline_accuracy = np.mean([np.mean(labels == "down") for labels in y_test])
    assert result.scores["constant"]["accuracy"].value == pytest.approx(baseline_accuracy)


def make_sequences_with_nan(step, channel):
    X = pad_sequences(draw_sequences(), 7)
    X[1, step, channel] = np.nan
    return X


@pytest.mark.parametrize(
    ("layers", "X", "message"),
    [
        ([tn.Flatten(), tn.Dense(1)], draw_sequences(), "Flatten needs sequences of one length"),
        ([tn.Conv1D(1, 2, stride=2, padding="same"), tn.GRU(1)], draw_sequences(), "needs padding='valid' or stride=1"),
        ([tn.MaxPool(2, padding="same"), tn.GRU(1)], draw_sequences(), "needs padding='valid'"),
        ([tn.GRU(1)], [*draw_sequences()[:10], np.ones((3, 5))], r"X\[10\] has the shape \(3, 5\)"),
        ([tn.GRU(1)], [*draw_sequences()[:10], np.ones((0, 2))], r"X\[10\] has the shape \(0, 2\)"),
        ([tn.GRU(1)], make_sequences_with_nan(3, slice(None)), r"X\[1, 3, 0\] is nan"),
        ([tn.GRU(1)], make_sequences_with_nan(6, 0), r"X\[1, 6, 0\] is nan"),
        ([tn.GRU(1)], make_sequences_with_nan(slice(None), slice(None)), r"X\[1, 0, 0\] is nan"),
    ],
)
def test_invalid_layers_and_sequences_are_rejected(layers, X, message):
    with pytest.raises(tn.InputError, match=message):
        tn.train(tn.Network(*layers), X, np.arange(11.0), epochs=1)


def test_targets_must_have_the_lengths_of_their_sequences():
    with pytest.raises(tn.InputError, match="not as those of X do"):
        tn.train(tn.Network(tn.GRU(2, sequences=True)), draw_sequences(), draw_sequences(LENGTHS[::-1]))
