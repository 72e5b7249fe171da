"""Franke's function, fitted by 30 Gaussian RBF units and by 30 tanh units. Both networks have 121 parameters."""

import numpy as np

import tautnet as tn


def franke(points):
    x, y = 9 * points.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


if __name__ == "__main__":
    X, X_test = np.random.default_rng(0).uniform(size=(2, 1000, 2))
    for layer in (tn.RBF(30), tn.Dense(30, "tanh")):
        network = tn.Network(layer, tn.Dense(1))
        model = tn.train(network, X, franke(X), lr=0.03, schedule="cosine", epochs=500, scale=True)
        print(f"{layer} test RMSE: {np.sqrt(np.mean((model.predict(X_test) - franke(X_test)) ** 2)):.5f}")
