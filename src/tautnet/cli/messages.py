"""Messages and errors for standard error, and JSON for standard output."""

import contextlib
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any
lazy import json
lazy import shutil
lazy import textwrap
lazy from argparse import Namespace

from tautnet.common.errors import ArgumentError, TautnetError, UnknownNameError
from tautnet.common.text import escape_control_characters
lazy from tautnet.cli.options import LOSSES_BY_TASK, METRICS_BY_TASK, format_option
lazy from tautnet.common.diagnostics import Diagnostic

_TASK_HINTS = {
    "classification": "If the target holds classes, add --task classification.",
    "regression": "If the target holds numbers, add --task regression.",
}


def print_stderr(*lines: str) -> None:
    """Print `lines` with control characters escaped. A standard error that cannot be written does not stop the run."""
    with contextlib.suppress(OSError):
        for line in map(escape_control_characters, lines):
            if sys.stderr.isatty():
                # Paths and options stay unbroken, so that they can be copied.
                width = shutil.get_terminal_size().columns
                line = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
            sys.stderr.write(line + "\n")
        sys.stderr.flush()


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    print_stderr(*(f"Warning: {diagnostic.get_message(format_option)}" for diagnostic in diagnostics))


def serialize_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    return [diagnostic.to_json(format_option) for diagnostic in diagnostics]


def serialize_notes(notes: Iterable[str], reading_diagnostics: Iterable[Diagnostic]) -> list[str]:
    """Return the value of the key "notes": what reading the file skipped or selected."""
    return [*notes, *(diagnostic.get_message(format_option) for diagnostic in reading_diagnostics)]


def format_error(error: TautnetError, args: Namespace) -> str:
    """Return the message of `error`, naming an option of `args` wherever the library names a keyword."""
    match error.code:
        case "all_points_diverged":
            return f"{error.problem} Give lower values for --lr, or leave it out."
        case "class_weight_needs_labels":
            return "--class-weight needs one class for each row. Use --weight instead."
        case "too_few_rows_to_split":
            return f"{error.problem} Add {'groups' if args.group else 'rows'}, or give the test rows with --test."
    if isinstance(error, ArgumentError) and _is_option_set(args, error.parameter):
        return f"{format_option(error.parameter)} {error.requirement}"
    if isinstance(error, UnknownNameError) and error.kind == "positive class":
        return f"Unknown --positive {error.name!r}. {error.remedy}"
    if isinstance(error, UnknownNameError) and _is_option_set(args, error.kind):
        return _format_unknown_option_value(error)
    return str(error)


def _is_option_set(args: Namespace, name: str) -> bool:
    """Return whether the option `name` has a value. If not, the name is another's, such as a layer's `momentum`."""
    return getattr(args, name, None) is not None


def _format_unknown_option_value(error: UnknownNameError) -> str:
    option = format_option(error.kind)
    names_by_task = {"loss": LOSSES_BY_TASK, "metric": METRICS_BY_TASK}.get(error.kind, {})
    task = _find_task(error.choices[0], names_by_task)
    if task is None:
        return f"Unknown {option} {error.name!r}. {error.remedy}"
    message = f"Unknown {option} for {task}: {error.name!r}. {error.remedy}"
    intended_task = _find_task(error.name, names_by_task)
    if intended_task is not None and intended_task != task:
        message += f" {_TASK_HINTS[intended_task]}"
    return message


def _find_task(name: object, names_by_task: Mapping[str, tuple[str, ...]]) -> str | None:
    return next((task for task, names in names_by_task.items() if name in names), None)


def format_json(value: object, indent: int | None = 2) -> str:
    """Return strict JSON in ASCII, with null for a number that is not finite."""
    return json.dumps(_to_json_value(value), indent=indent, allow_nan=False)


def _to_json_value(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return None
        case Mapping():
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return _to_json_value(value.tolist())
    return value
