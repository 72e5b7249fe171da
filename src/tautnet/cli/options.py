"""The options that several commands share, and the parsers of their values."""

import argparse
import math
from collections.abc import Callable

lazy from tautnet.data.io.options import ReadOptions

DATA_HELP = "a CSV, TSV, Parquet or xlsx file, or .npz arrays; CSV and TSV may be gzipped, and - is standard input"

# The help cannot import the library's registries, which need NumPy. The first name of each task is its default.
LOSSES_BY_TASK = {
    "classification": ("cross_entropy", "binary_cross_entropy"),
    "regression": ("squared", "absolute", "huber", "poisson"),
}
METRICS_BY_TASK = {
    "classification": ("log_loss", "accuracy", "balanced_accuracy", "auc", "f1"),
    "regression": ("rmse", "mae", "r2"),
}

_OPTION_NAMES = {"groups": "group", "order": "order_by", "sample_weight": "weight"}  # where the keyword differs


def format_option(keyword: str) -> str:
    """Return the option for a Python keyword, such as --batch-size for batch_size."""
    return "--" + _OPTION_NAMES.get(keyword, keyword).replace("_", "-")


def format_choices_by_task(names_by_task: dict[str, tuple[str, ...]]) -> str:
    descriptions = []
    for task, (default, *others) in names_by_task.items():
        descriptions.append(f"for {task} {default} (default), {', '.join(others)}")
    return "; ".join(descriptions)


def parse_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer") from None


def parse_fraction(text: str) -> float:
    value = parse_float(text)
    if not 0 <= value < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to below 1, such as 0.2")
    return value


def parse_probability(text: str) -> float:
    value = parse_float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a probability from 0 to 1")
    return value


def parse_name(text: str) -> str:
    """Return a name such as leaky_relu, however `text` capitalizes or hyphenates it."""
    return text.strip().lower().replace("-", "_")


def make_list_parser[T](parse_item: Callable[[str], T]) -> Callable[[str], list[T]]:
    """Return a parser of comma-separated items."""
    return lambda text: [parse_item(item) for item in text.split(",")]


def add_columns_option(group: argparse._ActionsContainer, option: str, help_text: str) -> None:
    group.add_argument(option, action="append", default=[], metavar="COLUMN,...", help=help_text)


def _add_missing_option(group: argparse._ActionsContainer, help_text: str) -> None:
    group.add_argument("--missing", type=make_list_parser(str.strip), action="extend", metavar="VALUES", help=help_text)


def add_weight_option(group: argparse._ActionsContainer) -> None:
    group.add_argument("--weight", metavar="COLUMN", help="the sample weights: how much each row counts")


def add_json_option(group: argparse._ActionsContainer) -> None:
    group.add_argument("--json", action="store_true", help="print the result as JSON")


def add_threads_option(group: argparse._ActionsContainer) -> None:
    group.add_argument("--threads", type=parse_integer, metavar="N", help="cores to use (default: all)")


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model.safetensors file, or the directory that holds it")


def add_inference_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that applies a saved model to a data file."""
    parser.usage = "%(prog)s MODEL DATA [options]"
    add_model_argument(parser)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--threshold",
        type=parse_probability,
        metavar="P",
        help="of two classes, predict the positive one when its probability is P or more",
    )
    _add_missing_option(parser, "numbers and words that mean a missing value, besides those of training")
    add_json_option(parser)
    add_threads_option(parser)


def add_search_options(
    parser: argparse.ArgumentParser, *, metric_help: str, default_test_fraction: float, default_folds_help: str
) -> None:
    """Add the options of a command that searches for a model and writes an output directory."""
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict")
    parser.add_argument(
        "--positive",
        metavar="LABEL",
        help="of two classes, the one that F1 and --threshold are about (default: inferred)",
    )
    parser.add_argument("--task", type=parse_name, choices=tuple(METRICS_BY_TASK), help="default: by the target")
    parser.add_argument(
        "--metric", type=parse_name, metavar="NAME", help=f"{metric_help}: {format_choices_by_task(METRICS_BY_TASK)}"
    )
    parser.add_argument("--out", metavar="DIRECTORY", help="for the model and report (default: new, in tautnet-runs)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run in --out")
    parser.add_argument(
        "--seed", type=parse_integer, default=0, metavar="N", help="for the splits and weights (default: 0)"
    )
    add_json_option(parser)
    add_threads_option(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="train on a Dask cluster, such as tcp://host:8786")

    columns = parser.add_argument_group("columns")
    add_columns_option(columns, "--drop", "leave these out")
    add_columns_option(columns, "--categorical", "read these as categories, even if they look like numbers")
    add_weight_option(columns)
    _add_missing_option(
        columns, "numbers and words that mean a missing value, such as -200,unknown, or none (default: inferred)"
    )

    splits = parser.add_argument_group("held-out rows")
    test = splits.add_mutually_exclusive_group()
    test.add_argument("--test", metavar="FILE", help="the rows that the final model is scored on")
    test.add_argument(
        "--test-share",
        type=parse_fraction,
        default=default_test_fraction,
        metavar="P",
        help="or this fraction of DATA (default: %(default)s)",
    )
    splits.add_argument(
        "--folds", type=parse_integer, metavar="N", help=f"of cross-validation (default: {default_folds_help})"
    )
    splits.add_argument("--group", metavar="COLUMN", help="keep rows with the same value on one side of every split")
    splits.add_argument("--order-by", metavar="COLUMN", help="hold out the latest rows, by this date or number")


def add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files", "Needed only when a message asks for one.")
    group.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1252 (default: utf-8)")
    group.add_argument("--separator", metavar="CHARACTER", help="between cells: one character, tab or space")
    group.add_argument(
        "--no-header", action="store_true", help="the first row is data; name columns by position, as in --target 5"
    )
    group.add_argument("--decimal", metavar="CHARACTER", help="the decimal separator: . or ,")
    group.add_argument("--dates", choices=("day-first", "month-first"), help="how to read 01/02/2024")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")


def get_missing_values(args: argparse.Namespace) -> list[str] | None:
    """Return the values of --missing. None infers them, and an empty list turns that off."""
    values: list[str] | None = args.missing
    if values is None:
        return None
    return [] if [parse_name(value) for value in values] == ["none"] else [value for value in values if value]


def get_read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        encoding=args.encoding,
        separator=args.separator,
        decimal=args.decimal,
        dates=args.dates,
        sheet=args.sheet,
        missing=get_missing_values(args),
        header=False if args.no_header else None,
    )
