"""The scores, baselines and summaries that `tn.fit` and `tn.sweep` state on awkward tables."""

import functools

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss

import tautnet as tn
from tautnet.report.context import ReportContext
from tautnet.report.summary import build_summary

fit = functools.partial(tn.fit, threads=1)


def sweep_linear(X, y, class_count=0, **keywords):
    network = tn.Network(tn.Dense(class_count), loss="cross_entropy") if class_count else tn.Network(tn.Dense(1))
    return tn.sweep(network, X, y, lr=[0.05], l2=[0], epochs=20, scale=True, threads=1, **keywords)


def summarize(result):
    return build_summary(result, ReportContext())


def test_thirty_nearly_separable_rows_do_as_well_as_logistic_regression():
    rng = np.random.default_rng(9)
    X = rng.normal(size=(10_030, 4))
    rng.normal(size=len(X))
    y = (rng.random(len(X)) < 1 / (1 + np.exp(-1.5 * (X[:, 0] - X[:, 1] + 0.5 * X[:, 2])))).astype(int)
    result = fit(X[:30], y[:30])
    fresh_loss = log_loss(y[30:], result.best.predict_proba(X[30:]))
    assert fresh_loss < 1.02 * log_loss(y[30:], LogisticRegression().fit(X[:30], y[:30]).predict_proba(X[30:]))
    assert result.score.low < fresh_loss < result.score.high


def test_few_rows_still_get_a_network_where_a_linear_model_fails():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (1_040, 2))
    X = signs + rng.normal(0, 0.2, signs.shape)
    y = signs[:, 0] == signs[:, 1]
    assert np.mean(fit(X[:40], y[:40]).best.predict(X[40:]) == y[40:]) > 0.95


@pytest.mark.parametrize("search", [fit, sweep_linear])
def test_the_mae_is_compared_with_the_median(search):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 1))
    y = 3 * X[:, 0] + rng.lognormal(1.5, 1.5, 1_500)
    result = search(X[:500], y[:500], test=(X[500:], y[500:]), metric="mae")
    assert result.scores["constant"]["mae"].value == pytest.approx(np.mean(abs(y[500:] - np.median(y[:500]))), rel=1e-3)
    assert result.comparisons["constant"] == "worse"
    assert "worse than a constant baseline" in summarize(result).verdict


@pytest.mark.parametrize("search", [fit, sweep_linear])
def test_rows_in_time_order_are_scored_by_period(search):
    rng = np.random.default_rng(0)
    months = np.repeat(np.arange(25), 40)
    X = rng.normal(size=(1_000, 1))
    y = 5 * X[:, 0] + np.where(months // 2 % 2, 2, 1) * rng.normal(size=1_000)
    result = search(X, y, order=months)
    assert len(result.periods) == 5
    assert result.periods[-1].end == 24
    assert all(earlier.end < later.start for earlier, later in zip(result.periods, result.periods[1:], strict=False))
    values = np.array([period.score.value for period in result.periods])
    row_counts = [period.row_count for period in result.periods]
    assert np.sqrt(np.average(values**2, weights=row_counts)) == pytest.approx(result.score.value)
    assert result.score.low < values.min() < values.max() < result.score.high
    assert "Over 5 periods it ranges from" in summarize(result).verdict


def test_a_rare_class_is_the_positive_class_and_its_headline_is_the_auc():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 2))
    y = np.where(rng.logistic(size=3_000) < 2 * X[:, 0] - 4.5, "bad", "good")
    result = sweep_linear(X[:2_000], y[:2_000], class_count=2, test=(X[2_000:], y[2_000:]))
    assert result.periods == []
    expected_f1 = f1_score(y[2_000:], result.best.predict(X[2_000:]), pos_label="bad")
    assert result.scores["network"]["f1"].value == pytest.approx(expected_f1)
    calibration = result.answers.calibration()
    assert calibration.positive_label == "bad"
    assert calibration.row_fractions @ calibration.observed == pytest.approx(np.mean(y[2_000:] == "bad"))
    headline = summarize(result).headline
    assert "with an AUC of" in headline
    assert headline.endswith("The positive class is “bad”.")


def test_the_summary_says_that_no_network_was_trained_in_time():
    X = np.random.default_rng(0).normal(size=(300, 2))
    verdict = summarize(fit(X, X[:, 0] + X[:, 1] ** 2, time=1e-6)).verdict
    assert "No network was trained within the time limit" in verdict
    assert "No network did better" not in verdict


@pytest.mark.filterwarnings("ignore::tautnet.DataWarning")
def test_prediction_intervals_of_a_non_negative_target_are_not_negative():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_400, 2))
    y = rng.poisson(np.exp(0.3 * X[:, 0])) * rng.lognormal(size=2_400)
    model = fit(X[:400], y[:400]).best
    low, high = model.predict_interval(X[400:], 0.9).T
    assert (low >= np.minimum(model.predict(X[400:]), 0)).all()
    assert np.mean((low <= y[400:]) & (y[400:] <= high)) > 0.85


@pytest.mark.filterwarnings("ignore::tautnet.DataWarning")
def test_prediction_intervals_widen_beyond_the_training_range(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(2000, 2020, (200, 2))
    fit(X, 10 * (X[:, 0] - 2000) + rng.normal(size=200)).best.save(tmp_path / "model.safetensors")
    rows = np.array([[2010.0, 2010], [2050, 2010], [1950, 2010], [2010, 2050]])
    inside, later, earlier, irrelevant = tn.load(tmp_path / "model.safetensors").predict_interval(rows)
    assert np.ptp(inside) < 5
    assert later[0] < 500 < later[1]
    assert earlier[0] < -500 < earlier[1]
    assert np.ptp(inside) < np.ptp(irrelevant) < np.ptp(later) / 3
