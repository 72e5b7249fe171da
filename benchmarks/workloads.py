"""The library-neutral description of a workload. Timed processes import this module, some under Python 3.14."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Any, NamedTuple

DROPOUT_RATE = 0.3
CONV1D_KERNEL_SIZE = 5
EMBEDDING_CATEGORY_COUNT = 3_000
EMBEDDING_SIZE = 8
ALL_CORES = 0

# The times that a workload can report. "first" means an empty kernel cache; the others have a filled one.
PROCESS_METRICS = ("first", "fresh")  # from starting Python to the first result
CALL_METRICS = ("first_call", "call")  # the first call in a process, without imports and loading
TIME_METRICS = (*PROCESS_METRICS, *CALL_METRICS, "warm")  # warm: the fastest later call
EMPTY_CACHE_METRICS = ("first", "first_call")


@dataclass(frozen=True)
class DataSpec:
    """A dataset. `source` is a key of `datasets.GENERATORS` or of `EXTERNAL_SOURCES`."""

    source: str = "patterns"
    row_count: int = 9_600
    shape: tuple[int, ...] = (37,)
    class_count: int = 5  # 0 for regression
    dtype: str = "float32"
    test_row_count: int = 200
    informative_count: int = 10  # of the columns of "classification"
    name: str = ""  # the dataset within an external source, the dialect of "mixed_csv", or a kind of random table


# Sources that the user supplies, each with the command-line option of the same name.
EXTERNAL_SOURCES = ("tables", "aeon", "fashion")


class Convolution(NamedTuple):
    """A 2-D convolution with ReLU, followed by 2×2 max pooling."""

    filters: int
    kernel_size: int
    padding: str = "valid"


@dataclass(frozen=True)
class Workload:
    """One benchmark row: a task, its data and network, and how it is measured."""

    task: str = "train"  # a key of each runner's TASKS
    data: DataSpec = DataSpec()
    use_estimator: bool = False  # call tautnet through MLPClassifier

    layer: str = "dense"  # what precedes or accompanies the dense layers
    layer_units: int = 40
    convolutions: tuple[Convolution, ...] = ()
    hidden: tuple[int, ...] = (90, 45)
    activation: str = "relu"

    optimizer: str = "adam"
    batch_size: int = 96
    epochs: int = 4
    learning_rates: tuple[float, ...] = (1e-3,)
    penalties: tuple[float, ...] = (0.0,)  # λ in: objective = mean loss + λ Σ w²
    options: Mapping[str, Any] = field(default_factory=dict)  # specific to the task

    peers: tuple[str, ...] = ()  # "library", or "library:variant" for one strategy in a process of its own
    core_counts: tuple[int, ...] = (ALL_CORES,)
    metrics: tuple[str, ...] = ("first", "fresh", "warm")
    process_count: int = 1  # the maximum number of processes behind a time that is not warm
    warm_seconds: float = 0.4
    unit_count: int = 1  # the warm time is reported per unit: per epoch, or per one-row call
    prime_cache: bool = True  # False where the run is so long that compiling is negligible

    @property
    def is_command(self) -> bool:
        return self.task.startswith("command_")

    @property
    def grid(self) -> list[tuple[float, float]]:
        """Every pair of learning rate and penalty."""
        return list(product(self.learning_rates, self.penalties))

    @property
    def reports_loss(self) -> bool:
        """Whether the score is the last epoch's mean training loss instead of the test accuracy."""
        return self.layer in ("conv2d", "lstm", "gru")

    @property
    def dense_sizes(self) -> tuple[int, ...]:
        """The input width of the first dense layer, then each dense layer's output width."""
        return self._count_features(), *self.hidden, self.data.class_count

    def _count_features(self) -> int:
        if self.layer in ("rbf", "conv1d", "rnn", "lstm", "gru"):
            return self.layer_units
        if self.layer == "embedding":
            return self.data.shape[0] - 1 + EMBEDDING_SIZE
        if self.layer != "conv2d":
            return self.data.shape[0]
        height, width, _ = self.data.shape
        for convolution in self.convolutions:
            border = 0 if convolution.padding == "same" else convolution.kernel_size - 1
            height = (height - border) // 2
            width = (width - border) // 2
        return height * width * self.convolutions[-1].filters

    @property
    def has_small_steps(self) -> bool:
        """Whether a step is so short that a peer may be faster on one core, or with its loop compiled."""
        row_count = {"train": self.batch_size, "predict": self.data.row_count, "predict_rows": 16}[self.task]
        return row_count * sum(inputs * outputs for inputs, outputs in pairwise(self.dense_sizes)) < 10_000_000

    def count_training_gflop(self, epoch_count: int) -> float:
        """Return the GFLOP of the matrix products: three for each layer, but the inputs need no gradient."""
        weight_counts = [inputs * outputs for inputs, outputs in pairwise(self.dense_sizes)]
        return 2 * (3 * sum(weight_counts) - weight_counts[0]) * self.data.row_count * epoch_count / 1e9

    def with_data(self, **changes: Any) -> Workload:
        """Return a copy whose `data` has the given fields replaced."""
        return replace(self, data=replace(self.data, **changes))

    def shrink(self) -> Workload:
        """Return a tiny version that takes the same code paths, to check that the runners work."""
        shrunk = self.with_data(
            row_count=min(self.data.row_count, 200),
            shape=tuple(min(size, 64) for size in self.data.shape),
            class_count=min(self.data.class_count, 10),
        )
        return replace(
            shrunk,
            hidden=tuple(min(units, 32) for units in self.hidden),
            batch_size=min(self.batch_size, 48),
            epochs=20,  # enough for the score to show that a runner learns
            learning_rates=self.learning_rates[-3:][:2],
            penalties=self.penalties[:2],
            options={name: value[:2] if name == "seeds" else value for name, value in self.options.items()},
            core_counts=self.core_counts[-1:],
            process_count=1,
            warm_seconds=0,
            prime_cache=False,
        )
