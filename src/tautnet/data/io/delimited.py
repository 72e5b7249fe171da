"""Reads CSV and other delimited text files, one block at a time.

Polars tokenizes a block whose rows are all regular. It would silently pad a short row, so any other block goes through
the standard library's strict reader, which also gives the line number of each error.
"""

import csv
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import numpy as np
lazy import polars as pl

from tautnet.common.errors import InputError
from tautnet.common.limits import check_memory
from tautnet.common.threads import resolve_thread_count
from tautnet.data.io.csv_tokenizer import (
    WHITESPACE,
    TokenizedBlock,
    convert_whitespace_to_tabs,
    create_csv_reader,
    detect_separator,
    tokenize_head,
    tokenize_regular_block,
)
from tautnet.data.io.header import MAX_HEADER_ROW, RawChunk, filter_data_rows, read_header
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import Chunk, ReadRequest, Source, get_chunk_column_names
from tautnet.data.io.text_file import MAX_LINE_LENGTH, TextFile
from tautnet.data.schema.names import parse_column_names

BLOCK_SIZE = 4 << 20  # characters
_SAMPLE_SIZE = 1 << 20  # characters from which the row count is estimated
_BYTES_PER_EMPTY_CELL = 64  # while it passes through Python lists to Polars
_MAX_QUOTE_LOOKAHEAD = 100  # lines


