"""Measure tautnet beside its peers or beside another checkout, and generate the tables of docs/benchmarks.

python -m benchmarks list
python -m benchmarks run sizes --only usual 'predict-*' --save
python -m benchmarks run --baseline ../released/src
python -m benchmarks render
"""

import argparse
import csv
import math
import sys
import time
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import comparison, results, tables
from benchmarks.libraries import LIBRARIES, BenchmarkError
from benchmarks.machine import get_core_count
from benchmarks.measurement import SOURCE_DIRECTORY, Session, compile_bytecode, measure_workload, resolve_core_counts
from benchmarks.registry import PUBLIC_TABLES, build_registry
from benchmarks.workloads import EXTERNAL_SOURCES, Workload
lazy from benchmarks.peak import measure_peak_gflops
lazy from benchmarks.plot import save_accuracy_plot

type Selection = dict[tuple[str, str], Workload]  # by suite and name


def parse_path(text: str) -> Path:
    """Return an existing path as an absolute one, since timed processes have another working directory."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def parse_interpreter(text: str) -> tuple[str, Path]:
    library, _, path = text.partition("=")
    if library not in LIBRARIES or not path:
        raise argparse.ArgumentTypeError(f"expected LIBRARY=PATH with one of {', '.join(LIBRARIES)}; got {text}")
    return library, parse_path(path)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the suites and their workloads")
    run = commands.add_parser("run", help="measure suites, and print their tables")
    render = commands.add_parser("render", help="generate the pages' tables from the results")
    render.add_argument("--check", action="store_true", help="write nothing, and fail if a page differs")
    for command in (run, render):
        command.add_argument("--results", type=Path, default=results.RESULTS_DIRECTORY, metavar="DIRECTORY")
        command.add_argument("--pages", type=Path, default=tables.PAGES_DIRECTORY, metavar="DIRECTORY")

    run.add_argument("suites", nargs="*", choices=list(build_registry()), metavar="SUITE")
    run.add_argument("--only", nargs="+", metavar="PATTERN", help="workloads, as NAME or SUITE/NAME, with wildcards")
    run.add_argument("--cores", nargs="+", type=int, choices=range(1, get_core_count() + 1), metavar="N")
    run.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="default: every peer")
    run.add_argument("--python", action="append", type=parse_interpreter, default=[], metavar="LIBRARY=PATH")
    run.add_argument("--save", action="store_true", help="store each row as it finishes, and update the pages")
    run.add_argument("--resume", action="store_true", help="skip rows that are stored for this commit and machine")
    run.add_argument("--seconds", type=float, default=math.inf, help="after which no row, or no later round, starts")
    run.add_argument("--smoke", action="store_true", help="run tiny versions once, to check the runners")
    run.add_argument("--datasets", type=Path, metavar="DIRECTORY", help="keep the generated data here between runs")
    run.add_argument("--tables", type=parse_path, metavar="DIRECTORY", help="public tables, with their index.csv")
    run.add_argument("--aeon", type=parse_path, metavar="WHEEL", help="aeon's wheel, for its time series")
    run.add_argument("--fashion", type=parse_path, metavar="DIRECTORY", help="the four files of Fashion-MNIST")
    run.add_argument("--baseline", type=parse_path, metavar="SRC", help="compare with another checkout's src")
    run.add_argument("--limit", type=float, default=1.05, help="the greatest passing ratio to the baseline")
    run.add_argument("--rounds", type=int, default=8, help="the most rounds for a row that is over the limit")
    return parser


def select_workloads(arguments: argparse.Namespace) -> Selection:
    table_names = PUBLIC_TABLES
    if arguments.tables:
        index_path = arguments.tables / "index.csv"
        if not index_path.exists():
            raise BenchmarkError(f"--tables {arguments.tables} has no index.csv.")
        table_names = [entry["name"] for entry in csv.DictReader(index_path.read_text().splitlines())]
    registry = build_registry(table_names)
    if not arguments.suites and not arguments.baseline:
        raise BenchmarkError(f"Name one or more suites: {', '.join(registry)}.")
    suites = arguments.suites or comparison.DEFAULT_SUITES
    selection = {(suite, name): workload for suite in suites for name, workload in registry[suite].items()}

    if arguments.only:
        matching_keys = set()
        for pattern in arguments.only:
            keys = [key for key in selection if fnmatch(key[1], pattern) or fnmatch("/".join(key), pattern)]
            if not keys:
                raise BenchmarkError(f"--only {pattern} matches no workload of {', '.join(suites)}.")
            matching_keys.update(keys)
        selection = {key: workload for key, workload in selection.items() if key in matching_keys}

    for key, workload in selection.items():
        source = workload.data.source
        if source in EXTERNAL_SOURCES and getattr(arguments, source) is None:
            raise BenchmarkError(f"{'/'.join(key)} needs --{source}. Give that, or choose other suites or --only.")
        if arguments.smoke:
            workload = workload.shrink()
        if arguments.cores:
            workload = replace(workload, core_counts=tuple(arguments.cores))
        selection[key] = workload
    return selection


def measure_rows(
    session: Session, suite: str, name: str, workload: Workload, libraries: list[str]
) -> list[results.Row]:
    """Return the workload's row for each of its core counts."""
    rows: list[results.Row] = []
    for core_count in resolve_core_counts(workload):
        peak_before = measure_peak_gflops(core_count) if suite == "training" else None
        measurements = measure_workload(session, workload, core_count, libraries)
        row = results.build_row(name, workload, core_count, measurements, rows)
        if peak_before is not None:
            # A shared machine's speed drifts, and a peak measured in a slow moment would inflate the fraction.
            row["peak_gflops"] = max(peak_before, measure_peak_gflops(core_count))
            gflop = workload.count_training_gflop(row["tautnet_epoch_count"])
            row["peak_fraction"] = gflop / row["tautnet_warm"] / row["peak_gflops"]
        if workload.task == "auto_fit":
            results.add_error_ratios(row, session.external_paths["tables"])
        rows.append(row)
    return rows


