"""The interface between file formats and column parsing: column names, and re-iterable chunks of unparsed cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic
from tautnet.data.io.cells import Cells, SeriesCells

# Returns the decimal separator or date order of some cells, or None if they are ambiguous.
type FormatDetector = Callable[[pl.Series], str | None]


class ReadRequest(NamedTuple):
    """What the caller expects of a file."""

    expected_names: Sequence[str] = ()  # these help to find the sheet, the separator and the header
    keep_all_rows: bool = False  # whether rows of empty cells and totals are data, as they are for prediction
    is_positional: bool = False  # whether columns are matched by position, so that a header is optional


class Chunk[CellsT = pl.DataFrame](NamedTuple):
    """Consecutive rows. `Source.get_cells` returns a column."""

    cells: CellsT  # of a text file or sheet: text, with the names of `get_chunk_column_names`
    line_numbers: NDArray[np.int64]  # from 1: each row's line in a text file, or else its row number


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def get_chunk_size(column_count: int) -> int:
    """Return the number of rows in a chunk."""
    return max(2_000, 1_000_000 // max(column_count, 1))


def get_chunk_column_names(column_count: int) -> list[str]:
    """Return the indices as names, because Polars would interpret a real name such as "*" as a pattern."""
    return [str(index) for index in range(column_count)]


class Source(ABC):
    """An opened file or data frame. `name` identifies it in messages."""

    names: tuple[str, ...]
    estimated_row_count: int
    row_noun = "row"  # for messages
    separator: str | None = None  # of a CSV file
    is_file = True  # only then may messages suggest the command's options

    def __init__(self, name: str) -> None:
        self.name = name
        self.diagnostics: dict[tuple[str, str | None], Diagnostic] = {}  # by kind and column
        # Caches the formats that a group of columns agree on.
        self.detected_formats: dict[tuple[FormatDetector, tuple[str, ...]], str | None] = {}

    @abstractmethod
    def chunks(self) -> Iterator[Chunk[Any]]:
        """Iterate over all data rows, from the start. No chunk is empty."""

    def get_cells(self, chunk: Chunk[Any], name: str) -> Cells:
        """Return the column `name` of `chunk`."""
        return SeriesCells(chunk.cells.to_series(self._column_indices[name]))

    def cells(self, chunk: Chunk[Any], name: str) -> pl.Series:
        return self.get_cells(chunk, name).to_series()

    def is_categorical(self, name: str) -> bool:
        """Return whether the column's stored type is categorical."""
        return False

    def report(self, diagnostic: Diagnostic) -> None:
        """Record `diagnostic`, in place of the one that an earlier pass found."""
        self.diagnostics[diagnostic.kind, diagnostic.column] = diagnostic

    def get_diagnostics(self, column_names: Container[str]) -> list[Diagnostic]:
        """Return the diagnostics of the whole source, and of the columns `column_names`."""
        return [item for item in self.diagnostics.values() if item.column is None or item.column in column_names]

    def format_location(self, line_number: int, column_name: str | None = None) -> str:
        location = f"{self.name}, {self.row_noun} {line_number}"
        return location if column_name is None else f"{location}, column {column_name!r}"

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}
