"""The kernels' calling convention: `kernel(arguments, context, partition_index, partition_count)`.

`arguments` and `context` are arrays of 64-bit words. The arguments are fixed for each call of a program. The context
describes the current task, which is one program on one block of rows. Threads split a call into partitions.
"""

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import INDEX, POINTER, IRBuilder, Pointer, Value
from tautnet.backends.llvm.compiler import NativeFunction, compile_all
from tautnet.ir.tensor import BatchDim

SCRATCH_BYTES = 256 << 10  # for each partition
_BATCH_DIM_SENTINEL = -1  # a size argument that the kernel replaces with the context's ROW_COUNT


class ContextField(enum.IntEnum):
    """The indices of the context's words. All but the last three are addresses."""

    ABSOLUTE = 0  # always zero: the base of buffers whose `byte_offset` is an absolute address
    ARENA = enum.auto()
    SCRATCH = enum.auto()
    PARAMETERS = enum.auto()
    OPTIMIZER_STATE = enum.auto()
    GRADIENT_SUMS = enum.auto()
    FEATURES = enum.auto()
    SPARSE_INDICES = enum.auto()
    SPARSE_INDPTR = enum.auto()
    TARGETS = enum.auto()
    SAMPLE_WEIGHT = enum.auto()
    OUTPUT = enum.auto()
    ROW_INDICES = enum.auto()  # if null, rows are read in storage order
    HYPERPARAMETERS = enum.auto()
    RESULTS = enum.auto()
    NON_FINITE_FLAG = enum.auto()  # if not null, a word that is set to 1 when an input row holds NaN or infinity
    TOTAL_ROW_COUNT = enum.auto()  # the leading dimension of column-major features
    FIRST_ROW = enum.auto()  # the block's offset in ROW_INDICES
    ROW_COUNT = enum.auto()  # the number of rows in the block


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` floats that start `byte_offset` bytes after the address in the context field `base`."""

    size: int
    base: ContextField = ContextField.ARENA
    byte_offset: int = 0
    minor_size: int = 0  # the unpadded size of the axis that is padded to whole vectors, if any


class OperandRef(NamedTuple):
    """A kernel's operand: its offset in `buffer`, and its stride in each of the kernel's loops, in elements."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]


type Argument = int | OperandRef | tuple[Argument, ...]
type KernelSignature = Literal["size"] | int | tuple[KernelSignature, ...]  # an int is the rank of an `OperandRef`


class StridedPointer(NamedTuple):
    """An `OperandRef` inside a kernel."""

    pointer: Pointer
    strides: tuple[Value, ...]

    def subview(self, *indices: Value) -> StridedPointer:
        """Index the leading axes, and return a view of the remaining ones."""
        pointer = self.pointer
        for index, stride in zip(indices, self.strides, strict=False):
            pointer += index * stride
        return StridedPointer(pointer, self.strides[len(indices) :])


class KernelBuilder(IRBuilder):
    """The builder of a kernel, which computes partition `partition_index` of the `partition_count` in its call."""

    def __init__(self, target: CpuTarget) -> None:
        super().__init__(target, [POINTER, POINTER, INDEX, INDEX])
        arguments, context, self.partition_index, self.partition_count = self.parameters
        self._arguments = Pointer(arguments, INDEX)
        self._context = Pointer(context, INDEX)
        self._argument_offset = 0

    def load_field(self, field: ContextField) -> Value:
        return (self._context + int(field)).load()

    def load_pointer(self, field: ContextField, element_type: str = "") -> Pointer:
        """Load the address in the context's `field`. `element_type` defaults to the target's float type."""
        return Pointer(self.load_field(field).cast("inttoptr", POINTER), element_type or self.float_type)

    def get_scratch(self) -> Pointer:
        """Return this partition's scratch space, which is valid until the call ends."""
        return self.load_pointer(ContextField.SCRATCH) + self.partition_index * (SCRATCH_BYTES // self.format.itemsize)

    def get_partition_range(self, count: Value) -> tuple[Value, Value]:
        """Return the start and stop of this partition's part of `range(count)`."""
        start = count * self.partition_index // self.partition_count
        stop = count * (self.partition_index + 1) // self.partition_count
        return start, stop

    def for_partitioned(self, sizes: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
        """Emit a loop nest like `for_nested`, with the outermost loop split among the partitions."""
        for index in self.for_range(*self.get_partition_range(sizes[0])):
            for inner_indices in self.for_nested(sizes[1:]):
                yield (index, *inner_indices)

    def _load_next_word(self) -> Value:
        word = (self._arguments + self._argument_offset).load()
        self._argument_offset += 1
        return word

    def unpack_arguments(self, signature: KernelSignature) -> Any:
        """Load what `pack_arguments` packed: a `Value` for each size and a `StridedPointer` for each operand."""
        if isinstance(signature, tuple):
            return tuple(map(self.unpack_arguments, signature))
        if isinstance(signature, str):
            size = self._load_next_word()
            return (size < 0).select(self.load_field(ContextField.ROW_COUNT), size)
        base_address = (self._context + self._load_next_word()).load()
        address = base_address + self._load_next_word()
        pointer = Pointer(address.cast("inttoptr", POINTER), self.float_type)
        return StridedPointer(pointer, tuple(self._load_next_word() for _ in range(signature)))


class Kernel(Protocol):
    """A kernel's compile-time parameters. Equal kernels with equal signatures share their machine code."""

    @property
    def target(self) -> CpuTarget: ...

    def emit(self, builder: KernelBuilder, *arguments: Any) -> None: ...

    def __hash__(self) -> int: ...


def get_signature(argument: Argument) -> KernelSignature:
    """Return the structure of `argument` without its run-time values."""
    if isinstance(argument, OperandRef):
        return len(argument.strides)
    return "size" if isinstance(argument, int) else tuple(map(get_signature, argument))


def pack_arguments(argument: Argument, itemsize: int) -> list[int]:
    """Flatten `argument` to 64-bit words."""
    if isinstance(argument, OperandRef):
        return [argument.buffer.base, argument.buffer.byte_offset + argument.offset * itemsize, *argument.strides]
    if isinstance(argument, int):
        return [_BATCH_DIM_SENTINEL if isinstance(argument, BatchDim) else argument]
    return [word for item in argument for word in pack_arguments(item, itemsize)]


@functools.lru_cache(maxsize=512)
def _generate_ir(kernel: Kernel, signature: KernelSignature) -> str:
    builder = KernelBuilder(kernel.target)
    kernel.emit(builder, *builder.unpack_arguments(signature))
    return builder.to_text()


def compile_kernels(calls: Sequence[tuple[Kernel, Argument]]) -> list[NativeFunction]:
    """Return the machine code of each kernel, specialized for the signature of its arguments."""
    ir_texts = [_generate_ir(kernel, get_signature(arguments)) for kernel, arguments in calls]
    unique_texts = list(dict.fromkeys(ir_texts))
    functions = dict(zip(unique_texts, compile_all(unique_texts), strict=True))
    return [functions[ir_text] for ir_text in ir_texts]
