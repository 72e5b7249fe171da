"""The manual's code and commands run, and its quotations, links, paths and dotted names exist."""

import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
lazy from distributed import LocalCluster

from tautnet.cli.commands import EXAMPLES
from tautnet.cli.main import main

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "tautnet"
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "benchmarks" / "README.md"]


def extract_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def extract_commands(page):
    """Return the arguments of each `tautnet` command in the page's shell blocks."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    shell = "".join(block for language, block in blocks if language in ("", "sh"))
    return [shlex.split(line, comments=True) for line in re.findall(r"^tautnet (.*)", shell, re.MULTILINE)]


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Write the data files that the pages name to a temporary working directory."""
    random = np.random.default_rng(0)
    houses = pd.DataFrame({"id": range(120), "area": random.uniform(30, 200, 120).round(1)})
    houses["town"] = random.choice(["Oslo", "Bergen", "Tromsø"], 120)
    houses["price"] = (houses["area"] * np.where(houses["town"] == "Oslo", 9, 5) + random.normal(0, 30, 120)).round()
    houses.to_csv(tmp_path / "houses.csv", index=False)
    houses.drop(columns="price").head(10).to_csv(tmp_path / "new.csv", index=False)
    houses.tail(30).to_csv(tmp_path / "sold.csv", index=False)
    sequences = random.normal(size=(40, 5, 2))
    for name in ("speech", "new", "labelled"):
        np.savez(tmp_path / f"{name}.npz", X=sequences, y=sequences[:, -1, 0] > 0)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_python_blocks(page)], ids=get_page_name)
@pytest.mark.usefixtures("example_files")
def test_python_blocks_run_in_order(page):
    namespace = {"__name__": "__main__"}
    for block in extract_python_blocks(page):
        first_line, *quoted_lines = block.splitlines()
        if first_line.startswith("# src/"):
            source = (ROOT / first_line.removeprefix("# ")).read_text("utf-8")
            assert [line for line in quoted_lines if line not in source] == []
        elif "import onnxruntime" not in block:  # it has no build for this Python: tests/export runs it in another
            exec(compile(block, get_page_name(page), "exec"), namespace)


@pytest.fixture
def scheduler():
    """Yield the address of an in-process cluster, which replaces the address on a page."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=get_page_name)
@pytest.mark.usefixtures("example_files")
def test_commands_run_in_order(page, request, capsys):
    for arguments in extract_commands(page):
        if "--scheduler" in arguments:
            arguments[arguments.index("--scheduler") + 1] = request.getfixturevalue("scheduler")
        assert main([*arguments, "--threads", "1"]) == 0, (arguments, capsys.readouterr().err)


@pytest.mark.usefixtures("example_files")
def test_help_and_export_examples_run(capsys):
    exports = re.findall(r"`tautnet (export MODEL .*?)`", (ROOT / "docs" / "export.md").read_text("utf-8"))
    assert exports
    for line in re.findall(r"^  tautnet (\w+ \S.*)", EXAMPLES, re.MULTILINE):
        assert main(line.split()) == 0, (line, capsys.readouterr().err)
    assert main(["sweep", "houses.csv", "--target", "price", "--lr", "0.01", "--l2", "0", "--out", "MODEL"]) == 0
    for line in exports:
        assert main([*line.split(), "--overwrite"]) == 0, (line, capsys.readouterr().err)


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.usefixtures("example_files")
def test_lecture_example_reaches_expected_accuracy(capsys):
    runpy.run_path(ROOT / "examples" / "lecture.py")
    single_run_accuracy, best_cell_accuracy = map(float, re.findall(r"accuracy (\S+)", capsys.readouterr().out))
    assert 0.92 < single_run_accuracy < 0.98
    assert best_cell_accuracy > 0.95


@pytest.mark.usefixtures("example_files")
def test_franke_example_beats_ridge_regression(capsys):
    runpy.run_path(ROOT / "examples" / "franke.py")
    network_rmse, ridge_rmse = map(float, re.findall(r":\s+test RMSE (\S+)", capsys.readouterr().out))
    assert network_rmse < 0.06 < ridge_rmse


def test_source_paths_exist():
    text = "\n".join(page.read_text("utf-8") for page in MANUAL_PAGES)
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text)
    assert paths
    assert [path for path in paths if not (PACKAGE / path).exists() and not (ROOT / path).exists()] == []


def test_architecture_names_exist():
    packages = "|".join(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    names = re.findall(rf"`((?:{packages})(?:\.\w+)+)`", text)
    assert names
    for name in names:
        pkgutil.resolve_name(f"tautnet.{name}")
