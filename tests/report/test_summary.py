import subprocess
import sys
from dataclasses import replace

import pytest

from tautnet.report.context import ReportContext
from tautnet.report.summary import build_summary


@pytest.mark.parametrize(
    ("against_linear", "against_constant", "expected"),
    [
        ("better", "better", "It clearly beats both"),
        ("level", "better", "cannot tell it from a linear model"),
        ("worse", "better", "a linear model does better"),
        ("level", "level", "not clearly better than a constant baseline, so do not rely on it."),
        ("worse", "worse", "worse than a constant baseline, so do not rely on it. The linear model does better."),
    ],
)
def test_verdict_follows_the_baseline_comparisons(get_result, against_linear, against_constant, expected):
    result = replace(get_result("regression"), comparisons={"linear": against_linear, "constant": against_constant})
    assert expected in build_summary(result, ReportContext()).verdict


def test_verdict_distinguishes_good_accuracy_from_poor_log_loss(get_result):
    result = replace(get_result("binary"), comparisons={"linear": "level", "constant": "worse"})
    verdict = build_summary(result, ReportContext()).verdict
    assert verdict.startswith("But its probabilities are worse than a constant baseline")


def test_warns_if_the_majority_class_matches_the_accuracy(get_result):
    result = get_result("binary")
    assert not build_summary(result, ReportContext()).warnings
    imbalanced_result = replace(result, scores=result.scores | {"constant": result.scores["network"]})
    assert "so accuracy says little" in build_summary(imbalanced_result, ReportContext()).warnings[0]


def test_summary_does_not_import_matplotlib_and_figures_do_not_import_pyplot():
    script = r"""
import sys

import tautnet as tn
from tautnet.report.context import ReportContext
from tautnet.report.summary import build_summary

result = tn.sweep(tn.Network(tn.Dense(1)), [[x] for x in range(20)], list(range(20)), lr=[0.1], l2=[0], epochs=1)
build_summary(result, ReportContext())
assert not {"matplotlib", "jinja2"} & set(sys.modules)
assert result.plot()._repr_png_().startswith(b"\x89PNG")
assert result.plot()._repr_svg_().startswith("<svg")
assert "matplotlib" in sys.modules
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
