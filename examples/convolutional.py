"""The lecture's convolutional network, on handwritten digits of 8×8 pixels."""

import tautnet as tn

X, y = tn.load_digits()
images = X.reshape(-1, 8, 8, 1)  # channels come last

network = tn.Network(
    tn.Conv2D(10, 3, "relu", padding="same"),
    tn.MaxPool(2),
    tn.Flatten(),
    tn.Dense(50, "relu"),
    tn.Dense(10),
    loss="cross_entropy",
)
result = tn.sweep(network, images, y, lr=[0.003, 0.01], l2=[1e-4, 1e-3], epochs=40, schedule="cosine", scale=True)
print(result.best)
print(f"test accuracy: {result.scores['network']['accuracy'].value:.3f}")
