"""Errors are formatted from their fields, and JSON is strict."""

import json
from argparse import Namespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tautnet.cli.messages import format_error, format_json
from tautnet.common.errors import ArgumentError, InputError, UnknownNameError


def test_argument_error_names_the_option():
    error = ArgumentError("batch_size", "exceeds the limit.")
    assert format_error(error, Namespace(batch_size=[0])) == "--batch-size exceeds the limit."


@pytest.mark.parametrize("args", [Namespace(), Namespace(momentum=None)])
def test_parameter_of_a_layer_is_not_taken_for_an_option(args):
    assert format_error(ArgumentError("momentum", "must be below 1."), args) == "momentum must be below 1."


@pytest.mark.parametrize("message", ["lr.csv: the target 'lr' is 1", "lr is empty. It needs a header row."])
def test_file_or_column_named_like_a_keyword_is_not_reworded(message):
    assert format_error(InputError(message), Namespace(lr=[0.1])) == message


@pytest.mark.parametrize(
    ("name", "choices", "start", "end"),
    [
        ("rmse", ["log_loss", "auc"], "Unknown --metric for classification: 'rmse'.", "add --task regression."),
        ("auc", ["rmse", "mae"], "Unknown --metric for regression: 'auc'.", "add --task classification."),
        ("auc", ["log_loss"], "Unknown --metric for classification: 'auc'.", "Choose from 'log_loss'."),
        ("typo", ["rmse"], "Unknown --metric for regression: 'typo'.", "Choose from 'rmse'."),
    ],
)
def test_task_is_suggested_only_for_a_metric_of_the_other_task(name, choices, start, end):
    message = format_error(UnknownNameError("metric", name, choices), Namespace(metric=name))
    assert message.startswith(start)
    assert message.endswith(end)


@given(st.dictionaries(st.text(), st.lists(st.floats() | st.text(), max_size=3), max_size=3))
def test_json_is_strict_and_safe_in_a_terminal(value):
    text = format_json(value)
    json.loads(text, parse_constant=pytest.fail)
    assert text.isascii()
    assert "\x1b" not in text