class DelimitedFile(Source):
    row_noun = "line"
    separator: str

    def __init__(self, file: TextFile, options: ReadOptions, request: ReadRequest) -> None:
        super().__init__(file.name)
        self._file = file
        self._keep_all_rows = request.keep_all_rows
        with file.open() as (stream, raw_file):
            head = _read_head(file.iter_lines(stream))
            file.encode_utf8("".join(head), line_offset=0)  # reports undecodable bytes
            if head and head[0].count("\0") > 1:
                remedy = "If it is UTF-16, say --encoding utf-16-le."
                raise InputError(f"{self.name} is not plain text.", remedy=remedy)
            sampled_line_count = len(head) + stream.read(_SAMPLE_SIZE).count("\n")
            self.estimated_row_count = sampled_line_count * file.path.stat().st_size // max(raw_file.tell(), 1)

        separator = options.separator or detect_separator(head, request.expected_names)
        self._is_aligned_with_spaces = separator == WHITESPACE
        self.separator = "\t" if self._is_aligned_with_spaces else separator
        records, last_line_numbers = tokenize_head(head, separator)
        header = read_header(self, records, request, options.header)
        self._skipped_line_count = [0, *last_line_numbers][header.data_index]
        self.names = parse_column_names(header.cells, self.format_location(last_line_numbers[header.record_index]))
        # A row may omit the unnamed columns at the end.
        self._min_cell_count = max(index + 1 for index, cell in enumerate(records[header.record_index]) if cell.strip())

    def chunks(self) -> Iterator[Chunk]:
        return _prefetch(filter_data_rows(self, self._iter_raw_chunks(), self._keep_all_rows))

    def _iter_raw_chunks(self) -> Iterator[RawChunk]:
        column_count = len(self.names)
        block_size = BLOCK_SIZE * (1 + column_count // 1000)  # longer blocks amortize the overhead of many columns
        with self._file.open() as (stream, _):
            lines = self._file.iter_lines(stream)
            line_offset = len(list(islice(lines, self._skipped_line_count)))
            while text := stream.read(block_size):
                text += next(lines, "")  # completes the last line
                if '"' in text and text.count('"') % 2:  # probably inside a multiline cell
                    text += _read_until_closing_quote(lines)
                if self._is_aligned_with_spaces:
                    text = convert_whitespace_to_tabs(text)
                encoded = self._file.encode_utf8(text, line_offset)
                block = tokenize_regular_block(encoded, line_offset, column_count, self.separator)
                del encoded  # megabytes that the suspended generator would keep
                if block is None:
                    block = self._tokenize_strictly(text, lines, line_offset)
                line_offset = block.last_line_number
                yield RawChunk(block.chunk, block.skipped_row_count)

    def _tokenize_strictly(self, text: str, following_lines: Iterator[str], line_offset: int) -> TokenizedBlock:
        """Tokenize `text` with the standard library. A quoted cell may continue into `following_lines`."""
        column_count = len(self.names)
        block_lines = io.StringIO(text).readlines()
        nonempty_line_count = len(block_lines) - block_lines.count("\n")
        padded_bytes = _BYTES_PER_EMPTY_CELL * column_count * nonempty_line_count
        check_memory(padded_bytes, f"Reading {self.name}", "Remove its empty rows and columns.")

        reader = create_csv_reader(chain(block_lines, following_lines), self.separator, strict=True)
        rows = []
        line_numbers = []
        skipped_row_count = 0
        while reader.line_num < len(block_lines):
            line_number = line_offset + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                location = self.format_location(line_number)
                raise InputError(
                    f"{location} has a quote that does not close at the end of its cell ({error}).",
                    remedy='Put the whole cell in quotes, and write a quote inside it as "".',
                ) from None
            is_empty_line = len(row) <= 1 and not "".join(row).strip()
            if is_empty_line and column_count > 1:  # padding would turn one byte into thousands of cells
                skipped_row_count += 1
                continue
            if len(row) != column_count:
                row = self._resize_row(row, line_number)
            rows.append(row)
            line_numbers.append(line_number)

        is_last_block = len(text) < BLOCK_SIZE
        if column_count == 1 and is_last_block:  # empty lines are missing values, except at the end of the file
            while rows and not rows[-1][0].strip():
                rows.pop()
                line_numbers.pop()
        if rows:  # the part of the last row that came from `following_lines` may have undecodable bytes
            self._file.encode_utf8("".join(rows[-1]), line_numbers[-1] - 1)

        schema = dict.fromkeys(get_chunk_column_names(column_count), pl.String)
        cells = pl.DataFrame(rows, schema, orient="row").select(pl.all().replace("", None))
        chunk = Chunk(cells, np.array(line_numbers, np.int64))
        return TokenizedBlock(chunk, line_offset + reader.line_num, skipped_row_count)

    def _resize_row(self, row: list[str], line_number: int) -> list[str]:
        """Pad or truncate `row` to the header's width, or raise an error if that could lose or shift a value."""
        column_count = len(self.names)
        unassigned_cells = row[column_count:] if len(row) >= self._min_cell_count else row
        if "".join(unassigned_cells).strip():
            separator = "spaces" if self._is_aligned_with_spaces else repr(self.separator)
            raise InputError(
                f"{self.format_location(line_number)} has {len(row)} cell(s), and the header has {column_count}.",
                remedy="Give every row one cell for each column, "
                f"and put quotes around a cell that holds the separator, {separator}.",
            )
        return (row + [""] * column_count)[:column_count]


def _prefetch(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yield `chunks`, producing the next on another thread while the caller processes the current one."""
    if resolve_thread_count(None) == 1:
        yield from chunks
        return
    with ThreadPoolExecutor(1) as executor:
        chunk = next(chunks, None)
        while chunk is not None:
            next_chunk = executor.submit(next, chunks, None)
            yield chunk
            chunk = next_chunk.result()


def _read_head(lines: Iterator[str]) -> list[str]:
    """Return the lines in which to search for the header."""
    head = []
    character_count = 0
    for line in islice(lines, MAX_HEADER_ROW):
        head.append(line)
        character_count += len(line)
        if character_count > MAX_LINE_LENGTH:
            break
    return head


def _read_until_closing_quote(lines: Iterator[str]) -> str:
    consumed = []
    for line in islice(lines, _MAX_QUOTE_LOOKAHEAD):
        consumed.append(line)
        if line.count('"') % 2:
            break
    return "".join(consumed)
