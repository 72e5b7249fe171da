"""Forward passes over many rows: predictions, and the mean loss."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.base import LossQuery
from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.allocation import get_address
from tautnet.backends.cpu.blocking import choose_blocking
from tautnet.backends.cpu.execute import TaskList
from tautnet.backends.cpu.inputs import Addresses, get_feature_addresses, get_labeled_addresses
from tautnet.backends.cpu.lowering.programs import BlockSpec, build_program, parallelize_program
from tautnet.backends.cpu.parameters import CpuParameterBuffer, ParameterLayout, get_parameter_layout
from tautnet.backends.cpu.program import Program
from tautnet.backends.cpu.runner import TASK_WORDS, TaskField
from tautnet.backends.cpu.thread_pool import MIN_CYCLES_PER_THREAD
from tautnet.backends.dataset import Dataset, InputFormat, RowIndices
from tautnet.common.limits import check_memory
from tautnet.common.threads import resolve_thread_count
from tautnet.ir.graph import Graph

LARGE_BLOCK_CYCLES = 2_000_000  # from here on, threads can partition a block's kernel calls at little loss
MIN_UTILIZATION = 0.9  # of the threads, for them to take whole large blocks
TASK_CYCLES_PER_THREAD = 20_000_000  # when threads take whole blocks
LARGE_NETWORK_BYTES = 256 << 10
MAX_FITTED_ROWS = 64


def _choose_block(
    graph: Graph, parameter_layout: ParameterLayout, row_count: int, input_format: InputFormat
) -> BlockSpec:
    """Return one of a few block sizes. A large network gets more of them: unused lanes cost more than compiling."""
    target = parameter_layout.target
    block_rows = choose_blocking(graph.signature, parameter_layout).block_rows
    if row_count == 1:
        block_rows = 1
    elif row_count <= target.lane_count // 2:
        block_rows = target.lane_count // 2
    elif row_count <= MAX_FITTED_ROWS and parameter_layout.slot_bytes > LARGE_NETWORK_BYTES:
        block_rows = min(target.pad_to_vectors(-(-row_count // 8) * 8), block_rows)
    return BlockSpec(parameter_layout, block_rows, input_format)


def _create_tasks(
    program: Program, block: BlockSpec, row_count: int, thread_count: int, loss_scale: float | None = None
) -> TaskList:
    """Return the tasks for `row_count` rows. Threads take whole blocks, unless those are large and unbalanced."""
    target = block.parameter_layout.target
    block_count = -(-row_count // block.max_rows)
    thread_count = min(thread_count, int(block_count * program.cycles // MIN_CYCLES_PER_THREAD))
    round_count = -(-block_count // max(thread_count, 1))
    is_balanced = row_count > MIN_UTILIZATION * round_count * thread_count * block.max_rows

    blocks_per_task = 1
    if min(thread_count, block_count) > 1 and (program.cycles < LARGE_BLOCK_CYCLES or is_balanced):
        blocks_per_thread = max(int(TASK_CYCLES_PER_THREAD // program.cycles), 1)
        next_power_of_two = 1 << (block_count - 1).bit_length()
        blocks_per_task = min(next_power_of_two, thread_count * blocks_per_thread)
        program = parallelize_program(program, block, blocks_per_task, min(thread_count, blocks_per_task))

    task_rows = blocks_per_task * block.max_rows
    first_rows = np.arange(0, row_count, task_rows)
    tasks = np.empty((len(first_rows), TASK_WORDS), np.int64)
    tasks[:, TaskField.PROGRAM] = program.address
    tasks[:, TaskField.FIRST_ROW] = first_rows
    tasks[:, TaskField.ROW_COUNT] = np.minimum(row_count - first_rows, task_rows)
    hyperparameters = None if loss_scale is None else np.full((len(first_rows), 1), loss_scale, target.dtype)
    return TaskList(target, [program], tasks, hyperparameters, blocks_per_task)


class _PredictionPlan:
    """Cached between calls: for a small network, preparing a prediction takes longer than running it."""

    def __init__(
        self,
        graph: Graph,
        parameter_layout: ParameterLayout,
        row_count: int,
        input_format: InputFormat,
        thread_count: int | None,
    ) -> None:
        block = _choose_block(graph, parameter_layout, row_count, input_format)
        program = build_program(graph, block)
        self._thread_count = resolve_thread_count(thread_count)
        self._create_tasks = functools.partial(_create_tasks, program, block, row_count, self._thread_count)
        self._idle: list[tuple[TaskList, ctypes.c_int64]] = []  # each concurrent call needs its own

    def run(self, addresses: Addresses) -> bool:
        """Return whether all the features were finite."""
        try:
            tasks, non_finite_flag = self._idle.pop()
        except IndexError:
            tasks = self._create_tasks()
            non_finite_flag = ctypes.c_int64()
        non_finite_flag.value = 0
        addresses[ContextField.NON_FINITE_FLAG] = ctypes.addressof(non_finite_flag)
        tasks.run(addresses, self._thread_count)
        are_finite = not non_finite_flag.value
        self._idle.append((tasks, non_finite_flag))
        return are_finite


_get_prediction_plan = functools.lru_cache(maxsize=64)(_PredictionPlan)


def predict_outputs(
    graph: Graph,
    parameters: CpuParameterBuffer,
    dataset: Dataset,
    row_indices: RowIndices | None,
    thread_count: int | None,
) -> NDArray[Any]:
    signature = graph.signature
    addresses = get_feature_addresses(dataset, signature)
    if row_indices is None:
        row_count = dataset.features.shape[0]
        addresses[ContextField.ROW_INDICES] = 0
    else:
        row_indices = dataset.validate_row_indices(row_indices)
        row_count = row_indices.size
        addresses[ContextField.ROW_INDICES] = get_address(row_indices)

    outputs = np.empty((row_count, *signature.output_shape), signature.dtype)
    check_memory(outputs.nbytes, "The predictions", "Predict fewer rows at a time.")
    if not row_count:
        return outputs
    addresses[ContextField.PARAMETERS] = parameters.address
    addresses[ContextField.OUTPUT] = get_address(outputs)
    input_format = dataset.input_format
    are_finite = _get_prediction_plan(graph, parameters.layout, row_count, input_format, thread_count).run(addresses)
    if not are_finite and not input_format.padded:
        outputs[...] = np.nan
    return outputs


def estimate_row_cycles(graph: Graph, dataset: Dataset) -> float:
    parameter_layout = get_parameter_layout(graph.signature)
    block_rows = choose_blocking(graph.signature, parameter_layout).block_rows
    return build_program(graph, BlockSpec(parameter_layout, block_rows, dataset.input_format)).cycles / block_rows


def compute_mean_loss(query: LossQuery, parameters: CpuParameterBuffer, thread_count: int) -> float:
    graph, dataset, row_indices = query
    row_indices = dataset.validate_row_indices(row_indices)
    addresses = get_labeled_addresses(dataset, graph.signature)
    addresses[ContextField.PARAMETERS] = parameters.address
    addresses[ContextField.ROW_INDICES] = get_address(row_indices)
    total_weight = dataset.sum_weights(row_indices)
    if not total_weight:
        raise ValueError("a mean loss needs rows that have some weight")

    block = _choose_block(graph, parameters.layout, row_indices.size, dataset.input_format)
    block = block._replace(input_names=dataset.input_names)
    tasks = _create_tasks(build_program(graph, block), block, row_indices.size, thread_count, 1 / total_weight)
    block_count = -(-row_indices.size // block.max_rows)
    return float(tasks.run(addresses, thread_count)[:block_count, 0].sum(dtype=np.float64))
