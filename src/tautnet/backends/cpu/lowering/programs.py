"""Whole programs for one block of rows: predict, compute the loss, or take all or part of a training step."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tautnet.backends.base import StepGraphs
from tautnet.backends.cpu.abi import Buffer, ContextField
from tautnet.backends.cpu.allocation import CACHE_LINE_BYTES
from tautnet.backends.cpu.blocking import choose_blocking
from tautnet.backends.cpu.lowering.builder import ProgramBuilder
from tautnet.backends.cpu.lowering.graph import BindingResolver, GraphLowering
from tautnet.backends.cpu.parameters import ParameterLayout
from tautnet.backends.cpu.program import Program
from tautnet.backends.cpu.runner import RESULT_COUNT
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.dataset import InputFormat
from tautnet.ir.expression import hash_uniform
from tautnet.ir.graph import FEATURES, LOSS, PREDICTION, RESULT_NAMES, SEED, Graph, Input
from tautnet.ir.ops import identity
from tautnet.ir.tensor import Binding

_SEED = Binding("hyperparameter", SEED)
_LOSS = Binding("result", LOSS)

_cache_program = functools.lru_cache(maxsize=64)


class BlockSpec(NamedTuple):
    parameter_layout: ParameterLayout
    max_rows: int
    input_format: InputFormat
    microbatch_count: int = 1  # each microbatch runs on one thread
    input_names: tuple[str, ...] = (FEATURES,)  # of the arrays whose addresses the program is given


def _locate_scalar(base: ContextField, index: int) -> StridedTensor:
    return StridedTensor(Buffer(1, base), (), (), index)


def _locate_binding(graph: Graph, parameter_layout: ParameterLayout, binding: Binding) -> StridedTensor:
    match binding.kind:
        case "parameter":
            return parameter_layout.locate(binding.name, ContextField.PARAMETERS)
        case "optimizer_state":
            slot_offset = binding.slot * parameter_layout.slot_bytes
            return parameter_layout.locate(binding.name, ContextField.OPTIMIZER_STATE, slot_offset)
        case "gradient":
            return parameter_layout.locate(binding.name, ContextField.GRADIENT_SUMS)
        case "hyperparameter":
            return _locate_scalar(ContextField.HYPERPARAMETERS, graph.hyperparameter_names.index(binding.name))
        case "result":
            return _locate_scalar(ContextField.RESULTS, RESULT_NAMES.index(binding.name))


def _validate_inputs(graph: Graph, block: BlockSpec) -> None:
    """A kernel that read an absent array, or one in another format, would access memory out of bounds."""
    for node in graph.nodes:
        if not isinstance(node, Input):
            continue
        is_sparse = node.name == FEATURES and block.input_format.sparse
        if node.name not in block.input_names or node.outputs[0].storage.is_sparse != is_sparse:
            raise ValueError(f"the dataset lacks the graph's input {node.name!r}, or has it in another format")


def _make_resolver(graph: Graph, block: BlockSpec) -> BindingResolver:
    block.parameter_layout.validate(graph.signature)
    _validate_inputs(graph, block)
    return functools.cache(functools.partial(_locate_binding, graph, block.parameter_layout))


def _make_lowering(builder: ProgramBuilder, graph: Graph, block: BlockSpec) -> GraphLowering:
    return GraphLowering(builder, block.max_rows, block.input_format, _make_resolver(graph, block))


@_cache_program
def build_program(graph: Graph, block: BlockSpec) -> Program:
    """Return the program of a prediction graph, a loss graph or a whole step."""
    builder = ProgramBuilder(block.parameter_layout.target)
    outputs = _make_lowering(builder, graph, block).lower(graph)
    if PREDICTION in outputs:
        builder.store_rows(outputs[PREDICTION])
    return builder.build()


@_cache_program
def parallelize_program(program: Program, block: BlockSpec, block_count: int, thread_count: int) -> Program:
    """Return a program that runs `program` on `block_count` blocks, each with results of its own."""
    builder = ProgramBuilder(block.parameter_layout.target)
    results = StridedTensor(Buffer(1, ContextField.RESULTS), (block_count, RESULT_COUNT), (RESULT_COUNT, 1))
    builder.run_microbatches(program, block.max_rows, results, thread_count)
    return builder.build()


@_cache_program
def build_train_step(graphs: StepGraphs, block: BlockSpec) -> Program:
    """Return a whole step, for a batch that is one block."""
    if block.microbatch_count == 1:
        return build_program(graphs.step, block)
    builder = ProgramBuilder(block.parameter_layout.target)
    sum_gradient = _run_microbatches(builder, graphs.gradient, block)
    locate = _make_resolver(graphs.update, block)

    def resolve_binding(binding: Binding) -> StridedTensor:
        return sum_gradient(binding.name) if binding.kind == "gradient" else locate(binding)

    GraphLowering(builder, block.max_rows, block.input_format, resolve_binding).lower(graphs.update)
    return builder.build()


@_cache_program
def build_accumulate_program(graphs: StepGraphs, block: BlockSpec) -> Program:
    """Return a program that adds a block's gradients to the gradient sums."""
    builder = ProgramBuilder(block.parameter_layout.target)
    gradients: Iterator[tuple[str, StridedTensor]]
    if block.microbatch_count == 1:
        gradients = _make_lowering(builder, graphs.gradient, block).iter_outputs(graphs.gradient)
    else:
        sum_gradient = _run_microbatches(builder, graphs.gradient, block)
        gradients = ((path, sum_gradient(path)) for path in graphs.gradient.output_names)
    for path, gradient in gradients:
        total = block.parameter_layout.locate(path, ContextField.GRADIENT_SUMS)
        builder.apply(operator.add, total, gradient, out=total)
    return builder.build()


