"""Each diagnostic reaches standard error, the JSON and the report once, and clean data gives none."""

import html
import json
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("error::tautnet.DataWarning")

SEARCH_OPTIONS = {"fit": [], "sweep": ["--lr", 0.03, "--l2", 0, "--epochs", 5, "--folds", 1]}


def get_warnings(run):
    assert run.status == 0, run.stderr
    return [line.removeprefix("Warning: ") for line in run.stderr.splitlines() if line.startswith("Warning: ")]


def get_kinds_and_columns(document):
    return [(diagnostic["kind"], diagnostic["column"]) for diagnostic in document["diagnostics"]]


@pytest.fixture
def run_search(run_cli, write_csv):
    """Return a function that runs a search for `price`, and returns the run, its result.json and its report."""

    def run(command, columns, *options):
        data_path = write_csv("data.csv", columns)
        common_options = ["--target", "price", "--drop", "sold", "--out", "run"]
        command_result = run_cli(command, data_path, *common_options, *SEARCH_OPTIONS[command], *options)
        assert command_result.status == 0, command_result.stderr
        document = json.loads(Path("run/result.json").read_text("utf-8"))
        return command_result, document, Path("run/report.html").read_text("utf-8")

    return run


@pytest.mark.parametrize("command", SEARCH_OPTIONS)
def test_search_gives_each_diagnostic_once_in_every_output(run_search, make_sales, command):
    columns = make_sales(120)
    columns["age"][3] = "<b>old</b>"
    columns["price"][5] = ""
    columns["size"][10:14] = [-999] * 4
    run, document, report = run_search(command, columns)
    expected = [("missing_target", "price"), ("sentinel_values", "size"), ("unreadable_cells", "age")]
    assert sorted(get_kinds_and_columns(document)) == expected
    messages = [diagnostic["message"] for diagnostic in document["diagnostics"]]
    assert get_warnings(run) == messages
    for message in messages:
        assert (run.stdout + run.stderr).count(message) == 1
        assert html.unescape(report).count(message) == 1
    assert "&lt;b&gt;old" in report
    assert "<b>old" not in report
    for text in (run.stderr, report):
        assert "--missing" in text
        assert "missing=" not in text


@pytest.mark.parametrize("command", SEARCH_OPTIONS)
def test_routine_encoding_is_described_in_the_report_only(run_search, run_cli, write_csv, make_sales, command):
    columns = make_sales(120)
    columns["age"][::10] = [""] * 12
    run, document, report = run_search(command, columns)
    assert document["diagnostics"] == []
    assert "arning" not in run.stderr
    assert "Warnings about the data" not in report
    assert "Dropped “id”" in report

    new_columns = make_sales(60, seed=1)
    new_columns["age"][0] = ""
    for inference_command in ("predict", "evaluate"):
        run = run_cli(inference_command, "run", write_csv("new.csv", new_columns), "--json")
        assert (run.json["diagnostics"], run.stderr) == ([], "")


def test_diagnostics_of_the_test_file_are_labeled(run_search, write_csv, make_sales):
    test_columns = make_sales(40, seed=1)
    test_columns["town"][0] = "Bodø"
    test_columns["age"][1] = "old"
    test_columns["price"][2] = ""
    run, document, _ = run_search("sweep", make_sales(), "--test", write_csv("test.csv", test_columns))
    expected = [("missing_target", "price"), ("unreadable_cells", "age"), ("unseen_categories", "town")]
    assert sorted(get_kinds_and_columns(document)) == expected
    assert all(message.startswith("In the test rows: ") for message in get_warnings(run))


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_inference_gives_each_diagnostic_once(run_cli, runs, write_csv, make_sales, command):
    columns = make_sales(100, seed=1)
    columns["town"][:2] = ["Bodø\x1b[31m"] * 2
    columns["age"][7] = "old"
    columns["size"] = [value - 100 for value in columns["size"]]
    run = run_cli(command, runs["price"], write_csv("new.csv", columns), "--json")
    expected = [("drift", "size"), ("unreadable_cells", "age"), ("unseen_categories", "town")]
    assert sorted(get_kinds_and_columns(run.json)) == expected
    assert run.stderr.splitlines() == [f"Warning: {item['message']}" for item in run.json["diagnostics"]]
    assert "\x1b" not in run.stderr
    (unseen,) = (item for item in run.json["diagnostics"] if item["column"] == "town")
    assert (unseen["count"], unseen["examples"]) == (2, ["Bodø\x1b[31m"])


def test_long_list_in_the_report_shows_leakage_first(run_search, make_sales):
    columns = make_sales()
    for index in range(8):
        columns[f"extra {index}"] = ["oops", *make_sales(seed=index + 1)["age"][1:]]
    columns["copy"] = [2 * price for price in columns["price"]]
    _, _, report = run_search("sweep", columns)
    assert report.index("target leakage") < report.index("oops") < report.index("<summary>3 more</summary>")


@pytest.mark.parametrize("command", SEARCH_OPTIONS)
def test_score_on_new_identifiers_is_stated(run_search, command):
    rng = np.random.default_rng(0)
    patients = np.arange(400) % 40
    columns = {
        "patient_id": [f"p{patient}" for patient in patients],
        "sold": [0] * 400,
        "dose": rng.normal(size=400).round(3),
        "price": (rng.normal(size=40)[patients] + 0.1 * rng.normal(size=400)).round(3),
    }
    run, document, report = run_search(command, columns)
    (diagnostic,) = (item for item in document["diagnostics"] if item["kind"] == "repeated_identifier")
    assert diagnostic["new_score"]["value"] > 1.5 * document["score"]["value"]
    assert diagnostic["message"].endswith("--group.")
    assert get_warnings(run).count(diagnostic["message"]) == 1
    assert diagnostic["message"] in html.unescape(report)
