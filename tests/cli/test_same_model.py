"""--positive and --missing, and the same model from the command, `tn.fit` and the Auto estimators."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import tautnet as tn

pytestmark = pytest.mark.filterwarnings("ignore::tautnet.DataWarning")


@pytest.fixture
def columns(make_sales):
    """Return a table with a rare class that sorts first, a missing-value code, a word for one, and a missing target."""
    sales = make_sales(150)
    columns = {name: sales[name] for name in ("id", "size", "age", "town", "price")}
    columns["quality"] = ["bad" if price > 1.5 else "good" for price in sales["price"]]
    columns["age"][3:9] = [-999] * 6
    columns["town"][20:26] = ["withheld"] * 6
    columns["price"][40] = ""
    columns["quality"][40] = ""
    return columns


@pytest.mark.usefixtures("empty_report")
@pytest.mark.parametrize(
    ("target", "options", "keywords"),
    [
        ("price", [], {}),
        ("quality", [], {}),
        (
            "quality",
            ["--positive", "good", "--missing", "-999,withheld"],
            {"positive": "good", "missing": [-999, "withheld"]},
        ),
    ],
)
def test_every_interface_gives_the_same_model(run_cli, write_csv, columns, target, options, keywords):
    del columns["quality" if target == "price" else "price"]
    result = run_cli("fit", write_csv("data.csv", columns), "--target", target, "--out", "run", "--json", *options).json
    command_model = tn.load("run/model.safetensors")
    frame = pd.read_csv("data.csv")
    X = frame.drop(columns=target)
    method = "predict" if target == "price" else "predict_proba"
    expected = getattr(command_model, method)(X)

    polars_frame = pl.read_csv("data.csv")
    for fit_result in (
        tn.fit(X, frame[target], **keywords),
        tn.fit(polars_frame.drop(target), polars_frame[target], **keywords),
    ):
        np.testing.assert_array_equal(getattr(fit_result.best, method)(X), expected)
        assert fit_result.best.positive_class == result["positive"]
        assert fit_result.score.value == result["score"]["value"]
        assert [item.kind for item in fit_result.diagnostics] == [item["kind"] for item in result["diagnostics"]]

    estimator = (tn.AutoRegressor if target == "price" else tn.AutoClassifier)(**keywords)
    actual = getattr(estimator.fit(X, frame[target]), method)(X)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)  # its probabilities are normalized in float64


@pytest.mark.usefixtures("empty_report")
def test_npz_file_gives_the_model_of_its_arrays(run_cli):
    X = np.random.default_rng(0).normal(size=(100, 3))
    y = X[:, 0] * X[:, 1]
    y[5] = np.nan
    np.savez("data.npz", X=X, y=y)
    rows = run_cli("fit", "data.npz", "--out", "run", "--json").json["rows"]
    assert (rows["training"], rows["blank_target"]) == (99, 1)
    np.testing.assert_array_equal(tn.load("run/model.safetensors").predict(X), tn.fit(X, y).best.predict(X))


@pytest.mark.parametrize(("options", "positive"), [([], "bad"), (["--positive", "GOOD"], "good")])
def test_positive_class_is_used_and_named_everywhere(run_cli, write_csv, columns, options, positive):
    sweep_options = ["--drop", "price", "--lr", 0.01, "--l2", 0, "--folds", 1, "--out", "run", "--json"]
    run = run_cli("sweep", write_csv("data.csv", columns), "--target", "quality", *sweep_options, *options)
    assert (run.json["classes"], run.json["positive"]) == (["bad", "good"], positive)
    assert f"is {positive!r}" in run.stderr
    report = html.unescape(Path("run/report.html").read_text("utf-8"))
    assert f"precision of “{positive}”" in report
    assert f"For the class “{positive}”" in report

    run = run_cli("predict", "run", "data.csv", "--threshold", 0.1, "--keep", "quality")
    assert f"Predicted {positive!r} where" in run.stderr
    rows = [row for row in run.rows if row["quality"]]
    assert [row["prediction"] == positive for row in rows] == [float(row[f"p_{positive}"]) >= 0.1 for row in rows]
    expected_f1 = metrics.f1_score(
        *zip(*((row["quality"], row["prediction"]) for row in rows), strict=True), pos_label=positive
    )
    evaluation = run_cli("evaluate", "run", "data.csv", "--threshold", 0.1, "--json").json
    assert evaluation["positive"] == positive
    assert evaluation["scores"]["network"]["f1"]["value"] == pytest.approx(expected_f1)
    assert f"is {positive!r}" in run_cli("evaluate", "run", "data.csv").stdout


@pytest.mark.parametrize(
    ("target", "label", "expected"),
    [
        ("quality", "fine", "Unknown --positive 'fine'"),
        ("town", "Oslo", "--positive needs a target with two classes"),
        ("price", "1", "--positive needs"),
    ],
)
def test_invalid_positive_class_is_rejected(run_sweep, columns, target, label, expected):
    assert expected in run_sweep(columns, target, "--positive", label).error_message


@pytest.mark.parametrize(
    ("options", "expected_counts"),
    [([], (6, 0)), (["--missing", "none"], (0, 0)), (["--missing", "withheld", "--missing", "-999,-1"], (6, 6))],
)
def test_missing_replaces_the_inferred_codes(run_sweep, columns, options, expected_counts):
    result = run_sweep(columns, "price", "--test-share", 0, "--epochs", 1, "--json", *options).json
    assert (result["columns"]["age"]["blanks"], result["columns"]["town"]["blanks"]) == expected_counts


@pytest.mark.usefixtures("empty_report")
@pytest.mark.parametrize(
    ("delimiter", "options"), [(",", ["--no-header"]), ("   ", ["--no-header", "--separator", "space"])]
)
def test_target_of_a_file_without_a_header_is_given_by_position(run_cli, delimiter, options):
    X = np.random.default_rng(0).normal(size=(50, 2))
    np.savetxt("data.txt", np.column_stack([X, X.sum(axis=1)]), fmt="%.4f", delimiter=delimiter)
    result = run_cli(
        "sweep", "data.txt", "--target", 3, "--lr", 0.03, "--l2", 0, "--out", "run", "--json", *options
    ).json
    assert (result["target"], result["rows"]["used"], result["diagnostics"]) == ("column 3", 50, [])
    assert len(run_cli("predict", "run", "data.txt", *options).rows) == 50


def test_missing_adds_codes_for_new_rows(run_cli, runs, write_csv, make_sales):
    expected = run_cli("predict", runs["price"], write_csv("empty.csv", make_sales(3) | {"age": [1, "", ""]})).rows
    data_path = write_csv("coded.csv", make_sales(3) | {"age": [1, -7, "withheld"]})
    assert run_cli("predict", runs["price"], data_path, "--missing", "-7,withheld").rows == expected
