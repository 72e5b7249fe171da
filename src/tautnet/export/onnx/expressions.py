"""A scalar expression as elementwise ONNX nodes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tautnet.common.errors import InputError
from tautnet.export.onnx.builder import OnnxBuilder
from tautnet.ir.expression import Expression

_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}
_OPERATORS = {
    **{"negative": "Neg", "absolute": "Abs", "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"},
    **{name: name.title() for name in ("sqrt", "exp", "log", "tanh", "sin", "cos")},
}


def write_expression(
    builder: OnnxBuilder, expression: Expression, operands: Sequence[str], dtype: DTypeLike = np.float32
) -> list[str]:
    """Return the name of each of the expression's outputs."""
    # A comparison gives 1 or 0 in an expression, and a boolean in ONNX. This maps the first to the second, and to the
    # comparison that produced it.
    conditions: dict[str, tuple[str, tuple[str, ...]]] = {}

    def write_constant(value: float) -> str:
        return builder.constant(value, dtype)

    def write_operation(operation: str, *values: str) -> str:
        if operation in _OPERATORS:
            return builder.add(_OPERATORS[operation], *values)
        if operation in _COMPARISONS:
            boolean = builder.add(_COMPARISONS[operation], *values)
            number = builder.cast(boolean, dtype)
            conditions[number] = boolean, (operation, *values)
            return number
        match operation, *values:
            case "erf", x:
                return builder.from_float32(builder.add("Erf", builder.to_float32(x, dtype)), dtype)
            case "expm1", x:
                return builder.add("Sub", builder.add("Exp", x), write_constant(1))
            case "log1p", x:
                return builder.add("Log", builder.add("Add", x, write_constant(1)))
            case "where", condition, if_true, if_false:
                boolean, comparison = conditions.get(condition) or (builder.cast(condition, bool), ())
                if comparison == ("less", if_false, if_true):  # one operator is faster than two
                    return builder.add("Max", if_false, if_true)
                if comparison == ("less", if_true, if_false):
                    return builder.add("Min", if_false, if_true)
                return builder.add("Where", boolean, if_true, if_false)
        raise InputError(f"ONNX has no operator for {operation!r}.")

    return expression.evaluate(operands.__getitem__, write_constant, write_operation)
