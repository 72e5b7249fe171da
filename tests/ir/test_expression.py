"""Tracing Python arithmetic to expressions."""

import math

import numpy as np
import pytest

from tautnet.common.errors import InputError
from tautnet.ir.expression import exp, maximum, trace


def test_common_subexpressions_are_eliminated():
    instructions = trace(lambda z: exp(z) / (1 + exp(z)), 1).instructions
    assert [instruction[0] for instruction in instructions].count("exp") == 1


def test_unused_arguments_are_not_inputs():
    assert trace(lambda x, y, z: z - x, 3).inputs == [2, 0]


def test_numpy_ufuncs_trace_to_the_same_expression():
    assert trace(lambda z: np.maximum(np.exp(z), 2), 1) == trace(lambda z: maximum(exp(z), 2), 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z if z > 0 else 0, "tn.where"),
        (lambda z: max(z, 0), "tn.maximum"),
        (math.exp, "math"),
        (np.arctan, "np.arctan"),
        (lambda z: z + math.inf, "inf"),
        (lambda z: None, "None"),
    ],
)
def test_untraceable_function_raises_an_error_that_names_the_cause(function, message):
    with pytest.raises(InputError, match=message):
        trace(function, 1)
