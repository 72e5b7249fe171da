"""With --order-by, every output has the score of each period."""

import json
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("times", "first_period", "last_period"),
    [
        (
            np.datetime64("2024-01-01") + np.arange(250).astype("m8[D]"),
            ("2024-07-19", "2024-07-28"),
            ("2024-08-28", "2024-09-06"),
        ),
        (1_000_000 + np.arange(250), (1_000_200, 1_000_209), (1_000_240, 1_000_249)),
    ],
)
def test_each_period_is_named_and_scored(run_cli, write_csv, times, first_period, last_period):
    x, noise = np.random.default_rng(0).normal(size=(2, 250))
    y = x + noise * np.where(np.arange(250) < 240, 0.1, 3)
    options = ["--target", "y", "--order-by", "DAY", "--drop", "day", "--lr", 0.03, "--l2", 0, "--out", "run"]
    run = run_cli("sweep", write_csv("data.csv", {"day": times, "x": x, "y": y}), *options)
    periods = json.loads(Path("run/result.json").read_text("utf-8"))["periods"]
    assert [period["rows"] for period in periods] == [10] * 5
    assert [(period["start"], period["end"]) for period in periods[::4]] == [first_period, last_period]
    assert periods[-1]["score"]["value"] > 5 * periods[0]["score"]["value"]
    for text in (run.stdout, Path("run/report.html").read_text("utf-8")):
        assert "{} to {}".format(*last_period) in text
