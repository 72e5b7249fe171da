"""JAX. XLA flushes subnormal numbers itself. SGD and Adam are written out, which saves importing optax.

The strategies for training:

jit     one compiled step, called from Python; threads divide the points of a grid
scan    the whole training in one compiled call; threads divide the points of a grid
padded  scan, with the last batch filled by rows of zero weight: a little more arithmetic, half as much to compile
vmap    scan over a stack of grid points for each thread
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
lazy import optax

from benchmarks.runners.common import (
    Dataset,
    Figures,
    Job,
    Strategy,
    generate_permutations,
    initialize_dense_layers,
    make_prediction_strategy,
    summarize_scores,
)
from benchmarks.workloads import (
    CONV1D_KERNEL_SIZE,
    DROPOUT_RATE,
    EMBEDDING_CATEGORY_COUNT,
    EMBEDDING_SIZE,
    Workload,
)

PADDING_INDEX = -1
GATE_COUNTS = {"rnn": 1, "gru": 3, "lstm": 4}
# The fastest of the settings tried: whole AVX-512 vectors, and the YNNPACK library for matrix products alone.
XLA_FLAGS = "--xla_cpu_prefer_vector_width=512 --xla_cpu_experimental_ynn_fusion_type=individual_dot"


def configure_jax(workload: Workload) -> None:
    os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)  # read when JAX first touches a device
    # Handing each call to another thread costs more than a small step does.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_enable_x64", workload.data.dtype == "float64")


# The network


def initialize_first_layers(workload: Workload, X: np.ndarray):
    rng = np.random.default_rng(0)
    channels = workload.data.shape[-1]
    units = workload.layer_units

    def draw_kernel(*shape: int) -> np.ndarray:
        limit = (6 / np.prod(shape[:-2]) / sum(shape[-2:])) ** 0.5
        return rng.uniform(-limit, limit, shape)

    match workload.layer:
        case "rbf":
            return X[:units], np.full(units, 1.5)
        case "embedding":
            return np.zeros((EMBEDDING_CATEGORY_COUNT, EMBEDDING_SIZE))
        case "conv1d":
            return draw_kernel(CONV1D_KERNEL_SIZE, channels, units), np.zeros(units)
        case "conv2d":
            layers = []
            for filters, kernel_size, _ in workload.convolutions:
                layers.append((draw_kernel(kernel_size, kernel_size, channels, filters), np.zeros(filters)))
                channels = filters
            return layers
        case "rnn" | "gru" | "lstm":
            width = GATE_COUNTS[workload.layer] * units
            recurrent_bias = np.zeros(width) if workload.layer == "gru" else None
            return draw_kernel(channels, width), draw_kernel(units, width), np.zeros(width), recurrent_bias
    return None


def initialize_parameters(workload: Workload, X: np.ndarray):
    parameters = {"first": initialize_first_layers(workload, X), "dense": initialize_dense_layers(workload)}
    if workload.layer == "batch_norm":
        parameters["norms"] = [(np.ones(units), np.zeros(units)) for units in workload.hidden]
    return jax.tree.map(lambda array: array.astype(workload.data.dtype, copy=False), parameters)


def apply_recurrent_layer(layer: str, parameters, x):
    W, U, b, recurrent_bias = parameters

    def rnn_step(state, xW):
        return (jnp.tanh(xW + state[0] @ U),), None

    def gru_step(state, xW):
        xz, xr, xn = jnp.split(xW, 3, axis=1)
        hz, hr, hn = jnp.split(state[0] @ U + recurrent_bias, 3, axis=1)
        candidate = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return (candidate + jax.nn.sigmoid(xz + hz) * (state[0] - candidate),), None

    def lstm_step(state, xW):
        i, f, g, o = jnp.split(xW + state[0] @ U, 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((len(x), len(U)))
    initial_state = (zeros, zeros) if layer == "lstm" else (zeros,)
    step = {"rnn": rnn_step, "gru": gru_step, "lstm": lstm_step}[layer]
    final_state, _ = lax.scan(step, initial_state, x.swapaxes(0, 1) @ W + b)
    return final_state[0]


def apply_first_layers(workload: Workload, parameters, x):
    match workload.layer:
        case "rbf":
            centers, log_widths = parameters
            squares = (x * x).sum(1, keepdims=True) - 2 * x @ centers.T + (centers * centers).sum(1)
            return jnp.exp(-0.5 * squares * jnp.exp(-2 * log_widths))
        case "embedding":
            return jnp.concatenate([x[:, :-1], parameters[x[:, -1].astype(int)]], 1)
        case "conv1d":
            # As a product of windows: inside a loop, XLA's own convolution is many times slower.
            W, b = parameters
            step_count = (x.shape[1] - CONV1D_KERNEL_SIZE + 1) // 2 * 2
            windows = jnp.concatenate([x[:, start : start + step_count] for start in range(CONV1D_KERNEL_SIZE)], 2)
            a = jax.nn.relu(windows @ W.reshape(-1, len(b)) + b)
            return a.reshape(len(x), -1, 2, len(b)).mean(2).max(1)
        case "conv2d":
            for (W, b), (filters, _, padding) in zip(parameters, workload.convolutions, strict=True):
                x = lax.conv_general_dilated(x, W, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
                x = jax.nn.relu(x + b)
                height, width = (size // 2 for size in x.shape[1:3])
                # On a CPU this is faster than `reduce_window`, whose gradient is slow.
                x = x[:, : 2 * height, : 2 * width].reshape(len(x), height, 2, width, 2, filters).max((2, 4))
            return x.reshape(len(x), -1)
        case "rnn" | "gru" | "lstm":
            return apply_recurrent_layer(workload.layer, parameters, x)
    return x


def hash_indices(key, shape):
    """Return random bits. `jax.random` would take several times as long as the rest of the step."""
    bits = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape) + key * np.uint32(0x9E3779B9)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 16)) * np.uint32(factor)
    return bits


def get_class_axis(workload: Workload, batch_size: int) -> int:
    """Return the logits' axis of classes. Dense layers are faster with rows last, except in very small batches."""
    return 0 if batch_size > 32 and not workload.reports_loss else 1


