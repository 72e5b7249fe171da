"""Reads what fastexcel does not tell about a workbook from its XML: sizes, hidden sheets and merged cells."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from tautnet.common.errors import InputError
from tautnet.common.limits import check_limit, check_memory

_MAX_UNCOMPRESSED_BYTES = 2_000_000_000
_BYTES_PER_CELL = 80
_BLOCK_SIZE = 4 << 20  # bytes
_RANGE = rb'ref="([A-Z]{1,3})(\d{1,9}):([A-Z]{1,3})(\d{1,9})"'
_DIMENSION_TAG = re.compile(rb"dimension " + _RANGE)
_MERGE_TAG = re.compile(rb"mergeCell " + _RANGE)
_CELL_WITH_CONTENT = re.compile(rb'c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>\s*<[^/]')
_UNCOMPUTED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>|</c>)")
_AMBIGUOUS_TEXT = re.compile(rb"\.\d{3} *</(?:\w+:)?t>")  # as in "1.234"


class CellRange(NamedTuple):
    """Indices from 0."""

    rows: range
    columns: range


class SheetEntry(NamedTuple):
    member_name: str
    is_visible: bool


class SheetScan(NamedTuple):
    merged_ranges: list[CellRange]
    uncomputed_formula_count: int
    may_have_ambiguous_text: bool  # a text cell such as "1.234", which fastexcel loads like that number


def check_archive_size(archive: zipfile.ZipFile, name: str) -> None:
    uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    if uncompressed_bytes > _MAX_UNCOMPRESSED_BYTES:
        problem = f"{name} unpacks to {uncompressed_bytes / 1e9:,.1f} GB, and the limit is 2 GB."
        raise InputError(problem, remedy="Save it as CSV.")
    for member_name in archive.namelist():
        with archive.open(member_name) as member:
            dimension = _DIMENSION_TAG.search(member.read(4096))
        if dimension is None:
            continue
        try:
            _check_sheet_size(_parse_range(*dimension.groups()), name)
        except InputError:  # the declared range includes cells that have a format but no value
            _check_sheet_size(_measure_content(archive, member_name), name)


def list_sheets(archive: zipfile.ZipFile) -> dict[str, SheetEntry]:
    """Return the sheets by name. The result is empty for a format other than xlsx, such as xlsb or ods."""
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return {}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
    sheets = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        relationship_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        member_name = posixpath.normpath(posixpath.join("/xl", targets.get(relationship_id, ""))).lstrip("/")
        if member_name in archive.namelist():
            sheets[sheet.get("name", "")] = SheetEntry(member_name, sheet.get("state", "visible") == "visible")
    return sheets


def scan_sheet(archive: zipfile.ZipFile, sheet: SheetEntry | None) -> SheetScan:
    if sheet is None:
        return SheetScan([], 0, may_have_ambiguous_text=True)
    merged_ranges = []
    formula_count = 0
    has_ambiguous_text = False
    for block in _iter_blocks(archive, sheet.member_name):
        if b"mergeCell " in block:
            merged_ranges += [_parse_range(*groups) for groups in _MERGE_TAG.findall(block)]
        if b"</f>" in block:
            formula_count += len(_UNCOMPUTED_FORMULA.findall(block))
        # These are the results of formulas, and strings that are not shared.
        has_ambiguous_text = has_ambiguous_text or b't="str"' in block or b"inlineStr" in block
    for member_name in archive.namelist():
        if "sharedstrings" in member_name.lower() and not has_ambiguous_text:
            has_ambiguous_text = any(map(_AMBIGUOUS_TEXT.search, _iter_blocks(archive, member_name)))
    return SheetScan(merged_ranges, formula_count, has_ambiguous_text)


def _check_sheet_size(cell_range: CellRange, name: str) -> None:
    """Check the size of the dense rectangle that a sheet is loaded as, however few of its cells have values."""
    check_limit("columns", len(cell_range.columns), f"A sheet of {name}")
    cell_count = len(cell_range.columns) * cell_range.rows.stop
    check_memory(_BYTES_PER_CELL * cell_count, f"Reading {name}", "Save the table alone, as CSV.")


def _measure_content(archive: zipfile.ZipFile, member_name: str) -> CellRange:
    """Return the range of the cells that have a value."""
    column_letters = set()
    row_count = 0
    for block in _iter_blocks(archive, member_name):
        for letters, row_number in _CELL_WITH_CONTENT.findall(block):
            column_letters.add(letters)
            row_count = max(row_count, int(row_number))
    column_numbers = list(map(_parse_column_letters, column_letters)) or [1]
    return CellRange(range(row_count), range(min(column_numbers) - 1, max(column_numbers)))


def _iter_blocks(archive: zipfile.ZipFile, member_name: str) -> Iterator[bytes]:
    """Yield a member's XML in blocks that end between two rows, strings or merged ranges where possible."""
    remainder = b""
    with archive.open(member_name) as member:
        while block := member.read(_BLOCK_SIZE):
            block = remainder + block
            tail_start = max(0, len(block) - _BLOCK_SIZE // 16)
            end = max(block.rfind(tag, tail_start) for tag in (b"<row ", b"<si>", b"<mergeCell "))
            end = end if end > 0 else len(block)
            remainder = block[end:]
            yield block[:end]
    yield remainder


def _parse_range(first_column: bytes, first_row: bytes, last_column: bytes, last_row: bytes) -> CellRange:
    columns = range(_parse_column_letters(first_column) - 1, _parse_column_letters(last_column))
    return CellRange(range(int(first_row) - 1, int(last_row)), columns)


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of a spreadsheet column: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
