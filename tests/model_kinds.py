"""One small trained model of each kind, with its training data. Saving and export are tested on all of them."""

import datetime
import functools

import numpy as np
import polars as pl

import tautnet as tn
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.targets import infer_target
from tautnet.layers.spec import get_network_spec
from tautnet.training.config import TrainingConfig
from tautnet.training.parameters import NetworkParameters
from tautnet.training.run import History

ROW_COUNT = 240

# Each value returns (model, X, y). The result is cached, so a test must not modify it.
# The keys are also the file names in storage/fixtures.
KINDS = {}


def make_table(category_count=4):
    """Return a frame with every column type, missing values, outliers and columns to drop, and a numeric target."""
    random = np.random.default_rng(0)
    sizes = random.lognormal(size=ROW_COUNT).round(3)
    ages = random.normal(40, 9, ROW_COUNT).round(1)
    members = random.choice(["yes", "no"], ROW_COUNT)
    start = datetime.datetime(2021, 1, 1)
    dates = [start + datetime.timedelta(hours=int(hours)) for hours in random.integers(0, 30_000, ROW_COUNT)]
    towns = [f"town {chr(ord('a') + index % 26)}{index}" for index in range(category_count - 1)] + ["Zürich"]
    frame = pl.DataFrame(
        {
            "id": np.arange(ROW_COUNT) + 1000,
            "size": sizes,
            "age (years)": [None if row % 7 == 3 else age for row, age in enumerate(ages)],
            "member": members,
            "joined": [None if row % 11 == 5 else date for row, date in enumerate(dates)],
            "town": [None if row % 13 == 2 else towns[row % category_count] for row in range(ROW_COUNT)],
            "country": ["CH"] * ROW_COUNT,
        }
    )
    return frame, np.log(sizes) + (ages - 40) / 9 + np.arange(ROW_COUNT) % category_count / category_count


def make_rows(*row_shape):
    return np.random.default_rng(0).normal(size=(ROW_COUNT, *row_shape)).round(3)


def train_model(layers, loss, X, y, **keywords):
    """Return (model, X, y) after a few epochs."""
    keywords = {"epochs": 3, "lr": 0.01, "l2": 1e-3, "threads": 1} | keywords
    return tn.train(tn.Network(*layers, loss=loss), X, y, **keywords), X, y


def make_random_model(layers, loss, X, **keywords):
    """Return (model, X, y) without training: every parameter is random and nonzero, and y is random."""
    random = np.random.default_rng(0)
    network = tn.Network(*layers, loss=loss)
    output_shape = network.infer_shapes(X.shape[1:])[-1]
    if loss == "cross_entropy":
        y = random.integers(0, output_shape[-1], (len(X), *output_shape[:-1]))
    else:
        y = random.random((len(X), *output_shape))

    config = TrainingConfig(**keywords)
    spec = get_network_spec(network, X.shape[1:], config.dtype)
    arrays = {}
    for path, parameter in spec.parameters.items():
        minimum = -0.8 if parameter.trainable else 0.2  # a moving variance must be positive
        arrays[path] = random.uniform(minimum, 0.8, parameter.shape)
    preprocessor = Preprocessor(None, X.shape[1:], infer_target(y, output_shape, network.loss))
    return tn.Model(preprocessor, [NetworkParameters(spec, arrays)], config, History()), X, y


def predict_by_method(model, X):
    """Return the result of each prediction method that the model supports, by the method's name."""
    methods = ["predict"] if model.coding.target.is_regression else ["predict", "predict_proba"]
    return {method: getattr(model, method)(X, threads=1) for method in methods}


def register_kind(name):
    def register(train):
        KINDS[name] = functools.cache(train)
        return KINDS[name]

    return register


@register_kind("table_classifier")
def train_table_classifier():
    X, score = make_table()
    y = np.array(["low", "mid", "hög"])[np.digitize(score, [0, 1])]
    layers = [tn.Dense(6, "relu"), tn.Dense(3)]
    return train_model(layers, "cross_entropy", X, y, validation=0.2, class_weight={"low": 2})


