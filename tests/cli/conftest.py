"""Fixtures that run the command in this process, and small tables to run it on."""

import csv
import io
import json
from typing import NamedTuple

import numpy as np
import pytest

from tautnet.cli.main import main


def reject_json_constant(name):
    raise AssertionError(f"{name} is not JSON")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout, parse_constant=reject_json_constant)

    @property
    def rows(self):
        assert self.status == 0, self.stderr
        return list(csv.DictReader(io.StringIO(self.stdout)))

    @property
    def error_message(self):
        assert (self.status, self.stdout) == (2, ""), self
        return self.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def write_csv():
    """Return a function that writes a dict of columns as CSV, and returns the path."""

    def write(path, columns, **format_options):
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, **format_options)
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))
        return path

    return write


@pytest.fixture(scope="session")
def make_sales():
    """Return a function that makes columns in which `price` and `sold` depend nonlinearly on the features."""

    def make(row_count=240, seed=0):
        rng = np.random.default_rng(seed)
        size = rng.normal(size=row_count)
        age = rng.normal(size=row_count)
        town_indices = rng.integers(3, size=row_count)
        signal = size * age + size + town_indices - 1
        return {
            "id": [f"k{seed}-{row:04}" for row in range(row_count)],
            "size": size.round(4).tolist(),
            "age": age.round(4).tolist(),
            "town": [("Ås", "Bergen", "Oslo")[index] for index in town_indices],
            "price": (signal + 0.1 * rng.normal(size=row_count)).round(4).tolist(),
            "sold": ["yes" if value > 0 else "no" for value in signal],
        }

    return make


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def run_cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capsys.readouterr())

    return run


@pytest.fixture
def empty_report(monkeypatch):
    """Skip rendering, which takes most of a small run's time. tests/report covers it."""
    monkeypatch.setattr("tautnet.cli.search_run.render_html", lambda result, context: "")


@pytest.fixture
def run_sweep(run_cli, write_csv, empty_report):
    """Return a function that writes columns to data.csv, and sweeps a small grid on them."""

    def run(columns, target, *arguments):
        default_arguments = []
        for option, value in {"--lr": "0.03", "--l2": "1e-4", "--folds": "1", "--threads": "1"}.items():
            if option not in arguments:
                default_arguments += [option, value]
        return run_cli("sweep", write_csv("data.csv", columns), "--target", target, *default_arguments, *arguments)

    return run


@pytest.fixture(scope="session")
def runs(tmp_path_factory, write_csv, make_sales):
    """Return the output directory of a sweep for each target of the sales table."""
    parent = tmp_path_factory.mktemp("runs")
    data_path = str(write_csv(parent / "sales.csv", make_sales()))
    for target, other_target in (("sold", "price"), ("price", "sold")):
        options = ["--drop", other_target, "--lr", "0.03", "--l2", "1e-4,1e-3", "--folds", "1", "--threads", "1"]
        assert main(["sweep", data_path, "--target", target, "--out", str(parent / target), *options]) == 0
    return {"sold": parent / "sold", "price": parent / "price"}
