"""Repeating identifiers, such as a patient's. Only the user knows whether predictions will be for known or new ones.

A random split scores the first case. Where the second is clearly worse, its score is stated too.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import RowIndices
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
from tautnet.data.duplicates import merge_clusters, pair_equal_keys
from tautnet.data.splits import Splitter
from tautnet.metrics.scores import Metric, Score
from tautnet.search.candidates import Candidate, CandidatePool
from tautnet.search.executors import Executor
from tautnet.search.search_data import Identifier, SearchData
from tautnet.search.trials import Trial, TrialOutput
lazy from tautnet.data.io.table import Table
lazy from tautnet.data.schema.columns import CategoricalColumn, NumericColumn

MIN_IDENTIFIER_VALUES = 10
MAX_VALUE_FRACTION = 0.25  # of the rows, for the most frequent value
MIN_REPEATED_FRACTION = 0.1
MAX_DISAGREEMENT_RATIO = 0.95  # of the targets of rows with one identifier, relative to that of random rows
FOLD_COUNT = 5
MAX_SCORED_ROWS = 3_000  # no further fold is trained once this many rows are held out

# Values cannot tell an identifier from a category such as a town, so the last word of the name decides.
_IDENTIFIER_WORDS = frozenset({"id", "identifier", "uid", "uuid", "guid", "mrn"})
_ENTITY_WORDS = frozenset(
    {"patient", "subject", "participant", "person", "respondent", "customer", "client", "user", "account", "device"}
)
_NUMBER_WORDS = frozenset({"no", "nr", "nbr", "num", "number", "code", "key", "name"})
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True, kw_only=True)
class RepeatedIdentifier(Diagnostic):
    """`count` is the number of distinct values."""

    kind = "repeated_identifier"

    metric_label: str
    known_score: Score
    new_score: Score | None  # None if it could not be computed, as when the time ran out

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        text = (
            f"Column {self.column!r} repeats {self.count:,} identifiers. "
            f"The {self.metric_label} of {self.known_score.value:.3g} holds for those that the model has seen."
        )
        if self.new_score is None:
            text += " For new ones, it may be worse."
        else:
            value, low, high = self.new_score
            text += f" For new ones, it is {value:.3g} ({low:.3g} to {high:.3g})."
        return f"{text} To train and score for new ones, give the column to {format_option('groups')}."

    def to_json(self, format_option: OptionFormatter = format_keyword) -> dict[str, Any]:
        new_score = None if self.new_score is None else self.new_score._asdict()
        return super().to_json(format_option) | {"new_score": new_score}


def find_identifier(table: Table, search_data: SearchData) -> Identifier | None:
    """Return the identifier column within whose values the targets agree the most, if any does beyond chance."""
    best = None
    best_ratio = MAX_DISAGREEMENT_RATIO
    row_indices = search_data.train_indices
    for name in filter(is_identifier_name, table.names):
        try:
            column = table.get_column(name)
        except InputError:  # an unreadable column that the user has dropped
            continue
        if isinstance(column, CategoricalColumn):
            values: NDArray[Any] = column.codes
        else:
            values = column.values if isinstance(column, NumericColumn) else column.hashes
        _, groups, group_sizes = np.unique(values, return_inverse=True, return_counts=True, equal_nan=False)
        if len(group_sizes) < MIN_IDENTIFIER_VALUES or group_sizes.max() > MAX_VALUE_FRACTION * len(groups):
            continue
        ratio = _compute_disagreement_ratio(search_data, groups, row_indices)
        if ratio < best_ratio:
            best = Identifier(name, groups)
            best_ratio = ratio
    return best


def is_identifier_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    if words[-1] in _IDENTIFIER_WORDS:
        return True
    if len(words) > 1 and words[-1] in _NUMBER_WORDS:
        words.pop()
    return len(words) == 1 and words[0].removesuffix("id") in _ENTITY_WORDS


def _compute_disagreement_ratio(search_data: SearchData, groups: RowIndices, row_indices: RowIndices) -> float:
    first, second = pair_equal_keys(groups[row_indices])
    if len(first) < MIN_REPEATED_FRACTION * len(row_indices):
        return math.inf
    y = search_data.y_true[row_indices].astype(np.float64)
    random_indices = np.random.default_rng(0).integers(len(y), size=len(first))
    differences = np.abs([y[first] - y[second], y[first] - y[random_indices]])
    if search_data.preprocessor.target.is_single_label:
        differences = np.sign(differences)
    within, between = differences.reshape(2, -1).sum(axis=1)
    return float(within / between) if between else math.inf


def diagnose_identifier(
    search_data: SearchData,
    weighted_trials: Sequence[tuple[Trial, float]],
    metric: Metric,
    known_score: Score,
    executor: Executor,
    deadline: float = math.inf,
) -> SearchData:
    """Return `search_data` with a diagnostic, if the model scores worse than `known_score` on new identifiers.

    The model is the weighted mean of `weighted_trials`, which are trained again on folds that keep identifiers apart.
    """
    assert search_data.identifier is not None
    name, groups = search_data.identifier
    new_score = _score_new_groups(search_data, groups, weighted_trials, metric, executor, deadline)
    if new_score is not None:
        is_worse = new_score.value < known_score.low if metric.higher_is_better else new_score.value > known_score.high
        if not is_worse:
            return search_data
    diagnostic = RepeatedIdentifier(
        column=name,
        count=len(np.unique(groups[search_data.train_indices])),
        metric_label=metric.label,
        known_score=known_score,
        new_score=new_score,
    )
    return replace(search_data, diagnostics=(*search_data.diagnostics, diagnostic))


def _score_new_groups(
    search_data: SearchData,
    groups: RowIndices,
    weighted_trials: Sequence[tuple[Trial, float]],
    metric: Metric,
    executor: Executor,
    deadline: float,
) -> Score | None:
    if search_data.groups is not None:  # duplicates stay together too
        groups = merge_clusters(groups, *pair_equal_keys(search_data.groups))
    splitter = Splitter(search_data.splitter.seed, groups=groups)
    try:
        folds = splitter.make_folds(search_data.train_indices, FOLD_COUNT)
    except InputError:  # duplicates connect all the identifiers
        return None
    fold_count = np.searchsorted(np.cumsum([len(indices) for _, indices in folds]), MAX_SCORED_ROWS) + 1
    grouped = replace(search_data, groups=groups, splitter=splitter, folds=folds[:fold_count])

    pool = CandidatePool[Candidate](grouped, executor)
    for trial, _ in weighted_trials:
        pool.add(Candidate(trial._replace(outputs=TrialOutput.Y_SCORE)))
    pool.run(pool.candidates, grouped.fold_indices, deadline=deadline)
    if len(pool.get_completed(grouped.fold_indices)) < len(weighted_trials):
        return None
    y_scores = [
        np.concatenate([np.asarray(candidate.results[fold].y_score) for fold in grouped.fold_indices])
        for candidate in pool.candidates
    ]
    y_score = np.average(y_scores, axis=0, weights=[weight for _, weight in weighted_trials])
    return metric.score(y_score, grouped.get_evaluation_set(grouped.validation_indices))
