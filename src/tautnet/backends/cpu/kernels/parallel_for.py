"""A kernel that runs a whole program on each microbatch of a block, with no barrier between the program's calls."""

from dataclasses import dataclass

from tautnet.backends.cpu.abi import ContextField, KernelBuilder, StridedPointer
from tautnet.backends.cpu.runner import emit_kernel_call, for_each_call
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import INDEX, POINTER, Pointer, Value, Variable


def _copy_context(builder: KernelBuilder, arenas: StridedPointer) -> Pointer:
    """Return a copy of the context on the stack, with this partition's arena and scratch space."""
    context = Pointer(builder.allocate(f"[{len(ContextField)} x {INDEX}]"), INDEX)
    for field in ContextField:
        (context + field).store(builder.load_field(field))
    (context + ContextField.ARENA).store(arenas.subview(builder.partition_index).pointer.address)
    (context + ContextField.SCRATCH).store(builder.get_scratch().address)
    return context


@dataclass(frozen=True)
class ParallelFor:
    """Threads claim microbatches dynamically, by incrementing `counter`, which must start at 0.

    Each microbatch gets its row of `results` as `ContextField.RESULTS`. If a short block has fewer than
    `max_microbatch_count` microbatches, the first `zero_count` elements of each unused row are set to zero.
    """

    target: CpuTarget

    def emit(
        self,
        builder: KernelBuilder,
        program: Value,
        sizes: tuple[Value, ...],
        counter: StridedPointer,
        results: StridedPointer,
        arenas: StridedPointer,
    ) -> None:
        max_microbatch_count, microbatch_size, zero_count, thread_count = sizes
        context = _copy_context(builder, arenas)
        microbatch_count = builder.load_field(ContextField.ROW_COUNT).ceil_divide(microbatch_size)

        def claim_microbatch() -> Value:
            return Pointer(counter.pointer.address, "i32").atomic_increment().cast("zext", INDEX)

        with builder.if_then(builder.partition_index < thread_count):
            microbatch = Variable(claim_microbatch())
            for _ in builder.while_loop(lambda: microbatch.get() < microbatch_count):
                first_row_field = context + ContextField.FIRST_ROW
                first_row_field.store(builder.load_field(ContextField.FIRST_ROW) + microbatch.get() * microbatch_size)
                row_count_field = context + ContextField.ROW_COUNT
                remaining_row_count = builder.load_field(ContextField.ROW_COUNT) - microbatch.get() * microbatch_size
                row_count_field.store(remaining_row_count.minimum(microbatch_size))
                (context + ContextField.RESULTS).store(results.subview(microbatch.get()).pointer.address)
                for call in for_each_call(program.cast("inttoptr", POINTER)):
                    emit_kernel_call(call, context.address, builder.make_index(0), builder.make_index(1))
                microbatch.set(claim_microbatch())
        with builder.if_then(builder.partition_index.equal(0)):
            for unused_row in builder.for_range(microbatch_count, max_microbatch_count):
                for column in builder.for_range(0, zero_count, self.target.lane_count):
                    (results.subview(unused_row).pointer + column).store(builder.make_vector(0))
