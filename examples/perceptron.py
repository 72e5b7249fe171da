"""A step unit learns AND and OR by Rosenblatt's rule. No line separates XOR: that takes a hidden layer."""

import tautnet as tn

X = [[0, 0], [0, 1], [1, 0], [1, 1]]
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}

perceptron = tn.Network(tn.Dense(1, "step"))
for name, y in GATES.items():
    # After each row: w += lr · (y − prediction) · x.
    model = tn.train(perceptron, X, y, optimizer="sgd", lr=0.1, batch_size=1, epochs=100)
    print(f"perceptron, {name}: {(model.predict(X) == y).sum()} of 4 correct")

mlp = tn.Network(tn.Dense(8, "tanh"), tn.Dense(1), loss="binary_cross_entropy")
model = tn.train(mlp, X, GATES["XOR"], lr=0.05, epochs=300)
print(f"one hidden layer, XOR: {(model.predict(X) == GATES['XOR']).sum()} of 4 correct")
