"""Maps the raw values of a text column to categories: merges variants, and recognizes missing-value markers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.data.schema.columns import CategoricalColumn
from tautnet.data.schema.names import normalize_text

# The codes of raw values that match no category.
MISSING = -1
UNSEEN = -2

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# In a text column only these are missing, and case matters: "None", "-" and "Na" are often real categories.
_TEXT_MISSING_MARKERS = frozenset(
    ("", "NA", "N/A", "n/a", "N.A.", "n.a.", "NaN", "nan", "NULL", "null", "<NA>", r"\N", "?", *_SPREADSHEET_ERRORS)
)
# In a column of numbers or dates all of these are missing. Compare after lowercasing.
MISSING_MARKERS = frozenset(
    {marker.lower() for marker in _TEXT_MISSING_MARKERS}
    | {"none", "nil", "missing", "nat", "(blank)", "(null)", "-", "--", "---", "–", "—", "."}
)
_BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_BOOLEAN_TOKENS = _BOOLEAN_WORDS | {"t": True, "y": True, "1": True, "f": False, "n": False, "0": False}
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.|,(?!\d{3}$))(\d*)")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_INTEGER = re.compile(r"-?\d+(?:[.,]00?)?")


class CategoryCounts(NamedTuple):
    counts: dict[str, int]  # by category, most frequent first
    missing_count: int
    merged_count: int  # cells that were merged into a category with a different raw value


def count_categories(column: CategoricalColumn) -> CategoryCounts:
    """Count the cells of each category, after removing missing values and merging variants."""
    counts: Counter[str] = Counter()
    main_variant_counts: Counter[str] = Counter()
    for raw_value, count in zip(column.raw_values, column.count_raw_values().tolist(), strict=True):
        if count:
            category = normalize_text(raw_value)
            counts[category] += count
            main_variant_counts[category] = max(main_variant_counts[category], count)

    missing_count = 0
    for marker in _find_missing_markers(counts):
        missing_count += counts.pop(marker)
    _merge_variants(counts)
    merged_count = sum(count - main_variant_counts[category] for category, count in counts.items())
    categories = sorted(counts, key=lambda category: (-counts[category], _fold_category(category), category))
    return CategoryCounts({category: counts[category] for category in categories}, missing_count, merged_count)


def list_likely_raw_values(categories: Sequence[str]) -> tuple[str, ...]:
    """List the likely variants of `categories` and of missing values, for a runtime that only has exact lookup."""
    variants: list[str] = []
    for value in [*categories, *sorted(_TEXT_MISSING_MARKERS | MISSING_MARKERS), *_BOOLEAN_TOKENS]:
        variants += [value, value.lower(), value.upper(), value.title(), value.capitalize(), f" {value}", f"{value} "]
        if _INTEGER.fullmatch(value):
            variants += [f"{value}.0", value.removesuffix(".0"), _strip_leading_zeros(value)]
    return tuple(dict.fromkeys(variants))


class CategoryMatcher:
    """Looks up raw values among known categories: exactly, then ignoring case and number format."""

    def __init__(self, categories: Sequence[str]) -> None:
        self._exact_codes = {category: code for code, category in enumerate(categories)}
        self._folded_codes: dict[str, int] = {}
        for code, category in enumerate(categories):
            key = _fold_category(category)
            is_ambiguous = key in self._folded_codes
            self._folded_codes[key] = UNSEEN if is_ambiguous else code

        has_fixed_width = len(set(map(len, categories))) == 1
        if has_fixed_width and all(map(str.isdecimal, categories)):
            # Among fixed-width codes, 2134 can only be 02134 after a spreadsheet converted it to a number.
            unpadded_codes = {_strip_leading_zeros(category): code for code, category in enumerate(categories)}
            self._folded_codes = unpadded_codes | self._folded_codes

        boolean_codes = {_BOOLEAN_TOKENS.get(key): code for key, code in self._folded_codes.items()}
        if len(categories) == 2 and boolean_codes.keys() == {True, False}:
            self._folded_codes = {token: boolean_codes[value] for token, value in _BOOLEAN_TOKENS.items()}

    def match(self, raw_values: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Return each raw value's category index (or MISSING or UNSEEN), and whether it matched only as a variant."""
        codes = np.empty(len(raw_values), np.int32)
        is_variant = np.zeros(len(raw_values), bool)
        for index, raw_value in enumerate(raw_values):
            code = self._exact_codes.get(raw_value)
            if code is None:
                normalized = normalize_text(raw_value)
                code = self._exact_codes.get(normalized)
                if code is None:
                    code = self._match_variant(normalized)
                    is_variant[index] = code >= 0
            codes[index] = code
        return codes, is_variant

    def _match_variant(self, value: str) -> int:
        if value in _TEXT_MISSING_MARKERS:
            return MISSING
        default = MISSING if value.lower() in MISSING_MARKERS else UNSEEN
        return self._folded_codes.get(_fold_category(value), default)


def _fold_category(category: str) -> str:
    """Return a key that ignores case, a final period, the decimal separator and trailing zeros."""
    key = unicodedata.normalize("NFKC", category).casefold()
    if decimal := _DECIMAL.fullmatch(key):
        key = f"{decimal[1]}.{decimal[2].rstrip('0')}"
    return key.removesuffix(".")


def _strip_leading_zeros(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _find_missing_markers(categories: Collection[str]) -> set[str]:
    """Return those of `categories` that stand for a missing value, judging by the others."""
    candidates = {category for category in categories if not category or category.lower() in MISSING_MARKERS}
    if not candidates:
        return candidates
    others = [category for category in categories if category not in candidates]
    if len(others) > 1 and all(_NUMBER.fullmatch(other) or other.lower() in _BOOLEAN_WORDS for other in others):
        return candidates

    markers = candidates & _TEXT_MISSING_MARKERS
    abbreviations = [other for other in others if re.fullmatch("[A-Z]{2,5}", other)]
    if 2 * len(abbreviations) > len(others) and any(len(abbreviation) == 2 for abbreviation in abbreviations):
        markers.discard("NA")  # among abbreviations it is Namibia or North America
    return markers


def _merge_variants(counts: Counter[str]) -> None:
    """Merge, in place, categories with the same `_fold_category` key into the most frequent of them."""
    variants_by_key: dict[str, list[str]] = {}
    for category in sorted(counts, key=lambda category: (-counts[category], category)):
        variants_by_key.setdefault(_fold_category(category), []).append(category)

    for key, variants in variants_by_key.items():
        if len(variants) == 1:
            continue
        main_variant, *other_variants = variants
        are_equivalent = key in _BOOLEAN_WORDS or all(map(_INTEGER.fullmatch, variants))
        # Two frequent variants show that the difference is meaningful, so then a rare third is kept too.
        if are_equivalent or _is_rare_variant(counts[other_variants[0]], counts[main_variant]):
            for variant in other_variants:
                counts[main_variant] += counts.pop(variant)


def _is_rare_variant(count: int, main_count: int) -> bool:
    return 20 * count <= main_count or (count <= 3 and 3 * count <= main_count)
