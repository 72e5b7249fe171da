"""`tautnet fit`, and `predict --interval`."""

import csv
import html
import json
from pathlib import Path

import numpy as np
import pytest

from tautnet.search.executors import ProgressStage


def read_out_of_fold():
    return list(csv.DictReader(Path("run/out-of-fold.csv").read_text("utf-8").splitlines()))


def read_result():
    return json.loads(Path("run/result.json").read_text("utf-8"))


def test_regression_from_table_to_prediction_intervals(run_cli, write_csv, make_sales):
    columns = make_sales()
    columns["price"][2] = ""
    run = run_cli("fit", write_csv("sales.csv", columns), "--target", "price", "--drop", "sold", "--out", "run")
    assert run.status == 0, run.stderr
    assert "Out of fold" in run.stdout
    assert "Candidates and stacking" in Path("run/report.html").read_text("utf-8")
    rows = read_out_of_fold()
    assert [int(row["row"]) for row in rows] == [1, 2, *range(4, 241)]
    assert all(float(row["actual"]) == columns["price"][int(row["row"]) - 1] for row in rows)
    errors = [float(row["prediction"]) - float(row["actual"]) for row in rows]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(read_result()["score"]["value"])

    new_columns = make_sales(seed=1)
    predict = ("predict", "run", write_csv("new.csv", new_columns))
    rows = run_cli(*predict, "--interval", 0.9).rows
    assert list(rows[0]) == ["prediction", "lower", "upper"]
    is_covered = [
        float(row["lower"]) <= y <= float(row["upper"]) for row, y in zip(rows, new_columns["price"], strict=True)
    ]
    assert 0.82 < np.mean(is_covered) < 0.98
    for _ in range(2):  # the second run replaces the first one's file
        assert run_cli(*predict, "--interval", 0.9, "--out", "prices.csv").status == 0
    assert "below 1" in run_cli(*predict, "--interval", 1).error_message


@pytest.mark.usefixtures("empty_report")
def test_classification_reports_target_leakage(run_cli, write_csv, make_sales):
    columns = make_sales(120)
    columns["receipt"] = ["sent" if sold == "yes" else "" for sold in columns["sold"]]
    result = run_cli("fit", write_csv("sales.csv", columns), "--target", "sold", "--out", "run", "--json").json
    assert "receipt" in result["give_aways"]
    assert ("target_leakage", "receipt") in [(item["kind"], item["column"]) for item in result["diagnostics"]]
    assert list(read_out_of_fold()[0]) == ["row", "actual", "prediction", "p_no", "p_yes"]
    assert "regression model" in run_cli("predict", "run", "sales.csv", "--interval", 0.9).error_message


@pytest.mark.usefixtures("empty_report")
def test_time_limit_gives_a_complete_run(run_cli, write_csv, make_sales):
    data_path = write_csv("sales.csv", make_sales(120))
    result = run_cli("fit", data_path, "--target", "sold", "--time", 1, "--threads", 1, "--json").json
    assert not result["interrupted"]
    assert len(run_cli("predict", result["folder"], data_path).rows) == 120


def test_interrupt_saves_the_ensemble_so_far(run_cli, write_csv, make_sales, monkeypatch):
    def advance(stage, task_count=1):
        stage.done += task_count
        if stage.done == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressStage, "advance", advance)
    data_path = write_csv("sales.csv", make_sales())
    assert run_cli("fit", data_path, "--target", "price", "--out", "run", "--threads", 1).status == 130
    assert read_result()["interrupted"]
    assert len(run_cli("predict", "run", data_path).rows) == 240


@pytest.mark.parametrize(("options", "message"), [((), "--target"), (("--target", "price", "--time", 0), "above 0")])
def test_invalid_options_create_no_directory(run_cli, write_csv, make_sales, options, message):
    assert message in run_cli("fit", write_csv("sales.csv", make_sales()), *options).error_message
    assert [path.name for path in Path().iterdir()] == ["sales.csv"]


@pytest.mark.usefixtures("empty_report")
def test_npz_input(run_cli):
    X = np.random.default_rng(0).normal(size=(150, 3))
    y = (X[:, 0] > X[:, 1]).astype(int)
    np.savez("rows.npz", X=X[:110], y=y[:110], X_test=X[110:], y_test=y[110:])
    result = run_cli("fit", "rows.npz", "--out", "run", "--threads", 1, "--json").json
    assert (result["scored_on"], result["rows"]["test"], result["classes"]) == ("test", 40, [0, 1])
    assert [(int(row["row"]), int(row["actual"])) for row in read_out_of_fold()] == list(enumerate(y[:110], 1))
    y_pred = np.array([int(row["prediction"]) for row in run_cli("predict", "run", "rows.npz").rows])
    assert 0.9 < (y_pred == y[110:]).mean() == pytest.approx(result["scores"]["network"]["accuracy"]["value"])
    assert "is the training data" in run_cli("fit", "rows.npz", "--test", "rows.npz").error_message
    np.savez("images.npz", X=np.ones((20, 4, 4)), y=y[:20])
    assert "use sweep" in run_cli("fit", "images.npz").error_message


def test_imputed_outlier_is_reported(run_cli, write_csv, make_sales):
    columns = make_sales()
    columns["price"][2] = ""
    columns["age"][5] = 1e9
    run = run_cli("fit", write_csv("sales.csv", columns), "--target", "price", "--drop", "sold", "--out", "run")
    assert read_result()["mended"] == [{"row": 6, "column": "age"}]
    for text in (run.stderr, html.unescape(Path("run/report.html").read_text("utf-8"))):
        assert text.count("'age' has an extreme outlier in row 6") == 1


@pytest.mark.usefixtures("empty_report")
def test_linear_model_is_not_compared_with_itself(run_cli, write_csv):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    run = run_cli("fit", write_csv("linear.csv", {"x": x, "y": 3 * x + 0.3 * noise}), "--target", "y")
    assert "No network did better than a linear model" in " ".join(run.stdout.split())
