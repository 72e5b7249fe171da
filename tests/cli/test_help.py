"""The help agrees with the manual and with the library."""

import re
from pathlib import Path

import numpy as np
import pytest

from tautnet.cli.options import LOSSES_BY_TASK, METRICS_BY_TASK
from tautnet.cli.sweep import AXIS_OPTIONS
from tautnet.data.targets import ClassTarget, RegressionTarget
from tautnet.layers.activations import ACTIVATIONS
from tautnet.layers.losses import LOSSES
from tautnet.metrics.registry import get_supported_metrics
from tautnet.optim.optimizers import OPTIMIZERS
from tautnet.training.config import KEYWORDS


@pytest.mark.parametrize("command", ["sweep", "predict", "evaluate"])
def test_every_option_is_in_the_manual(run_cli, capsys, command):
    with pytest.raises(SystemExit):
        run_cli(command, "--help")
    options = {word.strip(",") for word in capsys.readouterr().out.split() if word.startswith("--")}
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    assert "--json" in options
    assert [option for option in options if f"`{option}" not in manual] == []


@pytest.mark.parametrize(("option", "registry"), [("activation", ACTIVATIONS), ("optimizer", OPTIMIZERS)])
def test_help_lists_only_registered_names(option, registry):
    *_, help_text = AXIS_OPTIONS[option]
    assert set(re.split(", | or ", help_text)) <= set(registry)


@pytest.mark.parametrize("target", [ClassTarget(np.arange(2), (2,)), RegressionTarget((1,), is_flat=True)])
def test_metrics_and_losses_match_the_library(target):
    assert METRICS_BY_TASK[target.task] == tuple(get_supported_metrics(target))
    assert set(LOSSES_BY_TASK[target.task]) <= set(LOSSES)


def test_every_axis_option_describes_the_network_or_is_a_training_keyword():
    assert set(AXIS_OPTIONS) - set(KEYWORDS) == {"hidden", "layers", "activation", "loss"}