@_cache_program
def build_update_program(graphs: StepGraphs, block: BlockSpec) -> Program:
    """Return a program that updates the parameters from the gradient sums, and clears those."""
    builder = ProgramBuilder(block.parameter_layout.target)
    _make_lowering(builder, graphs.update, block).lower(graphs.update)
    for path in graphs.gradient.output_names:
        builder.apply(lambda: 0, out=block.parameter_layout.locate(path, ContextField.GRADIENT_SUMS))
    return builder.build()


def _run_microbatches(builder: ProgramBuilder, graph: Graph, block: BlockSpec) -> Callable[[str], StridedTensor]:
    """Append the gradient graph for each microbatch, and the sum of their losses.

    Return a function that appends the sum of one parameter's gradients, in a fixed order. Each microbatch has a row
    of results: a cache line for its loss, then its gradients, then its seed.
    """
    parameter_layout = block.parameter_layout
    itemsize = builder.target.itemsize
    seed_index = (CACHE_LINE_BYTES + parameter_layout.slot_bytes) // itemsize
    microbatch_rows = choose_blocking(graph.signature, parameter_layout).block_rows
    locate = _make_resolver(graph, block)

    def resolve_binding(binding: Binding) -> StridedTensor:
        return _locate_scalar(ContextField.RESULTS, seed_index) if binding == _SEED else locate(binding)

    def locate_gradient(path: str) -> StridedTensor:
        return parameter_layout.locate(path, ContextField.RESULTS, CACHE_LINE_BYTES)

    microbatch = ProgramBuilder(builder.target)
    lowering = GraphLowering(microbatch, microbatch_rows, block.input_format, resolve_binding)
    for path, gradient in lowering.iter_outputs(graph):
        microbatch.apply(identity, gradient, out=locate_gradient(path))

    count = block.microbatch_count
    results = builder.layout.allocate((count, seed_index + CACHE_LINE_BYTES // itemsize), 1)
    builder.apply(hash_uniform, locate(_SEED), builder.constant(range(count)), out=results[:, seed_index])
    builder.run_microbatches(microbatch.build(), microbatch_rows, results, thread_count=count, zero_count=seed_index)

    def sum_over_microbatches(x: StridedTensor, out: StridedTensor | None = None) -> StridedTensor:
        start = x.buffer.byte_offset // itemsize
        offsets = range(start, start + count * results.strides[0], results.strides[0])
        terms = [StridedTensor(results.buffer, x.shape, x.strides, offset) for offset in offsets]
        return builder.apply(lambda first, *others: sum(others, first), *terms, out=out)

    sum_over_microbatches(locate(_LOSS), out=locate(_LOSS))
    return lambda path: sum_over_microbatches(locate_gradient(path))
