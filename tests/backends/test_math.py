"""The math functions of an expression against NumPy and the math module, on every back end."""

import math

import numpy as np
import pytest
from op_harness import run_map

from tautnet.ir import expression

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])

NAN = math.nan
INF = math.inf
REFERENCES = {name: getattr(np, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
REFERENCES["erf"] = np.vectorize(math.erf)
MAX_EXP_ARGUMENT = {"float32": 87, "float64": 708}


def evaluate_function(device, name, x, dtype):
    return run_map(device, getattr(expression, name), np.array(x), dtype=dtype)


def make_samples(name, dtype):
    limits = np.finfo(dtype)
    small = np.geomspace(1e-30, 1, 1000)
    near_zero = np.concatenate([small, -small[:-1], [0], np.linspace(-0.999, 1, 2001)])
    positive = np.geomspace(float(limits.tiny) * 1.01, float(limits.max) / 2, 4000)
    if name in ("sqrt", "log"):
        return np.concatenate([positive, 1 + near_zero, [limits.tiny, limits.max]])
    if name == "log1p":
        return np.concatenate([positive, near_zero])
    bound = MAX_EXP_ARGUMENT[dtype] if name.startswith("exp") else 1000
    return np.concatenate([near_zero, np.linspace(-10, 10, 4001), np.linspace(-bound, bound, 4001)])


@pytest.mark.parametrize("name", REFERENCES)
def test_the_error_is_a_few_ulps(device, name, dtype):
    x = make_samples(name, dtype).astype(dtype)
    limits = np.finfo(dtype)
    atol = {"erf": 32 * limits.eps, "sin": 8 * limits.eps, "cos": 8 * limits.eps}.get(name, limits.tiny)
    actual = evaluate_function(device, name, x, dtype)
    expected = REFERENCES[name](x.astype(float))
    np.testing.assert_allclose(actual, expected, rtol=6 * limits.eps, atol=atol, equal_nan=False)


def test_every_vector_width_gives_the_same_values(device_variant, dtype):
    x = np.linspace(0.1, 5, 37).astype(dtype)
    actual = run_map(device_variant, lambda x: sum(getattr(expression, name)(x) for name in REFERENCES), x, dtype=dtype)
    expected = sum(reference(x.astype(float)) for reference in REFERENCES.values())
    np.testing.assert_allclose(actual, expected, rtol=64 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", REFERENCES)
def test_nan_propagates_only_in_its_own_lane(device, name, dtype):
    assert np.isnan(evaluate_function(device, name, [NAN, 1, -NAN, 2], dtype)).tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("log", [0, -0.0, 1, -1, INF, -INF], [-INF, -INF, 0, NAN, INF, NAN]),
        ("log1p", [0, -1, -2, INF], [0, -INF, NAN, INF]),
        ("sqrt", [0, -1, INF], [0, NAN, INF]),
        ("tanh", [0, 1e30, -1e30, INF, -INF], [0, 1, -1, 1, -1]),
        ("erf", [1e30, -1e30, INF, -INF], [1, -1, 1, -1]),
        ("expm1", [0, -1e30, -INF], [0, -1, -1]),
        ("sin", [0, INF, -INF], [0, NAN, NAN]),
        ("cos", [INF, -INF], [NAN, NAN]),
    ],
)
def test_special_values(device, name, x, expected, dtype):
    np.testing.assert_array_equal(evaluate_function(device, name, x, dtype), expected)


def test_exp_saturates_instead_of_overflowing(device, dtype):
    limit = MAX_EXP_ARGUMENT[dtype]
    actual = evaluate_function(device, "exp", [1e30, INF, -1e30, -INF, 0], dtype)
    np.testing.assert_allclose(actual, np.exp([limit, limit, -limit, -limit, 0]), rtol=1e-6)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sin_and_cos_stay_bounded_for_large_arguments(device, name, dtype):
    assert np.abs(evaluate_function(device, name, np.geomspace(1e3, 1e37, 500), dtype)).max() <= 1.0001


def test_comparisons_and_clipping_match_numpy(device, dtype):
    y = np.array([-INF, -2, 0, 3, INF, NAN])
    x = y[:, None]

    def pack_comparisons(x, y):
        return (x < y) + 2 * (x <= y) + 4 * (x > y) + 8 * (x >= y) + 16 * (x == y) + 32 * (x != y)

    np.testing.assert_array_equal(run_map(device, pack_comparisons, x, y, dtype=dtype), pack_comparisons(x, y))
    clipped = run_map(device, lambda x: expression.minimum(expression.maximum(x, -1), 1), y, dtype=dtype)
    np.testing.assert_array_equal(clipped, np.clip(y, -1, 1))


@pytest.mark.parametrize("exponent", [0, 1, 5, -2, 2.5])
def test_powers(device, exponent, dtype):
    x = np.array([0.25, 1, 3, -2 if isinstance(exponent, int) else 2])
    np.testing.assert_allclose(run_map(device, lambda x: x**exponent + x, x, dtype=dtype), x**exponent + x, rtol=1e-6)


def test_hash_uniform_is_uniform_and_uncorrelated(device, dtype):
    seeds = np.arange(64)[:, None] / 64
    counters = np.arange(2000)
    draws = run_map(device, expression.hash_uniform, seeds, counters, dtype=dtype)
    np.testing.assert_array_equal(draws, run_map(device, expression.hash_uniform, seeds, counters, dtype="float64"))
    assert 0 <= draws.min() < draws.max() < 1
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], draws.size / 10, rtol=0.04)
    assert np.abs(np.corrcoef(draws) - np.eye(64)).max() < 0.12
    assert abs(np.corrcoef(draws[:, 1:].ravel(), draws[:, :-1].ravel())[0, 1]) < 0.012
