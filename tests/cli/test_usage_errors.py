"""Likely mistakes of a new user give an error or a hint, never a silently wrong result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tautnet as tn


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_rare_class_is_the_positive_class(run_sweep, run_cli, loss):
    def predict_labels(threshold):
        return [row["prediction"] for row in run_cli("predict", "run", "data.csv", "--threshold", threshold).rows]

    x = np.linspace(0, 1, 300)
    run = run_sweep({"x": x, "y": np.where(x > 0.9, "fraud", "ok")}, "y", "--loss", loss, "--out", "run", "--json")
    assert "for F1 and --threshold, is 'fraud'" in run.stderr
    assert run.json["scores"]["constant"]["f1"]["value"] == pytest.approx(2 * 0.1 / 1.1)  # always "fraud"
    y_pred = predict_labels(0.5)
    assert (y_pred[0], y_pred[-1]) == ("ok", "fraud")
    assert predict_labels(0.001).count("fraud") > y_pred.count("fraud")


@pytest.mark.parametrize("classes", [["no", "yes"], ["0", "1"], ["negative", "positive"]])
def test_affirmative_label_is_the_positive_class_even_if_common(run_sweep, classes):
    columns = {"x": np.arange(50), "y": [classes[0]] * 6 + [classes[1]] * 44}
    assert run_sweep(columns, "y", "--epochs", "1", "--json").json["classes"] == classes


@pytest.mark.parametrize("options", [("--loss", "poisson"), ("--metric", "rmse")])
def test_regression_option_on_inferred_classes_suggests_task(run_sweep, options):
    assert "--task regression" in run_sweep({"x": np.arange(40), "y": np.arange(40) % 4}, "y", *options).error_message


def test_order_by_rejects_text(run_sweep, make_sales):
    assert "needs dates or numbers" in run_sweep(make_sales(), "price", "--order-by", "town").error_message


def test_csv_is_not_written_under_the_suffix_of_another_format(run_cli, runs, write_csv, make_sales):
    run = run_cli("predict", runs["price"], write_csv("new.csv", make_sales(3)), "--out", "prices.xlsx")
    assert "End it in .csv" in run.error_message


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("train", [tn.train, tn.sweep])
def test_target_is_rejected_as_a_feature(make_sales, frame_type, train):
    frame = frame_type(make_sales())
    with pytest.raises(tn.InputError, match="'price' is also a column of X"):
        train(tn.Network(tn.Dense(1)), frame, frame["price"])


def test_option_of_another_command_is_named(run_cli):
    assert "'--time'. `tautnet sweep` has no such option" in run_cli("sweep", "--time", 3).error_message


@pytest.mark.parametrize(("option", "expected"), [("--seconds", "--time"), ("--taget=y", "--target"), ("--lr", None)])
def test_unknown_option_suggests_a_similar_one(run_cli, option, expected):
    message = run_cli("fit", "data.csv", option).error_message
    assert f"Did you mean {expected}?" in message if expected else "Did you mean" not in message


def test_truncated_column_list_keeps_the_last_name(run_cli, write_csv):
    columns = {f"x{index}": [1, 2] for index in range(20)} | {"price": [3, 4]}
    assert "'x10', 9 more, 'price'." in run_cli("fit", write_csv("wide.csv", columns)).error_message


@pytest.mark.parametrize(
    ("values", "options", "expects_hint"),
    [((101, 210, 404), [], True), ((101, 210, 404), ["--task", "regression"], False), (range(100, 130), [], False)],
)
def test_inferred_regression_on_few_values_suggests_classification(run_sweep, values, options, expects_hint):
    y = [*values] * (90 // len(values))
    run = run_sweep({"x": [row / 7 for row in range(90)], "y": y}, "y", *options)
    assert "Regression" in run.stderr
    assert ("add --task classification" in run.stderr) == expects_hint
