"""Score a model on rows whose target is known."""

import argparse
import os

from tautnet.cli import options
from tautnet.cli.messages import format_json, print_diagnostics, print_stderr
lazy from tautnet.cli.output import resolve_model_path
lazy from tautnet.cli.result_schema import get_positive_class, serialize_class_scores, serialize_evaluation
lazy from tautnet.common.threads import resolve_thread_count
lazy from tautnet.model.data_files import read_evaluation_data
lazy from tautnet.model.evaluation import compute_evaluation
lazy from tautnet.model.model import load
lazy from tautnet.model.prediction import validate_threshold
lazy from tautnet.report.terminal import Terminal, print_class_metrics, print_scores
lazy from tautnet.report.text import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tautnet evaluate run/model.safetensors sold.csv"
    parser.add_argument("--target", metavar="COLUMN", help="the true values (default: as in training)")
    options.add_weight_option(parser)
    parser.add_argument("--group", metavar="COLUMN", help="related rows count as one sample (default: as in training)")
    options.add_inference_arguments(parser)
    options.add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    model = load(resolve_model_path(args.model))
    threads = resolve_thread_count(args.threads)
    threshold = validate_threshold(model, args.threshold)  # before the data is read
    data = read_evaluation_data(
        model, args.data, options.get_read_options(args), target=args.target, weight=args.weight, group=args.group
    )
    evaluation = compute_evaluation(
        model,
        data.X,
        data.y,
        sample_weight=data.sample_weight,
        groups=data.groups,
        threshold=threshold,
        threads=threads,
    )

    print_stderr(*data.notes)
    print_diagnostics([*data.diagnostics, *evaluation.diagnostics])
    if evaluation.group_count is not None:
        print_stderr(f"The intervals allow for correlation within {format_count(evaluation.group_count, 'group')}.")
    if model.metadata.data_name == os.path.basename(args.data):
        print_stderr("The model was trained on a file of this name. Scores on its training rows are too optimistic.")
    if args.json:
        print(format_json(serialize_evaluation(evaluation, data)))
        return
    terminal = Terminal()
    print_scores(terminal, evaluation.row_count, evaluation.scores, evaluation.target)
    if evaluation.by_class:
        print_class_metrics(terminal, data.target_name, serialize_class_scores(evaluation.by_class))
    positive_class = get_positive_class(evaluation.target)
    if positive_class is not None:
        terminal.print_sentence(f"The positive class, for F1 and --threshold, is {positive_class!r}.")
