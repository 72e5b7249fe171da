"""Eager PyTorch with subnormal numbers flushed.

The optimizers are the functional ones, fused where they can be: the classes import the compiler and add hooks to each
step. Small steps are also tried on one core, and images in both memory formats. A grid is one stack of networks for
each thread, trained with batched products.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim._muon import muon
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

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

ACTIVATIONS = {"identity": lambda z: z, "relu": torch.relu_, "sigmoid": torch.sigmoid_, "tanh": torch.tanh_}
PREDICTION_CHUNK_ROWS = 16_384  # so that the activations stay in cache


def build_optimizer(
    name: str, parameters: list[Tensor], lr: float, l2: float = 0.0
) -> Callable[[list[Tensor]], object]:
    """Return a function that takes one step, given the gradients of `parameters`."""
    first = [torch.zeros_like(parameter) for parameter in parameters]
    second = [torch.zeros_like(parameter) for parameter in parameters]
    steps = [torch.zeros(()) for _ in parameters]
    options = {"lr": lr, "weight_decay": 2 * l2, "maximize": False}
    match name:
        case "sgd":
            options |= {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "fused": True}
            return lambda gradients: sgd(parameters, gradients, [None] * len(first), **options)
        case "momentum" | "nesterov":
            options |= {"momentum": 0.9, "dampening": 0.0, "nesterov": name == "nesterov", "fused": True}
            return lambda gradients: sgd(parameters, gradients, first, **options)
        case "adagrad":
            options |= {"lr_decay": 0.0, "eps": 1e-8, "fused": True}
            return lambda gradients: adagrad(parameters, gradients, first, steps, **options)
        case "rmsprop":
            options |= {"alpha": 0.9, "eps": 1e-8, "momentum": 0.0, "centered": False, "foreach": True}
            return lambda gradients: rmsprop(parameters, gradients, first, [], [], steps, **options)
        case "muon":  # with two iterations, as in tautnet
            del options["maximize"]
            options |= {"momentum": 0.9, "nesterov": True, "ns_steps": 2, "eps": 1e-7}
            options |= {"ns_coefficients": (3.4445, -4.775, 2.0315), "adjust_lr_fn": None, "has_complex": False}
            return lambda gradients: muon(parameters, gradients, first, **options)
        case "adamw":
            options |= {"weight_decay": 0.01, "decoupled_weight_decay": True}
    options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}
    return lambda gradients: adam(parameters, gradients, first, second, [], steps, **options)


def build_first_layers(workload: Workload, X: Tensor, memory_format: torch.memory_format):
    """Return the parameters and the function of what precedes the dense layers."""
    channels = workload.data.shape[-1]
    units = workload.layer_units
    match workload.layer:
        case "rbf":
            centers = nn.Parameter(X[:units].clone())
            log_widths = nn.Parameter(torch.full((units,), 1.5))
            return [centers, log_widths], lambda x: (-0.5 * (torch.cdist(x, centers) / log_widths.exp()) ** 2).exp()
        case "embedding":
            table = nn.Parameter(torch.zeros(EMBEDDING_CATEGORY_COUNT, EMBEDDING_SIZE))
            return [table], lambda x: torch.cat([x[:, :-1], functional.embedding(x[:, -1].long(), table)], 1)
        case "conv1d":
            layer = nn.Conv1d(channels, units, CONV1D_KERNEL_SIZE)
            return list(layer.parameters()), lambda x: functional.avg_pool1d(layer(x.mT).relu_(), 2).amax(2)
        case "conv2d":
            layers = []
            for filters, kernel_size, padding in workload.convolutions:
                layers.append(nn.Conv2d(channels, filters, kernel_size, padding=padding))
                layers += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
                channels = filters
            module = nn.Sequential(*layers, nn.Flatten()).to(memory_format=memory_format)
            return list(module.parameters()), module
        case "rnn" | "gru":
            layer = getattr(nn, workload.layer.upper())(channels, units, batch_first=True)
            return list(layer.parameters()), lambda x: layer(x)[1][0]
        case "lstm":
            layer = nn.LSTM(channels, units, batch_first=True)
            return list(layer.parameters()), lambda x: layer(x)[0][:, -1]
    return [], lambda x: x


def iterate_batches(workload: Workload, data: Dataset) -> Iterator[tuple[Tensor, Tensor]]:
    for permutation in torch.from_numpy(generate_permutations(workload)):
        if workload.reports_loss:  # large rows, which a gather for each batch keeps in cache
            for row_indices in permutation.split(workload.batch_size):
                yield data.X[row_indices], data.y[row_indices]
        else:
            X_batches = data.X[permutation].split(workload.batch_size)
            yield from zip(X_batches, data.y[permutation].split(workload.batch_size), strict=True)


def compute_accuracy(logits: Tensor, y: Tensor) -> float:
    """Return the accuracy of `logits` (rows, classes), or NaN for a network that diverged."""
    return float((logits.argmax(1) == y).numpy().mean()) if logits.isfinite().all() else np.nan


def train_network(workload: Workload, data: Dataset, memory_format: torch.memory_format) -> Figures:
    torch.manual_seed(0)
    [(lr, l2)] = workload.grid
    activation = ACTIVATIONS.get(workload.activation) or getattr(functional, workload.activation)
    other_parameters, apply_first_layers = build_first_layers(workload, data.X, memory_format)
    layers = [[torch.tensor(array, requires_grad=True) for array in pair] for pair in initialize_dense_layers(workload)]
    norms = [nn.BatchNorm1d(units) for units in workload.hidden] if workload.layer == "batch_norm" else []
    has_dropout = workload.layer == "dropout"
    for norm in norms:
        other_parameters += norm.parameters()
    parameters = [W for W, _ in layers] + [b for _, b in layers] + other_parameters

    # The leading kernels form a group of their own where they need another rule or a penalty.
    if workload.optimizer == "muon":
        split = len(layers) - 1
        groups = [(slice(split), "muon", 0.0), (slice(split, None), "adam", 0.0)]
    elif l2:
        split = len(layers)
        groups = [(slice(split), workload.optimizer, l2), (slice(split, None), workload.optimizer, 0.0)]
    else:
        groups = [(slice(None), workload.optimizer, 0.0)]
    optimizers = [(span, build_optimizer(name, parameters[span], lr, penalty)) for span, name, penalty in groups]

    def compute_logits(x: Tensor, training: bool) -> Tensor:
        a = apply_first_layers(x)
        for index, (W, b) in enumerate(layers[:-1]):
            z = torch.addmm(b, a, W)
            a = activation(norms[index](z) if norms else z)
            if has_dropout:
                a = functional.dropout(a, DROPOUT_RATE, training)
        W, b = layers[-1]
        return torch.addmm(b, a, W)

    reports_loss = workload.reports_loss
    losses = []
    for x, y in iterate_batches(workload, data):
        loss = functional.cross_entropy(compute_logits(x, training=True), y)
        gradients = list(torch.autograd.grad(loss, parameters))
        if reports_loss:
            losses.append(loss.detach())
            # A fused optimizer needs each gradient in its parameter's memory format.
            gradients = [g.contiguous(memory_format=memory_format) if g.ndim == 4 else g for g in gradients]
        with torch.no_grad():
            for span, step in optimizers:
                step(gradients[span])
    if reports_loss:
        return {"score": float(torch.stack(losses).view(workload.epochs, -1)[-1].mean())}
    for norm in norms:
        norm.eval()
    with torch.no_grad():
        return summarize_scores([compute_accuracy(compute_logits(data.X_test, training=False), data.y_test)])


def train_stack(workload: Workload, data: Dataset, points: list[tuple[float, float]]) -> list[float]:
    """Train all `points` at once with SGD. Activations are (points, units, rows), so softmax runs along vectors."""
    torch.set_flush_denormal(True)  # it holds for the calling thread only
    activation = ACTIVATIONS[workload.activation]
    lr, l2 = torch.tensor(points).T[:, :, None, None]
    decay = 1 - 2 * lr * l2
    layers = [
        [torch.tensor(array).repeat(len(points), 1, 1).requires_grad_() for array in (W.T, b[:, None])]
        for W, b in initialize_dense_layers(workload)
    ]
    parameters = [parameter for layer in layers for parameter in layer]

    def compute_logits(x: Tensor) -> Tensor:
        # The networks share their rows, so the first layer is one large product.
        W, b = layers[0]
        z = torch.addmm(b.flatten(0, 1), W.flatten(0, 1), x.T)
        for W, b in layers[1:]:
            z = torch.baddbmm(b, W, activation(z).view(len(points), -1, len(x)))
        return z

    for x, y in iterate_batches(workload, data):
        loss = functional.cross_entropy(compute_logits(x), y.expand(len(points), -1), reduction="sum")
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            for W, _ in layers:
                W.mul_(decay)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.addcmul_(gradient, lr, value=-1 / len(x))
    with torch.no_grad():
        return [compute_accuracy(logits.T, data.y_test) for logits in compute_logits(data.X_test)]


def vary_thread_count(job: Job, strategy: Strategy) -> list[Strategy]:
    """Return `strategy` on all of the job's cores, preceded for small steps by the same on one core."""

    def run_with_threads(thread_count: int) -> Figures:
        torch.set_num_threads(thread_count)
        return strategy()

    try_one_core = job.workload.has_small_steps and not job.workload.reports_loss
    thread_counts = {1, job.thread_count} if try_one_core else {job.thread_count}
    return [partial(run_with_threads, thread_count) for thread_count in sorted(thread_counts)]


