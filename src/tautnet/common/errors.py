"""The errors that users see. Code that handles one reads its fields, never its message."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal
lazy import difflib

# Identifies an error whose remedy depends on the interface: the command names an option where Python names a keyword.
type ErrorCode = Literal["all_points_diverged", "class_weight_needs_labels", "too_few_rows_to_split"]

MAX_MESSAGE_LENGTH = 2000
_MAX_COMPARED_LENGTH = 100  # difflib takes time quadratic in the length of a name
_MAX_LISTED_CHOICES = 20


def _truncate(message: str) -> str:
    """Keep the location at the start and the remedy at the end: a quoted cell can be megabytes long."""
    if len(message) <= MAX_MESSAGE_LENGTH:
        return message
    return f"{message[:1000]} ... {message[-900:]}"


class TautnetError(ValueError):
    """An error whose message is `problem`, followed by `remedy` if there is one."""

    def __init__(self, problem: str, *, remedy: str = "", code: ErrorCode | None = None) -> None:
        super().__init__(_truncate(f"{problem} {remedy}" if remedy else problem))
        self.problem = _truncate(problem)
        self.remedy = remedy
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with the message, which does not fit the subclasses' signatures.
        return type(self).__new__, (type(self), *self.args), vars(self)


class InputError(TautnetError):
    """An argument or input is invalid. The message names it, and says how to correct it."""


class ArgumentError(InputError):
    """The argument for `parameter` is invalid. The message is the parameter's name, followed by `requirement`."""

    def __init__(self, parameter: str, requirement: str) -> None:
        super().__init__(f"{parameter} {requirement}")
        self.parameter = parameter
        self.requirement = _truncate(requirement)


class UnknownNameError(InputError):
    """`name` is not among `choices`. `kind` says what was looked up, and is the parameter's name if there is one."""

    def __init__(self, kind: str, name: object, choices: Iterable[str]) -> None:
        self.kind = kind
        self.name = name
        self.choices = list(choices)
        super().__init__(f"Unknown {kind} {name!r}.", remedy=_suggest_choices(name, self.choices))


class DivergenceError(TautnetError):
    """Training diverged: the loss overflowed, or stayed far above its initial value."""

    epoch = 0  # in which the divergence was detected, from 1


def _suggest_choices(name: object, choices: list[str]) -> str:
    by_folded_name = {choice.casefold()[:_MAX_COMPARED_LENGTH]: choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold()[:_MAX_COMPARED_LENGTH], by_folded_name, n=1)
    listed = ", ".join(map(repr, choices[:_MAX_LISTED_CHOICES]))
    if len(choices) > _MAX_LISTED_CHOICES:
        listed += ", ..."
    if nearest:
        return f"Did you mean {by_folded_name[nearest[0]]!r}? Choose from {listed}."
    return f"Choose from {listed}."


def get_by_name[T](kind: str, name: object, registry: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in registry:
        raise UnknownNameError(kind, name, registry)
    return registry[name]
