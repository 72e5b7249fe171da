"""Encoding a file of any length in bounded memory."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic
from tautnet.data.io.cells import as_text
from tautnet.data.io.column_builder import ColumnStream
from tautnet.data.io.open import open_source
from tautnet.data.io.options import ReadOptions
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.preprocessing.matrix import TypedRows
from tautnet.data.preprocessing.table_encoder import TableEncoder
from tautnet.data.schema.columns import Column
from tautnet.data.schema.names import find_names

MAX_MATRIX_CELLS = 4_000_000  # chunks are split further, because one-hot inputs can be much larger than their text


class EncodedStream:
    """Yields `(matrix, kept)` for each chunk, with one matrix row for each data row, in order.

    `kept` holds the raw text of the `keep` columns, in the format of `CsvWriter.write`, and `kept_names` holds their
    names. The constructor raises InputError for a missing column, before any row is read. `rows` (the row count),
    `counts` and `diagnostics` are complete after the last chunk.
    """

    def __init__(
        self,
        encoding: TableEncoder,
        data: object,
        options: ReadOptions | None = None,
        *,
        keep: Iterable[str] = (),
        threads: int | None = None,
    ) -> None:
        self._encoding = encoding
        self._threads = threads
        self._options = options or ReadOptions()
        source = open_source(
            data,
            self._options,
            list(encoding.column_types),
            keep_all_rows=True,
            is_positional=not encoding.has_column_names,
        )
        self._source = source
        self.kept_names = find_names(keep, source.names, source.name)
        excluded_names = encoding.get_excluded_columns(source.names, self.kept_names)
        input_names = [name for name in source.names if name not in excluded_names]
        self._source_names = encoding.find_columns(input_names, source.name)
        self.rows = 0
        self.counts = Counts()

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about content that the reader skipped."""
        return tuple(map(str, self.counts.reading_diagnostics))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.counts.diagnostics

    def __iter__(self) -> Iterator[tuple[np.ndarray, list[pl.Series]]]:
        self.rows = 0
        self.counts = Counts()
        source = self._source
        batch_size = max(1, MAX_MATRIX_CELLS // self._encoding.width)
        specs = {self._source_names[name]: spec for name, spec in self._encoding.column_specs.items()}
        column_stream = ColumnStream(source, self._options, specs)
        for chunk, source_columns in column_stream:
            columns = {name: source_columns[source_name] for name, source_name in self._source_names.items()}
            for start in range(0, len(chunk.line_numbers), batch_size):
                batch = slice(start, start + batch_size)
                batch_columns = {name: column.take(batch) for name, column in columns.items()}
                matrix = self._encode_batch(batch_columns, chunk.line_numbers[batch])
                self.rows += len(matrix)
                yield matrix, [as_text(source.cells(chunk, name)[batch]) for name in self.kept_names]
        self.counts.add_reading_diagnostics(column_stream.diagnostics, self._source_names)

    def _encode_batch(self, columns: Mapping[str, Column], line_numbers: np.ndarray) -> np.ndarray:
        def format_location(row_index: int, name: str) -> str:
            return self._source.format_location(line_numbers[row_index], self._source_names[name])

        rows = TypedRows(columns, len(line_numbers), self._source.name, format_location)
        return self._encoding.encode_rows(rows, self.counts, self._threads)
