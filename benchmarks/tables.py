"""The Markdown tables that are generated from the results, and the pages that hold them between markers."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.libraries import ROOT
from benchmarks.registry import build_registry
from benchmarks.results import Row, Run, load_runs

PAGES_DIRECTORY = ROOT / "docs" / "benchmarks"
MARKERS = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end of table -->)", re.DOTALL)
UNIT_SCALES = {"ms": 1e3, "us": 1e6, "kB": 1e-3, "MB": 1e-6}
METRIC_TITLES = {"warm": "warm", "fresh": "fresh", "first": "first ever"}
FIT_PEERS = {"catboost": "CatBoost", "realmlp": "RealMLP", "sklearn": "linear"}
# The least acceptable ratios to the fastest peer in the training suite: in a new process, and warm.
PROCESS_GOALS = {"grid": 2.5, "one": 2.5, "mid": 1.7, "tiny": 6}
WARM_GOALS = {"grid": 2, "one": 1.3, "mid": 1.15, "tiny": 2.5}

type Cell = str | Callable[[Row], str]  # a format string of a row's keys, or a function of the row


class FigureFormatter(string.Formatter):
    """Adds a unit to the format specification, as in `{seconds:ms|.1f}`, and `N` for three significant figures."""

    def format_field(self, value: Any, format_spec: str) -> str:
        unit, _, format_spec = format_spec.rpartition("|")
        if unit:
            value *= UNIT_SCALES[unit]
        if format_spec == "N":
            format_spec = ",.0f" if abs(value) >= 100 else ".3g"
        return format(value, format_spec)


def format_cell(cell: Cell, row: Row) -> str:
    """Return the cell's text, which is empty if the row lacks one of its figures."""
    try:
        return FigureFormatter().vformat(cell, (), row) if isinstance(cell, str) else cell(row)
    except KeyError:
        return ""


def format_markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headers, ["---"] * len(headers), *rows])


def format_environment(environment: Mapping[str, Any]) -> str:
    versions = "".join(f", {name} {version}" for name, version in environment["versions"].items())
    origin = "as published in" if environment.get("transcribed") else "at"
    text = f"{environment['machine']}{versions}; {origin} commit {environment['commit']}."
    return f"{text} {environment['note']}" if "note" in environment else text


@dataclass(frozen=True)
class Table:
    suite: str
    columns: Mapping[str, Cell]
    include: tuple[str, ...] = ("*",)  # patterns of row names
    exclude: tuple[str, ...] = ()
    summarize: Callable[[list[Row]], str] | None = None

    def has_row(self, row: Row) -> bool:
        is_included = any(fnmatch(row["name"], pattern) for pattern in self.include)
        return is_included and not any(fnmatch(row["name"], pattern) for pattern in self.exclude)

    def format(self, runs: list[Run]) -> str:
        """Return the table, its summary and where each row was measured; or "" if `runs` has none of its rows."""
        runs = [run | {"rows": list(filter(self.has_row, run["rows"]))} for run in runs]
        runs = sorted((run for run in runs if run["rows"]), key=lambda run: len(run["rows"]))
        if not runs:
            return ""
        positions = {name: index for index, name in enumerate(build_registry()[self.suite])}
        rows = [row for run in runs for row in run["rows"]]
        rows.sort(key=lambda row: (positions.get(row["name"], len(positions)), row["name"], row["cores"]))
        columns = {header: [format_cell(cell, row) for row in rows] for header, cell in self.columns.items()}
        columns = {header: cells for header, cells in columns.items() if any(cells)}
        parts = [format_markdown_table(list(columns), list(zip(*columns.values(), strict=True)))]
        if self.summarize is not None:
            parts.append(self.summarize(rows))

        names = [row["name"] for row in rows]
        for run in runs[:-1]:
            labels = [
                f"`{row['name']}`" if names.count(row["name"]) == 1 else f"`{row['name']}` on {row['cores']}"
                for row in run["rows"]
            ]
            parts.append(f"{', '.join(labels)}: measured on {format_environment(run['environment'])}")
        subject = "The other rows: measured" if len(runs) > 1 else "Measured"
        parts.append(f"{subject} on {format_environment(runs[-1]['environment'])}")
        return "\n\n".join(filter(None, parts))


