import itertools

import pytest

from tautnet.data.io import delimited


@pytest.fixture
def file(tmp_path):
    """Return a function that writes text or bytes to a new file, and returns its path."""
    file_numbers = itertools.count()

    def write_file(content, suffix=".csv"):
        path = tmp_path / f"table{next(file_numbers)}{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def column_file(file):
    """Return a function that writes a file whose column `name` holds `cells`, and returns its path."""

    def write_column_file(cells, separator="\t", name="x"):
        rows = "".join(f'"{cell}"{separator}a\n' for cell in cells)
        return file(f"{name}{separator}other\n{rows}")

    return write_column_file


@pytest.fixture
def small_blocks(monkeypatch):
    """Make even a short CSV file span many chunks."""
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
