"""The options for reading a file. Programs that never read one import this module too, so it imports no reader."""

from collections.abc import Sequence
from dataclasses import dataclass

import tautnet.data.io.fork_safety  # noqa: F401  (it must see a fork that follows loading a model)
from tautnet.common.errors import InputError, UnknownNameError
from tautnet.data.schema.columns import DATE_ORDERS, DECIMAL_SEPARATORS


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. None detects it, and raises an error if ambiguous."""

    encoding: str | None = None  # of a text file; UTF-8 by default
    separator: str | None = None  # one character, "tab", or "space" for runs of spaces and tabs
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "day-first" or "month-first"
    sheet: str | None = None  # of a workbook
    missing: Sequence[str | float] | None = None  # words and codes that mean a missing value, in any column
    header: bool | None = None  # whether a row of column names precedes the data

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        elif self.separator == "space":
            object.__setattr__(self, "separator", " ")
        if isinstance(self.missing, str | int | float):
            object.__setattr__(self, "missing", (self.missing,))
        elif self.missing is not None:
            object.__setattr__(self, "missing", tuple(self.missing))
        if self.separator is not None and not _is_valid_separator(self.separator):
            raise InputError(
                f"The separator cannot be {self.separator!r}.",
                remedy="Give one ASCII character, such as ';', or 'tab' or 'space'.",
            )
        if self.encoding is not None and not self.encoding.isprintable():
            raise InputError(
                f"The encoding cannot be {self.encoding!r}.", remedy="Give a name such as 'cp1252' or 'utf-16'."
            )
        if self.decimal not in (None, *DECIMAL_SEPARATORS):
            raise UnknownNameError("decimal mark", self.decimal, DECIMAL_SEPARATORS)
        if self.dates not in (None, *DATE_ORDERS):
            raise UnknownNameError("date order", self.dates, DATE_ORDERS)


def _is_valid_separator(separator: str) -> bool:
    return len(separator) == 1 and separator.isascii() and separator not in '"\r\n'
