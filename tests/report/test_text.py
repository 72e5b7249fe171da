import pytest
from hypothesis import given
from hypothesis import strategies as st

from tautnet.common.text import pluralize
from tautnet.metrics.scores import Score
from tautnet.report.text import format_list, format_number, format_score, quote_name


@pytest.mark.parametrize(
    ("metric_name", "score", "expected"),
    [
        ("accuracy", (0.9421, 0.912, 0.961), ("94.2%", "91.2% to 96.1%")),
        ("accuracy", (0.99996, 0.9999, 0.99999), ("99.996%", "99.990% to 99.999%")),
        ("rmse", (23456.7, 21000.2, 25999.9), ("23,457", "21,000 to 26,000")),
        ("r2", (-0.0421, -0.105, 0.021), ("−0.042", "−0.105 to 0.021")),
        ("rmse", (0, 0, 0), ("0.00", "0.00 to 0.00")),
    ],
)
def test_score_precision_follows_the_confidence_interval(metric_name, score, expected):
    assert format_score(metric_name, Score(*score)) == expected


@given(st.floats(1e-30, 1e30), st.floats(0, 0.5))
def test_formatted_numbers_are_short_and_parse_back(value, relative_half_width):
    score = Score(value, value * (1 - relative_half_width), value * (1 + relative_half_width))
    for text in (format_score("rmse", score).value, format_number(value)):
        assert float(text.replace(",", "").replace("−", "-")) == pytest.approx(value, rel=0.01)
        assert len(text) <= 15


def test_long_lists_are_truncated():
    assert format_list(["a"]) == "a"
    assert format_list(list("abcde")) == "a, b, c, d and e"
    assert format_list(list("abcdef")) == "a, b, c, d and 2 more"


def test_long_names_are_truncated_in_the_middle():
    assert quote_name("a" * 500 + "end") == f"“{'a' * 40}…{'a' * 16}end”"


def test_pluralize_resolves_counts_outside_quotes():
    assert pluralize("1 row(s), 2,000 input(s) in '3 cell(s)'") == "1 row, 2,000 inputs in '3 cell(s)'"
