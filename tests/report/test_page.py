import html
import re
from dataclasses import replace

import matplotlib
import pytest

import tautnet as tn
from tautnet.inspection import importance
from tautnet.report.context import ReportContext
from tautnet.report.page import render_html


def extract_text(page):
    without_markup = re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(without_markup).split())


def extract_section_titles(page):
    return re.findall(r"<h2>(.*?)</h2>", page)


def test_page_shows_no_unformatted_values(get_html, each_case_name):
    assert not re.findall(r"\b(?:nan|inf|None|np\.\w+)\b|\(s\)", extract_text(get_html(each_case_name)))


@pytest.mark.parametrize(
    ("case_name", "expected_titles"),
    [
        (
            "binary",
            [
                "Grid search",
                "The best network",
                "Regularization: L2 penalty",
                "Errors and calibration",
                "Feature importance",
                "The data",
                "To reproduce the run",
            ],
        ),
        (
            "fit_regression",
            [
                "Candidates and stacking",
                "The ensemble",
                "Errors and calibration",
                "Prediction intervals",
                "Feature importance",
                "The data",
            ],
        ),
    ],
)
def test_sections_are_in_order(get_html, case_name, expected_titles):
    assert extract_section_titles(get_html(case_name)) == expected_titles


def test_sweep_page_reports_the_score_the_preprocessing_and_the_important_columns(get_html, get_result):
    text = extract_text(get_html("binary"))
    accuracy = get_result("binary").scores["network"]["accuracy"]
    assert f"right {accuracy.value:.1%} of the time (95% interval: {accuracy.low:.1%} to {accuracy.high:.1%})" in text
    assert "clearly beats both a linear model and a constant baseline" in text
    assert "Dropped “id”" in text
    assert "Categorical: 3 categories, 3 one-hot inputs" in text
    assert "Data: A survey" in text
    importance_sentence = re.search(r"relies most on .*?\.", text)[0]
    assert sorted(re.findall("“(.*?)”", importance_sentence)) == ["age", "size", "town"]


EXPECTED_PHRASES = {
    "no_test_rows": ["not tested on unseen rows", "likely to be optimistic", "validation rows of the first"],
    "interrupted": ["The run was interrupted", "Empty cells were not finished"],
    "one_axis": ["Training diverged for 1."],
    "one_setting": ["One setting was tried", "Early stopping kept"],
    "three_axes": ["Both heatmaps are at optimizer", "Its R² is", "higher is better"],
    "few_rows": ["With only 2 rows to score on"],
    "1000_classes": ["971 others", "The most frequent errors"],
    "images": ["row 2, column 5 of the image", "8 × 8 × 1 numbers"],
    "sequences": ["Every step of a sequence counts", "relies most on “channel 1”."],
    "sparse_multilabel": ["gets each label right", "Each of the 3 targets counts"],
    "fit_regression": ["Cross-validated on 400 rows", "400 out-of-fold rows", "Observed coverage"],
    "fit_with_leakage": ["target leakage: 'receipt' alone predicts", "On 90 unseen rows"],
    "fit_linear": ["the model uses “linear” alone", "solved by ridge regression"],
    "fit_noise": ["a constant baseline, so do not rely on it"],
}


@pytest.mark.parametrize("case_name", EXPECTED_PHRASES)
def test_page_describes_its_kind_of_run(get_html, case_name):
    text = extract_text(get_html(case_name))
    assert [phrase for phrase in EXPECTED_PHRASES[case_name] if phrase not in text] == []


@pytest.mark.parametrize(
    ("phrase", "case_with_phrase", "case_without_phrase"),
    [
        ("Linear", "regression", "no_test_rows"),
        ("Linear model", "binary", "sequences"),
        ("Constant baseline", "regression", "interrupted"),
        ("Regularization", "regression", "one_axis"),
        ("Validation RMSE", "regression", "one_setting"),
        ("Accuracy", "binary", "three_axes"),
        ("clearly beats", "binary", "few_rows"),
        ("Preprocessing", "binary", "1000_classes"),
        ("each column in turn was shuffled", "binary", "images"),
        ("target leakage", "fit_with_leakage", "fit_regression"),
        ("Observed coverage", "fit_regression", "fit_with_leakage"),
        ("Learning curves", "fit_regression", "fit_linear"),
        ("beats", "fit_regression", "fit_noise"),
    ],
)
def test_phrase_appears_only_where_it_applies(get_html, phrase, case_with_phrase, case_without_phrase):
    assert phrase in extract_text(get_html(case_with_phrase))
    assert phrase not in extract_text(get_html(case_without_phrase))


def test_importance_is_skipped_only_if_it_exceeds_its_budget(get_html, get_result, monkeypatch):
    phrase = "This was not measured"
    assert phrase not in get_html("sparse_multilabel")
    monkeypatch.setattr(importance, "BUDGET_SECONDS", 1e-9)
    assert phrase in render_html(get_result("one_setting"), ReportContext())


def test_intervals_with_low_coverage_are_reported_as_too_narrow(get_result):
    result = get_result("fit_regression")
    low_coverages = [coverage._replace(covered=coverage.covered._replace(high=0.85)) for coverage in result.coverage]
    page = render_html(replace(result, coverage=low_coverages), ReportContext())
    assert "At 90% and 95%, they contained the actual value clearly less often" in page


def test_page_does_not_depend_on_matplotlib_settings(get_result, get_html, tmp_path):
    path = tmp_path / "page.html"
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        tn.save_report(get_result("regression"), path, target="outcome", data="rows.csv")
        assert matplotlib.rcParams["font.size"] == 30
    assert path.read_bytes() == get_html("regression").encode()


def test_surrogates_in_a_file_name_are_escaped(get_result):
    page = render_html(get_result("one_setting"), ReportContext(data="caf\udce9.csv"))
    assert rb"caf\udce9.csv" in page.encode()


def test_missing_output_directory_raises_input_error(get_result, tmp_path):
    with pytest.raises(tn.InputError, match="cannot be written"):
        tn.save_report(get_result("one_setting"), tmp_path / "missing" / "page.html")
