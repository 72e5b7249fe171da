"""The one training loop, for any number of jobs. Each job's `TrainingPolicy` chooses its steps and when it stops."""

from collections.abc import Sequence
from typing import Protocol

from tautnet.backends.base import Backend, ChunkResult, CompiledJob, EpochChunk
from tautnet.backends.dataset import RowIndices
from tautnet.optim.update import StepHyperparameters
from tautnet.training.divergence import DIVERGENCE_EPOCHS

MAX_CHUNK_SECONDS = 1 / 30  # about a thousand times what it takes to prepare a chunk
MAX_CHUNK_ROWS = 1 << 18  # bounds the memory for a chunk's row orders


class TrainingPolicy(Protocol):
    @property
    def compiled_job(self) -> CompiledJob: ...

    @property
    def epochs(self) -> range:
        """The epochs to run, unless `on_epochs_end` stops sooner."""

    @property
    def batch_sizes(self) -> RowIndices: ...

    @property
    def needs_every_epoch(self) -> bool:
        """Whether `on_epochs_end` must see the parameters after each single epoch."""

    def prepare_epochs(self, epochs: range) -> tuple[RowIndices, StepHyperparameters]:
        """Return the row orders and hyperparameters of `epochs`, or of only the first few."""

    def on_epochs_end(self, epochs: range, result: ChunkResult) -> bool:
        """Record the result of `epochs`, and return whether the job stops."""


def _get_max_chunk_epochs(policy: TrainingPolicy) -> int:
    if policy.needs_every_epoch or len(policy.epochs) == 1:
        return 1
    epoch_seconds = policy.compiled_job.estimated_step_seconds * len(policy.batch_sizes)
    return max(1, int(min(MAX_CHUNK_SECONDS // epoch_seconds, MAX_CHUNK_ROWS // int(policy.batch_sizes.sum()))))


def run_training_loop(backend: Backend, policies: Sequence[TrainingPolicy], thread_count: int) -> None:
    """In each round, hand the back end the next chunk of epochs of every job that has not stopped."""
    # For each running job: its remaining epochs, and the most that one chunk may have.
    running = [(policy, policy.epochs, _get_max_chunk_epochs(policy)) for policy in policies if policy.epochs]
    is_first_round = True
    while running:
        chunks = []
        for policy, remaining, max_epochs in running:
            # Most jobs that diverge do so at once, so the first chunk is short.
            epoch_count = min(max_epochs, DIVERGENCE_EPOCHS) if is_first_round else max_epochs
            row_orders, hyperparameters = policy.prepare_epochs(remaining[:epoch_count])
            chunks.append(EpochChunk(policy.compiled_job, row_orders, hyperparameters.flatten()))

        still_running = []
        for (policy, remaining, max_epochs), result in zip(running, backend.train(chunks, thread_count), strict=True):
            epoch_count = len(result.step_results)
            has_stopped = policy.on_epochs_end(remaining[:epoch_count], result)
            if not has_stopped and epoch_count < len(remaining):
                still_running.append((policy, remaining[epoch_count:], max_epochs))
        running = still_running
        is_first_round = False
