"""Diagnostics: the one channel for whatever tautnet drops, replaces or doubts in the user's data.

The library produces each diagnostic once, as data. The command prints it, `result.json` and the report list it, and
Python's entry points emit it as a `DataWarning`. Clean data gives none.
"""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from tautnet.common.text import escape_control_characters, pluralize

type OptionFormatter = Callable[[str], str]  # from a keyword's name to its spelling in the interface at hand

MAX_EXAMPLES = 3
MAX_EXAMPLE_LENGTH = 40

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


def format_keyword(name: str) -> str:
    return f"{name}="


@dataclass(frozen=True, kw_only=True)
class Diagnostic(ABC):
    """Each kind is a subclass, defined beside the code that detects it. It may add fields."""

    kind: ClassVar[str]  # a stable name in snake case, which `result.json` stores

    column: str | None = None  # None if it concerns whole rows
    count: int = 0  # of the cells or rows concerned
    examples: tuple[str, ...] = ()  # from `select_examples`

    @abstractmethod
    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        """Return what was found, what was done about it, and any option that changes that, as plain text."""

    def get_message(self, format_option: OptionFormatter = format_keyword) -> str:
        """Return the text of `format`, with each "(s)" after a count resolved."""
        return pluralize(self.format(format_option))

    def __str__(self) -> str:
        return escape_control_characters(self.get_message())

    def format_examples(self) -> str:
        """Return a clause to follow a count, such as ", such as '80 - 95'", or "" if there are no examples."""
        return f", such as {', '.join(map(repr, self.examples))}" if self.examples else ""

    def to_json(self, format_option: OptionFormatter = format_keyword) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "column": self.column,
            "count": self.count,
            "examples": list(self.examples),
            "message": self.get_message(format_option),
        }


class DataWarning(UserWarning):
    """A diagnostic as a Python warning. `diagnostic` has its fields."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def select_examples(values: Iterable[object]) -> tuple[str, ...]:
    """Return the first few distinct values as short strings."""
    examples: dict[str, None] = {}
    for value in values:
        text = str(value)
        examples[text if len(text) <= MAX_EXAMPLE_LENGTH else text[: MAX_EXAMPLE_LENGTH - 1] + "…"] = None
        if len(examples) == MAX_EXAMPLES:
            break
    return tuple(examples)


def emit_warnings(diagnostics: Iterable[Diagnostic]) -> None:
    """Warn at the user's call. Only a public entry point calls this, so that nothing is emitted twice."""
    for diagnostic in diagnostics:
        warnings.warn(DataWarning(diagnostic), skip_file_prefixes=(_PACKAGE_DIRECTORY,))
