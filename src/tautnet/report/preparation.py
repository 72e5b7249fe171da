"""Sentences on routine data preparation: dropped columns and imputed values."""

from collections import defaultdict

from tautnet.common.text import pluralize
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.preprocessing.encoding import Encoding
from tautnet.report.text import format_list, quote_name

MAX_LISTED_COLUMNS = 8


def describe_dropped_columns(encoding: Encoding) -> list[str]:
    """Return one sentence for each distinct reason. A column whose removal has a diagnostic is left to that."""
    diagnosed_names = {diagnostic.column for diagnostic in encoding.diagnostics if diagnostic.kind == "dropped_column"}
    names_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in encoding.dropped_columns.items():
        if name not in diagnosed_names:
            names_by_reason[reason].append(quote_name(name))
    sentences = []
    for reason, names in names_by_reason.items():
        scope = "" if len(names) == 1 else ", each for the same reason"
        sentences.append(f"Dropped {format_list(names, MAX_LISTED_COLUMNS)}{scope}: {reason}.")
    return sentences


def describe_imputations(split_name: str, counts: Counts) -> list[str]:
    """Return one sentence for each kind of value that the encoding replaced or flagged."""
    return [f"In the {split_name} rows, {pluralize(sentence)}" for sentence in counts.describe()]
