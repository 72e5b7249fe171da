"""What `sweep` and `fit` print before, during and after their search, and the files that they save."""

import contextlib
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
lazy import subprocess

import numpy as np
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tautnet.cli.messages import format_json, print_diagnostics, print_stderr
from tautnet.cli.options import format_option
from tautnet.cli.output import MODEL_FILE, REPORT_FILE, RESULT_FILE, OutputDirectory
from tautnet.cli.result_schema import get_positive_class, serialize_data, serialize_periods, serialize_summary
from tautnet.cli.training_data import TrainingData
from tautnet.common.text import pluralize
from tautnet.data.labeled.tasks import MAX_NUMERIC_CLASSES
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.raw_dataset import RawDataset, is_table
from tautnet.data.targets import Target
from tautnet.model.serialization import model_file  # noqa: F401 - imported now, so that saving after Ctrl-C is quick
from tautnet.report.context import ReportContext, Result
from tautnet.report.summary import build_summary
from tautnet.report.terminal import Terminal
from tautnet.report.text import format_count
from tautnet.search.executors import ProgressCallback
from tautnet.search.search_data import SearchData
lazy from tautnet.report.page import render_html


class SearchRun:
    """The output of one search, from the description of its data to its files."""

    def __init__(
        self, args: Namespace, directory: OutputDirectory, data: TrainingData, search_data: SearchData
    ) -> None:
        self._args = args
        self._directory = directory
        self._data = data
        self._search_data = search_data
        self._context = ReportContext(
            data=data.name,
            credit=data.credit,
            target=data.target_name,
            task=data.task,
            reason=data.task_decision.reason,
            notes=data.notes,
            test_counts=_count_test_imputations(data, search_data),
            command=_format_rerun_command(args.argv),
            format_option=format_option,
            order_type=data.order_type,
            has_time_limit=getattr(args, "time", None) is not None,
        )

    def print_introduction(self) -> None:
        print_stderr(
            *_describe_data(self._data, self._search_data.preprocessor.target), _describe_split_sizes(self._search_data)
        )
        print_diagnostics(self._search_data.diagnostics)

    def finish[R: Result](
        self,
        result: R,
        details: dict[str, Any],
        print_result: Callable[[Terminal, R, ReportContext], None],
        write_extra_files: Callable[[], None] | None = None,
    ) -> None:
        """Print and save `result`. `details` has the keys of result.json that are specific to the command."""
        document = {
            "answer": serialize_summary(build_summary(result, self._context)),
            "command": self._context.command,
            **serialize_data(self._data, result.search_data, self._context.test_counts),
            "periods": serialize_periods(result.periods, self._data.order_type),
            **details,
        }
        try:
            if not self._args.json:  # first, so that the user can read it while the report is rendered
                print_result(Terminal(), result, self._context)
                print(flush=True)
                if self._search_data.diagnostics:  # by now they may have scrolled out of view
                    warnings = format_count(len(self._search_data.diagnostics), "warning")
                    print_stderr(f"The data gave {warnings}: see above.")
            print_diagnostics(result.diagnostics[len(self._search_data.diagnostics) :])  # from the search
        finally:
            self._save(result, document, write_extra_files)
        if self._args.json:
            print(format_json(document), flush=True)
        if result.interrupted:
            raise KeyboardInterrupt

    def _save(self, result: Result, document: dict[str, Any], write_extra_files: Callable[[], None] | None) -> None:
        """Write the files, the most valuable first, and add their directory to `document`. Ctrl-C skips the report."""
        model = result.best
        model.metadata = replace(model.metadata, group_name=self._args.group or None, data_name=self._data.name)

        directory = self._directory
        report = None
        is_complete = False
        try:
            if directory.contains_run and not result.interrupted:  # only a run with a report may replace that one
                report = render_html(result, self._context)
            is_complete = not result.interrupted
        finally:
            with directory.begin_transaction(is_complete=is_complete):
                model.save(directory.register_file(MODEL_FILE))
                document["folder"] = str(directory.path)
                directory.write_text(RESULT_FILE, format_json(document) + "\n")
                if write_extra_files:
                    write_extra_files()
                if is_complete:
                    directory.write_text(REPORT_FILE, render_html(result, self._context) if report is None else report)


