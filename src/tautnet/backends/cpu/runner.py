"""Two native loops: the runner, which executes tasks, and the worker loop, which executes partitions of their calls.

A program is a sequence of calls, then a zero word. A call is a `CallField` header, then the kernel's arguments.
A task is a program on one block of rows: see `TaskField`. Threads synchronize through a control block, which has one
cache line for each of them: a `ControlBlock` for the main thread, and a `PartitionState` for each worker.
"""

import ctypes
import enum
import functools
from collections.abc import Callable, Iterator

from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.intrinsics import emit_pause, flush_subnormals
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import INDEX, POINTER, IRBuilder, Pointer, Value, Variable
from tautnet.backends.llvm.compiler import compile_all


class CallField(enum.IntEnum):
    KERNEL = 0  # its address
    WORD_COUNT = enum.auto()  # of the header and the arguments
    IS_PARALLEL = enum.auto()


class TaskField(enum.IntEnum):
    PROGRAM = 0  # its address
    FIRST_ROW = enum.auto()
    ROW_COUNT = enum.auto()


class ControlBlock(enum.IntEnum):
    """The words in the main thread's cache line."""

    THREAD_COUNT = 0
    CALL = enum.auto()
    CONTEXT = enum.auto()
    YIELD = enum.auto()  # the address of `sched_yield` or its equivalent
    RUNNING = enum.auto()
    STOP_REQUESTED = enum.auto()


class PartitionState(enum.IntEnum):
    """The values of the first word in a worker's cache line."""

    DONE = 0
    PENDING = enum.auto()
    CLAIMED = enum.auto()


CALL_HEADER_WORDS = len(CallField)
TASK_WORDS = len(TaskField)
RESULT_COUNT = 2  # floats that a task may report; the first is its loss
CONTROL_LINE_WORDS = 16  # 128 bytes, which prevents false sharing
SPIN_COUNT = 300  # spins before a waiting thread starts to yield its core
IDLE_YIELD_COUNT = 5_000  # yields (1 to 2 ms) after which a worker exits, unless the runner is running


def emit_kernel_call(call: Pointer, context: Value, partition_index: Value, partition_count: Value) -> None:
    kernel = (call + CallField.KERNEL).load(POINTER)
    arguments = call + CALL_HEADER_WORDS
    call.builder.call("void", kernel.name, arguments.address, context, partition_index, partition_count)


def for_each_call(program: Value) -> Iterator[Pointer]:
    """Emit a loop over the calls of the program at the address `program`."""
    cursor = Variable(program)
    for _ in program.builder.while_loop(lambda: Pointer(cursor.get(), INDEX).load().not_equal(0)):
        call = Pointer(cursor.get(), INDEX)
        yield call
        cursor.set((call + (call + CallField.WORD_COUNT).load()).address)


def _get_partition_state(control: Pointer, partition_index: Value) -> Pointer:
    return control + partition_index * CONTROL_LINE_WORDS


def _emit_backoff(control: Pointer, spin_count: Value) -> None:
    builder = control.builder
    emit_pause(builder)
    with builder.if_then(spin_count > SPIN_COUNT):
        builder.call("i32", (control + ControlBlock.YIELD).load(POINTER).name)


def _emit_try_partition(control: Pointer, partition_index: Value) -> None:
    """Claim and run a partition of the current call, unless another thread has claimed it."""
    builder = control.builder
    state = _get_partition_state(control, partition_index)
    pending = builder.make_index(PartitionState.PENDING)
    claimed = builder.make_index(PartitionState.CLAIMED)
    with builder.if_then(state.compare_exchange(pending, claimed)):
        call = Pointer((control + ControlBlock.CALL).load(POINTER), INDEX)
        context = (control + ControlBlock.CONTEXT).load(POINTER)
        thread_count = (control + ControlBlock.THREAD_COUNT).load()
        emit_kernel_call(call, context, partition_index, thread_count)
        state.store_release(builder.make_index(PartitionState.DONE))


def _emit_parallel_call(control: Pointer, call: Pointer, context: Value, thread_count: Value) -> None:
    """Publish `call`, run partition 0, steal the partitions that no worker has claimed, and wait for the others."""
    builder = control.builder
    (control + ControlBlock.CALL).store(call.address)
    (control + ControlBlock.CONTEXT).store(context)
    for partition_index in builder.for_range(1, thread_count):
        _get_partition_state(control, partition_index).store_release(builder.make_index(PartitionState.PENDING))
    emit_kernel_call(call, context, builder.make_index(0), thread_count)
    for partition_index in builder.for_range(1, thread_count):
        _emit_try_partition(control, partition_index)

    awaited_index = Variable(builder.make_index(1))
    spin_count = Variable(builder.make_index(0))
    for _ in builder.while_loop(lambda: awaited_index.get() < thread_count):
        is_done = _get_partition_state(control, awaited_index.get()).load_acquire().equal(PartitionState.DONE)
        awaited_index.set(awaited_index.get() + is_done.cast("zext", INDEX))
        with builder.if_then(is_done.equal(0)):
            _emit_backoff(control, spin_count.get())
            spin_count.set(spin_count.get() + 1)