def prepare_training(job: Job) -> list[Strategy]:
    torch.set_flush_denormal(True)
    workload = job.workload
    data = Dataset(*map(torch.from_numpy, job.load_data()))
    grid = workload.grid
    if len(grid) > 1:
        torch.set_num_threads(1)
        pool = ThreadPoolExecutor(job.thread_count)
        stacks = [grid[start :: job.thread_count] for start in range(min(job.thread_count, len(grid)))]
        return [lambda: summarize_scores(np.concatenate(list(pool.map(partial(train_stack, workload, data), stacks))))]
    if workload.layer != "conv2d":
        return vary_thread_count(job, partial(train_network, workload, data, torch.contiguous_format))
    strategies = []
    for memory_format in (torch.channels_last, torch.contiguous_format):
        images = data._replace(X=data.X.permute(0, 3, 1, 2).clone(memory_format=memory_format))
        strategies += vary_thread_count(job, partial(train_network, workload, images, memory_format))
    return strategies


def prepare_prediction(job: Job) -> list[Strategy]:
    torch.set_flush_denormal(True)
    weights = [torch.tensor(array) for array in job.load_weights()]
    layers = list(zip(weights[::2], weights[1::2], strict=True))

    def predict_chunk(a: Tensor) -> Tensor:
        for W, b in layers[:-1]:
            a = torch.addmm(b, a, W).relu_()
        W, b = layers[-1]
        if len(a) == 1:
            return torch.addmm(b, a, W).softmax(1)
        # With many rows, softmax is faster when they are the last axis.
        return torch.addmm(b[:, None], W.T, a.T).softmax(0).T

    def predict_proba(X: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(X)
        if len(X) <= PREDICTION_CHUNK_ROWS:
            return predict_chunk(x).numpy()
        return torch.cat([predict_chunk(chunk) for chunk in x.split(PREDICTION_CHUNK_ROWS)]).numpy()

    return vary_thread_count(job, make_prediction_strategy(job, predict_proba))


TASKS = {"train": prepare_training, "predict": prepare_prediction, "predict_rows": prepare_prediction}
