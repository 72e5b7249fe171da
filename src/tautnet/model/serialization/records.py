"""The base class and the bounded number types of the schema's records."""

from typing import Annotated

from msgspec import Meta, Struct

type BoundedFloat = Annotated[float, Meta(gt=-1e300, lt=1e300)]
type Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Record(Struct, forbid_unknown_fields=True):
    """A JSON object with a fixed set of keys."""
