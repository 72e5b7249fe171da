"""`tautnet sweep`: its options, its output and its result file."""

import io
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import tautnet as tn

CONTROL_CHARACTERS = re.compile("[\x1b\x07\x9b]")


def read_result(directory="run"):
    return json.loads(Path(directory, "result.json").read_text())


@pytest.mark.usefixtures("empty_report")
def test_defaults_find_a_good_model_and_are_printed(run_cli, write_csv, make_sales):
    run = run_cli("sweep", write_csv("sales.csv", make_sales()), "--target", "PRICE", "--drop", "sold", "--threads", 1)
    result = read_result("tautnet-runs/sales-1")
    assert result["scores"]["network"]["r2"]["value"] > 0.9
    assert result["scores"]["linear"]["r2"]["value"] < 0.8
    assert result["rows"] == {"used": 240, "blank_target": 0, "training": 192, "validation": 192, "test": 48}
    assert len(result["cells"]) == len(result["axes"]["lr"]) * len(result["axes"]["l2"])
    assert result["winner"]["validation"] == min(point["validation"] or np.inf for point in result["cells"])
    for phrase in ("Regression, because", f"--hidden {result['settings']['hidden']}", "sales-1"):
        assert phrase in run.stderr
    assert result["answer"]["headline"] in run.stdout
    assert "\x1b" not in run.stdout + run.stderr


def test_run_writes_three_files(runs):
    assert {path.name for path in runs["sold"].iterdir()} == {"model.safetensors", "report.html", "result.json"}
    assert "sold" in (runs["sold"] / "report.html").read_text(encoding="utf-8")
    assert tn.load(runs["sold"] / "model.safetensors").metadata.target_name == "sold"


def test_heatmap_is_readable_without_color(run_sweep, make_sales):
    options = ("--drop", "sold", "--optimizer", "sgd", "--lr", "0.03,0.1,1000", "--l2", "0,1e-5", "--out", "run")
    lines = run_sweep(make_sales(), "price", *options).stdout.splitlines()
    points = read_result()["cells"]
    header_index = next(index for index, line in enumerate(lines) if line.startswith("learning rate"))
    cells = []
    for line in lines[header_index + 1 : header_index + 4]:
        cells += line.split()[1:3]
    assert cells[4:] == ["div", "div"]
    assert [point["validation"] for point in points[4:]] == [None, None]
    for cell, point in zip(cells[:4], points[:4], strict=True):
        assert float(cell.rstrip("*~")) == pytest.approx(point["validation"], abs=1e-3)
        assert cell.endswith("~") == point["tied"]
    assert sum(cell.endswith("*") for cell in cells) == 1


def test_any_option_can_be_an_axis(run_sweep, make_sales):
    options = ("--hidden", "12,5", "--hidden", "none", "--activation", "tanh,Leaky-ReLU", "--dropout", "0,0.1")
    run = run_sweep(make_sales(), "price", "--drop", "sold", *options, "--out", "run")
    result = read_result()
    assert result["axes"] == {"hidden": ["12,5", "none"], "activation": ["tanh", "leaky_relu"], "dropout": [0, 0.1]}
    model = tn.load("run/model.safetensors")
    best_settings = result["winner"]["settings"]
    activation = best_settings["activation"]
    assert model.network.layers[:2] == (tn.Dense(12, activation), tn.Dense(5, activation))
    assert model.config.dropout == best_settings["dropout"]
    assert re.search(r"^Dropout +best RMSE", run.stdout, re.MULTILINE)


def test_training_options_reach_the_model(run_sweep, make_sales):
    keywords = {"l1": 1e-5, "weight_decay": 0.01, "batch_size": 17, "epochs": 9, "patience": 3, "clip_norm": 2.0}
    keywords |= {
        "optimizer": "nesterov",
        "momentum": 0.5,
        "schedule": "constant",
        "class_weight": "balanced",
        "seed": 4,
    }
    options = ["--loss", "binary_cross_entropy", "--metric", "AUC", "--test-share", "0.5", "--folds", "2"]
    for name, value in keywords.items():
        options += ["--" + name.replace("_", "-"), value]
    result = run_sweep(make_sales(), "sold", *options, "--out", "run", "--json").json
    model = tn.load("run/model.safetensors")
    assert {name: getattr(model.config, name) for name in keywords} == keywords
    assert model.config.early_stopping
    assert model.network.loss.name == "binary_cross_entropy"
    assert (result["metric"], result["folds"], result["rows"]["test"]) == ("auc", 2, 120)
    assert result == read_result()


def test_recorded_command_reproduces_the_run_with_any_thread_count(run_sweep, run_cli, make_sales):
    first = run_sweep(make_sales(), "price", "--l2", "0,1e-3", "--drop", "sold,age", "--out", "a b", "--json").json
    second = run_cli(*shlex.split(first["command"])[1:], "--threads", 2).json
    first_path = Path(first["folder"], "model.safetensors")
    second_path = Path(second["folder"], "model.safetensors")
    assert first_path != second_path
    assert first_path.read_bytes() == second_path.read_bytes()
    assert run_sweep(make_sales(), "price", "--drop", "sold,age", "--seed", 1, "--json").json["score"] != first["score"]


def test_test_file_is_scored_as_by_evaluate_and_selects_nothing(run_sweep, run_cli, write_csv, make_sales):
    arguments = (make_sales(), "price", "--drop", "sold", "--l2", "0,1e-3", "--json")
    first = run_sweep(*arguments, "--test", write_csv("1.csv", make_sales(70, seed=1))).json
    second = run_sweep(*arguments, "--test", write_csv("2.csv", make_sales(70, seed=2))).json
    assert first["cells"] == second["cells"]
    assert (first["rows"]["training"], first["rows"]["test"]) == (240, 70)
    scores = run_cli("evaluate", first["folder"], "1.csv", "--json").json["scores"]
    for model_name in ("network", "constant"):
        assert scores[model_name]["rmse"] == pytest.approx(first["scores"][model_name]["rmse"], rel=1e-5)


