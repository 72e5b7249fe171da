"""How the parts of the serializer report invalid content."""

import contextlib
from collections.abc import Iterator

from tautnet.common.errors import InputError


class ModelFormatError(Exception):
    """The message is a clause that completes "The file is damaged: ..." or "The model cannot be saved: ..."."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelFormatError(message)


@contextlib.contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Turn a constructor's rejection of its arguments into a `ModelFormatError` that names `location`."""
    try:
        yield
    except (InputError, OverflowError) as error:
        raise ModelFormatError(f"{location} is invalid ({error!s:.200})") from None
