"""The inputs of a report: a search result, and the metadata that the result does not hold."""

from dataclasses import dataclass, field
from typing import Literal

from tautnet.common.diagnostics import OptionFormatter, format_keyword
from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.search.automl.result import FitResult
lazy from tautnet.search.grid.result import SweepResult

type Result = SweepResult | FitResult
type OrderType = Literal["number", "date"]


@dataclass(frozen=True)
class ReportContext:
    """Every string is plain text, never markup. The report omits empty fields."""

    data: str = ""  # the file name without its directory, as the report is sent to other people
    credit: str = ""  # the data's authors and license
    target: str = ""  # the name of the target column
    task: str = ""  # "classification" or "regression"
    reason: str = ""  # for the task; completes "Classification, because ..."
    notes: tuple[str, ...] = ()  # sentences on which rows of the file were used
    test_counts: Counts = field(default_factory=Counts)  # of missing, unseen and out-of-range values
    command: str = ""  # reproduces the run; already quoted for the shell
    order_type: OrderType | None = None  # of the column that orders the rows
    has_time_limit: bool = False  # then `command` may give another model
    format_option: OptionFormatter = format_keyword  # spells the options that diagnostics name