def test_groups_prevent_a_memorized_target_from_scoring(run_sweep):
    rng = np.random.default_rng(0)
    person_ids = np.repeat(np.arange(40), 8)
    columns = {f"x{index}": rng.normal(size=40)[person_ids] for index in range(6)}
    for index in range(6, 9):  # these differ between a person's rows, which are therefore not duplicates
        columns[f"x{index}"] = rng.normal(size=len(person_ids))
    columns["person"] = [f"p{person_id}" for person_id in person_ids]
    columns["y"] = rng.normal(size=40)[person_ids] + 0.2 * rng.normal(size=len(person_ids))
    ungrouped = run_sweep(columns, "y", "--drop", "person", "--json").json
    grouped = run_sweep(columns, "y", "--group", "person", "--json").json
    assert ungrouped["scores"]["network"]["r2"]["value"] > 0.6
    assert grouped["scores"]["network"]["r2"]["value"] < 0.3


def test_order_by_holds_out_the_latest_rows(run_sweep):
    day = np.random.default_rng(0).permutation(100)
    run_sweep({"day": day, "y": day + 0.5}, "y", "--order-by", "day", "--out", "run")
    assert tn.load("run/model.safetensors").metadata.constant_baseline.tolist() == [40.0]


def test_weights_decide_between_conflicting_rows(run_sweep, run_cli):
    x = np.random.default_rng(0).normal(size=200)
    run_sweep({"x": [*x, *x], "y": [*x, *-x], "w": [1] * 200 + [0] * 200}, "y", "--weight", "w", "--out", "run")
    y_pred = [float(row["prediction"]) for row in run_cli("predict", "run", "data.csv").rows]
    assert np.corrcoef(y_pred[:200], x)[0, 1] > 0.99


def test_column_name_may_contain_a_comma(run_sweep, make_sales):
    columns = make_sales() | {"size,age": list(range(240)), "zip": [1, 20, 300] * 80}
    result = run_sweep(columns, "price", "--drop", "size,age", "--categorical", "zip,town", "--json").json
    assert [result["columns"][name]["used"] for name in ("size", "age", "size,age")] == [True, True, False]
    assert result["columns"]["zip"]["treatment"].startswith("categorical")


@pytest.mark.usefixtures("empty_report")
def test_data_from_standard_input(run_cli, write_csv, make_sales, monkeypatch):
    content = Path(write_csv("sales.csv", make_sales())).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    result = run_cli("sweep", "-", "--target", "sold", "--lr", "0.01", "--l2", "0", "--test-share", 0, "--json").json
    assert (result["rows"]["training"], result["score"], result["scores"]) == (240, None, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--batch-size 0", "--batch-size must"),
        ("--lr -1", "--lr must"),
        ("--lr 0.1,0.1", "--lr has the value 0.1 twice"),
        ("--lr 0.1,", "'' is not a number"),
        ("--lr nan", "'nan' is not a number"),
        ("--lr 0.1 0.2", "Lists take commas"),
        ("--dropout 1", "--dropout must"),
        ("--threads 0", "--threads must"),
        ("--seed -1", "--seed must"),
        ("--folds 0", "--folds must"),
        ("--patience 0", "--patience must"),
        ("--hidden 5,0", "no units"),
        ("--hidden 20000,20000", "the limit is 100,000,000"),
        ("--activation reul", "Did you mean 'relu'"),
        ("--init zeros", "Unknown --init 'zeros'"),
        ("--loss cross_entropy", "--loss for regression"),
        ("--loss cross_entropy", "add --task classification"),
        ("--loss poisson", "column 'price' is -"),
        ("--loss poisson,huber", "a sweep of its own"),
        ("--class-weight balanced", "needs classes"),
        ("--metric auc", "'rmse'"),
        ("--metric auc", "add --task classification"),
        ("--drop sizes", "Did you mean 'size'"),
        ("--test-share 1", "not a fraction"),
        ("--test ./data.csv", "is the training data"),
        ("--test missing.csv", "missing.csv cannot be read"),
        ("--optimizer sgd --lr 1e4", "lower values for --lr"),
    ],
)
def test_invalid_option_is_named_and_leaves_no_files(run_sweep, make_sales, options, message):
    assert message in run_sweep(make_sales(), "price", *options.split()).error_message
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_data_and_target_require_each_other(run_cli, write_csv, make_sales):
    assert "--target needs a table" in run_cli("sweep", "--target", "y").error_message
    run = run_cli("sweep", write_csv("data.csv", make_sales()))
    assert "--target COLUMN. data.csv has 'id', 'size'" in run.error_message


def test_markup_and_control_characters_in_user_text_are_not_interpreted(run_sweep, run_cli, make_sales):
    target = "[red]\x1b[2J\x9by"
    columns = make_sales()
    columns[target] = [f"[/b]\x1b]0;{label}\x07" for label in columns.pop("sold")]
    sweep_run = run_sweep(columns, target, "--out", "run\x1b")
    predict_run = run_cli("predict", "run\x1b", "data.csv", "--keep", target, "--json")
    assert predict_run.json["predictions"][0][target] == columns[target][0]
    assert not CONTROL_CHARACTERS.search(predict_run.stdout)
    for run in (sweep_run, run_cli("evaluate", "run\x1b", "data.csv")):
        assert r"[red]\x1b[2J\x9by" in run.stdout
        assert not CONTROL_CHARACTERS.search(run.stdout + run.stderr)
