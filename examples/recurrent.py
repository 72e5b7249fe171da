"""Three recurrent networks tell which of two spikes came first, in noisy sequences of 10 to 30 steps."""

import numpy as np

import tautnet as tn

random = np.random.default_rng(0)
sequences = []
labels = []
for length in random.integers(10, 31, size=800):
    sequence = random.normal(0, 0.1, size=(length, 2))  # (steps, channels)
    left, right = random.choice(length, size=2, replace=False)
    sequence[left, 0] = sequence[right, 1] = 1
    sequences.append(sequence)
    labels.append("left" if left < right else "right")

for layer in (tn.RNN(16), tn.GRU(16), tn.LSTM(16)):
    network = tn.Network(layer, tn.Dense(2), loss="cross_entropy")
    model = tn.train(network, sequences[:600], labels[:600], lr=0.01, schedule="cosine", epochs=40, clip_norm=1.0)
    print(f"{layer} test accuracy: {(model.predict(sequences[600:]) == labels[600:]).mean():.3f}")
