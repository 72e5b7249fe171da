"""The benchmark command runs, its comparison applies its limit, and the pages match the stored results.

The command runs as a subprocess, as its users run it.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs" / "benchmarks"
RESULTS = ROOT / "benchmarks" / "results"


def run_benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


def load_rows(path):
    return {(row["name"], row["cores"]): row for run in json.loads(path.read_text("utf-8")) for row in run["rows"]}


@pytest.fixture
def copy_options(tmp_path):
    """Return the options that point the command at copies of the results and pages."""
    shutil.copytree(RESULTS, tmp_path / "results")
    shutil.copytree(PAGES, tmp_path / "pages")
    return "--results", tmp_path / "results", "--pages", tmp_path / "pages"


def test_pages_match_results():
    process = run_benchmarks("render", "--check")
    assert process.returncode == 0, process.stderr


def test_every_stored_row_is_registered_and_published():
    lines = run_benchmarks("list").stdout.splitlines()
    registry = {suite: names.split() for suite, _, names in (line.partition(": ") for line in lines)}
    pages = "".join(page.read_text("utf-8") for page in PAGES.glob("*.md"))
    markers = re.findall(r"<!-- table: (\S+) -->", pages)
    paths = list(RESULTS.glob("*.json"))
    assert paths
    for path in paths:
        assert {name for name, _ in load_rows(path)} <= set(registry[path.stem])
        assert any(marker.startswith(path.stem) for marker in markers)


def test_check_fails_on_edited_table(tmp_path, copy_options):
    page = tmp_path / "pages" / "training.md"
    page.write_text(page.read_text("utf-8").replace("| `usual` | ", "| `usual` | 9"), "utf-8")
    process = run_benchmarks("render", "--check", *copy_options)
    assert process.returncode == 1
    assert "training.md differs" in process.stderr


def test_smoke_run_stores_and_publishes_its_rows(tmp_path, copy_options):
    names = ["usual", "predict-100"]
    options = ["--smoke", "--libraries", "sklearn", "jax", "--cores", 1, "--save", *copy_options]
    process = run_benchmarks("run", "sizes", "--only", *names, *options)
    assert process.returncode == 0, process.stderr

    path = tmp_path / "results" / "sizes.json"
    rows = load_rows(path)
    training = rows.pop(("usual", 1))
    prediction = rows.pop(("predict-100", 1))
    assert rows == load_rows(RESULTS / "sizes.json")
    [environment] = [run["environment"] for run in json.loads(path.read_text("utf-8")) if training in run["rows"]]
    assert {"Python", "jax", "scikit-learn"} <= environment["versions"].keys()
    for metric in ("first", "fresh", "warm"):
        fastest_peer_seconds = min(training[f"sklearn_{metric}"], training[f"jax_{metric}"])
        expected = fastest_peer_seconds / training[f"tautnet_{metric}"]
        assert training[f"{metric}_ratio"] == pytest.approx(expected, rel=1e-4)
    # Five classes: every library has learned, and all predict with the same weights.
    assert min(training[f"{library}_score"] for library in ("tautnet", "sklearn", "jax")) > 0.4
    assert prediction["tautnet_score"] == prediction["sklearn_score"] == prediction["jax_score"]

    assert environment["commit"] in (tmp_path / "pages" / "training.md").read_text("utf-8")
    assert run_benchmarks("render", "--check", *copy_options).returncode == 0


def test_saving_a_row_again_replaces_it(tmp_path, copy_options):
    path = tmp_path / "results" / "commands.json"
    saved_rows = []
    for _ in range(2):
        process = run_benchmarks("run", "commands", "--only", "help", "--smoke", "--cores", 1, "--save", *copy_options)
        assert process.returncode == 0, process.stderr
        saved_rows.append(load_rows(path)["help", 1])
    assert saved_rows[0] != saved_rows[1]
    assert path.read_text("utf-8").count('"name": "help", "cores": 1') == 1


@pytest.mark.parametrize(("limit", "status", "rounds", "verdict"), [(1e9, 0, 1, "ok"), (0, 1, 2, "SLOWER: fresh")])
def test_comparison_applies_limit_to_baseline_tree(tmp_path, limit, status, rounds, verdict):
    package = tmp_path / "tautnet"
    package.mkdir()
    (package / "__init__.py").write_text("")
    log = tmp_path / "calls.txt"
    (package / "__main__.py").write_text(f"with open({str(log)!r}, 'a') as file:\n    file.write('call\\n')\n")
    options = ["--baseline", tmp_path, "--limit", limit, "--rounds", 2]
    process = run_benchmarks("run", "commands", "--only", "help", *options)
    assert process.returncode == status, process.stderr
    assert re.search(rf"\| commands/help \| {rounds} \| .* \| {verdict} \|", process.stdout)
    assert log.read_text().split() == ["call"] * rounds


def test_comparison_fails_when_baseline_crashes(tmp_path):
    (tmp_path / "tautnet").mkdir()
    (tmp_path / "tautnet" / "__init__.py").write_text("")
    process = run_benchmarks("run", "commands", "--only", "help", "--baseline", tmp_path, "--limit", 1e9)
    assert process.returncode == 1
    assert "FAILED" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sizes", "--only", "absent"], "--only absent matches no workload"),
        (["fit"], "needs --tables"),
        (["sizes", "--smoke", "--save"], "must not be published"),
        (["commands", "--only", "help", "--baseline", ROOT / "docs"], "no importable tautnet"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    process = run_benchmarks("run", *arguments)
    assert process.returncode == 2
    assert message in process.stderr
