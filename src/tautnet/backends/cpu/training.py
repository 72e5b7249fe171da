"""A training job as a table of tasks for the native runner."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.base import GOLDEN_RATIO_CONJUGATE, ChunkResult, JobSpec
from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.allocation import get_address
from tautnet.backends.cpu.blocking import choose_blocking
from tautnet.backends.cpu.execute import TaskList
from tautnet.backends.cpu.inference import compute_mean_loss
from tautnet.backends.cpu.inputs import get_labeled_addresses
from tautnet.backends.cpu.lowering.programs import (
    BlockSpec,
    build_accumulate_program,
    build_train_step,
    build_update_program,
)
from tautnet.backends.cpu.parameters import CpuParameterBuffer
from tautnet.backends.cpu.runner import TASK_WORDS, TaskField
from tautnet.backends.dataset import RowIndices
from tautnet.ir.graph import SEED

NOMINAL_CYCLES_PER_SECOND = 3e9  # converts the cost model's cycles, and is never measured


class CpuJob:
    """Implements `CompiledJob`.

    A batch that fits in one block is one task. A larger one is a task that accumulates each block's gradient, followed
    by one that updates the parameters, so the arena does not grow with the batch.
    """

    def __init__(self, spec: JobSpec) -> None:
        graphs = spec.graphs
        self._spec = spec
        self._parameters = cast(CpuParameterBuffer, spec.parameters)
        self._optimizer_state = cast(CpuParameterBuffer, spec.optimizer_state)
        self._validate_optimizer_state()
        self._batch_ends = np.asarray(spec.batch_ends, np.int64)
        batch_sizes = self._batch_ends.copy()
        batch_sizes[1:] -= self._batch_ends[:-1]
        if batch_sizes.min() < 1:
            raise ValueError(f"every batch needs a row, but batch_ends is {spec.batch_ends}")

        self._addresses = get_labeled_addresses(spec.dataset, graphs.signature)
        self._addresses[ContextField.PARAMETERS] = self._parameters.address
        self._addresses[ContextField.OPTIMIZER_STATE] = self._optimizer_state.address

        block_rows, max_microbatches = choose_blocking(graphs.signature, self._parameters.layout)
        max_rows = int(batch_sizes.max())
        parallel_rows = max_microbatches * block_rows
        self._accumulates = not graphs.needs_whole_batch and max_rows > parallel_rows * 9 // 8
        if self._accumulates:
            max_rows = parallel_rows
        microbatch_count = 1 if graphs.needs_whole_batch or max_microbatches == 1 else -(-max_rows // block_rows)
        dataset = spec.dataset
        block = BlockSpec(
            self._parameters.layout, max_rows, dataset.input_format, microbatch_count, dataset.input_names
        )

        if self._accumulates:
            self._programs = [build_accumulate_program(graphs, block), build_update_program(graphs, block)]
            self._addresses[ContextField.GRADIENT_SUMS] = self._optimizer_state.gradient_sums.address
            self._plan_accumulation(batch_sizes, max_rows)
        else:
            self._programs = [build_train_step(graphs, block)]
            self._tasks = np.empty((len(batch_sizes), TASK_WORDS), np.int64)
            self._tasks[:, TaskField.PROGRAM] = self._programs[0].address
            self._tasks[:, TaskField.FIRST_ROW] = self._batch_ends - batch_sizes
            self._tasks[:, TaskField.ROW_COUNT] = batch_sizes

    def _validate_optimizer_state(self) -> None:
        state = self._optimizer_state
        slot_count = self._spec.graphs.optimizer_slot_count
        if state.slot_count != slot_count or not state.layout.is_equivalent(self._parameters.layout):
            raise ValueError(f"the optimizer state needs {slot_count} slots of the parameters' shapes and dtype")

    def _plan_accumulation(self, batch_sizes: NDArray[np.int64], block_rows: int) -> None:
        accumulate, update = self._programs
        task_counts = -(-batch_sizes // block_rows) + 1
        self._first_task_of_step = np.cumsum(task_counts) - task_counts
        self._step_of_task = np.repeat(np.arange(len(batch_sizes)), task_counts)
        block_indices = np.arange(task_counts.sum()) - self._first_task_of_step[self._step_of_task]
        ends = self._batch_ends[self._step_of_task]
        starts = ends - batch_sizes[self._step_of_task] + block_indices * block_rows
        addresses = np.where(starts < ends, accumulate.address, update.address)
        self._tasks = np.stack([addresses, starts, np.clip(ends - starts, 0, block_rows)], axis=1)

    @property
    def estimated_step_seconds(self) -> float:
        tasks_per_step = len(self._tasks) / len(self._batch_ends)
        return tasks_per_step * self._programs[0].cycles / NOMINAL_CYCLES_PER_SECOND

    def run(self, row_orders: RowIndices, hyperparameters: Sequence[ArrayLike], thread_count: int) -> ChunkResult:
        row_orders = self._spec.dataset.validate_row_indices(row_orders)
        epoch_count, row_count = row_orders.shape
        if row_count != self._batch_ends[-1]:
            raise ValueError(f"row_orders has {row_count} rows, but the batches end at {self._batch_ends[-1]}")
        table = self._tabulate_hyperparameters(hyperparameters, epoch_count)

        tasks: NDArray[np.int64] = self._tasks
        if epoch_count > 1:
            tasks = np.tile(tasks, (epoch_count, 1, 1))
            tasks[..., TaskField.FIRST_ROW] += np.arange(epoch_count)[:, None] * row_count
        if self._accumulates:
            self._optimizer_state.gradient_sums.memory[:] = 0  # Ctrl-C may have left half a batch's sums

        target = self._parameters.layout.target
        task_list = TaskList(target, self._programs, tasks.reshape(-1, TASK_WORDS), table.reshape(-1, table.shape[2]))
        results = task_list.run(self._addresses | {ContextField.ROW_INDICES: get_address(row_orders)}, thread_count)
        results = results.reshape(epoch_count, len(self._tasks), -1)
        if self._accumulates:
            results = np.add.reduceat(results, self._first_task_of_step, axis=1, dtype=np.float64)

        validation = self._spec.validation
        if validation is None:
            return ChunkResult(results, None)
        return ChunkResult(results, compute_mean_loss(validation, self._parameters, thread_count))

    def _tabulate_hyperparameters(self, hyperparameters: Sequence[ArrayLike], epoch_count: int) -> NDArray[Any]:
        """Return (epochs, tasks, hyperparameters)."""
        names = self._spec.graphs.hyperparameter_names
        if len(hyperparameters) != len(names):
            raise ValueError(f"got {len(hyperparameters)} hyperparameters, but the graphs need {names}")
        table = np.empty((epoch_count, len(self._batch_ends), len(names)), self._parameters.layout.target.dtype)
        for column, values in enumerate(hyperparameters):
            table[..., column] = values
        if not self._accumulates:
            return table
        table = np.ascontiguousarray(table[:, self._step_of_task])
        seeds = table[..., names.index(SEED)]
        seeds[...] = (seeds + GOLDEN_RATIO_CONJUGATE * np.arange(len(self._tasks))) % 1
        return table