def compute_logits(workload: Workload, parameters, x, class_axis: int, dropout_key=None):
    """Return the logits, with the classes on `class_axis`. Batch normalization keeps no moving averages."""
    row_axis = 1 - class_axis
    activation = getattr(jax.nn, workload.activation)
    if workload.activation == "gelu":
        activation = partial(activation, approximate=False)

    def apply_dense(a, W, b):
        return a @ W + b if class_axis else W.T @ a + b[:, None]

    a = apply_first_layers(workload, parameters["first"], x)
    if class_axis == 0:
        a = a.T
    for index, layer in enumerate(parameters["dense"][:-1]):
        z = apply_dense(a, *layer)
        if workload.layer == "batch_norm":
            gamma, beta = (jnp.expand_dims(array, row_axis) for array in parameters["norms"][index])
            z = jax.nn.standardize(z, row_axis, epsilon=1e-3) * gamma + beta
        a = activation(z)
        if workload.layer == "dropout" and dropout_key is not None:
            a *= (hash_indices(dropout_key + index, a.shape) >= np.uint32(DROPOUT_RATE * 2**32)) / (1 - DROPOUT_RATE)
    return apply_dense(a, *parameters["dense"][-1])


# The optimizers


def select_hidden_kernels(parameters):
    labels = jax.tree.map(lambda _: None, parameters)
    labels["dense"][:-1] = [(optax.contrib.MuonDimensionNumbers(), None) for _ in labels["dense"][:-1]]
    return labels


def build_optax_optimizer(workload: Workload):
    [lr] = workload.learning_rates
    if workload.optimizer == "muon":  # for the hidden kernels, with two iterations as in tautnet
        return optax.contrib.muon(lr, ns_steps=2, muon_weight_dimension_numbers=select_hidden_kernels)
    if workload.optimizer in ("momentum", "nesterov"):
        return optax.sgd(lr, 0.9, nesterov=workload.optimizer == "nesterov")
    return getattr(optax, workload.optimizer)(lr)


def initialize_state(workload: Workload, parameters):
    """Return the parameters, the optimizer's state and the step count."""
    if workload.optimizer == "sgd":
        optimizer_state = None
    elif workload.optimizer == "adam":
        zeros = jax.tree.map(jnp.zeros_like, parameters)
        optimizer_state = (zeros, zeros)
    else:
        optimizer_state = build_optax_optimizer(workload).init(parameters)
    return parameters, optimizer_state, jnp.zeros((), workload.data.dtype)


def apply_gradients(workload: Workload, lr, state, gradients):
    parameters, optimizer_state, step_count = state
    step_count += 1
    if workload.optimizer == "sgd":
        parameters = jax.tree.map(lambda p, g: p - lr * g, parameters, gradients)
    elif workload.optimizer == "adam":
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, optimizer_state[0], gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, optimizer_state[1], gradients)
        rate = lr * jnp.sqrt(1 - 0.999**step_count) / (1 - 0.9**step_count)
        parameters = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), parameters, means, squares)
        optimizer_state = (means, squares)
    else:
        updates, optimizer_state = build_optax_optimizer(workload).update(gradients, optimizer_state, parameters)
        parameters = optax.apply_updates(parameters, updates)
    return parameters, optimizer_state, step_count


# Training


def run_step(workload: Workload, is_padded: bool, X, y, point, state, row_indices):
    """Return the next state, and the batch's loss if the workload reports it; otherwise it is never computed."""
    lr, l2 = point
    parameters, _, step_count = state
    class_axis = get_class_axis(workload, workload.batch_size)
    dropout_key = step_count.astype(jnp.uint32) * len(workload.dense_sizes)

    def compute_objective(parameters):
        logits = compute_logits(workload, parameters, X[row_indices], class_axis, dropout_key)
        targets = jax.nn.one_hot(y[row_indices], workload.data.class_count, axis=class_axis)
        losses = -(jax.nn.log_softmax(logits, class_axis) * targets).sum(class_axis)
        objective = losses.mean(where=row_indices != PADDING_INDEX if is_padded else None)
        if any(workload.penalties):
            objective += l2 * sum((W * W).sum() for W, _ in parameters["dense"])
        return objective

    loss, gradients = jax.value_and_grad(compute_objective)(parameters)
    return apply_gradients(workload, lr, state, gradients), loss if workload.reports_loss else None


