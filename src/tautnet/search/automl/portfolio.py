"""The tuned defaults of `fit`: which configurations it tries, and under which conditions."""

from dataclasses import replace
from typing import NamedTuple

from tautnet.search.automl.model_config import ModelConfig
from tautnet.search.baselines import FIT_LINEAR_CONFIGS, LINEAR_OPTIMIZER, UNTUNED_LINEAR_CONFIG

DEFAULT_FOLD_COUNT = 5
LARGE_TABLE_ROWS = 100_000
LARGE_TABLE_FOLD_COUNT = 3
SCREENING_ROWS = 600  # the validation rows that it takes to compare candidates
MIN_PREREQUISITE_WEIGHT = 0.5
MIN_PROMOTION_WEIGHT = 0.1  # the ensemble weight on the screening folds with which a candidate gets the other folds
NEARLY_LINEAR_R2 = 0.8  # the fraction of the target's variance that ridge regression explains
WEIGHT_PRIOR_PRECISION = 6.0  # the inverse variance of a stacking weight's prior
MIN_STACKING_LABELS = 50  # with fewer class labels, stacking weights are often far too confident
MANY_INPUTS = 40
MANY_CATEGORIES = 200


class PortfolioEntry(NamedTuple):
    config: ModelConfig
    # The entry is tried once these candidates together have the ensemble weight `MIN_PREREQUISITE_WEIGHT`,
    # and the ensemble's loss would be higher by the fraction `min_gain` without them.
    prerequisites: tuple[str, ...] = ()
    min_gain: float = 0.015
    # What the table needs for the entry to be in the first round. Categories are counted over all embedded columns.
    min_input_count: int = 0
    min_category_count: int = 0

    def is_in_first_round(self, input_count: int, category_count: int) -> bool:
        if self.prerequisites or self.config.fit_residuals:
            return False
        return input_count >= self.min_input_count and category_count >= self.min_category_count


_LINEAR = ModelConfig(
    depth=0, embedding_size=0, scale_lr_multiplier=0, optimizer=LINEAR_OPTIMIZER, weight_decay=0, dropout=0
)
_LINEAR_CONFIGS = {name: replace(_LINEAR, **config._asdict()) for name, config in FIT_LINEAR_CONFIGS.items()}
UNTUNED_LINEAR = replace(_LINEAR, **UNTUNED_LINEAR_CONFIG._asdict())  # tried with fewer than `MIN_STACKING_LABELS`
_WIDE = ModelConfig(
    width=96, depth=3, bin_count=16, lr=0.02, weight_decay=0.2, dropout=0.05, step_count=600, batch_size=192
)

PORTFOLIO = {
    "linear": PortfolioEntry(_LINEAR_CONFIGS["linear"]),
    "linear, strong penalty": PortfolioEntry(_LINEAR_CONFIGS["linear, strong penalty"]),
    "linear, sparse": PortfolioEntry(_LINEAR_CONFIGS["linear, sparse"], min_input_count=MANY_INPUTS),
    "small": PortfolioEntry(
        ModelConfig(width=32, activation="silu", bin_count=6, lr=0.05, weight_decay=0.45, dropout=0, batch_size=96)
    ),
    "medium": PortfolioEntry(ModelConfig()),
    "deep": PortfolioEntry(
        ModelConfig(
            width=64,
            depth=3,
            activation="silu",
            embedding_size=3,
            scale_lr_multiplier=3,
            optimizer="adam",
            weight_decay=0.1,
            dropout=0,
            batch_size=96,
        )
    ),
    "no curves": PortfolioEntry(
        ModelConfig(embedding_size=0, scale_lr_multiplier=3, lr=0.015, weight_decay=0.05, dropout=0.2, step_count=400)
    ),
    "selective": PortfolioEntry(
        ModelConfig(width=16, embedding_size=0, scale_lr_multiplier=20, weight_decay=0.5, dropout=0),
        min_input_count=MANY_INPUTS,
    ),
    # Adam gives a rare category full-size steps, which weight decay does not undo. An L2 penalty holds it near 0.
    "penalised": PortfolioEntry(
        ModelConfig(optimizer="adam", lr=0.02, ridge=4, weight_decay=0, dropout=0, step_count=400),
        min_category_count=MANY_CATEGORIES,
    ),
    "strong decay": PortfolioEntry(
        ModelConfig(weight_decay=0.6, dropout=0.25),
        prerequisites=(*_LINEAR_CONFIGS, "small", "selective"),
        min_gain=0,
    ),
    "on a line": PortfolioEntry(ModelConfig(fit_residuals=True)),  # tried once ridge reaches `NEARLY_LINEAR_R2`
    "wide": PortfolioEntry(_WIDE, prerequisites=("medium", "deep", "no curves")),
    "fine curves": PortfolioEntry(
        ModelConfig(width=64, embedding_size=3, bin_count=32, dropout=0.05, step_count=700),
        prerequisites=("medium", "deep"),
    ),
    "wider": PortfolioEntry(
        replace(_WIDE, width=144, activation="silu", weight_decay=0.12, dropout=0.1, step_count=1000),
        prerequisites=("wide", "fine curves"),
        min_gain=0.12,
    ),
}
