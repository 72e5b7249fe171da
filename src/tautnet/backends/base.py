"""The back-end boundary. A back end receives graphs and plain arrays, and knows no layer, loss or optimizer.

Nothing outside a back end knows a vector width, a stride, an address or a cycle count.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.ir.graph import Graph, Signature

GOLDEN_RATIO_CONJUGATE = 0.6180339887498949  # its multiples are spread evenly over [0, 1), so they make good seeds


class ParameterBuffer(Protocol):
    """Device memory for one or more slots, each with an array for every parameter. It pickles as plain arrays.

    A network's parameters take one slot, and an optimizer's state takes one for each of its moments.
    """

    def read(self, slot: int = 0, out: Mapping[str, NDArray[Any]] | None = None) -> dict[str, NDArray[Any]]:
        """Return contiguous copies by path. With `out`, fill and return just the arrays that it holds."""

    def write(self, arrays: Mapping[str, ArrayLike], slot: int = 0) -> None:
        """Overwrite the parameters that `arrays` names. Raise ValueError for a wrong shape."""

    def copy_from(self, other: Self) -> None:
        """Overwrite all slots from a buffer of the same signature, without leaving the device."""

    def is_finite(self) -> bool: ...


class StepGraphs(Protocol):
    """One training step, whole and in two halves. Each graph is traced when it is first asked for."""

    def __hash__(self) -> int: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def hyperparameter_names(self) -> tuple[str, ...]:
        """The same for all three graphs."""

    @property
    def optimizer_slot_count(self) -> int: ...

    @property
    def needs_whole_batch(self) -> bool:
        """Whether rows affect each other, so that a batch cannot be split into blocks."""

    @property
    def step(self) -> Graph:
        """From a batch to its loss and the updated parameters and optimizer state."""

    @property
    def gradient(self) -> Graph:
        """From a block of a batch to its loss, with an `Output` for each gradient. Both add up over the blocks."""

    @property
    def update(self) -> Graph:
        """From the summed gradients, which are bound storage, to the updated parameters and optimizer state."""


class LossQuery(NamedTuple):
    """The weighted mean loss of some rows."""

    graph: Graph
    dataset: Dataset
    row_indices: RowIndices


class JobSpec(NamedTuple):
    """One network's training: what stays the same from epoch to epoch. The buffers are updated in place."""

    graphs: StepGraphs
    parameters: ParameterBuffer
    optimizer_state: ParameterBuffer
    dataset: Dataset
    batch_ends: NDArray[np.int64]  # the position after each batch, in an epoch's order of rows
    validation: LossQuery | None = None  # evaluated at the end of each chunk


class CompiledJob(Protocol):
    """A job that is ready to run on the back end that compiled it."""

    @property
    def estimated_step_seconds(self) -> float:
        """A rough estimate from a cost model, never from a clock, so that it can steer repeatable decisions."""


class EpochChunk(NamedTuple):
    """The next few epochs of a job."""

    job: CompiledJob
    row_orders: RowIndices  # (epochs, rows)
    hyperparameters: Sequence[ArrayLike]  # in the graphs' order; each broadcasts to (epochs, steps)


class ChunkResult(NamedTuple):
    # (epochs, steps, 2): the loss and the penalty before each step. A loss that is not finite stops this job alone,
    # and its results from that step on are NaN.
    step_results: NDArray[Any]
    validation_loss: float | None


class Backend(Protocol):
    """A device. Any number of threads may call it at once, and no result depends on `thread_count`.

    Long calls return to Python often enough for Ctrl-C, and obey the cancellation and deadline of `common.threads`.
    """

    @property
    def device(self) -> str:
        """The name that `get_backend` takes."""

    @property
    def max_concurrent_jobs(self) -> int:
        """How many chunks one call of `train` runs at once. A search hands it that many trials at a time."""

    def allocate(self, signature: Signature, slot_count: int = 1) -> ParameterBuffer:
        """Return a buffer of zeros. Raise InputError if it does not fit, or if the device lacks the dtype."""

    def compile_job(self, spec: JobSpec) -> CompiledJob: ...

    def train(self, chunks: Sequence[EpochChunk], thread_count: int) -> list[ChunkResult]:
        """Run chunks of different jobs, which may differ in network, data and length. Results keep their order."""

    def predict(
        self,
        graph: Graph,
        parameters: ParameterBuffer,
        dataset: Dataset,
        row_indices: RowIndices | None,
        thread_count: int | None,
    ) -> NDArray[Any]:
        """Return the graph's prediction for `row_indices`, or for all rows. `thread_count=None` uses every core.

        If dense features without padding hold a value that is not finite, every output is NaN.
        """

    def compute_loss(self, query: LossQuery, parameters: ParameterBuffer, thread_count: int) -> float: ...

    def estimate_row_seconds(self, graph: Graph, dataset: Dataset) -> float:
        """Return the cost model's estimate for predicting one row among many."""

    def generate_permutations(self, row_indices: RowIndices, seed: int, epochs: range) -> RowIndices:
        """Return (epochs, rows). An order depends only on `seed` and its epoch, and is the same on every device."""
