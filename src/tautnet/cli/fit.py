"""Search for the best ensemble for a table automatically."""

import argparse
import functools
import math
import time
lazy import importlib

lazy import numpy as np

from tautnet.cli import options
lazy from tautnet.cli.output import OUT_OF_FOLD_FILE, OutputDirectory
lazy from tautnet.cli.result_schema import serialize_fit_result
lazy from tautnet.cli.search_run import SearchRun, show_progress
lazy from tautnet.cli.training_data import TrainingData, read_training_data
lazy from tautnet.common.atomic_write import atomic_write
lazy from tautnet.common.threads import resolve_thread_count
lazy from tautnet.data.io.csv_writer import CsvWriter
lazy from tautnet.report.terminal import print_fit_result
lazy from tautnet.search.automl.fit import prepare_automl_search
lazy from tautnet.search.automl.result import FitInterrupted, FitResult
lazy from tautnet.search.executors import open_executor

MAX_CELLS_PER_BLOCK = 1_000_000
WRITE_SECONDS_PER_CELL = 1e-7  # of the out-of-fold predictions
RENDER_TO_IMPORT_RATIO = 2.0  # the time to render the report, over the time to import its libraries
REPORT_MODULES = ("tautnet.plots.chart", "tautnet.report.page")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --target COLUMN [options]"
    parser.epilog = "example: tautnet fit houses.csv --target price --time 60 --out run"
    parser.add_argument("data", metavar="DATA", help=options.DATA_HELP)
    parser.add_argument(
        "--time", type=_parse_seconds, metavar="SECONDS", help="for the whole run (default: by the table's size)"
    )
    options.add_search_options(
        parser, metric_help="is shown first", default_test_fraction=0, default_folds_help="5, or 3 from 100,000 rows"
    )
    options.add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    start_time = time.time()  # before the lazy imports, which count toward --time
    threads = resolve_thread_count(args.threads)
    with (
        OutputDirectory(args.out, args.overwrite, [args.data, args.test]) as directory,
        open_executor(args.scheduler, threads) as executor,
    ):
        data = read_training_data(args)
        search = prepare_automl_search(data.dataset, data.task, data.split_config, data.metric, args.seed, executor)
        search_run = SearchRun(args, directory, data, search.search_data)
        search_run.print_introduction()
        deadline = math.inf
        if args.time is not None:
            deadline = start_time + args.time - _estimate_output_seconds(data)
        try:
            with show_progress() as progress:
                result = search.run(threads, deadline, progress)
        except FitInterrupted as interruption:
            result = interruption.result
        details = serialize_fit_result(result) | {"seconds": round(time.time() - start_time, 3)}
        write_out_of_fold = functools.partial(_write_out_of_fold, directory, result, data)
        search_run.finish(result, details, print_fit_result, write_out_of_fold)


def _parse_seconds(text: str) -> float:
    seconds = options.parse_float(text)
    if seconds <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return seconds


def _estimate_output_seconds(data: TrainingData) -> float:
    """Return the time to reserve for the report and the out-of-fold predictions.

    The report's libraries must be imported anyway, and the time that this takes measures the machine's current speed.
    """
    start_time = time.time()
    for name in REPORT_MODULES:
        importlib.import_module(name)
    import_seconds = time.time() - start_time
    cell_count = len(data.dataset) * (data.output_count + 2)
    return RENDER_TO_IMPORT_RATIO * import_seconds + WRITE_SECONDS_PER_CELL * cell_count


def _write_out_of_fold(directory: OutputDirectory, result: FitResult, data: TrainingData) -> None:
    dataset = data.dataset
    target = result.search_data.preprocessor.target
    row_numbers = dataset.get_row_numbers()
    block_size = MAX_CELLS_PER_BLOCK // data.output_count
    with atomic_write(directory.register_file(OUT_OF_FOLD_FILE)) as file:
        writer = CsvWriter(file, ["row", "actual", "prediction", *(f"p_{label}" for label in dataset.classes)])
        for start in range(0, len(result.out_of_fold_indices), block_size):
            row_indices = result.out_of_fold_indices[start : start + block_size]
            y_score = result.out_of_fold[row_indices]
            columns = [row_numbers[row_indices], dataset.y[row_indices], target.predict(y_score)]
            if dataset.classes:
                columns.extend(np.ascontiguousarray(y_score.T, np.float32))
            writer.write(columns)