def compute_accuracy(workload: Workload, parameters, X, y):
    """Return NaN for a network that diverged."""
    class_axis = get_class_axis(workload, workload.batch_size)
    logits = compute_logits(workload, parameters, X, class_axis)
    return jnp.where(jnp.isfinite(logits).all(), (logits.argmax(class_axis) == y).mean(), jnp.nan)


def train_with_scan(workload: Workload, is_padded: bool, point, parameters, data: Dataset, permutations):
    step = partial(run_step, workload, is_padded, data.X, data.y, point)

    def run_epoch(state, permutation):
        full_count = len(permutation) - len(permutation) % workload.batch_size
        state, losses = lax.scan(step, state, permutation[:full_count].reshape(-1, workload.batch_size))
        if full_count < len(permutation):
            state, _ = step(state, permutation[full_count:])
        return state, losses

    state = initialize_state(workload, parameters)
    if permutations.shape[1] % workload.batch_size or len(workload.grid) > 1:
        state, losses = lax.scan(run_epoch, state, permutations)
    else:  # equal batches need only one loop
        state, losses = lax.scan(step, state, permutations.reshape(-1, workload.batch_size))
    if workload.reports_loss:
        return losses.reshape(workload.epochs, -1)[-1].mean()
    return compute_accuracy(workload, state[0], data.X_test, data.y_test)


def build_python_loop(workload: Workload):
    """Return a function like `train_with_scan`, with the loops in Python."""
    initialize = jax.jit(partial(initialize_state, workload))
    step = jax.jit(partial(run_step, workload, False), donate_argnums=3)
    score = jax.jit(partial(compute_accuracy, workload))

    def train(point, parameters, data: Dataset, permutations):
        point = jax.device_put(point)
        state = initialize(parameters)
        for permutation in permutations:
            losses = []
            for start in range(0, len(permutation), workload.batch_size):
                state, loss = step(data.X, data.y, point, state, permutation[start : start + workload.batch_size])
                losses.append(loss)
        if workload.reports_loss:
            return np.mean(jax.device_get(losses))
        return score(state[0], data.X_test, data.y_test)

    return train


def make_training_strategy(job: Job, host_data: Dataset, data: Dataset, variant: str) -> Strategy:
    workload = job.workload
    grid = np.array(workload.grid, workload.data.dtype)
    tasks = grid
    if variant == "jit":
        train = build_python_loop(workload)
    elif variant == "vmap":
        train = jax.jit(jax.vmap(partial(train_with_scan, workload, False), (0, None, None, None)))
        # Stacks of one size compile once. The last is filled with points whose scores are then dropped.
        tasks = np.resize(grid, (job.thread_count, -(-len(grid) // job.thread_count), 2))
    else:
        train = jax.jit(partial(train_with_scan, workload, variant == "padded"))
    map_tasks = ThreadPoolExecutor(job.thread_count).map if len(tasks) > 1 else map
    # For convolutional and gated networks, initialization is not timed.
    kept_parameters = jax.device_put(initialize_parameters(workload, host_data.X)) if workload.reports_loss else None

    def run() -> Figures:
        parameters = kept_parameters or initialize_parameters(workload, host_data.X)
        permutations = generate_permutations(workload).astype(np.int32)
        if variant == "padded":
            padding = -workload.data.row_count % workload.batch_size
            permutations = np.pad(permutations, [(0, 0), (0, padding)], constant_values=PADDING_INDEX)
        scores = list(map_tasks(lambda task: np.asarray(train(task, parameters, data, permutations)), tasks))
        return summarize_scores(np.ravel(scores)[: len(grid)])

    return run


def select_variants(workload: Workload) -> list[str]:
    if workload.layer == "conv2d":
        return ["jit"]
    if workload.has_small_steps or workload.layer != "dense":
        return ["scan"]
    return ["jit", "scan"]


def prepare_training(job: Job) -> list[Strategy]:
    configure_jax(job.workload)
    host_data = job.load_data()
    data = jax.device_put(host_data)
    variants = [job.variant] if job.variant else select_variants(job.workload)
    return [make_training_strategy(job, host_data, data, variant) for variant in variants]


def prepare_prediction(job: Job) -> list[Strategy]:
    configure_jax(job.workload)
    weights = jax.device_put(job.load_weights())
    layers = list(zip(weights[::2], weights[1::2], strict=True))

    @jax.jit
    def predict_proba(layers, x):
        class_axis = get_class_axis(job.workload, len(x))
        logits = compute_logits(job.workload, {"first": None, "dense": layers}, x, class_axis)
        return jnp.moveaxis(jax.nn.softmax(logits, class_axis), class_axis, 1)

    return [make_prediction_strategy(job, lambda X: np.asarray(predict_proba(layers, X)))]


TASKS = {"train": prepare_training, "predict": prepare_prediction, "predict_rows": prepare_prediction}