def compare_with_goal(metric: str, goals: Mapping[str, float], decimals: int) -> Cell:
    """Return a cell with the ratio to the fastest peer, in bold if it misses the goal."""

    def format_ratio(row: Row) -> str:
        ratio = row[f"{metric}_ratio"]
        text = f"{ratio:.{decimals}f}×"
        if ratio < goals[row["name"]]:
            text = f"**{text}**"
        return f"{text} {row[f'{metric}_peer']}"

    return format_ratio


def summarize_sizes(rows: list[Row]) -> str:
    """Return the worst ratios, and the medians over the rows that train."""
    workloads = build_registry()["sizes"]
    worst_lines = []
    median_lines = []
    for metric, title in METRIC_TITLES.items():
        key = f"{metric}_ratio"
        compared = sorted((row for row in rows if key in row), key=lambda row: row[key])
        if not compared:
            continue
        # A ratio is shown with no more decimals than it was stored with.
        worst = ", ".join(f"`{row['name']}` {round(row[key], 2):g}×" for row in compared[:5])
        worst_lines.append(f"- Worst ratios, {title}: {worst}.")
        training_rows = [row for row in compared if workloads[row["name"]].task in ("train", "command_sweep")]
        if not training_rows:
            continue
        line = f"- Median training row, {title}: {median(row[key] for row in training_rows):.1f}× the fastest peer"
        sklearn_rows = [row for row in training_rows if "sklearn" in workloads[row["name"]].peers]
        if sklearn_rows and all(f"sklearn_{key}" in row for row in sklearn_rows):
            line += f", {median(row[f'sklearn_{key}'] for row in sklearn_rows):.1f}× scikit-learn"
        median_lines.append(f"{line}.")
    return "\n".join(median_lines + worst_lines)


def summarize_cluster(rows: list[Row]) -> str:
    seconds = {row["name"]: row["tautnet_call"] for row in rows}
    if not {"one-worker", "two-workers"} <= seconds.keys():
        return ""
    return f"Two workers are {seconds['one-worker'] / seconds['two-workers']:.2f} times as fast as one."


def summarize_fit(rows: list[Row]) -> str:
    """Return geometric means of tautnet's figures over each peer's, and how the stated intervals held."""

    def format_mean(ratios: list[float], format_spec: str) -> str:
        if not ratios:
            return ""
        text = FigureFormatter().format_field(geometric_mean(ratios), format_spec)
        return text if len(ratios) == len(rows) else f"{text} ({len(ratios)} tables)"

    cells = []
    for peer, label in FIT_PEERS.items():
        errors = {row["name"]: row[f"{peer}_error_ratio"] for row in rows if f"{peer}_error_ratio" in row}
        if not errors:
            continue
        line = [label, format_mean(list(errors.values()), ".3f")]
        for figure in ("call", "predict"):
            ratios = [row[f"tautnet_{figure}"] / row[f"{peer}_{figure}"] for row in rows if f"{peer}_{figure}" in row]
            line.append(format_mean(ratios, ".2g" if max(ratios, default=0) < 10 else "N"))
        best_name = min(errors, key=errors.__getitem__)
        others = [ratio for name, ratio in errors.items() if name != best_name]
        line.append(f"{geometric_mean(others):.3f} without `{best_name}`" if others else "")
        cells.append([*line, f"{max(errors.values()):.3f}"])
    headers = ["over", "test error", "training time", "prediction time", "error but for the best table", "worst error"]
    inside_count = sum(row["tautnet_low"] <= row["tautnet_score"] <= row["tautnet_high"] for row in rows)
    below_count = sum(row["tautnet_score"] < row["tautnet_low"] for row in rows)
    return (
        f"Of the {len(rows)} test errors, {inside_count} lie in the stated interval and {below_count} below it. "
        f"As geometric means over the tables:\n\n{format_markdown_table(headers, cells)}"
    )


def format_estimator_time(library: str) -> Cell:
    """Return a cell with the warm time, or for a workload that runs once, with the time of that call."""
    return lambda row: format_cell(f"{{{library}_warm:N}} s", row) or format_cell(f"{{{library}_call:N}} s", row)


def format_score(key: str) -> Cell:
    return lambda row: f"{row[key]:,.0f}" if row[key] >= 1000 else f"{row[key]:.4g}"


