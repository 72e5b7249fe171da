"""The lecture's experiment on the digits, with its own settings.

Its code sums the gradient over a batch of 100 and adds λw, so in our terms lr = 100 η and l2 = λ / 200.
"""

import numpy as np

import tautnet as tn

X, y = tn.load_digits()
indices = np.random.default_rng(0).permutation(len(X))
train, test = indices[:1437], indices[1437:]

network = tn.Network(tn.Dense(50, "sigmoid"), tn.Dense(10), loss="cross_entropy")
settings = {"optimizer": "sgd", "init": "lecture", "batch_size": 100, "epochs": 100}

model = tn.train(network, X[train], y[train], lr=100 * 0.01, l2=0.01 / 200, **settings)
print(f"one run, η = λ = 0.01: test accuracy {np.mean(model.predict(X[test]) == y[test]):.3f}")

# The lecture picks its best cell on the test rows. Here validation rows pick it, and the test rows score it once.
values = np.logspace(-5, 1, 7)
result = tn.sweep(
    network,
    X[train],
    y[train],
    test=(X[test], y[test]),
    lr=100 * values,
    l2=values / 200,
    metric="accuracy",
    **settings,
)
eta = result.winner.settings["lr"] / 100
lam = result.winner.settings["l2"] * 200
print(f"best of 49 cells, η = {eta:g} and λ = {lam:g}: test accuracy {result.score.value:.3f}")
print(f"{sum(cell.diverged for cell in result.cells)} cells diverged; the heatmaps are in lecture.png")
result.plot().savefig("lecture.png", dpi=120)
