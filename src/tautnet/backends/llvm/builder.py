"""A builder of LLVM IR text: Python operators and loops on traced values emit the instructions of one function."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

type Operand = Value | float

INDEX = "i64"
POINTER = "ptr"
BOOL = "i1"
FLOAT_TYPES = {4: "float", 8: "double"}  # by item size
_BIT_WIDTHS = {"float": 32, "double": 64, "i64": 64, "i32": 32, "i1": 1, "ptr": 64}


@dataclass(frozen=True)
class VectorFormat:
    """The float type and the vector length for which IR is generated."""

    itemsize: int  # bytes per float: 4 or 8
    lane_count: int  # floats per vector


def _define_binary_op(
    integer_opcode: str = "", float_opcode: str = "", reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        left, right = (self.coerce(other), self) if reflected else (self, self.coerce(other))
        # `contract` allows fused multiply-adds. No other fast-math flag is set, so NaN and infinity propagate.
        opcode = f"{float_opcode} contract" if self.is_float else integer_opcode
        return self.builder.emit(self.type, f"{opcode} {left}, {right.name}")

    return method


def _define_comparison(integer_predicate: str, float_predicate: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        opcode = f"fcmp {float_predicate}" if self.is_float else f"icmp {integer_predicate}"
        return self.builder.emit(self._replace_element_type(BOOL), f"{opcode} {self}, {self.coerce(other).name}")

    return method


def _get_element_type(type: str) -> str:
    return type.rstrip(">").rpartition(" ")[2]


class Value:
    """An SSA value: a scalar, a vector or a pointer."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: IRBuilder, type: str, name: str) -> None:
        self.builder = builder
        self.type = type
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return _get_element_type(self.type) in ("float", "double")

    def _replace_element_type(self, element_type: str) -> str:
        """Return the type with this value's lane count and `element_type`."""
        return f"{self.type.partition(' ')[0]} x {element_type}>" if self.type[0] == "<" else element_type

    def coerce(self, other: Operand) -> Value:
        """Convert a Python number to a constant of this value's type. Return a `Value` unchanged."""
        return other if isinstance(other, Value) else self.builder.make_constant(self.type, other)

    __add__ = __radd__ = _define_binary_op("add", "fadd")
    __mul__ = __rmul__ = _define_binary_op("mul", "fmul")
    __sub__ = _define_binary_op("sub", "fsub")
    __rsub__ = _define_binary_op("sub", "fsub", reflected=True)
    __truediv__ = _define_binary_op(float_opcode="fdiv")
    __rtruediv__ = _define_binary_op(float_opcode="fdiv", reflected=True)
    __floordiv__ = _define_binary_op("udiv")
    __mod__ = _define_binary_op("urem")
    __and__ = _define_binary_op("and")
    __or__ = _define_binary_op("or")
    __xor__ = _define_binary_op("xor")
    __lshift__ = _define_binary_op("shl")
    __rshift__ = _define_binary_op("lshr")
    __lt__ = _define_comparison("slt", "olt")
    __le__ = _define_comparison("sle", "ole")
    __gt__ = _define_comparison("sgt", "ogt")
    __ge__ = _define_comparison("sge", "oge")
    equal = _define_comparison("eq", "oeq")
    not_equal = _define_comparison("ne", "une")

    def __neg__(self) -> Value:
        return self.builder.emit(self.type, f"fneg {self}")

    def cast(self, opcode: str, element_type: str) -> Value:
        type = self._replace_element_type(element_type)
        return self if type == self.type else self.builder.emit(type, f"{opcode} {self} to {type}")

    def select(self, if_true: Value, if_false: Operand) -> Value:
        return self.builder.emit(if_true.type, f"select {self}, {if_true}, {if_true.coerce(if_false)}")

    def minimum(self, upper_bound: Operand) -> Value:
        return (self > upper_bound).select(self.coerce(upper_bound), self)

    def maximum(self, lower_bound: Operand) -> Value:
        return (self < lower_bound).select(self.coerce(lower_bound), self)

    def ceil_divide(self, divisor: Operand) -> Value:
        return (self + divisor - 1) // divisor

    def call_intrinsic(self, name: str) -> Value:
        return self.builder.call(self.type, f"@llvm.{name}", self)

    def shuffle(self, other: Value, lane_indices: Sequence[int]) -> Value:
        """Return the lanes at `lane_indices` in the concatenation of this vector and `other`."""
        mask = ", ".join(f"i32 {lane}" for lane in lane_indices)
        return self.builder.emit(self.type, f"shufflevector {self}, {other}, <{len(lane_indices)} x i32> <{mask}>")

    def splat(self) -> Value:
        """Broadcast this scalar to every lane of a vector."""
        builder = self.builder
        lane_count = builder.format.lane_count
        type = f"<{lane_count} x {self.type}>"
        vector = builder.emit(type, f"insertelement {type} poison, {self}, i32 0")
        return builder.emit(type, f"shufflevector {vector}, {type} poison, <{lane_count} x i32> zeroinitializer")

    def reduce_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce the lanes to a scalar with a butterfly, whose order is fixed."""
        lane_count = self.builder.format.lane_count
        vector = self
        distance = lane_count // 2
        while distance:
            vector = combine(vector, vector.shuffle(vector, [lane ^ distance for lane in range(lane_count)]))
            distance //= 2
        return self.builder.emit(_get_element_type(vector.type), f"extractelement {vector}, i32 0")


class Pointer:
    """A typed pointer. Adding an integer advances it by that many elements, as in C."""

    __slots__ = ("address", "builder", "element_type")

    def __init__(self, address: Value, element_type: str) -> None:
        self.address = address
        self.element_type = element_type
        self.builder = address.builder

    def __add__(self, offset: Operand) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        instruction = f"getelementptr {self.element_type}, {self.address}, {self.builder.make_index(offset)}"
        return Pointer(self.builder.emit(POINTER, instruction), self.element_type)

    @property
    def _vector_type(self) -> str:
        return f"<{self.builder.format.lane_count} x {self.element_type}>"

    @property
    def _alignment(self) -> int:
        return _BIT_WIDTHS[self.element_type] // 8

    def load(self, type: str = "") -> Value:
        type = type or self.element_type
        return self.builder.emit(type, f"load {type}, {self.address}, align {self._alignment}")

    def load_vector(self) -> Value:
        return self.load(self._vector_type)

    def store(self, value: Value) -> None:
        self.builder.emit_void(f"store {value}, {self.address}, align {self._alignment}")

    def masked_load(self, mask: Value) -> Value:
        """Load the lanes in `mask`, and return zero in the others, which may lie outside the array."""
        zeros = self.builder.make_constant(self._vector_type, 0)
        return self.builder.call(self._vector_type, "@llvm.masked.load", self.address, mask, zeros)

    def masked_store(self, value: Value, mask: Value) -> None:
        self.builder.call("void", "@llvm.masked.store", value, self.address, mask)

    def prefetch(self) -> None:
        self.builder.emit_void(f"call void @llvm.prefetch({self.address}, i32 0, i32 3, i32 1)")

    def load_acquire(self) -> Value:
        return self.builder.emit(INDEX, f"load atomic i64, {self.address} acquire, align 8")

    def store_release(self, value: Value) -> None:
        self.builder.emit_void(f"store atomic {value}, {self.address} release, align 8")

    def atomic_increment(self) -> Value:
        """Add one atomically, and return the previous value."""
        return self.builder.emit(self.element_type, f"atomicrmw add {self.address}, {self.element_type} 1 monotonic")

    def compare_exchange(self, expected: Value, desired: Value) -> Value:
        """Replace `expected` with `desired` atomically, and return whether that succeeded."""
        pair = self.builder.emit("{i64, i1}", f"cmpxchg {self.address}, {expected}, {desired} acq_rel acquire")
        return self.builder.emit(BOOL, f"extractvalue {pair}, 1")


class Variable:
    """A mutable local. It is a stack slot, which LLVM promotes to a register."""

    def __init__(self, initial_value: Value) -> None:
        self._type = initial_value.type
        self._address = initial_value.builder.allocate(initial_value.type)
        self.set(initial_value)

    def get(self) -> Value:
        return self._address.builder.emit(self._type, f"load {self._type}, {self._address}")

    def set(self, value: Value) -> None:
        self._address.builder.emit_void(f"store {value}, {self._address}")


class IRBuilder:
    """The builder of one function, named `@main`.

    The loop methods are generators: in `for i in builder.for_range(0, n)`, Python runs the body once, to emit it.
    """

    def __init__(self, format: VectorFormat, parameter_types: Sequence[str], return_type: str = "void") -> None:
        self.format = format
        self.return_type = return_type
        self.float_type = FLOAT_TYPES[format.itemsize]
        self.vector_type = f"<{format.lane_count} x {self.float_type}>"
        self.parameters = [Value(self, type, f"%p{index}") for index, type in enumerate(parameter_types)]
        self._allocas: list[str] = []
        self._instructions: list[str] = []

    def to_text(self) -> str:
        header = f"define {self.return_type} @main({', '.join(map(str, self.parameters))}) nounwind {{"
        terminator = "ret void" if self.return_type == "void" else "unreachable"
        return "\n".join([header, *self._allocas, *self._instructions, terminator, "}"])

    def emit(self, type: str, instruction: str) -> Value:
        """Append `instruction`, and return its result, which has the given `type`."""
        name = f"%v{len(self._instructions)}"
        self._instructions.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def emit_void(self, instruction: str) -> None:
        self._instructions.append(instruction)

    def emit_return(self, result: Value) -> None:
        self.emit_void(f"ret {result}\nb{len(self._instructions)}:")

    def call(self, return_type: str, function: str, *arguments: Value) -> Value:
        instruction = f"call {return_type} {function}({', '.join(map(str, arguments))})"
        if return_type != "void":
            return self.emit(return_type, instruction)
        self.emit_void(instruction)
        return Value(self, return_type, "")

    def allocate(self, type: str) -> Value:
        """Return the address of a new stack slot."""
        name = f"%s{len(self._allocas)}"
        self._allocas.append(f"{name} = alloca {type}")
        return Value(self, POINTER, name)

    def make_constant(self, type: str, number: float) -> Value:
        element_type = _get_element_type(type)
        if element_type == "float":
            # A float literal is a double that float32 represents exactly. `pack` rejects a finite overflow.
            number = struct.unpack("f", struct.pack("f", number if abs(number) < 3.4e38 else number * 1e300))[0]
        literal = "0x" + struct.pack(">d", number).hex() if element_type in ("float", "double") else str(int(number))
        return Value(self, type, literal if type == element_type else f"splat ({element_type} {literal})")

    def make_index(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.make_constant(INDEX, number)

    def make_vector(self, number: float) -> Value:
        """Return a constant float vector with `number` in every lane."""
        return self.make_constant(self.vector_type, number)

    def make_prefix_mask(self, count: Value) -> Value:
        """Return the mask of the first `count` lanes."""
        lane_count = self.format.lane_count
        lane_indices = ", ".join(f"i32 {lane}" for lane in range(lane_count))
        return Value(self, f"<{lane_count} x i32>", f"<{lane_indices}>") < count.cast("trunc", "i32").splat()

    def _begin_branch(self, condition: Value) -> tuple[str, str]:
        """Start the block that runs if `condition` is true. Return its label and the label of the other branch."""
        then_label = f"b{len(self._instructions)}"
        else_label = f"{then_label}.else"
        self.emit_void(f"br {condition}, label %{then_label}, label %{else_label}\n{then_label}:")
        return then_label, else_label

    @contextmanager
    def if_then(self, condition: Value) -> Iterator[None]:
        _, exit_label = self._begin_branch(condition)
        yield
        self.emit_void(f"br label %{exit_label}\n{exit_label}:")

    def while_loop(self, emit_condition: Callable[[], Value]) -> Iterator[None]:
        body_label, exit_label = self._begin_branch(emit_condition())
        yield
        self.emit_void(f"br {emit_condition()}, label %{body_label}, label %{exit_label}\n{exit_label}:")

    def for_range(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        counter = Variable(self.make_index(start))
        for _ in self.while_loop(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    def for_strided(self, count: Value, *strides: Value) -> Iterator[list[Value]]:
        """Loop `count` times, and yield the index times each stride. It adds, where LLVM would multiply each time."""
        offsets = [Variable(self.make_index(0)) for _ in strides]
        for _ in self.for_range(0, count):
            yield [offset.get() for offset in offsets]
            for offset, stride in zip(offsets, strides, strict=True):
                offset.set(offset.get() + stride)

    def for_nested(self, sizes: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
        """Emit one loop for each of `sizes`, the last innermost, and yield their indices."""
        if not sizes:
            yield ()
            return
        for index in self.for_range(0, sizes[0]):
            for inner_indices in self.for_nested(sizes[1:]):
                yield (index, *inner_indices)
