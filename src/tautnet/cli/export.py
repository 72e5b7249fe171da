"""Write a model as an ONNX graph, or its weights for Keras."""

import argparse
import os

from tautnet.cli import options
from tautnet.cli.messages import format_json, print_stderr
from tautnet.common.errors import InputError
lazy from tautnet.cli.output import check_not_an_input, resolve_model_path
lazy from tautnet.export.api import to_keras, to_onnx
lazy from tautnet.model.model import load

FORMATS_BY_SUFFIX = {".onnx": "onnx", ".npz": "keras"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tautnet export run/model.safetensors --out model.onnx"
    options.add_model_argument(parser)
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help="NAME.onnx for any model; NAME.npz for one network's weights, with the Keras code on standard output",
    )
    parser.add_argument(
        "--interval",
        type=options.parse_fraction,
        metavar="LEVEL",
        help="in ONNX, also give prediction intervals, for a model from fit",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    options.add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    output_path = args.out
    model_path = resolve_model_path(args.model)
    output_format = FORMATS_BY_SUFFIX.get(os.path.splitext(output_path)[1].lower())
    if output_format is None:
        raise InputError(f"--out {output_path} names no known format. End it in .onnx, or in .npz for Keras.")
    if output_format == "keras" and args.interval is not None:
        raise InputError("Keras has no place for intervals. Leave out --interval, or end --out in .onnx.")
    check_not_an_input(output_path, [model_path])
    if os.path.isfile(output_path) and not args.overwrite:
        raise InputError(f"{output_path} exists. Choose another --out, or add --overwrite.")

    model = load(model_path)
    result = {"format": output_format, "out": output_path}
    if output_format == "onnx":
        to_onnx(model, output_path, interval=args.interval)
        print_stderr(f"Wrote {output_path}.")
    else:
        result["lines"] = to_keras(model, output_path)
        print_stderr(f"Wrote the weights to {output_path}. The Keras code that loads them is on standard output.")
    if args.json:
        print(format_json(result))
    else:
        print(result.get("lines", ""), end="")
