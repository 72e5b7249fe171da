"""New configurations for a search with time left: small random changes to those that do well."""

from dataclasses import replace
from typing import Any

import numpy as np

from tautnet.search.automl.model_config import ModelConfig, round_to_multiple

MUTATED_FIELD_COUNT = 3
LOG_STEP_STD = 0.7
GROWTH_PROBABILITY = 0.35  # of also making the network wider and training it longer

# The fields that may be mutated, with their limits or their values.
RANGES = {
    "width": (16, 512),
    "step_count": (48, 20_000),
    "lr": (0.002, 0.08),
    "weight_decay": (0.01, 8.0),
    "scale_lr_multiplier": (0.3, 20.0),
}
CHOICES = {
    "depth": (1, 2, 3, 4),
    "activation": ("silu", "relu"),
    "embedding_size": (0, 1, 3),
    "bin_count": (4, 8, 16, 32),
    "dropout": (0.0, 0.1, 0.25),
}


def mutate_config(parent: ModelConfig, random: np.random.Generator) -> ModelConfig:
    changes: dict[str, Any] = {}
    for name in random.choice([*RANGES, *CHOICES], MUTATED_FIELD_COUNT, replace=False).tolist():
        if name in CHOICES:
            changes[name] = CHOICES[name][random.integers(len(CHOICES[name]))]
        else:
            changes[name] = getattr(parent, name) * random.lognormal(0, LOG_STEP_STD)
    if random.random() < GROWTH_PROBABILITY:
        changes["width"] = parent.width * 1.5
        changes["step_count"] = parent.step_count * 1.7
    for name, (low, high) in RANGES.items():
        if name in changes:
            value = min(max(changes[name], low), high)
            changes[name] = round_to_multiple(value, 16) if isinstance(low, int) else float(f"{value:.2g}")
    return replace(parent, **changes)
