"""Small MLP estimators on the iris data, for the tests in estimators/."""

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_iris

import tautnet as tn

X, y = load_iris(return_X_y=True)
SMALL_MLP = {"hidden_layer_sizes": 8, "max_iter": 5, "random_state": 0}


def make_classifier(**parameters):
    return tn.MLPClassifier(**SMALL_MLP | parameters)


def make_sklearn_classifier(**parameters):
    return neural_network.MLPClassifier(**SMALL_MLP | parameters)


def fit_classifier_pair():
    """Return tautnet's fitted classifier, and scikit-learn's as its reference."""
    return make_classifier().fit(X, y), make_sklearn_classifier().fit(X, y)


def assert_same_probabilities(mlp, reference):
    np.testing.assert_allclose(mlp.predict_proba(X), reference.predict_proba(X), atol=1e-10)
