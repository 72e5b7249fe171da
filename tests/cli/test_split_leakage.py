"""Grouped, later and duplicate rows must not inflate a score or narrow its interval."""

import numpy as np
import pytest
from scipy import stats

import tautnet as tn
from tautnet.data.targets import RegressionTarget
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import EvaluationSet


def make_visits(person_ids, rows_per_person=6):
    """Return columns in which `y` can only be memorized: it and the features are random constants of each person."""
    values = np.array([np.random.default_rng(person_id).normal(size=5) for person_id in person_ids])
    values = values.repeat(rows_per_person, axis=0)
    columns = {
        "person": [f"p{person_id}" for person_id in np.repeat(person_ids, rows_per_person)],
        "y": values[:, 0].tolist(),
    }
    return columns | {f"x{index}": values[:, index].tolist() for index in range(1, 5)}


def make_time_series(days):
    return {"day": np.datetime64("2024-01-01") + np.array(days, "m8[D]"), "y": np.sqrt(days)}


def test_groups_of_the_test_file_are_excluded_from_training(run_sweep, write_csv):
    test_columns = make_visits(range(50, 70))
    write_csv("test.csv", test_columns | {"person": [name.upper() for name in test_columns["person"]]})
    arguments = ("y", "--group", "person", "--test", "test.csv", "--hidden", "8", "--epochs", "5", "--json")
    overlapping = run_sweep(make_visits(range(60)), *arguments)
    disjoint = run_sweep(make_visits(range(50)), *arguments)
    assert "Excluded 60 rows from training, for sharing a group with held-out rows." in overlapping.stderr
    assert overlapping.json["rows"]["training"] == 300
    assert overlapping.json["score"] == disjoint.json["score"]


def test_later_rows_are_excluded_from_training(run_sweep, write_csv):
    arguments = (make_time_series(range(100)), "y", "--order-by", "day", "--test", "test.csv")
    write_csv("test.csv", make_time_series(range(90, 120)))
    run = run_sweep(*arguments, "--json")
    assert run.json["rows"]["training"] == 90
    assert "Excluded 10 rows from training, for being no earlier than held-out rows." in run.stderr
    write_csv("test.csv", make_time_series(range(20, 40)))
    assert "80 of the 100 training rows are not earlier than all the test rows" in run_sweep(*arguments).error_message


def test_rows_excluded_by_groups_and_order_together_are_counted(run_sweep):
    columns = make_visits(range(40)) | {"day": np.arange(240)}
    columns["person"][:6] = columns["person"][-6:]
    assert "Excluded 6 rows" in run_sweep(columns, "y", "--group", "person", "--order-by", "day").stderr


@pytest.mark.usefixtures("empty_report")
def test_groups_in_an_npz_file_are_excluded_from_training(run_cli):
    X = np.random.default_rng(0).normal(size=(100, 3))
    groups = np.arange(100) // 4
    np.savez("a.npz", X=X[:82], y=X[:82, 0], g=groups[:82], X_test=X[82:], y_test=X[82:, 0], g_test=groups[82:])
    run = run_cli("sweep", "a.npz", "--group", "g", "--lr", "0.01", "--l2", "0", "--epochs", "2", "--out", "run")
    assert "Excluded 2 rows" in run.stderr
    assert "5 groups" in run_cli("evaluate", "run", "a.npz").stderr


def test_library_accepts_groups_for_provided_test_rows():
    X = np.random.default_rng(0).normal(size=(100, 3))
    settings = {"test": (X[82:], X[82:, 0]), "groups": np.arange(100) // 4, "lr": 0.01, "l2": 0, "epochs": 1}
    result = tn.sweep(tn.Network(tn.Dense(1)), X[:82], X[:82, 0], threads=1, **settings)
    assert result.search_data.train_indices.tolist() == list(range(80))


def test_repeats_within_a_group_do_not_narrow_the_interval(run_sweep, run_cli, write_csv):
    def evaluate_rmse(*arguments):
        return run_cli("evaluate", "run", *arguments, "--json").json["scores"]["network"]["rmse"]

    write_csv("unique.csv", make_visits(range(100, 140), 1))
    write_csv("repeated.csv", make_visits(range(100, 140), 9))
    options = ("--group", "person", "--test", "repeated.csv", "--out", "run", "--json")
    result = run_sweep(make_visits(range(40)), "y", *options).json
    expected = pytest.approx(evaluate_rmse("unique.csv"), rel=1e-4)
    assert result["score"] == expected
    assert evaluate_rmse("repeated.csv") == expected
    assert evaluate_rmse("repeated.csv", "--group", "x1") == expected


@pytest.mark.parametrize("row_count", [3, 5, 20])
def test_small_sample_gets_students_t_interval(row_count):
    errors = 100 + np.random.default_rng(0).normal(size=(row_count, 1))
    metric = get_metric("mae", RegressionTarget((1,), is_flat=True))
    score = metric.score(errors, EvaluationSet.create(np.zeros((row_count, 1))))
    low, high = stats.t.interval(0.95, row_count - 1, errors.mean(), stats.sem(errors.ravel()))
    assert score.high - score.low == pytest.approx(high - low, rel=0.01)


def test_single_group_gives_no_interval(run_cli, write_csv):
    write_csv("test.csv", make_visits([99], 120) | {"y": np.arange(120)})
    options = ("--target", "y", "--group", "person", "--test", "test.csv", "--lr", "0.01", "--l2", "0", "--epochs", "2")
    run = run_cli("sweep", write_csv("data.csv", make_visits(range(20))), *options)
    assert run.status == 0
    assert "no interval" in run.stdout
    assert "only 1 group" in run.stdout
    assert "cannot show which model is better" in run.stdout


def test_duplicate_rows_are_not_scored_as_unseen(run_sweep, write_csv):
    run = run_sweep(make_visits(range(80)), "y", "--drop", "person", "--json")
    assert ("duplicate_rows", 400) in [(item["kind"], item["count"]) for item in run.json["diagnostics"]]
    assert run.json["scores"]["network"]["r2"]["value"] < 0.2
    write_csv("test.csv", make_visits(range(70, 100), 1))
    run = run_sweep(make_visits(range(80), 1), "y", "--test", "test.csv")
    assert "duplicates of 10 of the test rows" in run.stderr


def test_class_absent_from_the_test_rows_is_reported(run_sweep, write_csv, make_sales):
    write_csv("test.csv", make_sales(20, seed=1) | {"sold": ["no"] * 20})
    result = run_sweep(make_sales(), "sold", "--test", "test.csv", "--json").json
    assert result["scores"]["network"]["auc"]["value"] is None
    assert any("nothing about “yes”" in warning for warning in result["answer"]["cautions"])