def _emit_program(program: Value, context: Value, control: Pointer, thread_count: Value) -> None:
    builder = program.builder
    for call in for_each_call(program):
        partition_count = (call + CallField.IS_PARALLEL).load().not_equal(0).select(thread_count, 1)
        with builder.if_then(partition_count > 1):
            _emit_parallel_call(control, call, context, thread_count)
        with builder.if_then(partition_count <= 1):
            emit_kernel_call(call, context, builder.make_index(0), partition_count)


def _build_runner(target: CpuTarget) -> IRBuilder:
    builder = IRBuilder(target, [POINTER, POINTER, INDEX, INDEX, INDEX, INDEX, POINTER], return_type=INDEX)
    context = Pointer(builder.parameters[0], INDEX)
    tasks = Pointer(builder.parameters[1], INDEX)
    hyperparameter_stride, result_stride, start, stop = builder.parameters[2:6]
    control = Pointer(builder.parameters[6], INDEX)

    hyperparameters = Pointer((context + ContextField.HYPERPARAMETERS).load(POINTER), builder.float_type)
    results = Pointer((context + ContextField.RESULTS).load(POINTER), builder.float_type)
    thread_count = (control + ControlBlock.THREAD_COUNT).load()
    task_index = Variable(start)
    stop_index = Variable(stop)
    (control + ControlBlock.RUNNING).store_release(builder.make_index(1))
    with flush_subnormals(builder):
        for _ in builder.while_loop(lambda: task_index.get() < stop_index.get()):
            task = tasks + task_index.get() * TASK_WORDS
            result = results + task_index.get() * result_stride
            (context + ContextField.FIRST_ROW).store((task + TaskField.FIRST_ROW).load())
            (context + ContextField.ROW_COUNT).store((task + TaskField.ROW_COUNT).load())
            hyperparameter_field = context + ContextField.HYPERPARAMETERS
            hyperparameter_field.store((hyperparameters + task_index.get() * hyperparameter_stride).address)
            (context + ContextField.RESULTS).store(result.address)
            _emit_program((task + TaskField.PROGRAM).load(POINTER), context.address, control, thread_count)
            is_loss_finite = (result.load() * 0).equal(0)
            stop_index.set(is_loss_finite.select(stop_index.get(), task_index.get()))
            task_index.set(task_index.get() + 1)
    (control + ControlBlock.RUNNING).store_release(builder.make_index(0))
    # Restore the base addresses for the next invocation.
    (context + ContextField.HYPERPARAMETERS).store(hyperparameters.address)
    (context + ContextField.RESULTS).store(results.address)
    builder.emit_return(stop_index.get())
    return builder


def _build_worker_loop(target: CpuTarget) -> IRBuilder:
    builder = IRBuilder(target, [POINTER, INDEX])
    control = Pointer(builder.parameters[0], INDEX)
    partition_index = builder.parameters[1]
    exit_spin_count = SPIN_COUNT + IDLE_YIELD_COUNT
    spin_count = Variable(builder.make_index(0))
    with flush_subnormals(builder):
        for _ in builder.while_loop(lambda: spin_count.get() < exit_spin_count):
            _emit_backoff(control, spin_count.get())
            spin_count.set(spin_count.get() + 1)
            state = _get_partition_state(control, partition_index).load_acquire()
            with builder.if_then(state.equal(PartitionState.PENDING)):
                _emit_try_partition(control, partition_index)
                spin_count.set(builder.make_index(0))
            with builder.if_then(spin_count.get() > SPIN_COUNT):
                with builder.if_then((control + ControlBlock.RUNNING).load_acquire().not_equal(0)):
                    spin_count.set(builder.make_index(SPIN_COUNT + 1))
                with builder.if_then((control + ControlBlock.STOP_REQUESTED).load_acquire().not_equal(0)):
                    spin_count.set(builder.make_index(exit_spin_count))
    return builder


def compile_function(builder: IRBuilder) -> Callable[..., int]:
    """Compile a function of integers and addresses to a Python callable, which releases the GIL."""
    (native_function,) = compile_all([builder.to_text()])
    return_type = None if builder.return_type == "void" else ctypes.c_int64
    parameter_types = [ctypes.c_int64] * len(builder.parameters)
    function = ctypes.CFUNCTYPE(return_type, *parameter_types)(native_function.address)
    function.native_function = native_function  # type: ignore[attr-defined]  # keeps the machine code alive
    return function


@functools.cache
def get_runner(target: CpuTarget) -> Callable[..., int]:
    """Return `run(context, tasks, hyperparameter_stride, result_stride, start, stop, control_block)`.

    It runs `tasks[start:stop]` and returns `stop`, or stops at the first task whose loss is not finite and returns
    that task's index.
    """
    return compile_function(_build_runner(target))


@functools.cache
def get_worker_loop(target: CpuTarget) -> Callable[..., int]:
    """Return `loop(control_block, partition_index)`, which exits on STOP_REQUESTED or when the runner stays idle."""
    return compile_function(_build_worker_loop(target))
