"""Train one network over a grid of learning rate × penalty, and keep the best."""

import argparse
import time
from collections.abc import Callable
from typing import Any

from tautnet.cli import options
from tautnet.cli.messages import print_stderr
from tautnet.cli.options import LOSSES_BY_TASK, format_option
from tautnet.common.errors import InputError, UnknownNameError
lazy from tautnet.cli.output import OutputDirectory
lazy from tautnet.cli.result_schema import serialize_sweep_result
lazy from tautnet.cli.search_run import SearchRun, show_progress
lazy from tautnet.cli.training_data import TrainingData, read_training_data
lazy from tautnet.common.threads import resolve_thread_count
lazy from tautnet.data.raw_dataset import is_table
lazy from tautnet.model.default_networks import NetworkBuilder
lazy from tautnet.plots.heatmap import format_axis_value
lazy from tautnet.report.terminal import print_sweep_result
lazy from tautnet.search.executors import open_executor
lazy from tautnet.search.grid.default_grid import build_default_grid, get_setting_values
lazy from tautnet.search.grid.result import SweepInterrupted
lazy from tautnet.search.grid.sweep import GridSearch


def _parse_hidden(text: str) -> list[str]:
    """Return one value, since the commas separate the layers of one network."""
    widths = [0] if options.parse_name(text) == "none" else _parse_integers(text)
    if widths == [0]:
        return ["none"]
    if min(widths) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} has a layer with no units. Give sizes such as 50,20, or none")
    return [",".join(map(str, widths))]


def _parse_layers(text: str) -> list[str]:
    return [text]


def _parse_class_weight(text: str) -> str | None:
    name = options.parse_name(text)
    return None if name == "none" else name


_parse_floats = options.make_list_parser(options.parse_float)
_parse_integers = options.make_list_parser(options.parse_integer)
_parse_names = options.make_list_parser(options.parse_name)

