from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tautnet.common.text import escape_control_characters
from tautnet.metrics.summaries import Confusion, Importance
from tautnet.plots.chart import measure_width, truncate_to_width
from tautnet.plots.errors import draw_confusion, draw_predictions
from tautnet.plots.heatmap import Heatmap
from tautnet.plots.importance import draw_importance
from tautnet.plots.ticks import MAX_BAR_LABEL_WIDTH
from tautnet.plots.training import draw_curves

pytestmark = pytest.mark.filterwarnings("error")

ARBITRARY_TEXT = st.text(st.characters() | st.sampled_from("<>&$\\{}_^\"'\0\n\ud800\uffff"), max_size=200)


def get_svg_texts(chart):
    return [element.text for element in ElementTree.fromstring(chart.to_svg()).iterfind(".//{*}text")]


def parse_tick_label(label):
    replacements = {"−": "-", ",": "", "k": "e3", "M": "e6", "G": "e9", "T": "e12"}
    return float(label.get_text().translate(str.maketrans(replacements)))


@given(ARBITRARY_TEXT, st.floats(30, 200))
def test_truncated_text_fits_and_short_text_is_unchanged(text, max_width):
    truncated = truncate_to_width(text, max_width)
    assert measure_width(truncated) <= max_width
    escaped = escape_control_characters(text)
    if measure_width(escaped) <= max_width and len(escaped) < max_width / 3:
        assert truncated == escaped


@settings(max_examples=15)
@given(ARBITRARY_TEXT.filter(str.strip))
def test_any_column_name_appears_in_well_formed_svg(name):
    importance = Importance([name], np.ones(1), np.zeros(1), label="loss", unit="column", input_count=1, row_count=100)
    assert truncate_to_width(name, MAX_BAR_LABEL_WIDTH) in get_svg_texts(draw_importance(importance))


def test_dollar_signs_are_not_parsed_as_mathtext(tmp_path):
    chart = draw_confusion(Confusion([r"$\frac{$", "$5 to $9"], np.array([[5.0, 1], [2, 7]])))
    chart.savefig(tmp_path / "figure.png", dpi=30)
    assert {r"$\frac{$", "$5 to $9", "5", "1", "2", "7"} <= set(get_svg_texts(chart))


@settings(max_examples=25)
@given(st.integers(-12, 18), st.integers(0, 7), st.sampled_from([-1, 1]), st.floats(1, 9))
def test_tick_labels_parse_back_to_their_positions(exponent, common_digit_count, sign, span):
    values = sign * 10.0**exponent * (1 + np.array([0, span]) / 10**common_digit_count)
    axis = draw_predictions(values, values).axes[0].yaxis
    parsed = [parse_tick_label(label) for label in axis.get_ticklabels()]
    assert len(parsed) >= 2
    assert parsed == pytest.approx(axis.get_ticklocs(), rel=0, abs=np.ptp(values) / 100)


@pytest.mark.parametrize("losses", [[0.5], [0.0, 0.0], [1e30, 1e-30], [1.0, np.inf, 0.5]])
def test_degenerate_learning_curves_are_drawn(losses):
    assert "validation" in get_svg_texts(draw_curves(losses, losses))


def test_constant_predictions_are_drawn():
    assert "predicted" in get_svg_texts(draw_predictions(np.zeros(5), np.zeros(5)))


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_better_scores_are_darker_and_equal_formatted_scores_have_one_color(higher_is_better):
    scores = np.array([[0.2, 0.50001, 0.50002, 0.9, np.nan]])
    heatmap = Heatmap(
        names=("", "lr"),
        ticks=([], []),
        fixed_values={},
        label="",
        higher_is_better=higher_is_better,
        training=scores,
        validation=scores,
        diverged=np.zeros(scores.shape, bool),
        tied=np.zeros(scores.shape, bool),
        winner=scores == 0.2,
    )
    brightness = heatmap.compute_colors(scores)[0].sum(axis=1, dtype=int)
    low, middle, near_middle, high, missing = brightness
    assert middle == near_middle != missing
    if higher_is_better:
        assert high < middle < low
    else:
        assert low < middle < high