@contextlib.contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar in a terminal. Elsewhere, such as in a log, it prints each stage once."""
    if not sys.stderr.isatty():
        yield _make_stage_logger()
        return
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    console.width -= 3  # the ^C that a terminal echoes would wrap the line, and leave the bar on the screen
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task("Preparing", total=None)

        def update_bar(stage: str, done: int, total: int) -> None:
            progress_bar.update(task_id, description=stage, completed=done, total=total)
            progress_bar.tasks[0].finished_time = None  # keeps the clock running into the next stage

        yield update_bar


def _make_stage_logger() -> ProgressCallback:
    logged_stages = set()

    def log_stage(stage: str, done: int, total: int) -> None:
        if stage not in logged_stages:
            logged_stages.add(stage)
            print_stderr(f"{stage}...")

    return log_stage


def _describe_data(data: TrainingData, target: Target) -> list[str]:
    dimensions = " × ".join(f"{size:,}" for size in data.input_shape)
    inputs = f"{dimensions} inputs" if len(data.input_shape) > 1 else pluralize(f"{dimensions} input column(s)")
    lines = [f"{data.name}: {len(data.dataset):,} rows, {inputs}, and the target {data.target_name!r}."]
    if data.credit:
        lines.append(f"{data.credit}.")
    if data.task == "classification":
        lines.append(f"Classification into {data.output_count:,} classes, because {data.task_decision.reason}.")
    elif _may_be_classification(data):
        lines.append(f"Regression, because {data.task_decision.reason}. For classes, add --task classification.")
    else:
        lines.append(f"Regression, because {data.task_decision.reason}.")
    positive_class = get_positive_class(target)
    if positive_class is not None:
        lines.append(f"The positive class, for F1 and --threshold, is {positive_class!r}. --positive sets it.")
    lines.extend(data.notes)
    return lines


def _describe_split_sizes(search_data: SearchData) -> str:
    fold_count = len(search_data.folds)
    if fold_count > 1:
        validation = f"{fold_count}-fold cross-validation"
    else:
        validation = f"{len(search_data.validation_indices):,} of them held out for validation"
    sentence = f"Training on {format_count(len(search_data.train_indices), 'row')}, with {validation}."
    if len(search_data.test_indices):
        sentence += f" The test set has {format_count(len(search_data.test_indices), 'other row')}."
    return sentence


def _may_be_classification(data: TrainingData) -> bool:
    """Return whether regression was inferred for a target with few distinct values."""
    if not data.task_decision.is_inferred or data.output_count > 1:
        return False
    return len(np.unique(data.dataset.y)) <= MAX_NUMERIC_CLASSES


def _count_test_imputations(data: TrainingData, search_data: SearchData) -> Counts:
    """Return the counts of missing, unseen and out-of-range values in the test rows."""
    encoding = search_data.preprocessor.encoding
    test_indices = search_data.test_indices
    if encoding is None or not len(test_indices):
        return Counts()
    if isinstance(data.split_config.test, RawDataset):
        X_test = data.split_config.test.X
    elif is_table(data.dataset.X):
        X_test = data.dataset.X.take(test_indices)
    else:
        X_test = data.dataset.X[test_indices]
    _, counts = encoding.encode(X_test)
    return counts


def _format_rerun_command(argv: list[str]) -> str:
    """Return the command line without --out and --overwrite, so that it writes to a new directory."""
    command = ["tautnet"]
    arguments = iter(argv)
    for argument in arguments:
        if argument == "--out":
            next(arguments)
        elif argument != "--overwrite" and not argument.startswith("--out="):
            command.append(argument)
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
