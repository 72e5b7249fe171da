"""Upgrades of a model's JSON description from each earlier format version to the next.

A migration runs before validation. It edits what has the expected structure, and leaves the rest for the schema to
reject. It uses literal keys only, because the schema describes the current version.
"""

from collections.abc import Callable
from typing import Any

from tautnet.model.serialization.schema import FORMAT_VERSION

_WORKBOOK_DAY_ZERO = -25568 * 86400.0  # 1899-12-31, in seconds since 1970


def _get_numeric_columns(description: object) -> list[dict[str, Any]]:
    match description:
        case {"coding": {"encoding": {"columns": list(columns)}}}:
            return [column for column in columns if isinstance(column, dict) and column.get("rule") == "number"]
    return []


def _add_tail_factors(description: object) -> None:
    """Give each numeric column of version 1 the neutral `tails`."""
    for column in _get_numeric_columns(description):
        column.setdefault("tails", [1.0, 1.0])


def _shift_workbook_times(description: object) -> None:
    """Move a column of a workbook's time cells from 1899-12-31, where version 2 read them, to 1970-01-01.

    The fields that version 3 added need no migration: their defaults give the behavior of version 2.
    """
    for column in _get_numeric_columns(description):
        match column:
            case {"is_date": True, "center": float(center)} if 0 <= center - _WORKBOOK_DAY_ZERO < 86400:
                for key in ("center", "floor", "ceiling", "fill"):
                    if isinstance(column.get(key), float):
                        column[key] -= _WORKBOOK_DAY_ZERO


# Keyed by the version that the migration reads.
MIGRATIONS: dict[int, Callable[[object], None]] = {1: _add_tail_factors, 2: _shift_workbook_times}


def migrate_description(description: object, version: int) -> None:
    """Upgrade `description` in place, from `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        MIGRATIONS[source_version](description)
