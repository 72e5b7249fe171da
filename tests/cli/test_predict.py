"""`tautnet predict`, and how it and `tautnet evaluate` match a file's columns to a model."""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tautnet as tn


def get_column(rows, name, dtype=float):
    return np.array([dtype(row[name]) for row in rows])


@pytest.fixture
def new_path(write_csv, make_sales):
    return write_csv("new.csv", make_sales(90, seed=1))


def test_predictions_match_the_library(run_cli, runs, new_path, monkeypatch):
    monkeypatch.setattr("tautnet.model.data_files.MAX_SCORES_PER_BLOCK", 14)
    frame = pd.read_csv(new_path)
    classifier = tn.load(runs["sold"] / "model.safetensors")
    rows = run_cli("predict", runs["sold"] / "model.safetensors", new_path, "--keep", "town,ID").rows
    assert list(rows[0]) == ["town", "id", "prediction", "p_no", "p_yes"]
    assert get_column(rows, "id", str).tolist() == frame["id"].tolist()
    assert get_column(rows, "prediction", str).tolist() == classifier.predict(frame).tolist()
    np.testing.assert_allclose(get_column(rows, "p_yes"), classifier.predict_proba(frame)[:, 1], atol=1e-5)

    regressor = tn.load(runs["price"] / "model.safetensors")
    y_pred = get_column(run_cli("predict", runs["price"], new_path).rows, "prediction")
    np.testing.assert_allclose(y_pred, regressor.predict(frame), atol=1e-5)
    result = run_cli("predict", runs["price"], new_path, "--json").json
    assert result["rows"] == 90
    assert result["predictions"] == [{"prediction": value} for value in y_pred]


def test_column_order_case_and_decimal_separator_do_not_matter(run_cli, runs, write_csv, make_sales, new_path):
    columns = {}
    for name, values in reversed(make_sales(90, seed=1).items()):
        columns[name.upper()] = [str(value).replace(".", ",") for value in values]
    other_path = write_csv("other.csv", columns, delimiter=";")
    assert run_cli("predict", runs["price"], other_path).rows == run_cli("predict", runs["price"], new_path).rows
    del columns["AGE"]
    assert "no column 'age'" in run_cli("predict", runs["price"], write_csv("no_age.csv", columns)).error_message


def test_file_without_rows_gives_only_a_header(run_cli, runs, write_csv, make_sales):
    empty_path = write_csv("empty.csv", make_sales(0))
    assert run_cli("predict", runs["sold"], empty_path).stdout == "prediction,p_no,p_yes\n"
    assert run_cli("predict", runs["sold"], empty_path, "--json").json["predictions"] == []


def test_kept_text_is_unchanged_unless_it_is_a_formula(run_cli, runs, write_csv, make_sales):
    columns = make_sales(4) | {"note, long": ["=1+1", "-5", "007", 'a,"b"\nc'], "prediction": [1, 2, 3, 4]}
    rows = run_cli("predict", runs["sold"], write_csv("notes.csv", columns), "--keep", "note, long").rows
    assert [row["note, long"] for row in rows] == ["'=1+1", "-5", "007", 'a,"b"\nc']
    assert "two columns" in run_cli("predict", runs["sold"], "notes.csv", "--keep", "prediction").error_message


@pytest.mark.parametrize("threshold", [0, 0.02, 0.98])
def test_threshold_sets_the_decision_boundary(run_cli, runs, new_path, threshold):
    rows = run_cli("predict", runs["sold"], new_path, "--threshold", threshold, "--keep", "sold").rows
    y_pred = get_column(rows, "prediction", str)
    assert ((y_pred == "yes") == (get_column(rows, "p_yes") >= threshold)).all()
    scores = run_cli("evaluate", runs["sold"], new_path, "--threshold", threshold, "--json").json["scores"]["network"]
    expected_f1 = metrics.f1_score(get_column(rows, "sold", str), y_pred, pos_label="yes")
    assert scores["f1"]["value"] == pytest.approx(expected_f1)
    run = run_cli("predict", runs["price"], new_path, "--threshold", threshold)
    assert "--threshold needs a model with two classes" in run.error_message


def test_out_replaces_only_predictions_and_only_on_success(run_cli, runs, write_csv, make_sales, new_path):
    model_path = runs["sold"] / "model.safetensors"
    content_before = Path(new_path).read_bytes()
    os.link(new_path, "link.csv")
    for output_path in (new_path, "link.csv", model_path):
        run = run_cli("predict", runs["sold"], new_path, "--out", output_path, "--overwrite")
        assert "also an input" in run.error_message

    predict = ("predict", model_path, new_path, "--out", write_csv("existing.csv", make_sales()))
    assert "--overwrite" in run_cli(*predict).error_message
    assert run_cli(*predict, "--overwrite", "--json").json["rows"] == 90
    assert "Replaced" in run_cli(*predict).stderr
    invalid_path = write_csv("invalid.csv", make_sales(3) | {"age": [1, "old", "young"]})
    assert "line 3, column 'age'" in run_cli("predict", model_path, invalid_path, "--out", "existing.csv").error_message
    assert len(list(csv.DictReader(Path("existing.csv").read_text().splitlines()))) == 90
    assert Path(new_path).read_bytes() == content_before


@pytest.mark.parametrize(
    "header",
    [
        "id,note,prediction",
        "id,prediction,p_value",
        "id,prediction,p_no,p_yes,my notes",
        "id,note,prediction,p_no,p_yes",
        "prediction,p_no,p_yes",
        "id,prediction",
    ],
)
def test_file_with_another_header_needs_overwrite(run_cli, runs, new_path, header):
    Path("out.csv").write_text(f"{header}\n")
    predict = ("predict", runs["sold"], new_path, "--keep", "id", "--out", "out.csv")
    assert "--overwrite" in run_cli(*predict).error_message
    assert Path("out.csv").read_text() == f"{header}\n"
    assert "Replaced" in run_cli(*predict, "--overwrite").stderr


