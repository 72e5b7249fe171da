"""Write a prediction for each row of a table."""

import argparse
import io
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

lazy import numpy as np
lazy import polars as pl

from tautnet.cli import options
from tautnet.cli.messages import format_json, print_diagnostics, print_stderr, serialize_diagnostics, serialize_notes
from tautnet.common.errors import InputError
from tautnet.common.text import escape_control_characters
lazy from tautnet.cli.output import check_not_an_input, resolve_model_path
lazy from tautnet.common.atomic_write import atomic_write, validate_path
lazy from tautnet.common.threads import resolve_thread_count
lazy from tautnet.data.io.csv_writer import CsvWriter
lazy from tautnet.model.data_files import PredictionStream, open_prediction_stream
lazy from tautnet.model.model import Model, load
lazy from tautnet.model.prediction import get_class_names, get_output_count, predict_class_indices, validate_threshold
lazy from tautnet.report.text import format_count

NON_CSV_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".tsv", ".gz", ".zip", ".npz", ".npy")

type Columns = list[Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tautnet predict run/model.safetensors new.csv --keep id --out prices.csv"
    parser.add_argument("--out", metavar="FILE", help="for the CSV (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace --out even if it has other columns")
    options.add_columns_option(parser, "--keep", "copy these columns, such as an ID, to the output")
    parser.add_argument(
        "--interval",
        type=options.parse_probability,
        metavar="P",
        help="add the columns lower and upper: a prediction interval with coverage P (for a model from fit)",
    )
    options.add_inference_arguments(parser)
    options.add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    output_path = _validate_output_path(args.out)
    model_path = resolve_model_path(args.model)
    model = load(model_path)
    threads = resolve_thread_count(args.threads)
    threshold = validate_threshold(model, args.threshold)
    check_not_an_input(output_path, [model_path, args.data])

    stream = open_prediction_stream(
        model, args.data, options.get_read_options(args), keep=args.keep, threads=threads, interval_level=args.interval
    )
    column_names = _get_prediction_names(model)
    if args.interval is not None:
        _check_interval(model, args.interval)
        column_names += ["lower", "upper"]
    for name in stream.kept_names:
        if name in column_names:
            raise InputError(f"--keep {name!r} would give two columns of that name. Rename it, or leave it out.")
    column_names = [*stream.kept_names, *column_names]
    if output_path and not args.overwrite:
        _check_replaceable(output_path, column_names)

    blocks = _generate_output_blocks(model, stream, threshold)
    first_blocks = list(itertools.islice(blocks, 1))  # so that most errors are raised before anything is written
    blocks = itertools.chain(first_blocks, blocks)
    replaces_file = output_path is not None and os.path.isfile(output_path)
    if output_path:
        with atomic_write(output_path) as file:
            _write_csv(file, column_names, blocks)
        if args.json:
            sys.stdout.buffer.write(_format_summary(stream, output_path) + b"\n")
    elif args.json:
        _print_json(column_names, blocks, stream)
    else:
        _print_csv(column_names, blocks)
    sys.stdout.buffer.flush()

    print_stderr(*stream.notes)
    print_diagnostics(stream.diagnostics)
    if threshold is not None:
        print_stderr(f"Predicted {model.positive_class!r} where its probability is {threshold:g} or more.")
    if output_path:
        predictions = format_count(stream.row_count, "prediction")
        print_stderr(
            f"Replaced {output_path} with {predictions}." if replaces_file else f"Wrote {predictions} to {output_path}."
        )


def _validate_output_path(argument: str | None) -> str | None:
    """Return the path of --out, or None for standard output."""
    if argument in (None, "-"):
        return None
    path = validate_path(argument)
    suffix = os.path.splitext(path)[1].lower()
    if suffix in NON_CSV_SUFFIXES:
        raise InputError(f"--out {path} would hold CSV, despite its name. End it in .csv rather than {suffix}.")
    return path


def _check_replaceable(path: str, column_names: list[str]) -> None:
    """Raise InputError if `path` has content and another header. Predictions can be recomputed, but notes cannot."""
    if not os.path.isfile(path):
        return
    expected_header = io.BytesIO()
    CsvWriter(expected_header, column_names)
    with open(path, "rb") as file:
        header = file.read(expected_header.tell())
    if header and header != expected_header.getvalue():
        raise InputError(
            f"{path} exists, and its header is not that of these predictions. Choose another --out, or add --overwrite."
        )


def _check_interval(model: Model, level: float) -> None:
    if model.postprocessor.intervals is None:
        remedy = "Train one with `tautnet fit`." if model.classes is None else "Its probabilities say how sure it is."
        raise InputError(f"--interval needs a regression model from `tautnet fit`, but this is not one. {remedy}")
    if level in (0, 1):
        raise InputError(f"--interval must be above 0 and below 1, such as 0.9, but is {level:g}.")


def _get_prediction_names(model: Model) -> list[str]:
    if model.classes is not None:
        return ["prediction", *(f"p_{name}" for name in get_class_names(model))]
    output_count = get_output_count(model)
    suffixes = [""] if output_count == 1 else [f"_{number}" for number in range(1, output_count + 1)]
    names = [f"prediction{suffix}" for suffix in suffixes]
    if not model.coding.target.is_regression:  # multilabel
        names += [f"p{suffix}" for suffix in suffixes]
    return names


def _generate_output_blocks(model: Model, stream: PredictionStream, threshold: float | None) -> Iterator[Columns]:
    """Yield the output's columns for one block of rows at a time."""
    class_names = pl.Series(get_class_names(model), dtype=pl.String)
    target = model.coding.target
    for y_score, kept_columns in stream:
        score_columns = list(np.ascontiguousarray(y_score.T))
        if model.classes is not None:
            class_indices = predict_class_indices(y_score, threshold, target.positive_index)
            yield [*kept_columns, class_names.gather(class_indices), *score_columns]
        elif not target.is_regression:  # multilabel
            yield [*kept_columns, *map(target.predict, score_columns), *score_columns]
        else:  # the scores end with the bounds of any interval
            yield [*kept_columns, *score_columns]


def _write_csv(file: BinaryIO, column_names: list[str], blocks: Iterator[Columns]) -> None:
    writer = CsvWriter(file, column_names)
    for columns in blocks:
        writer.write(columns)


def _print_csv(column_names: list[str], blocks: Iterator[Columns]) -> None:
    if sys.stdout.isatty():
        column_names = [escape_control_characters(name) for name in column_names]
        blocks = map(_escape_text_columns, blocks)
    _write_csv(sys.stdout.buffer, column_names, blocks)


def _escape_text_columns(columns: Columns) -> Columns:
    escaped_columns = []
    for column in columns:
        if isinstance(column, pl.Series) and column.dtype == pl.String:
            column = [escape_control_characters(cell or "") for cell in column]
        escaped_columns.append(column)
    return escaped_columns


def _print_json(column_names: list[str], blocks: Iterator[Columns], stream: PredictionStream) -> None:
    """Print one object: the predictions as they are computed, and then the keys of the summary."""
    output = sys.stdout.buffer
    output.write(b'{"predictions": [\n')
    separator = b""
    for columns in blocks:
        lines = pl.DataFrame(dict(zip(column_names, columns, strict=True))).write_ndjson().removesuffix("\n")
        if not lines.isascii():  # JSON allows C1 control codes unescaped, but a terminal would interpret them
            lines = re.sub("[\x80-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", lines)
        output.write(separator + lines.replace("\n", ",\n").encode())
        separator = b",\n"
    output.write(b"\n], " + _format_summary(stream, None).removeprefix(b"{") + b"\n")


def _format_summary(stream: PredictionStream, output_path: str | None) -> bytes:
    summary = {
        "rows": stream.row_count,
        "out": output_path,
        "counts": stream.counts.to_json(),
        "notes": serialize_notes(stream.notes, stream.counts.reading_diagnostics),
        "diagnostics": serialize_diagnostics(stream.diagnostics),
    }
    return format_json(summary, indent=None).encode()
