"""The documented size limits and the memory check, which reject an input before memory is allocated for it."""

from tautnet.common.errors import InputError
from tautnet.common.resources import get_available_memory

LIMITS = {"rows": 10_000_000, "columns": 10_000, "classes": 1_000, "parameters": 100_000_000}
MIN_CHECKED_BYTES = 256 << 20  # below this, querying the available memory costs more than it is worth


def check_limit(quantity: str, count: int, source_name: str) -> None:
    """Raise InputError if `count` exceeds `LIMITS[quantity]`. `source_name` is the subject of the message."""
    limit = LIMITS[quantity]
    if count > limit:
        raise InputError(f"{source_name} has {count:,} {quantity}, and the limit is {limit:,}.")


def check_memory(required_bytes: int, operation: str, remedy: str) -> None:
    """Raise InputError if `required_bytes` exceeds the available memory. `operation` is the subject of the message."""
    if required_bytes <= MIN_CHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{operation} needs {required_bytes / 1e9:,.1f} GB of memory, and {available_bytes / 1e9:,.1f} GB is free.",
            remedy=remedy,
        )
