"""An invalid argument raises an error that names it and shows its value."""

import math

import numpy as np
import pandas as pd
import pytest

import tautnet as tn
from tautnet.model.postprocessing import ConformalIntervals

X = np.arange(24.0).reshape(8, 3) / 24
Y = np.arange(8) % 2
CLASSIFIER = tn.Network(tn.Dense(2), loss="cross_entropy")


def inject_value(array, value):
    """Return a copy of `array` with `value` at the flat index 5."""
    array = np.array(array, type(value) if isinstance(value, float | complex) else object)
    array.flat[5] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": inject_value(X, np.nan)}, r"X\[1, 2\] is nan"),
        ({"X": inject_value(X, -np.inf)}, r"X\[1, 2\] is -inf"),
        ({"X": inject_value(X, 1e300), "scale": False}, r"1e\+300.*float32"),
        ({"X": inject_value(X, "three")}, r"X\[1, 2\] is 'three'"),
        ({"X": inject_value(X, None)}, r"X\[1, 2\] is None"),
        ({"X": inject_value(X, 1j)}, "real numbers"),
        ({"X": np.ma.masked_greater(X, 0.5)}, "masked"),
        ({"X": X[:, 0]}, r"shape \(8,\)"),
        ({"X": X[:, :0]}, r"shape \(8, 0\)"),
        ({"X": X[:0], "y": Y[:0]}, r"shape \(0, 3\)"),
        ({"X": X[:7]}, r"\(7, 3\).*\(8,\)"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, "differ in length"),
        ({"y": np.full(8, np.nan)}, "'y' is missing in every row"),
        ({"y": inject_value(Y, 0.5)}, r"y\[5\] is 0.5"),
        ({"y": ["1", "0", 1, 0] * 2}, r"mixes the types int and str: y\[2\] is 1, but y\[0\] is '1'"),
        ({"y": np.arange(8) % 3}, r"3 classes.*2 unit"),
        ({"y": Y * 0}, "0 in every row"),
        ({"y": np.ones((8, 2))}, "one 1 among 0s"),
        ({"y": None}, "y has"),
        ({"network": tn.Network(tn.Dense(1), loss="poisson"), "y": inject_value(Y, -2.0)}, r"y\[5\] is -2.0"),
        ({"network": tn.Network(tn.Dense(3))}, r"\(8,\).*\(3,\)"),
        ({"network": tn.Network(tn.Dense(3), loss="binary_cross_entropy"), "y": X + 1}, "from 0 to 1"),
        ({"network": tn.Network(tn.Dense(10**5), tn.Dense(10**5), tn.Dense(1))}, "limit is 100,000,000"),
        ({"network": "mlp"}, "'mlp'"),
        ({"sample_weight": inject_value(Y, -1.0)}, r"sample_weight\[5\] is -1.0"),
        ({"sample_weight": np.zeros(8)}, "Every sample_weight is 0"),
        ({"sample_weight": np.ones(3)}, r"\(3,\)"),
        ({"class_weight": {7: 1}}, "class 7"),
        ({"class_weight": {0: 0, 1: 0}}, "weight 0"),
        ({"validation": (X[:, :2], Y)}, r"\(2,\).*\(3,\)"),
        ({"validation": (X, Y + 1)}, r"y\[1\] is 2"),
        ({"validation": 1.5}, "1.5"),
        ({"optimizer": "adan"}, "'adan'. Did you mean 'adam'"),
        ({"learning_rate": 1}, "'learning_rate'"),
        ({"init": [np.ones((3, 3)), np.ones(2)]}, r"\(3, 2\).*\(3, 3\)"),
        ({"init": [np.full((3, 2), np.nan), np.ones(2)]}, r"init\[0\]\[0, 0\] is nan"),
        ({"lr": 0}, "lr .* 0"),
        ({"lr": math.nan}, "lr .* nan"),
        ({"l2": -1}, "l2 .* -1"),
        ({"l2": None}, "l2 .* None"),
        ({"dropout": 1}, "dropout .* 1"),
        ({"epochs": 2.5}, "epochs .* 2.5"),
        ({"batch_size": 0}, "batch_size .* 0"),
        ({"threads": -1}, "threads .* -1"),
        ({"dtype": "float16"}, "'float16'"),
    ],
)
def test_train_names_the_invalid_argument(arguments, message):
    with pytest.raises(tn.InputError, match=message):
        tn.train(**{"network": CLASSIFIER, "X": X, "y": Y, "epochs": 1, **arguments})


@pytest.mark.parametrize(
    ("rows", "message"),
    [(X[:, :2], r"\(2,\).*\(3,\)"), (X[0], "for one row"), (inject_value(X, np.nan), "nan"), (X[..., None], "shape")],
)
def test_predict_describes_the_invalid_rows(rows, message):
    with pytest.raises(tn.InputError, match=message):
        tn.train(CLASSIFIER, X, Y, epochs=1).predict(rows)


def test_empty_input_gives_empty_predictions():
    assert tn.train(CLASSIFIER, X, Y, epochs=1).predict_proba(X[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tn.Dense(0), "units .* 0"),
        (lambda: tn.Dense(3, "rellu"), "Did you mean 'relu'"),
        (lambda: tn.Network(tn.Dense(1), loss="mse"), "'mse'"),
        (lambda: tn.Network(), "at least one layer"),
        (lambda: tn.Activation(lambda z: z if z > 0 else 0, lambda z, a: 1), "tn.where"),
        (lambda: tn.Activation(lambda z: math.exp(z), lambda z, a: a), "tn.exp"),
        (lambda: tn.Activation(lambda z: z, lambda z: 1), "slope is a formula of z and a"),
    ],
)
def test_constructor_names_the_invalid_argument(build, message):
    with pytest.raises(tn.InputError, match=message):
        build()


@pytest.mark.parametrize(("cell_template", "column_type"), [("$1,{}00", "numbers"), ("01/0{}/2024", "dates")])
def test_ambiguous_column_error_suggests_a_conversion(cell_template, column_type):
    frame = pd.DataFrame({"column": [cell_template.format(digit) for digit in range(1, 9)]})
    with pytest.raises(tn.InputError, match=f"'column'.*Convert the column to {column_type} first"):
        tn.train(CLASSIFIER, frame, Y)


@pytest.mark.parametrize("shape", [(5, 3, 1), (3, 2)])
def test_shape_error_of_scaled_sequences_names_both_shapes(shape):
    network = tn.Network(tn.GRU(2), tn.Dense(1))
    model = tn.train(network, np.stack([X, X**2], axis=-1), Y, scale=True, epochs=1)
    with pytest.raises(tn.InputError, match=rf"rows of the shape \({shape[1]},.*layer 1.*\(3, 2\)"):
        model.predict(np.ones(shape))


@pytest.mark.filterwarnings("error")
def test_prediction_that_overflows_when_unscaled_is_rejected():
    rows = np.linspace(-1, 1, 20)[:, None]
    model = tn.train(tn.Network(tn.Dense(1)), rows, 1e299 * rows, scale=True, epochs=1)
    model.weights = [[[1e30]], [0]]
    with pytest.raises(tn.InputError, match="overflows"):
        model.predict(rows)


@pytest.mark.filterwarnings("error")
def test_interval_that_overflows_is_infinite():
    intervals = ConformalIntervals(np.zeros(1), np.array([1e299]), np.array([-1e30, 1e30]))
    assert intervals.predict_interval(np.zeros(1), 0.5).tolist() == [[-np.inf, np.inf]]
