"""The top-level parser, and dispatch to the command that the arguments name."""

import argparse
import sys
from typing import NoReturn
lazy import difflib
lazy import importlib.metadata

from tautnet.cli import evaluate, export, fit, predict, sweep
from tautnet.cli.messages import format_error
from tautnet.common.errors import InputError, TautnetError
lazy from tautnet.common.threads import limit_library_threads, limit_threads, resolve_thread_count

# A new command is one entry. Its module's docstring is its line in the help.
COMMANDS = {"sweep": sweep, "fit": fit, "predict": predict, "evaluate": evaluate, "export": export}

# Names from other tools. They are not accepted, but the error suggests the option.
OPTION_SYNONYMS = {
    "--seconds": "--time",
    "--timeout": "--time",
    "--time-limit": "--time",
    "--learning-rate": "--lr",
    "--output": "--out",
    "--label": "--target",
    "--n-jobs": "--threads",
}

EXAMPLES = """\
examples:
  tautnet sweep                                  try it on the handwritten digits
  tautnet sweep houses.csv --target price
  tautnet fit houses.csv --target price --out run
  tautnet predict run/model.safetensors new.csv --keep id --out prices.csv
  tautnet evaluate run/model.safetensors sold.csv
  tautnet export run/model.safetensors --out model.onnx

`tautnet COMMAND --help` lists a command's options.
"""


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise InputError, without the usage text, which would hide the message."""
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        sys.stdout.flush()  # help that cannot be written is an error, like any other output
        super().exit(status, message)


def run_command(argv: list[str], *, owns_process: bool) -> None:
    """Parse `argv` and run its command. The message of an error names options in place of Python's keywords.

    With `owns_process`, --threads also bounds the thread pools of other libraries.
    """
    parser = _build_parser()
    args, unrecognized = parser.parse_known_args(argv)
    if unrecognized:
        raise InputError(_describe_unrecognized_argument(unrecognized[0], args.command))
    if args.version:
        print("tautnet", importlib.metadata.version("tautnet"))
    elif args.command is None:
        parser.print_help()
    else:
        args.argv = argv
        try:
            threads = getattr(args, "threads", None)
            if owns_process and threads is not None:
                limit_library_threads(resolve_thread_count(threads))
            with limit_threads(threads):
                COMMANDS[args.command].run(args)
        except TautnetError as error:
            raise InputError(format_error(error, args)) from error


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="tautnet",
        description="Train and tune regularized neural networks on a table, and predict with them.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(subparser)
    return parser


def _describe_unrecognized_argument(argument: str, command: str | None) -> str:
    program = f"tautnet {command}" if command else "tautnet"
    if not argument.startswith("--"):
        cause = "Lists take commas and no spaces, and a name with spaces needs quotes."
    else:
        cause = f"`{program}` has no such option."
        if command and (suggestion := _suggest_option(argument.partition("=")[0], command)):
            cause += f" Did you mean {suggestion}?"
    return f"Unexpected {argument!r}. {cause} See `{program} --help`."


def _suggest_option(unknown_option: str, command: str) -> str | None:
    """Return the option of `command` that `unknown_option` is a synonym or a misspelling of."""
    parser = argparse.ArgumentParser()
    COMMANDS[command].add_arguments(parser)
    known_options = [option for action in parser._actions for option in action.option_strings]
    option = OPTION_SYNONYMS.get(unknown_option, unknown_option)
    return next(iter(difflib.get_close_matches(option, known_options, n=1, cutoff=0.8)), None)
