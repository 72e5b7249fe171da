"""Scalar expressions: Python arithmetic, traced to a list of instructions that can be compiled, compared and saved."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tautnet.common.errors import InputError

type Scalar = Symbol | float
# ("input", argument index), ("constant", value), or (operation, *indices of earlier instructions)
type Instruction = tuple[Any, ...]

# The arity of every operation. A comparison gives 1 or 0. Model files store these names.
OPERATIONS = {
    **dict.fromkeys(("negative", "absolute", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "less", "less_equal", "equal", "noise"), 2),
    "where": 3,
}


def _make_operator(operation: str, reflected: bool = False) -> Callable[[Symbol, Scalar], Symbol]:
    if reflected:
        return lambda self, other: apply_operation(operation, other, self)
    return lambda self, other: apply_operation(operation, self, other)


class Symbol:
    """A symbolic scalar. Arithmetic on symbols builds an expression graph, in which each symbol is a node."""

    __slots__ = ("instruction", "operands")

    def __init__(self, instruction: Instruction, operands: tuple[Symbol, ...] = ()) -> None:
        self.instruction = instruction  # without the operands' indices, which `trace` assigns
        self.operands = operands

    __add__ = _make_operator("add")
    __radd__ = _make_operator("add", reflected=True)
    __sub__ = _make_operator("subtract")
    __rsub__ = _make_operator("subtract", reflected=True)
    __mul__ = _make_operator("multiply")
    __rmul__ = _make_operator("multiply", reflected=True)
    __truediv__ = _make_operator("divide")
    __rtruediv__ = _make_operator("divide", reflected=True)
    __lt__ = _make_operator("less")
    __gt__ = _make_operator("less", reflected=True)
    __le__ = _make_operator("less_equal")
    __ge__ = _make_operator("less_equal", reflected=True)

    def __eq__(self, other: Scalar) -> Symbol:  # type: ignore[override]
        return apply_operation("equal", self, other)

    def __ne__(self, other: Scalar) -> Symbol:  # type: ignore[override]
        return 1 - (self == other)

    def __neg__(self) -> Symbol:
        return apply_operation("negative", self)

    def __abs__(self) -> Symbol:
        return apply_operation("absolute", self)

    def __pow__(self, exponent: Scalar) -> Symbol:
        if isinstance(exponent, Symbol) or exponent != int(exponent):
            return exp(exponent * log(self))
        # An integer power is computed by repeated squaring, so the base may be negative.
        if exponent < 0:
            return 1 / self**-exponent
        if exponent == 0:
            return as_symbol(1)
        if exponent == 1:
            return self
        half_power = self ** (exponent // 2)
        square = half_power * half_power
        return square * self if exponent % 2 else square

    def __bool__(self) -> bool:
        raise InputError(
            "A formula cannot branch with `if`, `max` or `min`.", remedy="Use tn.where, tn.maximum or tn.minimum."
        )

    def __float__(self) -> float:
        raise InputError("A formula cannot call the `math` module.", remedy="Use tautnet's functions, such as tn.exp.")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Scalar) -> Symbol:
        """Trace a NumPy ufunc, such as `np.exp(z)`."""
        name = ufunc.__name__
        if name == "maximum":
            return maximum(*operands)
        if name == "minimum":
            return minimum(*operands)
        if name not in OPERATIONS:
            raise InputError(f"A formula cannot call np.{name}.", remedy=f"It may use {', '.join(OPERATIONS)}.")
        return apply_operation(name, *operands)


def as_symbol(value: object) -> Symbol:
    """Return `value` if it is a symbol, and otherwise a constant."""
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"A value in a formula must be a finite number, but is {value!r}.")
    return Symbol(("constant", float(value)))


def apply_operation(operation: str, *operands: Scalar) -> Symbol:
    """Return the symbol for `operation` on `operands`. x · 1 is simplified to x."""
    symbols = tuple(map(as_symbol, operands))
    if operation == "multiply" and symbols[1].instruction == ("constant", 1.0):
        return symbols[0]
    return Symbol((operation,), symbols)


def _make_unary_function(operation: str) -> Callable[[Scalar], Symbol]:
    return functools.partial(apply_operation, operation)


sqrt = _make_unary_function("sqrt")
exp = _make_unary_function("exp")
expm1 = _make_unary_function("expm1")
log = _make_unary_function("log")
log1p = _make_unary_function("log1p")
tanh = _make_unary_function("tanh")
erf = _make_unary_function("erf")
sin = _make_unary_function("sin")
cos = _make_unary_function("cos")


def where(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Symbol:
    """Return `if_true` where `condition` is nonzero, and otherwise `if_false`."""
    return apply_operation("where", condition, if_true, if_false)


def maximum(x: Scalar, lower_bound: Scalar) -> Symbol:
    """Return the larger operand. A NaN in `x` propagates, so that divergence is detected."""
    return where(as_symbol(x) < lower_bound, lower_bound, x)


def minimum(x: Scalar, upper_bound: Scalar) -> Symbol:
    """Return the smaller operand. A NaN in `x` propagates."""
    return where(as_symbol(x) > upper_bound, upper_bound, x)


def sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


def hash_uniform(seed: Scalar, index: Scalar) -> Symbol:
    """Return a pseudorandom number in [0, 1): a hash of `seed`, in [0, 1), and the integer `index`."""
    return apply_operation("noise", seed, index)


@dataclass(frozen=True)
class Expression:
    """A traced function: `instructions` in topological order, and the indices of those that are its `outputs`."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @property
    def inputs(self) -> list[int]:
        """The indices of the arguments that the outputs depend on, in order of first use."""
        return [instruction[1] for instruction in self.instructions if instruction[0] == "input"]

    def evaluate[T](
        self, get_input: Callable[[int], T], make_constant: Callable[[float], T], apply: Callable[..., T]
    ) -> list[T]:
        """Interpret the instructions over values of any type, such as SIMD vectors, symbols or ONNX nodes.

        `apply(operation, *operands)` computes one instruction. Return the values of the outputs.
        """
        values: list[T] = []
        for operation, *operands in self.instructions:
            if operation == "input":
                values.append(get_input(operands[0]))
            elif operation == "constant":
                values.append(make_constant(operands[0]))
            else:
                values.append(apply(operation, *(values[index] for index in operands)))
        return [values[index] for index in self.outputs]

    def __call__(self, *arguments: Scalar) -> Symbol:
        """Inline this expression into the one being traced, and return its first output."""
        return self.evaluate(lambda index: as_symbol(arguments[index]), as_symbol, apply_operation)[0]


def trace(function: Callable[..., Scalar | Sequence[Scalar]], argument_count: int) -> Expression:
    """Call `function` on symbols, and return its expression, with common subexpressions eliminated."""
    index_by_instruction: dict[Instruction, int] = {}
    index_by_symbol_id: dict[int, int] = {}  # symbols are not hashable, because == builds an expression

    def record_symbol(symbol: Symbol) -> int:
        if id(symbol) not in index_by_symbol_id:
            instruction = (*symbol.instruction, *map(record_symbol, symbol.operands))
            index_by_symbol_id[id(symbol)] = index_by_instruction.setdefault(instruction, len(index_by_instruction))
        return index_by_symbol_id[id(symbol)]

    result = function(*(Symbol(("input", index)) for index in range(argument_count)))
    results = result if isinstance(result, Sequence) else [result]
    output_symbols = [as_symbol(value) for value in results]  # a list keeps them alive, so that no id is reused
    outputs = tuple(map(record_symbol, output_symbols))
    return Expression(tuple(index_by_instruction), outputs)