def is_stored(runs: list[results.Run], name: str) -> bool:
    """Return whether `runs` has the workload `name` from this commit and machine."""
    environment = results.describe_environment({})
    current_runs = [run for run in runs if results.is_same_environment(run["environment"], environment)]
    return any(row["name"] == name for run in current_runs for row in run["rows"])


def measure_beside_peers(
    session: Session, selection: Selection, arguments: argparse.Namespace, deadline: float
) -> bool:
    """Print the tables of the selected workloads, and return whether every one was measured."""
    compile_bytecode(SOURCE_DIRECTORY)
    new_runs: dict[str, list[results.Run]] = {suite: [] for suite, _ in selection}
    unmeasured = []
    for (suite, name), workload in selection.items():
        if arguments.resume and is_stored(results.load_runs(arguments.results, suite), name):
            continue
        start = time.monotonic()
        if start > deadline:
            unmeasured.append(f"{suite}/{name}")
            continue
        try:
            rows = measure_rows(session, suite, name, workload, arguments.libraries)
        except BenchmarkError as error:
            print(f"{suite}/{name} failed: {error}", file=sys.stderr)
            unmeasured.append(f"{suite}/{name}")
            continue
        print(f"{suite}/{name}: {time.monotonic() - start:.1f} s", file=sys.stderr)
        used_libraries = [library for key, library in LIBRARIES.items() if f"{key}_memory" in rows[0]]
        versions = {package: session.versions[package] for library in used_libraries for package in library.packages}
        environment = results.describe_environment(versions)
        for row in rows:
            new_runs[suite] = results.insert_row(new_runs[suite], row, environment)
            if arguments.save:
                runs = results.insert_row(results.load_runs(arguments.results, suite), row, environment)
                results.save_runs(arguments.results, suite, runs)

    for name, table in tables.TABLES.items():
        text = table.format(new_runs.get(table.suite, []))
        if text:
            print(f"## {name}\n\n{text}\n")
    if arguments.save:
        write_pages(arguments, draw_plot=bool(new_runs.get("fit")))
    if unmeasured:
        print("Not measured:", *unmeasured, file=sys.stderr)
    return not unmeasured


def run_benchmarks(arguments: argparse.Namespace) -> bool:
    deadline = time.monotonic() + arguments.seconds
    if arguments.save and arguments.baseline:
        raise BenchmarkError("--save cannot be combined with --baseline, which times no peers.")
    is_published = arguments.results == results.RESULTS_DIRECTORY or arguments.pages == tables.PAGES_DIRECTORY
    if arguments.save and arguments.smoke and is_published:
        raise BenchmarkError("--save with --smoke needs --results and --pages: its times must not be published.")
    selection = select_workloads(arguments)
    with TemporaryDirectory(prefix="tautnet-benchmarks-") as directory:
        session = Session(
            temporary_directory=Path(directory),
            dataset_directory=(arguments.datasets or Path(directory)).absolute(),
            external_paths={source: getattr(arguments, source) for source in EXTERNAL_SOURCES},
            interpreters=dict(arguments.python),
        )
        session.write_datasets(selection.values())
        if arguments.baseline:
            return comparison.compare_trees(
                session,
                selection,
                arguments.baseline.resolve(),
                limit=arguments.limit,
                max_rounds=arguments.rounds,
                deadline=deadline,
            )
        return measure_beside_peers(session, selection, arguments, deadline)


def write_pages(arguments: argparse.Namespace, *, draw_plot: bool) -> None:
    for page in tables.render_pages(arguments.pages, arguments.results, write=True):
        print(f"Updated {page}", file=sys.stderr)
    if draw_plot:
        rows = [row for run in results.load_runs(arguments.results, "fit") for row in run["rows"]]
        save_accuracy_plot(rows, arguments.pages / "accuracy.png")


def check_pages(arguments: argparse.Namespace) -> bool:
    stale_pages = tables.render_pages(arguments.pages, arguments.results, write=False)
    for page in stale_pages:
        print(f"{page} differs from the results. Run: python -m benchmarks render", file=sys.stderr)
    return not stale_pages


def main() -> int:
    """Return 0 on success, 1 if a row or page failed its check, and 2 for bad arguments."""
    arguments = build_parser().parse_args()
    if arguments.command == "list":
        for suite, workloads in build_registry().items():
            print(f"{suite}:", *workloads)
        return 0
    if arguments.command == "render" and arguments.check:
        return 0 if check_pages(arguments) else 1
    if arguments.command == "render":
        write_pages(arguments, draw_plot=True)
        return 0
    try:
        return 0 if run_benchmarks(arguments) else 1
    except BenchmarkError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    raise SystemExit(main())
