"""The diagnostics of fitting an encoding, and of encoding new rows."""

from dataclasses import dataclass

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword


@dataclass(frozen=True, kw_only=True)
class UnusableColumn(Diagnostic):
    kind = "dropped_column"

    reason: str

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Column {self.column!r} is not used, because {self.reason}."


@dataclass(frozen=True, kw_only=True)
class InfiniteValues(Diagnostic):
    kind = "infinite_cells"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Column {self.column!r} has {self.count:,} infinite value(s). Each is treated as a missing value."


@dataclass(frozen=True, kw_only=True)
class UnexpectedMissingValues(Diagnostic):
    kind = "missing_values"

    training_fraction: float

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        in_training = f"only {100 * self.training_fraction:.2g}% were" if self.training_fraction else "none was"
        return (
            f"Column {self.column!r} has {self.count:,} missing value(s), though {in_training} missing in training. "
            "Each is imputed, so its prediction is less reliable."
        )


@dataclass(frozen=True, kw_only=True)
class UnseenCategories(Diagnostic):
    kind = "unseen_categories"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Column {self.column!r} has {self.count:,} value(s) unseen in training{self.format_examples()}. "
            "Each is treated as an unknown category."
        )


@dataclass(frozen=True, kw_only=True)
class OutOfRangeValues(Diagnostic):
    kind = "out_of_range"

    training_range: str  # empty for a model that does not store it

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        training_range = f" of {self.training_range}" if self.training_range else ""
        return (
            f"Column {self.column!r} has {self.count:,} value(s) far outside the training range{training_range}"
            f"{self.format_examples()}. Each is clipped, so its prediction is unreliable."
        )


@dataclass(frozen=True, kw_only=True)
class Drift(Diagnostic):
    """`count` is estimated from a sample of the rows."""

    kind = "drift"

    fraction: float  # of the new values that are beyond `bound`
    training_fraction: float
    bound: str
    is_below: bool

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        in_training = f"{self.training_fraction:.0%}" if self.training_fraction else "none"
        return (
            f"Column {self.column!r} has drifted: {self.fraction:.0%} of its values are "
            f"{'below' if self.is_below else 'above'} {self.bound}{self.format_examples()}, against {in_training} "
            "in training. Check its unit, or train on newer rows."
        )
