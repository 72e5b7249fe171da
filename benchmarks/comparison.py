"""Times tautnet from this source tree and from a baseline, interleaved and without peers."""

import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.libraries import BenchmarkError
from benchmarks.measurement import (
    SOURCE_DIRECTORY,
    Session,
    compile_bytecode,
    resolve_core_counts,
    time_first_call,
    time_warm_calls,
)
from benchmarks.processes import Contender, build_environment
from benchmarks.runners.common import Figures
from benchmarks.tables import format_markdown_table
from benchmarks.workloads import EMPTY_CACHE_METRICS, TIME_METRICS, Workload

DEFAULT_SUITES = ("training", "sizes", "layers", "estimators", "commands", "fit")
FIRST_ROUND_WARM = (0.2, 2)  # seconds of repeats for each tree, and turns
LATER_ROUND_WARM = (0.6, 4)


@dataclass
class Comparison:
    """One row under both trees. Each time is the minimum over all rounds, of which both trees get equally many."""

    label: str
    workload: Workload
    core_count: int
    contenders: list[Contender] = field(default_factory=list)  # the baseline, then this tree
    figures: list[Figures] = field(default_factory=lambda: [{}, {}])  # likewise
    cache_directories: list[Path] = field(default_factory=list)  # likewise
    round_count: int = 0
    round_seconds: float = 0.0
    error: str = ""

    def get_ratios(self) -> dict[str, float]:
        """Return this tree's time over the baseline's, by metric."""
        if self.error:
            return {}
        baseline, current = self.figures
        return {metric: current[metric] / baseline[metric] for metric in self.workload.metrics}

    def get_slow_metrics(self, limit: float) -> list[str]:
        return [metric for metric, ratio in self.get_ratios().items() if ratio > limit]

    def set_up(self, session: Session, baseline_directory: Path) -> None:
        for source_directory in (baseline_directory, SOURCE_DIRECTORY):
            work_directory = session.make_directory()
            self.contenders.append(
                session.create_contender("tautnet", self.workload, self.core_count, work_directory, source_directory)
            )
            # Where no time needs an empty cache, earlier rows have compiled most kernels, which saves a process.
            self.cache_directories.append(session.get_shared_cache(source_directory))

    def run_round(self, session: Session, metrics: Collection[str]) -> None:
        """Measure `metrics` once more under each tree."""
        start = time.perf_counter()
        order = (1, 0) if self.round_count % 2 else (0, 1)
        phases = []
        if any(metric in EMPTY_CACHE_METRICS for metric in metrics):
            phases.append(True)
        if "fresh" in metrics or "call" in metrics or not phases:
            phases.append(False)
        for empty_cache in phases:
            with ExitStack() as stack:
                workers = []
                for index in order:
                    if empty_cache:
                        self.cache_directories[index] = session.make_directory()
                    workers.append(stack.enter_context(self.contenders[index].start(self.cache_directories[index])))
                    time_first_call(workers[-1], self.workload, self.figures[index], empty_cache=empty_cache)
                if "warm" in metrics and empty_cache == phases[-1]:
                    budget_seconds, turn_count = LATER_ROUND_WARM if self.round_count else FIRST_ROUND_WARM
                    time_warm_calls(workers, [self.figures[index] for index in order], budget_seconds, turn_count)
        self.round_count += 1
        self.round_seconds = time.perf_counter() - start

    def format_cells(self, limit: float) -> dict[str, str]:
        cells = {"row": self.label, "rounds": str(self.round_count)}
        if self.error:
            return cells | {"verdict": f"FAILED: {self.error}"}
        baseline, current = self.figures
        for metric, ratio in self.get_ratios().items():
            cells[metric] = f"{ratio:.2f} ({current[metric]:.3g} s)"
        if "score" in current:
            same_score = current["score"] == baseline["score"]
            cells["score"] = "same" if same_score else f"{baseline['score']:.6g} to {current['score']:.6g}"
        slow_metrics = self.get_slow_metrics(limit)
        return cells | {"verdict": f"SLOWER: {', '.join(slow_metrics)}" if slow_metrics else "ok"}


def check_import_location(source_directory: Path) -> None:
    """Raise unless a timed process imports tautnet from `source_directory`, and not from an installed copy."""
    command = [sys.executable, "-c", "import tautnet; print(tautnet.__file__)"]
    environment = build_environment(source_directory, core_count=1)
    location = subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip()
    if Path(location).parent != source_directory / "tautnet":
        raise BenchmarkError(f"{source_directory} has no importable tautnet package: it must be a `src` directory.")


def format_summary(comparisons: list[Comparison], limit: float) -> str:
    rows = [comparison.format_cells(limit) for comparison in comparisons]
    columns = [name for name in ("row", "rounds", *TIME_METRICS, "score", "verdict") if any(name in r for r in rows)]
    lines = [format_markdown_table(columns, [[row.get(name, "") for name in columns] for row in rows]), ""]
    all_ratios = [comparison.get_ratios() for comparison in comparisons]
    for metric in TIME_METRICS:
        ratios = [ratios[metric] for ratios in all_ratios if metric in ratios]
        if ratios:
            lines.append(f"{metric}: geometric mean {geometric_mean(ratios):.3f} over {len(ratios)} rows")
    return "\n".join(lines)


def compare_trees(
    session: Session,
    workloads: Mapping[tuple[str, str], Workload],
    baseline_directory: Path,
    *,
    limit: float,
    max_rounds: int,
    deadline: float,
) -> bool:
    """Print this tree's times over the baseline's, and return whether every ratio is at most `limit`.

    Every row gets one round. Rows over the limit get more, until `max_rounds` or the `time.monotonic()` `deadline`.
    """
    for source_directory in (baseline_directory, SOURCE_DIRECTORY):
        check_import_location(source_directory)
        compile_bytecode(source_directory)

    comparisons = []
    for (suite, name), workload in workloads.items():
        core_counts = resolve_core_counts(workload)
        for core_count in core_counts:
            suffix = f" on {core_count}" if len(core_counts) > 1 else ""
            comparisons.append(Comparison(f"{suite}/{name}{suffix}", workload, core_count))

    def run_round(comparison: Comparison, metrics: Collection[str]) -> None:
        try:
            if not comparison.contenders:
                comparison.set_up(session, baseline_directory)
            comparison.run_round(session, metrics)
        except BenchmarkError as error:
            comparison.error = str(error)
        print(*comparison.format_cells(limit).values(), sep=" | ", file=sys.stderr, flush=True)

    for comparison in comparisons:
        run_round(comparison, comparison.workload.metrics)
    # Further rounds come after all first ones, so that one slow spell of the machine does not cover both.
    for _ in range(max_rounds - 1):
        for comparison in sorted(comparisons, key=lambda comparison: comparison.round_seconds):
            slow_metrics = comparison.get_slow_metrics(limit)
            if slow_metrics and time.monotonic() < deadline:
                run_round(comparison, slow_metrics)

    print(format_summary(comparisons, limit))
    failures = [comparison for comparison in comparisons if comparison.error or comparison.get_slow_metrics(limit)]
    print(f"{len(failures)} of {len(comparisons)} rows failed or are over {limit:g} times the baseline's time.")
    if failures:
        print("To repeat them: --only", *dict.fromkeys(comparison.label.split()[0] for comparison in failures))
    return not failures
