"""Franke's function with noise: a tuned network beside ridge regression on polynomials of degree 5."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import tautnet as tn


def franke(x, y):
    return (
        0.75 * np.exp(-((9 * x - 2) ** 2 + (9 * y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((9 * x + 1) ** 2) / 49 - (9 * y + 1) / 10)
        + 0.5 * np.exp(-((9 * x - 7) ** 2 + (9 * y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((9 * x - 4) ** 2) - (9 * y - 7) ** 2)
    )


NOISE = 0.05
random = np.random.default_rng(0)
X = random.random((2000, 2))
y = franke(*X.T) + random.normal(0, NOISE, len(X))
X_train, X_test, y_train, y_test = X[:1000], X[1000:], y[:1000], y[1000:]

network = tn.Network(tn.Dense(32, "tanh"), tn.Dense(32, "tanh"), tn.Dense(1))
result = tn.sweep(network, X_train, y_train, test=(X_test, y_test), scale=True, schedule="cosine")
ridge = make_pipeline(PolynomialFeatures(5), RidgeCV(np.logspace(-10, 2, 13))).fit(X_train, y_train)

print(result)
print(f"network: test RMSE {result.score.value:.4f}")
print(f"ridge:   test RMSE {np.sqrt(np.mean((ridge.predict(X_test) - y_test) ** 2)):.4f}")
print(f"noise:   RMSE {NOISE:.4f}, which nothing can beat")
