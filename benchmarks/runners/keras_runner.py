"""Keras, on the back end that the job's variant names. Building and compiling are timed."""

import os
import time
from importlib.metadata import version

from benchmarks.runners.common import Figures, Job, Strategy


def prepare_training(job: Job) -> list[Strategy]:
    """Return a strategy that trains some points of the grid and scales the time up, as each takes the same work."""
    os.environ["KERAS_BACKEND"] = job.variant
    os.environ["KERAS_HOME"] = str(job.work_directory)
    import keras  # which reads those variables

    workload = job.workload
    options = workload.options
    data = job.load_data()
    # The points that learn come first, so that a short run also shows that Keras reaches the same accuracy.
    grid = sorted(workload.grid, key=lambda point: (point[0] != 1, point[1]))

    def train_network(lr: float, l2: float, epochs: int) -> float:
        penalty = keras.regularizers.L2(l2)
        model = keras.Sequential([keras.Input(workload.data.shape)])
        for units in workload.hidden:
            model.add(keras.layers.Dense(units, workload.activation, kernel_regularizer=penalty))
        model.add(keras.layers.Dense(workload.data.class_count, kernel_regularizer=penalty))
        model.compile(
            keras.optimizers.SGD(lr),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            steps_per_execution=options["steps_per_execution"],
            jit_compile=options["jit_compile"],
        )
        model.fit(data.X, data.y, workload.batch_size, epochs, verbose=0)
        return float((keras.ops.convert_to_numpy(model(data.X_test)).argmax(axis=1) == data.y_test).mean())

    def train() -> Figures:
        start = time.perf_counter()
        scores = [train_network(lr, l2, workload.epochs) for lr, l2 in grid[: options["timed"]]]
        return {
            "seconds": (time.perf_counter() - start) * len(grid) / len(scores),
            "score": max(scores),
            "timed_count": len(scores),
            "epoch_count": len(grid) * workload.epochs,
            "backend": f"{job.variant} {version(job.variant)}",
        }

    keras.utils.set_random_seed(0)
    train_network(*grid[0], epochs=1)  # what only the first network pays must not be scaled up
    return [train]


TASKS = {"train": prepare_training}
