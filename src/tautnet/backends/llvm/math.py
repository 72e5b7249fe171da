"""The operations of an `Expression` on vectors, accurate to a few units in the last place. NaN propagates."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

lazy from numpy.polynomial import Chebyshev, Polynomial

from tautnet.backends.llvm.builder import IRBuilder, Value
from tautnet.ir.expression import Expression

# The exact constant minus its float64 value.
_LN2_RESIDUAL = 2.3190468138462996e-17
_PI_RESIDUAL = 1.2246467991473532e-16


def _select_by_precision[T](x: Value, single: T, double: T) -> T:
    return single if x.builder.format.itemsize == 4 else double


def _bitcast_to_integer(x: Value) -> Value:
    return x.cast("bitcast", _select_by_precision(x, "i32", "i64"))


def _get_float_format(x: Value) -> tuple[int, int]:
    """Return the number of mantissa bits and the exponent bias of `x`."""
    return _select_by_precision(x, (23, 127), (52, 1023))


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Apply Horner's rule. `coefficients` start with the constant term."""
    result = x.coerce(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _round_to_nearest(x: Value) -> tuple[Value, Value]:
    """Return `x` rounded, as a float, and an integer whose low bits hold the same number."""
    magic = _select_by_precision(x, 1.5 * 2**23, 1.5 * 2**52)  # adding it shifts the fraction out of the mantissa
    shifted = x + magic
    return shifted - magic, _bitcast_to_integer(shifted)


def _reduce_argument(x: Value, n: Value, period: float, residual: float) -> Value:
    """Return x − n·(period + residual). `period` is split so that its high part multiplies exactly (Cody–Waite)."""
    scale = _select_by_precision(x, 2**9, 2**30)
    high = round(period * scale) / scale
    return x - n * high - n * (period - high + residual)


def _decompose_exp(x: Value) -> tuple[Value, Value]:
    """Return 2ⁿ and eʳ − 1, where x = n·ln 2 + r. `x` is clamped, so the result saturates instead of overflowing."""
    limit = _select_by_precision(x, 87.0, 708.0)
    mantissa_bits, exponent_bias = _get_float_format(x)
    x = x.minimum(limit).maximum(-limit)
    n, n_bits = _round_to_nearest(x * math.log2(math.e))
    r = _reduce_argument(x, n, math.log(2), _LN2_RESIDUAL)
    power = ((n_bits + exponent_bias) << mantissa_bits).cast("bitcast", x.builder.float_type)
    coefficients = [1 / math.factorial(k + 1) for k in range(_select_by_precision(x, 6, 13))]
    return power, r * _evaluate_polynomial(r, coefficients)


def _exp(x: Value) -> Value:
    power, expm1_r = _decompose_exp(x)
    return power * expm1_r + power


def _expm1(x: Value) -> Value:
    power, expm1_r = _decompose_exp(x)
    return power * expm1_r + (power - 1)


def _tanh(x: Value) -> Value:
    numerator = _expm1(2 * x)
    return numerator / (numerator + 2)


def _log(x: Value) -> Value:
    """Return n·ln 2 + 2·atanh((m − 1)/(m + 1)), where x = 2ⁿ·m and m is within a factor √2 of 1."""
    float_type = x.builder.float_type
    integer_type = _select_by_precision(x, "i32", "i64")
    mantissa_bits, exponent_bias = _get_float_format(x)
    n = ((_bitcast_to_integer(x * math.sqrt(0.5)) >> mantissa_bits) - (exponent_bias - 1)).cast("trunc", "i32")
    m = (_bitcast_to_integer(x) - (n.cast("sext", integer_type) << mantissa_bits)).cast("bitcast", float_type)
    s = (m - 1) / (m + 1)
    coefficients = [2 / (2 * k + 1) for k in range(_select_by_precision(x, 5, 11))]
    series = s * _evaluate_polynomial(s * s, coefficients)
    result = n.cast("sitofp", float_type) * math.log(2) + series
    special_case = x.equal(0).select(x.coerce(-math.inf), (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(result, special_case)


def _log1p(x: Value) -> Value:
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded  # NaN where x is −1 or infinite
    return _log(rounded) + correction.equal(correction).select(correction, 0)


@functools.cache
def _fit_erfcx_polynomial(degree: int, limit: float) -> list[float]:
    """Fit erfc(x)·exp(x²) on [0, limit] with a polynomial in t = (2 − x)/(2 + x), in which it is nearly linear."""

    def evaluate_erfcx(t_values: Sequence[float]) -> list[float]:
        x_values = [2 * (1 - t) / (1 + t) for t in t_values]
        return [math.erfc(x) * math.exp(x * x) for x in x_values]

    domain = [(2 - limit) / (2 + limit), 1]
    series = Chebyshev.interpolate(evaluate_erfcx, degree, domain=domain)  # type: ignore[arg-type]
    return [float(coefficient) for coefficient in series.convert(kind=Polynomial).coef]


def _erf(x: Value) -> Value:
    """Return erf(x). Near 0, the bound on the error is absolute, not relative."""
    degree, limit = _select_by_precision(x, (9, 4.2), (20, 6.0))
    coefficients = _fit_erfcx_polynomial(degree, limit)
    magnitude = x.call_intrinsic("fabs").minimum(limit)
    result = 1 - _exp(-magnitude * magnitude) * _evaluate_polynomial((2 - magnitude) / (2 + magnitude), coefficients)
    return (x < 0).select(-result, result)


def _sin(x: Value, phase: float = 0.0) -> Value:
    """Return sin(x + phase·π), from the Taylor series around the nearest zero."""
    n, n_bits = _round_to_nearest(x * (1 / math.pi) + phase)
    r = _reduce_argument(x, n - phase, math.pi, _PI_RESIDUAL).minimum(2).maximum(-2)
    coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(_select_by_precision(x, 7, 12))]
    series = r * _evaluate_polynomial(r * r, coefficients)
    return (n_bits & 1).equal(0).select(series, -series)


def _hash_uniform(seed: Value, index: Value) -> Value:
    """Hash to [0, 1) with MurmurHash3's 32-bit finalizer, so that both float types give the same number."""
    bits = (seed * 2**24).cast("fptosi", "i32") * 0x2545F491 + index.cast("fptosi", "i32") * 0x61C88647
    bits = (bits ^ (bits >> 16)) * (0x85EBCA6B - 2**32)
    bits = (bits ^ (bits >> 13)) * (0xC2B2AE35 - 2**32)
    return (bits >> 8).cast("sitofp", seed.builder.float_type) * 2**-24


def _make_indicator(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Return a function that gives 1.0 where `compare` is true and 0.0 elsewhere."""
    return lambda x, y: compare(x, y).select(x.coerce(1), 0)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": lambda x: x.call_intrinsic("fabs"),
    "sqrt": lambda x: x.call_intrinsic("sqrt"),
    "less": _make_indicator(operator.lt),
    "less_equal": _make_indicator(operator.le),
    "equal": _make_indicator(Value.equal),
    "where": lambda condition, if_true, if_false: condition.not_equal(0).select(if_true, if_false),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "sin": _sin,
    "cos": lambda x: _sin(x, phase=0.5),
    "noise": _hash_uniform,
}


def _emit_operation(name: str, *operands: Value) -> Value:
    return _OPERATIONS[name](*operands)


def emit_expression(builder: IRBuilder, expression: Expression, inputs: Sequence[Value]) -> list[Value]:
    """Emit `expression`, and return its outputs. `inputs` are in the order of `expression.inputs`."""
    inputs_by_index = dict(zip(expression.inputs, inputs, strict=True))
    return expression.evaluate(inputs_by_index.__getitem__, builder.make_vector, _emit_operation)
