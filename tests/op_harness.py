"""Run a few traced operations on any back end, as one step of a job.

The dataset's only feature is the row index. A batched operand is a lookup of that index in a constant table, and each
result is written to a parameter, by a scatter if it is batched. So the harness needs only the `Backend` protocol.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import pytest
from guard_zones import NAN_BYTE, guard_allocations

from tautnet.backends.base import EpochChunk, JobSpec
from tautnet.backends.cpu import program, thread_pool
from tautnet.backends.dataset import Dataset
from tautnet.backends.registry import get_backend
from tautnet.ir.expression import where
from tautnet.ir.graph import FEATURES, Graph, Signature
from tautnet.ir.ops import identity
from tautnet.ir.tensor import BATCH, BatchDim, Binding
from tautnet.ir.tracer import Tracer

STORES_RESULTS = "stores_results"  # a hyperparameter: 0 in a step whose results are discarded


class SingleGraphStep(NamedTuple):
    """The `StepGraphs` of a step that cannot be split, so that its block has the size of the largest batch."""

    step: Graph
    optimizer_slot_count: int = 0
    needs_whole_batch: bool = True

    @property
    def signature(self):
        return self.step.signature

    @property
    def hyperparameter_names(self):
        return self.step.hyperparameter_names


class OpHarness:
    """`ops` traces a graph, which runs on `row_count` rows."""

    def __init__(self, dtype, row_count):
        self._row_count = row_count
        self._result_shapes = {}  # the signature's parameters, which `add_result` extends
        self._signature = Signature(
            dtype=dtype,
            input_shape=(1,),
            output_shape=(1,),
            target_shape=(1,),
            parameter_shapes=self._result_shapes,
            macs_per_row=1,
            activations_per_row=1,
        )
        self.ops = Tracer(self._signature, (STORES_RESULTS,))
        self._row_one_hot = self.ops.one_hot(self.ops.input(FEATURES, (1,))[:, 0], row_count)

    def look_up_rows(self, array):
        """Return `array` as a tensor whose first axis is the batch. On the CPU it is row-major."""
        table = self.ops.constant(array.reshape(self._row_count, -1))
        return self.ops.reshape(self.ops.product("rl,ls->rs", self._row_one_hot, table), (BATCH, *array.shape[1:]))

    def add_operand(self, array, is_batched=False):
        """Return a writable tensor with the values of `array`, in the back end's default layout."""
        source = self.look_up_rows(array) if is_batched else self.ops.constant(array)
        return self.ops.map(identity, source, out=self.ops.empty(source.shape))

    def add_result(self, x):
        """Store `x` in a new parameter. Return a function from the parameters' arrays to the values of `x`."""
        ops = self.ops
        shape = [self._row_count if isinstance(size, BatchDim) else size for size in x.shape]
        axes = sorted(range(len(shape)), key=lambda axis: not isinstance(x.shape[axis], BatchDim))  # the batch first
        if BATCH in x.shape:
            rows = ops.reshape(x.transpose(*axes), (BATCH, math.prod(shape) // self._row_count))
            x = ops.product("rl,rs->ls", self._row_one_hot, rows)

        path = f"result_{len(self._result_shapes)}"
        self._result_shapes[path] = x.shape
        result = ops.bind(Binding("parameter", path))
        ops.map(where, ops.hyperparameter(STORES_RESULTS), x, result, out=result)
        return lambda arrays: arrays[path].reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))

    def run(self, backend, max_rows, thread_count):
        """Return the parameters' arrays after one step in a block that is compiled for `max_rows` rows."""
        row_count = self._row_count
        batch_sizes = [row_count]
        if max_rows > row_count:
            batch_sizes.append(max_rows)  # this step only sets the size of the block
        features = np.arange(row_count, dtype=self._signature.dtype)[:, None]
        parameters = backend.allocate(self._signature)
        spec = JobSpec(
            graphs=SingleGraphStep(self.ops.finish()),
            parameters=parameters,
            optimizer_state=backend.allocate(self._signature, slot_count=0),
            dataset=Dataset(features, targets=features),
            batch_ends=np.cumsum(batch_sizes),
        )
        row_order = np.arange(sum(batch_sizes)) % row_count
        is_first_step = np.arange(len(batch_sizes)) == 0
        backend.train([EpochChunk(backend.compile_job(spec), row_order[None], [is_first_step])], thread_count)
        return parameters.read()


@contextlib.contextmanager
def force_thread_partitioning():
    """Make the CPU back end partition every kernel call between its threads, however small the call."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "MIN_PARALLEL_CYCLES", -1)
        patch.setattr(thread_pool, "MIN_CYCLES_PER_THREAD", 1)
        patch.setattr(thread_pool, "MIN_CYCLES_TO_START_WORKERS", 0)
        yield


def run_ops(device, trace, dtype="float64", row_count=1, max_rows=None, thread_count=1):
    """Return the values of the tensors that `trace(harness)` returns. CPU memory is guarded, with NaN as padding."""
    harness = OpHarness(dtype, row_count)
    readers = [harness.add_result(x) for x in trace(harness)]
    with guard_allocations(fill_byte=NAN_BYTE), force_thread_partitioning():
        arrays = harness.run(get_backend(device), max_rows or row_count, thread_count)
    return [read(arrays) for read in readers]


def run_map(device, function, *arrays, dtype="float64"):
    """Return `function` of `arrays`, applied elementwise."""

    def trace(harness):
        return [harness.ops.map(function, *map(harness.ops.constant, arrays))]

    return run_ops(device, trace, dtype)[0]