NAME = "`{name}`"
FIT_COLUMNS: dict[str, Cell] = {
    "table": NAME,
    "training rows": "{tautnet_row_count:,}",
    "error": "{tautnet_score:.4g}",
    "stated interval": "{tautnet_low:.3g} to {tautnet_high:.3g}",
    **{f"over {label}": f"{{{peer}_error_ratio:.3f}}" for peer, label in FIT_PEERS.items()},
    "seconds": "{tautnet_call:.2f}",
    "CatBoost's": "{catboost_call:.2f}",
    "RealMLP's": "{realmlp_call:.1f}",
    "in the 90% interval": "{tautnet_coverage:.1%}",
}
TABLES = {
    "training-process": Table(
        "training",
        {
            "workload": NAME,
            "cores": "{cores}",
            "first ever": "{tautnet_first:.2f} s",
            "fastest peer, first ever": compare_with_goal("first", PROCESS_GOALS, decimals=1),
            "fresh": "{tautnet_fresh:.2f} s",
            "fastest peer, fresh": compare_with_goal("fresh", PROCESS_GOALS, decimals=1),
            "goal": lambda row: f"{PROCESS_GOALS[row['name']]:g}×",
            "accuracy, fresh peer": "{tautnet_score:.3f}, {peer_score:.3f}",
        },
    ),
    "training-warm": Table(
        "training",
        {
            "workload": NAME,
            "cores": "{cores}",
            "warm": "{tautnet_warm:.3f} s",
            "fastest peer": "{peer_warm:.3f} s",
            "ratio": compare_with_goal("warm", WARM_GOALS, decimals=2),
            "goal": lambda row: f"{WARM_GOALS[row['name']]:g}×",
            "of the peak": "{peak_fraction:.0%}",
            "peak, GFLOP/s": "{peak_gflops:.0f}",
            "over one core": "{warm_speedup:.2f}×",
            "MB, and JAX's": "{tautnet_memory:MB|.0f}, {jax_memory:MB|.0f}",
        },
    ),
    "sizes": Table(
        "sizes",
        {
            "row": NAME,
            "warm (ms)": "{tautnet_warm:ms|N}",
            "fastest warm peer": "{warm_ratio:.1f}× {warm_peer}",
            "scikit-learn": "{sklearn_warm_ratio:.1f}×",
            "fresh (s)": "{tautnet_fresh:.2f}",
            "fastest fresh peer": "{fresh_ratio:.1f}× {fresh_peer}",
            "first ever": "{tautnet_first:.2f} s, {first_ratio:.1f}×",
            "MB, leanest peer": "{tautnet_memory:MB|.0f}, {peer_memory:MB|.0f}",
            "score, fresh peer": "{tautnet_score:.2f}, {peer_score:.2f}",
        },
        summarize=summarize_sizes,
    ),
    "layers": Table(
        "layers",
        {
            "workload": NAME,
            "cores": "{cores}",
            "tautnet": "{tautnet_warm:ms|N} ms",
            "PyTorch": "{torch_warm:ms|N} ms",
            "JAX": "{jax_warm:ms|N} ms",
            "ratio": "{warm_ratio:.1f}×",
            "compiling": "{tautnet_compile:.1f} s",
        },
    ),
    "keras": Table(
        "keras",
        {
            "row": NAME,
            "back end": "{keras_backend}",
            "networks timed": "{keras_timed_count}",
            "Keras's grid": "{keras_call:.0f} s",
            "`tn.sweep`": "{tautnet_call:.1f} s",
            "ratio": "{call_ratio:.0f}×",
            "epochs of `tn.sweep`": "{tautnet_epoch_count:,}",
            "ratio per epoch": "{epoch_ratio:.0f}×",
            "best accuracy, and Keras's": "{tautnet_score:.3f}, {keras_score:.3f}",
        },
    ),
    "shapes": Table(
        "shapes",
        {
            "networks": "{tautnet_network_count:,}",
            "MB after a tenth": "{tautnet_memory_tenth:MB|.0f}",
            "after half": "{tautnet_memory_half:MB|.0f}",
            "after all": "{tautnet_memory_end:MB|.0f}",
        },
    ),
    "cluster": Table("cluster", {"on": NAME, "seconds": "{tautnet_call:.1f}"}, summarize=summarize_cluster),
    "estimators-fit": Table(
        "estimators",
        {
            "case": NAME,
            "cores": "{cores}",
            "scikit-learn": format_estimator_time("sklearn"),
            "tautnet": format_estimator_time("tautnet"),
            "ratio": lambda row: format_cell("{warm_ratio:.1f}×", row) or format_cell("{call_ratio:.1f}×", row),
            "scores, in that order": "{sklearn_score:.3f}, {tautnet_score:.3f}",
            "MB, in that order": "{sklearn_memory:MB|.0f}, {tautnet_memory:MB|.0f}",
        },
        exclude=("row-*", "iris-*"),
    ),
    "estimators-row": Table(
        "estimators",
        {
            "call": NAME,
            "scikit-learn": "{sklearn_warm:us|,.0f} µs",
            "tautnet": "{tautnet_warm:us|,.0f} µs",
            "ratio": "{warm_ratio:.1f}×",
        },
        include=("row-*",),
    ),
    "estimators-first": Table(
        "estimators",
        {
            "case": NAME,
            "scikit-learn": "{sklearn_call:.3f} s",
            "tautnet": "{tautnet_call:.3f} s",
            "tautnet with an empty cache": "{tautnet_first_call:.2f} s",
        },
        include=("iris-*",),
    ),
    "commands": Table(
        "commands",
        {
            "command": NAME,
            "seconds": "{tautnet_fresh:.2f}",
            "the peer takes": "{fresh_ratio:.1f}×",
            "peak MB": "{tautnet_memory:MB|.0f}",
        },
    ),
    "reading": Table(
        "reading",
        {
            "row": NAME,
            "tautnet": "{tautnet_call:.2f} s, {tautnet_memory:MB|,.0f} MB",
            "pandas": "{pandas_call:.2f} s, {pandas_memory:MB|,.0f} MB",
            "pandas with PyArrow's reader": "{pyarrow_call:.2f} s, {pyarrow_memory:MB|,.0f} MB",
            "ratio": "{call_ratio:.1f}×",
            "the matrix": "{tautnet_matrix_bytes:MB|.0f} MB",
        },
    ),
    "report": Table(
        "report",
        {
            "case": NAME,
            "report (s)": "{tautnet_call:.2f}",
            "of that, imports (s)": "{tautnet_imports:.2f}",
            "page (kB)": "{tautnet_page_bytes:kB|.0f}",
            "pyplot (s)": "{pyplot_call:.2f}",
            "ratio": lambda row: f"{row['pyplot_call'] / row['tautnet_call']:.1f}×",
        },
    ),
    "fit": Table("fit", FIT_COLUMNS, summarize=summarize_fit),
    "fit-10s": Table("fit-10s", FIT_COLUMNS, summarize=summarize_fit),
    "coverage": Table(
        "coverage",
        {
            "kind": NAME,
            "rows": "{tautnet_row_count:,}",
            "metric": "`{tautnet_metric}`",
            "draws": "{tautnet_draw_count}",
            "in the interval": "{tautnet_coverage:.0%}",
            "below, above": "{tautnet_below_count}, {tautnet_above_count}",
            "stated error": "{tautnet_stated_error:.3f}",
            "fresh error": "{tautnet_fresh_error:.3f}",
            "width": "{tautnet_width:.3f}",
        },
    ),
    "sweep": Table(
        "sweep",
        {
            "table": NAME,
            "cells": "{tautnet_cell_count}",
            "seconds": "{tautnet_fresh:.1f}",
            "metric": "`{tautnet_metric}`",
            "network": format_score("tautnet_score"),
            "linear model": format_score("tautnet_linear_score"),
            "constant baseline": format_score("tautnet_constant_score"),
        },
    ),
    "scores": Table(
        "scores",
        {
            "row": NAME,
            "metric": "`{tautnet_metric}`",
            "test score": "{tautnet_score:.3g}",
            "seconds": "{tautnet_call:.0f}",
        },
    ),
}


def render_page(text: str, results_directory: Path) -> str:
    """Return a page's text with each table between its markers generated afresh."""

    def replace_table(match: re.Match[str]) -> str:
        opening, name, closing = match.groups()
        table = TABLES[name]
        return f"{opening}{table.format(load_runs(results_directory, table.suite))}\n{closing}"

    return MARKERS.sub(replace_table, text)


def render_pages(pages_directory: Path, results_directory: Path, *, write: bool) -> list[Path]:
    """Return the pages that differ from the results, after updating them if `write` is set."""
    stale_pages = []
    for page in sorted(pages_directory.glob("*.md")):
        text = page.read_text("utf-8")
        expected = render_page(text, results_directory)
        if text != expected:
            stale_pages.append(page)
            if write:
                page.write_text(expected, "utf-8")
    return stale_pages
