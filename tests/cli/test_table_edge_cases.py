"""Tables with extreme scales, missing values, odd labels or few rows, from the file to the predictions."""

from pathlib import Path

import numpy as np
import pytest

import tautnet as tn


@pytest.fixture
def columns(make_sales):
    return {name: values for name, values in make_sales().items() if name != "sold"}


def get_r2(run):
    return run.json["scores"]["network"]["r2"]["value"]


@pytest.mark.parametrize(
    ("name", "scale", "offset"), [("price", 1, 1e6), ("price", 1e6, 0), ("price", 1e-6, 0), ("age", 10, 1.7e9)]
)
def test_units_do_not_change_the_score(run_sweep, columns, name, scale, offset):
    rescaled_columns = columns | {name: np.array(columns[name]) * scale + offset}
    expected_r2 = get_r2(run_sweep(columns, "price", "--json"))
    assert get_r2(run_sweep(rescaled_columns, "price", "--json")) == pytest.approx(expected_r2, abs=0.005)
    assert expected_r2 > 0.9


def test_id_column_is_dropped_and_dates_become_numbers(run_sweep, columns):
    days = np.random.default_rng(0).permutation(240)
    columns |= {"day": np.datetime64("2024-01-01") + days.astype("m8[D]"), "price": days / 7}
    run = run_sweep(columns, "price", "--json")
    assert not run.json["columns"]["id"]["used"]
    assert run.json["columns"]["day"]["treatment"].startswith("date")
    assert get_r2(run) > 0.9


def test_missing_extreme_and_unseen_values_give_bounded_predictions(run_sweep, run_cli, write_csv, columns):
    run_sweep(columns, "price", "--out", "run")
    new_path = write_csv("new.csv", {"size": ["", 1e12, 0], "age": [0, 0, 0], "town": ["Oslo", "Oslo", "Paris"]})
    run = run_cli("predict", "run", new_path, "--json")
    bound = 2 * np.abs(columns["price"]).max()
    assert [abs(row["prediction"]) < bound for row in run.json["predictions"]] == [True] * 3
    assert run.json["counts"] == {"blanks": {"size": 1}, "outside": {"size": 1}, "unseen": {"town": 1}, "respelled": {}}
    assert len(run.stderr.splitlines()) == 3


def test_constant_column_with_one_missing_value_trains(run_sweep, columns):
    assert get_r2(run_sweep(columns | {"constant": ["", *[5] * 239]}, "price", "--json")) > 0.9


@pytest.mark.parametrize("labels", [("007", "7", "07"), ("NA", "NO", "SE"), ("True", "False", "1.50")])
def test_labels_are_preserved_verbatim(run_sweep, run_cli, columns, labels):
    label_by_town = dict(zip(("Ås", "Bergen", "Oslo"), labels, strict=True))
    y = [label_by_town[town] for town in columns["town"]]
    run_sweep(columns | {"y": y}, "y", "--out", "run")
    rows = run_cli("predict", "run", "data.csv").rows
    assert [row["prediction"] for row in rows] == y
    assert set(rows[0]) == {"prediction", *(f"p_{label}" for label in labels)}


def test_class_with_one_row_trains(run_sweep, make_sales):
    columns = make_sales()
    columns["sold"][5] = "returned"
    assert run_sweep(columns, "sold", "--folds", "5", "--json").json["classes"] == ["no", "returned", "yes"]


@pytest.mark.parametrize("value", ["yes", 2.5])
def test_constant_target_is_rejected(run_sweep, columns, value):
    assert "the target 'price' is" in run_sweep(columns | {"price": [value] * 240}, "price").error_message


def test_noise_target_gives_ties_and_no_win_over_the_baseline(run_sweep, columns):
    columns["price"] = np.random.default_rng(1).normal(size=240)
    grid = ("--lr", "1e-3,2e-3,3e-3,5e-3,1e-2", "--l2", "0.1,0.2,0.3,0.5,1,2")
    result = run_sweep(columns, "price", *grid, "--json").json
    assert sum(point["tied"] for point in result["cells"]) >= 25
    assert result["against"]["constant"] in ("level", "worse")


def test_model_in_format_version_1_predicts(run_cli, write_csv):
    [model_path] = Path(__file__).parents[1].rglob("fixtures/version1/table_classifier.safetensors")
    model = tn.load(model_path)
    value_by_type = {"number": "1", "text": "a", "date": "2024-05-06"}
    columns = {name: [value_by_type[column_type]] for name, column_type in model.coding.encoding.column_types.items()}
    [row] = run_cli("predict", model_path, write_csv("new.csv", columns)).rows
    assert row["prediction"] in map(str, model.classes)


@pytest.mark.usefixtures("empty_report")
@pytest.mark.parametrize("row_count", [2, 3, 5, 12])
def test_tiny_table_trains_with_a_warning_or_is_rejected(run_cli, write_csv, make_sales, row_count):
    columns = {"x": make_sales(row_count)["size"], "y": ["ab"[row % 2] for row in range(row_count)]}
    run = run_cli("sweep", write_csv("tiny.csv", columns), "--target", "y", "--lr", "0.01", "--threads", 1)
    if row_count > 3:
        assert "scores and their intervals are rough" in run.stdout
    else:
        assert "too few rows" in run.error_message
        assert run.error_message.endswith("Add rows, or give the test rows with --test.")
