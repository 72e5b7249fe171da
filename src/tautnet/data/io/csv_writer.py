"""Writes CSV that is safe to open in a spreadsheet: text cannot inject a formula."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
lazy import polars as pl

type ColumnData = np.ndarray | pl.Series | Sequence[str]

_FORMULA_START = r"^[\t\r]|^\s*[=+\-@＝＋－＠]"
_SIGNED_NUMBER = r"^ *[+-](?: *\p{Sc}?[.,]?[0-9][0-9., \u{a0}\u{202f}]*(?:[eE][+-]?[0-9]+)? ?[%\p{Sc}]?)? *$"


class CsvWriter:
    """Writes the header immediately, then rows incrementally, as UTF-8 to a binary file such as `sys.stdout.buffer`.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe. Signed numbers are not.
    """

    def __init__(self, file: BinaryIO, names: Sequence[str]) -> None:
        self._file = file
        self.write([[name] for name in names])

    def write(self, columns: Sequence[ColumnData]) -> None:
        """Write rows, given one vector for each name. Floats use the shortest representation that round-trips."""
        frame = pl.DataFrame({str(index): _escape_formulas(column) for index, column in enumerate(columns)})
        # Python does the writing, so that a closed pipe or a full disk raises an ordinary OSError.
        self._file.write(frame.write_csv(include_header=False).encode())


def _escape_formulas(column: ColumnData) -> pl.Series:
    if isinstance(column, np.ndarray) and column.dtype.kind in "OT":
        column = column.tolist()
    cells = pl.Series(column)
    if cells.dtype != pl.String:
        return cells
    starts_like_formula = cells.str.contains(_FORMULA_START)
    if not starts_like_formula.any():
        return cells
    is_formula = (starts_like_formula & ~cells.str.contains(_SIGNED_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(is_formula, cells)
