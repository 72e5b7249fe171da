"""Measurements as data: one JSON file for each suite, holding runs that each have an environment and rows.

A row is a flat dictionary. `name` and `cores` identify it, `<library>_<figure>` is what a library measured (in seconds
or bytes), and the other keys compare the libraries. A time ratio is the peer's time over tautnet's.
"""

import csv
import json
import platform
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.libraries import LIBRARIES, ROOT
from benchmarks.machine import describe_machine
from benchmarks.runners.common import Figures
from benchmarks.workloads import Workload

type Row = dict[str, Any]
type Run = dict[str, Any]  # {"environment": {"machine", "versions", "commit"}, "rows": [Row]}

RESULTS_DIRECTORY = ROOT / "benchmarks" / "results"
BASELINE_NAMES = {"catboost": "catboost", "realmlp": "realmlp", "linear": "sklearn"}  # from baselines.csv to libraries


def merge_variants(workload: Workload, measurements: Mapping[str, Figures]) -> dict[str, Figures]:
    """Return each library's figures. Each time, and the memory, is the minimum over its variants."""
    merged: dict[str, Figures] = {}
    for name, figures in measurements.items():
        library_figures = merged.setdefault(name.partition(":")[0], dict(figures))
        for key in (*workload.metrics, "memory"):
            library_figures[key] = min(library_figures[key], figures[key])
    for figures in merged.values():
        if "first_call" in figures and "warm" in figures:
            figures["compile"] = figures["first_call"] - figures["warm"]
        if "warm" in figures:
            figures["warm"] /= workload.unit_count
    return merged


def build_row(
    name: str, workload: Workload, core_count: int, measurements: Mapping[str, Figures], fewer_core_rows: list[Row]
) -> Row:
    """Return the row of one workload at one core count."""
    row: Row = {"name": name, "cores": core_count}
    libraries = merge_variants(workload, measurements)
    for library, figures in libraries.items():
        row |= {f"{library}_{key}": value for key, value in figures.items()}
    peers = [library for library in libraries if library != "tautnet"]
    if fewer_core_rows and "warm" in workload.metrics:
        row["warm_speedup"] = fewer_core_rows[0]["tautnet_warm"] / row["tautnet_warm"]
    if not peers:
        return row

    for metric in workload.metrics:
        # A peer that is faster on fewer cores would be run that way.
        peer_times = {peer: min(other[f"{peer}_{metric}"] for other in [*fewer_core_rows, row]) for peer in peers}
        for peer, seconds in peer_times.items():
            row[f"{peer}_{metric}_ratio"] = seconds / row[f"tautnet_{metric}"]
        fastest_peer = min(peers, key=peer_times.__getitem__)
        row[f"{metric}_peer"] = LIBRARIES[fastest_peer].label
        row[f"{metric}_ratio"] = row[f"{fastest_peer}_{metric}_ratio"]
        row[f"peer_{metric}"] = peer_times[fastest_peer]
        if metric == "fresh" and "score" in libraries[fastest_peer]:
            row["peer_score"] = libraries[fastest_peer]["score"]
    row["peer_memory"] = min(libraries[peer]["memory"] for peer in peers)
    if "keras" in peers:
        row["epoch_ratio"] = row["call_ratio"] * row["tautnet_epoch_count"] / row["keras_epoch_count"]
    return row


def add_error_ratios(row: Row, tables_directory: Path) -> None:
    """Add tautnet's test error over each peer's. baselines.csv has the errors of peers that did not run."""
    path = tables_directory / "baselines.csv"
    for entry in csv.DictReader(path.read_text().splitlines() if path.exists() else []):
        if entry["table"] == row["name"] and entry["peer"] in BASELINE_NAMES:
            row.setdefault(f"{BASELINE_NAMES[entry['peer']]}_score", float(entry["error"]))
    for library in BASELINE_NAMES.values():
        if f"{library}_score" in row:
            row[f"{library}_error_ratio"] = row["tautnet_score"] / row[f"{library}_score"]


def get_commit() -> str:
    """Return the checked-out commit, marked if the library or the benchmarks' code has uncommitted changes."""

    def run_git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    commit = run_git("rev-parse", "--short", "HEAD") or "unknown"
    return f"{commit}-dirty" if run_git("status", "--porcelain", "--", "src", "benchmarks/*.py") else commit


def describe_environment(versions: Mapping[str, str]) -> dict[str, Any]:
    return {
        "machine": describe_machine(),
        "versions": {"Python": platform.python_version(), **versions},
        "commit": get_commit(),
    }


def load_runs(directory: Path, suite: str) -> list[Run]:
    path = directory / f"{suite}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else []


def is_same_environment(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether two environments differ at most in packages that only one of them used."""
    shared_packages = first["versions"].keys() & second["versions"].keys()
    has_same_versions = all(first["versions"][name] == second["versions"][name] for name in shared_packages)
    return has_same_versions and {**first, "versions": None} == {**second, "versions": None}


def insert_row(runs: list[Run], row: Row, environment: Mapping[str, Any]) -> list[Run]:
    """Return `runs` with `row` in place of any row of the same name and core count."""
    key = (row["name"], row["cores"])
    runs = [run | {"rows": [old for old in run["rows"] if (old["name"], old["cores"]) != key]} for run in runs]
    for run in runs:
        if is_same_environment(run["environment"], environment):
            versions = run["environment"]["versions"] | environment["versions"]
            run["environment"] = {**environment, "versions": versions}
            run["rows"].append(row)
            break
    else:
        runs.append({"environment": environment, "rows": [row]})
    return [run for run in runs if run["rows"]]


def save_runs(directory: Path, suite: str, runs: list[Run]) -> None:
    """Write one line for each row, so that a diff shows which rows were measured again."""

    def format_row(row: Row) -> str:
        rounded = {key: float(f"{value:.6g}") if isinstance(value, float) else value for key, value in row.items()}
        return "  " + json.dumps(rounded, ensure_ascii=False)

    parts = []
    for run in runs:
        environment = json.dumps(run["environment"], ensure_ascii=False)
        rows = ",\n".join(map(format_row, run["rows"]))
        parts.append(f'{{"environment": {environment},\n "rows": [\n{rows}\n]}}')
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f"{suite}.partial"
    temporary_path.write_text("[" + ",\n".join(parts) + "]\n", "utf-8")
    temporary_path.replace(directory / f"{suite}.json")