@register_kind("table_regressor")
def train_table_regressor():
    X, score = make_table()
    return train_model([tn.Dense(6, "gelu"), tn.Dropout(0.1), tn.Dense(1)], "squared", X, 500 + 20 * score)


@register_kind("embedding")
def train_embedding_classifier():
    X, score = make_table(category_count=40)
    return train_model([tn.Dense(5, "silu"), tn.Dense(1)], "binary_cross_entropy", X, score > 0.5)


@register_kind("multi_label")
def train_multilabel_classifier():
    X = make_rows(5)
    return train_model([tn.Dense(6, "tanh"), tn.Dense(3)], "binary_cross_entropy", X, X[:, :3] > 0, l1=1e-3)


@register_kind("custom_activation")
def train_with_custom_activation():
    snake = tn.Activation(value=lambda z: z + tn.sin(z) ** 2, slope=lambda z, a: 1 + tn.sin(2 * z))
    X = make_rows(4)
    return train_model([tn.Dense(5, snake), tn.Dense(2)], "huber", X, X[:, :2] * X[:, 2:], dtype="float64")


@register_kind("counts")
def train_poisson_regressor():
    X = make_rows(3)
    return train_model([tn.Dense(4, "elu"), tn.Dense(1)], "poisson", X, np.exp(X[:, 0]).round(), scale=True)


@register_kind("perceptron")
def train_perceptron():
    X = make_rows(3)
    return train_model([tn.Dense(1, "step")], "perceptron", X, X[:, 0] > X[:, 1], optimizer="sgd")


@register_kind("convolutional")
def train_conv2d_classifier():
    X = (100 + 30 * make_rows(7, 6, 2)).round(1)
    layers = [
        tn.Conv2D(3, (2, 3), "relu", padding="same"),
        tn.MaxPool(2),
        tn.BatchNorm("leaky_relu", momentum=0.5),
        tn.AveragePool(2, 1),
        tn.Flatten(),
        tn.Dense(3),
    ]
    return train_model(layers, "cross_entropy", X, X[:, :3, 0, 0].argmax(axis=1), scale=True)


@register_kind("convolutional_1d")
def train_conv1d_regressor():
    X = make_rows(9, 2)
    layers = [tn.Conv1D(3, 3, "tanh", padding="same"), tn.MaxPool(2), tn.GlobalAveragePool(), tn.Dense(1)]
    return train_model(layers, "absolute", X, X[:, :, 0].mean(axis=1))


@register_kind("recurrent")
def train_recurrent_classifier():
    X = make_rows(5, 2)
    layers = [tn.RNN(3, sequences=True), tn.GRU(4, sequences=True), tn.LSTM(3), tn.Dense(2)]
    return train_model(layers, "cross_entropy", X, X[:, 0, 0] > X[:, -1, 1])


@register_kind("recurrent_pooled")
def train_pooled_recurrent_regressor():
    X = make_rows(5, 2)
    layers = [tn.RNN(3, "silu", sequences=True), tn.GlobalMaxPool(), tn.Dense(1)]
    return train_model(layers, "squared", X, X[:, 0, 0])


@register_kind("radial_basis")
def train_rbf_regressor():
    X = make_rows(2)
    return train_model([tn.RBF(5), tn.Dense(1)], "squared", X, np.sin(X).sum(axis=1))


@register_kind("blend_of_amounts")
def fit_regression_ensemble():
    X, score = make_table(category_count=40)
    y = 500 + 20 * score
    return tn.fit(X, y, folds=2, threads=1).best, X, y


@register_kind("blend_of_classes")
def fit_classification_ensemble():
    X, score = make_table()
    y = np.digitize(score, [0, 1]) * 10
    return tn.fit(X, y, folds=2, threads=1).best, X, y
