"""Decodes a plain or gzipped text file into lines of bounded length."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from tautnet.common.errors import InputError
from tautnet.common.limits import check_limit

MAX_LINE_LENGTH = 16 << 20  # characters
SEPARATORS = "\t;|,"  # the comma is last so that it loses a tie: it may be a decimal separator


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str  # for messages
    encoding: str
    is_gzipped: bool

    @contextmanager
    def open(self) -> Iterator[tuple[TextIO, io.BufferedReader]]:
        """Yield the text stream, and the underlying binary file."""
        try:
            with self.path.open("rb") as raw_file:
                decompressed = gzip.GzipFile(fileobj=raw_file) if self.is_gzipped else raw_file
                # Undecodable bytes become surrogates, so that `encode_utf8` can report their line.
                with io.TextIOWrapper(decompressed, self.encoding, "surrogateescape") as stream:
                    yield stream, raw_file
        except (LookupError, UnicodeError) as error:
            problem = f"{self.name} cannot be read as {self.encoding!r}: {error}."
            raise InputError(problem, remedy="Check --encoding.") from None
        except (OSError, EOFError, zlib.error) as error:
            problem = f"{self.name} cannot be read: {error}."
            raise InputError(problem, remedy="Check that the file is complete.") from None

    def iter_lines(self, stream: TextIO) -> Iterator[str]:
        while line := stream.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                separator_count = max(map(line.count, SEPARATORS))
                check_limit("columns", separator_count, f"The start of one line of {self.name}")
                problem = f"{self.name} has a line of over {MAX_LINE_LENGTH:,} characters."
                raise InputError(problem, remedy="Check that it is a table.")
            yield line

    def encode_utf8(self, text: str, line_offset: int) -> bytes:
        """Return `text` as UTF-8, or raise an error if it had undecodable bytes. `line_offset` lines precede it."""
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            line_number = line_offset + text.count("\n", 0, error.start) + 1
            encoding_name = self.encoding.removesuffix("-sig").upper()
            raise InputError(
                f"{self.name}, line {line_number} is not {encoding_name} text.",
                remedy="Name the file's encoding, such as --encoding cp1252 or --encoding utf-16, "
                "or save it as CSV UTF-8.",
            ) from None