def test_empty_file_and_file_with_the_same_header_are_replaced(run_cli, runs, write_csv, make_sales):
    name = '=a,"b"\nc'  # the header quotes and escapes it
    Path("out.csv").touch()
    for row_count in (3, 5):
        data_path = write_csv("new.csv", make_sales(row_count) | {name: range(row_count)})
        run = run_cli("predict", runs["sold"], data_path, "--keep", name, "--out", "out.csv")
        assert f"Replaced out.csv with {row_count} predictions" in run.stderr


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_invalid_model_file_is_rejected(run_cli, runs, new_path, command):
    Path("truncated.safetensors").write_bytes((runs["sold"] / "model.safetensors").read_bytes()[:-9])
    assert "damaged" in run_cli(command, "truncated.safetensors", new_path).error_message
    assert "not a tautnet model" in run_cli(command, new_path, new_path).error_message
    assert "cannot be read" in run_cli(command, "missing", new_path).error_message


@pytest.mark.parametrize("scale", [False, True])
def test_model_trained_on_arrays_takes_columns_by_position(run_cli, write_csv, scale):
    X = np.random.default_rng(0).normal(size=(60, 3)).round(3) * 5
    y = np.where(X[:, 0] > 0, 10, 2)
    model = tn.train(tn.Network(tn.Dense(2), loss="cross_entropy"), X, y, lr=0.1, scale=scale, threads=1)
    model.save("model.safetensors")
    rows = run_cli("predict", ".", write_csv("new.csv", dict(zip("abc", X.T, strict=True)))).rows
    np.testing.assert_allclose(get_column(rows, "p_10"), model.predict_proba(X)[:, 1], atol=1e-5)
    assert "narrow.csv has" in run_cli("predict", ".", write_csv("narrow.csv", {"a": [1], "b": [2]})).error_message

    run = run_cli("predict", ".", write_csv("missing.csv", {"a": [1, 2], "b": [2, ""], "c": [3, 4]}))
    if scale:
        assert "Warning: Column 'x1' has 1 missing value," in run.stderr
    else:
        assert "line 3, column 'b' is blank" in run.error_message

    labeled_path = write_csv("labeled.csv", {"a": X[:, 0], "y": y, "b": X[:, 1], "c": X[:, 2]})
    assert "--target" in run_cli("evaluate", ".", labeled_path).error_message
    scores = run_cli("evaluate", ".", labeled_path, "--target", "y", "--json").json["scores"]
    assert list(scores) == ["network", "constant"]
    assert scores["network"]["accuracy"]["value"] == pytest.approx((model.predict(X) == y).mean())


@pytest.mark.parametrize("scale", [False, True])
def test_names_that_resemble_positional_names_do_not_shift_columns(run_cli, write_csv, scale):
    X = np.random.default_rng(0).normal(size=(60, 3)).round(3) * [0, 1, 1]  # scaling drops the constant x0
    y = X[:, 1] - X[:, 2]
    model = tn.train(tn.Network(tn.Dense(1)), X, y, lr=0.1, scale=scale, threads=1)
    model.save("model.safetensors")
    columns = dict(zip(["x1", "x2", "x3"], X.T, strict=True))
    expected = model.predict(X)
    np.testing.assert_allclose(model.predict(pd.DataFrame(columns)), expected, atol=1e-5)
    for extra_columns, options in (({}, []), ({}, ["--keep", "x2"]), ({"id": range(60)}, ["--keep", "id"])):
        rows = run_cli("predict", ".", write_csv("new.csv", extra_columns | columns), *options).rows
        np.testing.assert_allclose(get_column(rows, "prediction"), expected, atol=1e-5)
    assert "has 4 column(s)" in run_cli("predict", ".", "new.csv").error_message

    labeled_path = write_csv("labeled.csv", {"store": np.arange(60) % 20, "y": y} | columns)
    scores = run_cli("evaluate", ".", labeled_path, "--target", "y", "--group", "store", "--json").json["scores"]
    assert scores["network"]["mae"]["value"] == pytest.approx(metrics.mean_absolute_error(y, expected), abs=1e-5)


def test_one_column_does_not_match_two_that_differ_in_case(run_cli, write_csv):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["t", "T"])
    tn.MLPRegressor(tol=1, n_iter_no_change=1).fit(frame, frame["t"].to_numpy()).save("model.safetensors")
    with pytest.raises(tn.InputError, match="no column 'T'"):
        tn.load("model.safetensors").predict(frame[["t"]])
    data_path = write_csv("new.csv", {"t": [1, 2], "y": [1, 2]})
    assert "no column 'T'" in run_cli("predict", ".", data_path).error_message
    assert "no column 'T'" in run_cli("evaluate", ".", data_path, "--target", "y").error_message


@pytest.mark.parametrize(("loss", "probability_names"), [("squared", []), ("binary_cross_entropy", ["p_1", "p_2"])])
def test_each_output_gets_a_column(run_cli, make_sales, new_path, loss, probability_names):
    frame = pd.DataFrame(make_sales())[["size", "age"]]
    y = (frame.to_numpy() > 0).astype(float)
    model = tn.train(tn.Network(tn.Dense(2), loss=loss), frame, y, epochs=5, threads=1)
    model.save("model.safetensors")
    rows = run_cli("predict", ".", new_path).rows
    assert list(rows[0]) == ["prediction_1", "prediction_2", *probability_names]
    np.testing.assert_allclose(get_column(rows, "prediction_2"), model.predict(pd.read_csv(new_path))[:, 1], atol=1e-5)
