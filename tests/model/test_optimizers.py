"""Complete training runs, compared with JAX's gradients and optax's updates."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tautnet as tn

STEPS_PER_EPOCH = 3
EPOCH_COUNT = 4
STEP_COUNT = STEPS_PER_EPOCH * EPOCH_COUNT
LR = 0.02
L2 = 0.03
L1 = 0.01
NETWORK = tn.Network(tn.Dense(7, "tanh"), tn.Dense(3), loss="cross_entropy")
KERNEL_MASK = [True, False, True, False]


def make_adagrad_without_epsilon(lr):
    # optax adds ε inside the square root, and PyTorch and tautnet outside it. A negligible ε makes them agree.
    return optax.adagrad(lr, initial_accumulator_value=0, eps=1e-300)


CASES = {
    "sgd": ({"optimizer": "sgd"}, optax.sgd(LR)),
    "momentum": ({"optimizer": "momentum", "momentum": 0.8}, optax.sgd(LR, 0.8)),
    "nesterov": ({"optimizer": "nesterov"}, optax.sgd(LR, 0.9, nesterov=True)),
    "adagrad": ({"optimizer": "adagrad", "epsilon": 1e-30}, make_adagrad_without_epsilon(LR)),
    "rmsprop": ({"optimizer": "rmsprop", "epsilon": 1e-3}, optax.rmsprop(LR, 0.9, 1e-3, eps_in_sqrt=False)),
    "adam": ({"beta1": 0.8, "beta2": 0.95, "epsilon": 1e-3}, optax.adam(LR, 0.8, 0.95, 1e-3)),
    "adamw": ({"optimizer": "adamw"}, optax.adamw(LR, weight_decay=0.01, mask=KERNEL_MASK)),
    "decay": (
        {"optimizer": "sgd", "weight_decay": 0.5},
        optax.chain(optax.add_decayed_weights(0.5, KERNEL_MASK), optax.sgd(LR)),
    ),
    "cosine": ({"schedule": "cosine"}, optax.adam(optax.cosine_decay_schedule(LR, STEP_COUNT))),
    "inverse_scaling": (
        {"optimizer": "sgd", "schedule": "inverse_scaling"},
        optax.sgd(lambda step: LR / jnp.sqrt(1 + jnp.float64(step) / STEPS_PER_EPOCH)),
    ),
    "clipping": ({"optimizer": "sgd", "clip_norm": 0.3}, optax.chain(optax.clip_by_global_norm(0.3), optax.sgd(LR))),
}


@jax.jit
@jax.grad
def compute_gradients(weights, X, y):
    W1, b1, W2, b2 = weights
    logits = jnp.tanh(X @ W1 + b1) @ W2 + b2
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
    return loss + sum(L2 * (W * W).sum() + L1 * jnp.abs(W).sum() for W in (W1, W2))


@pytest.mark.parametrize("batch_size", [10, 400], ids=["one microbatch", "several microbatches"])
@pytest.mark.parametrize("case", CASES)
def test_training_matches_optax(case, batch_size):
    case_options, optimizer = CASES[case]
    rng = np.random.default_rng(0)
    row_count = batch_size * 5 // 2  # tautnet divides these evenly into STEPS_PER_EPOCH batches
    X = rng.normal(size=(row_count, 5))
    y = np.arange(row_count) % 3
    weights = [rng.normal(size=shape) for shape in ((5, 7), (7,), (7, 3), (3,))]
    options = {"lr": LR, "l2": L2, "l1": L1, "batch_size": batch_size, "epochs": EPOCH_COUNT, "shuffle": False}
    model = tn.train(NETWORK, X, y, init=weights, dtype="float64", **options, **case_options)

    tolerance = 2e-7 if case == "cosine" else 1e-10  # optax computes the cosine schedule in float32
    with jax.enable_x64():
        state = optimizer.init(weights)
        for step in range(STEP_COUNT):
            batch_index = step % STEPS_PER_EPOCH
            batch = slice(batch_index * row_count // STEPS_PER_EPOCH, (batch_index + 1) * row_count // STEPS_PER_EPOCH)
            updates, state = optimizer.update(compute_gradients(weights, X[batch], y[batch]), state, weights)
            weights = optax.apply_updates(weights, updates)
        for actual, expected in zip(model.weights, weights, strict=True):
            np.testing.assert_allclose(actual, expected, atol=tolerance)
