"""Column names: normalization, lookup that ignores case and punctuation, and names that indicate an ID or a code."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tautnet.common.errors import InputError, UnknownNameError
from tautnet.common.limits import check_limit

# These match a name after `_split_into_words`.
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|(row|user|customer|client|order|item|product|patient|record)id"
    r"|index level \d"  # the name of a pandas index in a Parquet file
)
_SERIAL_NUMBER_NAME = re.compile(
    r"#|no|nr|key|idx|index|row|rownames?|serial|unnamed 0|column 1"
    r"|(row|record|order|invoice|customer|account|case|serial|ticket|employee|sample|s|sl|sr) (no|nr|num|number|key)"
)
_CODE_NAME = re.compile(r"(?!.* of )(.* )?(code|zip|zipcode|postcode)")  # but not "lines of code"


def normalize_text(text: str) -> str:
    """Remove invisible differences: extra whitespace, zero-width characters at the ends, and decomposed accents."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\0\ufeff\u200b").split())


def fold_name(name: str) -> str:
    """Return a key under which names compare equal regardless of case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", normalize_text(name)).casefold())


def get_default_name(column_index: int) -> str:
    """Return the name of a column whose header cell is empty."""
    return f"column {column_index + 1}"


def parse_column_names(header: Sequence[str], location: str) -> tuple[str, ...]:
    """Return a normalized name for each cell of `header`, and reject duplicates."""
    check_limit("columns", len(header), location)
    return _normalize_header(tuple(header), location)


@lru_cache(maxsize=4)  # a server predicts on many frames with the same header
def _normalize_header(header: tuple[str, ...], location: str) -> tuple[str, ...]:
    indices: dict[str, int] = {}
    for index, cell in enumerate(header):
        name = normalize_text(cell) or get_default_name(index)
        if name in indices:
            raise InputError(
                f"{location}: columns {indices[name] + 1} and {index + 1} are both named {name!r}.",
                remedy="Give each column a unique name, in a header row above the data.",
            )
        indices[name] = index
    return tuple(indices)


def match_names(requested: Iterable[str], available: Sequence[str]) -> dict[str, str]:
    """Map each requested name to itself in `available`, or else to its only match under `fold_name`, if any."""
    requested = list(requested)
    available_set = set(available)
    if available_set.issuperset(requested):
        return {name: name for name in requested}
    matches = {name: normalize_text(name) for name in requested if normalize_text(name) in available_set}
    unmatched = [name for name in requested if name not in matches]
    if not unmatched:
        return matches

    candidates: dict[str, list[str]] = {}
    for name in available_set - set(matches.values()):
        candidates.setdefault(fold_name(name), []).append(name)
    for name in unmatched:
        key = fold_name(name)
        if len(candidates.get(key, ())) == 1:
            matches[name] = candidates.pop(key)[0]
    return matches


def find_name(name: str, available: Sequence[str], source_name: str) -> str:
    """Return the match for `name` in `available`, or raise an error. An unnamed column matches its position."""
    if matches := match_names([name], available):
        return matches[name]
    if f"column {name}" in available:
        return f"column {name}"
    error = UnknownNameError("column", name, available)
    remedy = error.remedy
    if str(name).isdecimal():
        remedy += " If the file has no header row, add --no-header to name the columns by position."
    raise InputError(f"{source_name}: {error.problem}", remedy=remedy)


def find_names(requested: Iterable[str], available: Sequence[str], source_name: str) -> tuple[str, ...]:
    """Return the unique matches for `requested`, in which each item is a name or a comma-separated list of names."""
    matches: list[str] = []
    for item in requested:
        names = [item] if match_names([item], available) else item.split(",")
        matches.extend(find_name(name, available, source_name) for name in names)
    return tuple(dict.fromkeys(matches))


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(_split_into_words(name)) is not None


def is_code_name(name: str) -> bool:
    return _CODE_NAME.fullmatch(_split_into_words(name)) is not None


def is_serial_number_name(name: str) -> bool:
    """Return whether `name` suggests a serial number: weaker evidence than an ID, as "index" may be a measurement."""
    return _SERIAL_NUMBER_NAME.fullmatch(_split_into_words(name)) is not None


def _split_into_words(name: str) -> str:
    """Return `name` as lowercase words with single spaces: "customerID" and "Customer_Id" give "customer id"."""
    without_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", without_camel_case.casefold()))
