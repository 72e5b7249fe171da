"""Splits CSV text into cells, and detects the separator."""

import csv
import re
from _csv import Reader
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.limits import LIMITS
from tautnet.data.io.header import is_number
from tautnet.data.io.source import Chunk, get_chunk_column_names
from tautnet.data.io.text_file import MAX_LINE_LENGTH, SEPARATORS
from tautnet.data.schema.names import fold_name

WHITESPACE = " "  # as a separator, any run of spaces and tabs

_WHITESPACE_CELL = re.compile(r'"[^"\n]*(?:""[^"\n]*)*"|[^ \t\n]+')
_QUOTE = ord('"')
_NEWLINE = ord("\n")
# Polars interprets these first bytes as a byte-order mark or as the magic number of a compression format.
_MAGIC_PREFIXES = (b"x", b"\xef", b"\x1f", b"(")


class TokenizedBlock(NamedTuple):
    chunk: Chunk
    last_line_number: int
    skipped_row_count: int = 0  # empty lines that are not in `chunk`


def create_csv_reader(lines: Iterable[str], separator: str, *, strict: bool) -> Reader:
    """Return a standard-library reader that allows spaces around a quoted cell."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    spaces_after_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    trimmed_lines = (spaces_after_quote.sub('"', line) if '" ' in line else line for line in lines)
    return csv.reader(trimmed_lines, delimiter=separator, skipinitialspace=True, strict=strict)


def convert_whitespace_to_tabs(text: str) -> str:
    """Return the lines of `text`, whose cells are separated by runs of spaces and tabs, with one tab between cells."""
    return "\n".join("\t".join(_WHITESPACE_CELL.findall(line)) for line in text.split("\n"))


def tokenize_head(head: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the records in `head`, a file's first lines, and the number of the line on which each ends."""
    if separator == WHITESPACE:
        return tokenize_head(list(map(convert_whitespace_to_tabs, head)), "\t")
    reader = create_csv_reader((line.removeprefix("\ufeff") for line in head), separator, strict=False)
    records = []
    last_line_numbers = []
    try:
        for record in reader:
            is_excel_directive = re.fullmatch("sep=.\n", head[reader.line_num - 1])
            records.append([] if is_excel_directive else record)
            last_line_numbers.append(reader.line_num)
            if len(record) > LIMITS["columns"]:  # further records would only cost memory
                break
    except csv.Error:  # a huge cell: the separator is wrong, or the strict reader will report the error
        pass
    return records, last_line_numbers


def detect_separator(head: Sequence[str], expected_names: Sequence[str]) -> str:
    """Return the separator that yields an expected name, and then the one that gives the most rows of equal width."""
    expected_keys = set(map(fold_name, expected_names))
    scores = {}
    for separator in SEPARATORS:
        if any(separator in line for line in head):
            scores[separator] = _score_separator(head, separator, expected_keys)
    has_expected_name = any(score.has_expected_name for score in scores.values())
    if not has_expected_name and _is_aligned_with_spaces(head, expected_keys):
        return WHITESPACE
    if not scores:
        return ","

    best_separator = max(scores, key=scores.__getitem__)
    if not scores[best_separator].has_expected_name and fold_name(head[0]) in expected_keys:
        # There is one column, and its cells contain commas: choose a separator that splits nothing.
        return next(separator for separator in "\t;|\x1f" if separator not in scores)
    return best_separator


def _is_aligned_with_spaces(head: Sequence[str], expected_keys: set[str]) -> bool:
    lines = [line for line in head if line.strip()]
    if not lines or fold_name(lines[0]) in expected_keys:
        return False
    first_words = lines[0].split("\t")[0].split()
    starts_with_numbers = len(first_words) > 1 and all(map(is_number, first_words))
    has_separator = any(separator in lines[0] for separator in SEPARATORS)
    if len(first_words) < 2 or (has_separator and not (starts_with_numbers and len(first_words) > 2)):
        return False

    records, _ = tokenize_head(lines, WHITESPACE)
    if not records:
        return False
    if not expected_keys.isdisjoint(map(fold_name, records[0])) and len(records[-1]) >= len(records[0]):
        return True
    rows = records[1:] or records
    if any(len(row) != len(records[0]) for row in rows):
        return False
    return all(2 * sum(map(is_number, row)) > len(row) for row in rows[:2])


class _SeparatorScore(NamedTuple):
    has_expected_name: bool
    equal_width_count: int


def _score_separator(head: Sequence[str], separator: str, expected_keys: set[str]) -> _SeparatorScore:
    records, _ = tokenize_head(head, separator)
    records = [record for record in records if len(record) > 1]
    has_expected_name = any(not expected_keys.isdisjoint(map(fold_name, record)) for record in records[:10])
    width_counts = Counter(map(len, records))
    return _SeparatorScore(has_expected_name, max(width_counts.values(), default=0))


def tokenize_regular_block(block: bytes, line_offset: int, column_count: int, separator: str) -> TokenizedBlock | None:
    """Tokenize `block` with Polars. Return None unless every row has `column_count` cells and well-formed quotes."""
    if not block.endswith(b"\n"):
        block += b"\n"
    characters = np.frombuffer(block, np.uint8)
    newline_offsets = np.flatnonzero(characters == _NEWLINE)
    row_end_lines = np.arange(1, len(newline_offsets) + 1)
    separator_count = int(np.count_nonzero(characters == ord(separator)))

    if b'"' in block:
        quote_offsets = np.flatnonzero(characters == _QUOTE)
        if not _quotes_enclose_cells(characters, quote_offsets, separator):
            return None
        is_outside_quotes = np.searchsorted(quote_offsets, newline_offsets) % 2 == 0
        row_end_lines = row_end_lines[is_outside_quotes]
        separators_before_quote = np.searchsorted(np.flatnonzero(characters == ord(separator)), quote_offsets)
        separator_count -= int((separators_before_quote[1::2] - separators_before_quote[::2]).sum())

    # If the total is right, a short row implies a long one, which Polars rejects.
    if separator_count != len(row_end_lines) * (column_count - 1):
        return None
    cells = _read_with_polars(block, column_count, separator)
    if cells is None or cells.height != len(row_end_lines):
        return None
    line_numbers = line_offset + 1 + np.concatenate([[0], row_end_lines[:-1]])
    return TokenizedBlock(Chunk(cells, line_numbers), line_offset + len(newline_offsets))


def _quotes_enclose_cells(characters: NDArray[np.uint8], quote_offsets: NDArray[np.intp], separator: str) -> bool:
    if len(quote_offsets) % 2:
        return False
    # Before a quote at offset 0, the index -1 wraps around to the block's final newline.
    neighbors = np.concatenate([characters[quote_offsets[::2] - 1], characters[quote_offsets[1::2] + 1]])
    return bool(np.isin(neighbors, [ord(separator), _NEWLINE, _QUOTE]).all())


def _read_with_polars(block: bytes, column_count: int, separator: str) -> pl.DataFrame | None:
    skipped_line_count = 0
    if column_count == 1 or block.startswith(_MAGIC_PREFIXES):
        block = b"-\n" + block
        skipped_line_count = 1
    if column_count == 1 and block.endswith(b"\n\n"):
        return None  # whether trailing empty lines are missing values depends on their position in the file
    try:
        return pl.read_csv(
            block,
            has_header=False,
            skip_lines=skipped_line_count,
            separator=separator,
            schema=dict.fromkeys(get_chunk_column_names(column_count), pl.String),
            truncate_ragged_lines=False,
        )
    except pl.exceptions.PolarsError:
        return None