# Each setting of `build_default_grid` that can be an axis, with its option's parser, metavar and help.
AXIS_OPTIONS: dict[str, tuple[Callable[[str], list[Any]], str, str]] = {
    "lr": (_parse_floats, "RATE,...", "learning rates (default: a range that grows while the best is at its edge)"),
    "l2": (_parse_floats, "PENALTY,...", "on the squared weights (default: likewise)"),
    "hidden": (
        _parse_hidden,
        "UNITS,...",
        "one network's hidden layers, such as 50,20, or none; repeat it for an axis",
    ),
    "layers": (
        _parse_layers,
        "LAYER,...",
        "in place of --hidden, such as conv2d:10:3:relu,maxpool:2,flatten or lstm:64; the output layer is added",
    ),
    "activation": (_parse_names, "NAME,...", "relu, leaky_relu, elu, gelu, silu, tanh, sigmoid or identity"),
    "optimizer": (_parse_names, "NAME,...", "adam, adamw, sgd, momentum, nesterov, adagrad or rmsprop"),
    "schedule": (_parse_names, "NAME,...", "of the learning rate: cosine, linear, constant or inverse_scaling"),
    "batch_size": (_parse_integers, "ROWS,...", "for each step"),
    "epochs": (_parse_integers, "N,...", "passes over the training rows"),
    "loss": (_parse_names, "NAME,...", options.format_choices_by_task(LOSSES_BY_TASK)),
    "l1": (_parse_floats, "PENALTY,...", "on the weights' absolute values"),
    "weight_decay": (_parse_floats, "RATE,...", "shrinks the weights, decoupled from the gradient"),
    "dropout": (_parse_floats, "P,...", "the fraction of hidden units left out of each step"),
    "class_weight": (
        options.make_list_parser(_parse_class_weight),
        "NAME,...",
        "balanced gives each class the same total weight; or none",
    ),
    "init": (_parse_names, "NAME,...", "of the weights: glorot, he or lecture"),
    "momentum": (_parse_floats, "P,...", "for the optimizers momentum and nesterov"),
    "clip_norm": (_parse_floats, "NORM,...", "the maximum norm of a step's gradient"),
    "patience": (_parse_integers, "N,...", "epochs without improvement before stopping early (default: 10)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [DATA --target COLUMN] [options]"
    parser.epilog = "example: tautnet sweep houses.csv --target price --hidden 50,20 --dropout 0,0.2 --out run"
    parser.add_argument("data", nargs="?", metavar="DATA", help=f"{options.DATA_HELP} (default: the 8×8 digits)")
    options.add_search_options(
        parser, metric_help="picks the winner", default_test_fraction=0.2, default_folds_help="5, 3 or 1, by the rows"
    )
    group = parser.add_argument_group(
        "training", "Several values make an axis of the grid. Defaults suit the table's size, and the run states them."
    )
    for name, (parse_values, metavar, help_text) in AXIS_OPTIONS.items():
        option_strings = [format_option(name)]
        if name == "optimizer":
            option_strings.append("--optimiser")
        group.add_argument(*option_strings, type=parse_values, action="extend", metavar=metavar, help=help_text)
    group.add_argument(
        "--early-stopping", action="store_true", help="stop when the loss on held-out rows stops falling"
    )
    options.add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    threads = resolve_thread_count(args.threads)
    settings = _get_settings(args)
    with (
        OutputDirectory(args.out, args.overwrite, [args.data, args.test]) as directory,
        open_executor(args.scheduler, threads) as executor,
    ):
        start_time = time.perf_counter()
        data = _read_data(args)
        if data.default_layers:
            settings["layers"] = data.default_layers
        _check_settings_against_target(settings, data)
        builder = NetworkBuilder(data.input_shape, data.output_count)
        grid = build_default_grid(len(data.dataset), builder, data.task, settings)
        fixed_settings = {name: value for name, value in grid.fixed.items() if name != "network"}
        search = GridSearch(grid, data.dataset, data.split_config, data.metric, executor)
        search_run = SearchRun(args, directory, data, search.search_data)
        search_run.print_introduction()
        print_stderr(f"Fixed for the whole grid: {_format_as_options(fixed_settings)}")
        try:
            with show_progress() as progress:
                result = search.run(refit=True, thread_count=threads, progress=progress)
        except SweepInterrupted as interruption:
            result = interruption.result
        details = serialize_sweep_result(result, fixed_settings)
        details["seconds"] = round(time.perf_counter() - start_time, 3)
        search_run.finish(result, details, print_sweep_result)


def _get_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that the user gave: a list for an axis, and otherwise one value."""
    settings = {}
    for name in AXIS_OPTIONS:
        values = getattr(args, name)
        if values:
            settings[name] = values if len(values) > 1 else values[0]
    if args.early_stopping or args.patience:
        settings["early_stopping"] = True
    settings["seed"] = args.seed
    return settings


def _read_data(args: argparse.Namespace) -> TrainingData:
    describes_mlp = bool(args.activation or args.hidden)
    if args.layers and describes_mlp:
        option = "--activation" if args.activation else "--hidden"
        raise InputError(f"--layers describes the whole network, so leave out {option}.")
    return read_training_data(args, args.layers or (), use_default_layers=not args.layers and not describes_mlp)


def _check_settings_against_target(settings: dict[str, Any], data: TrainingData) -> None:
    losses = get_setting_values(settings, "loss")
    for loss in losses:
        if loss not in LOSSES_BY_TASK[data.task]:
            raise UnknownNameError("loss", loss, LOSSES_BY_TASK[data.task])
    for loss in ("poisson", "binary_cross_entropy"):
        if loss in losses and len(losses) > 1:
            raise InputError(f"--loss {loss} encodes the target differently, so it needs a sweep of its own.")
    if "binary_cross_entropy" in losses and data.output_count > 2:
        raise InputError(f"{data.target_name!r} has {data.output_count:,} classes, so it needs --loss cross_entropy.")

    X, y = data.dataset.X, data.dataset.y
    if "poisson" in losses and is_table(X) and y.min() < 0:
        location = X.format_location(int(y.argmin()), data.target_name)
        raise InputError(
            f"{location} is {y.min():g}, but --loss poisson needs counts of 0 or more. Choose another loss."
        )
    if settings.get("class_weight") and data.task == "regression":
        raise InputError(
            f"--class-weight needs classes, but {data.target_name!r} is a regression target. Use --weight instead."
        )


def _format_as_options(settings: dict[str, Any]) -> str:
    arguments = []
    for name, value in settings.items():
        arguments.append(format_option(name))
        if value is not True:  # a flag takes no value
            arguments.append(format_axis_value(value) or "none")
    return " ".join(arguments)
