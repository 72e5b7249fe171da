"""The keys of result.json, and their order, are fixed."""

import json

import numpy as np
import pytest

from tautnet.cli.main import main

COMMON_KEYS = (
    "answer command data credit target task reason classes positive rows folds columns test_counts notes diagnostics "
    "periods"
)
SCORE_KEYS = "value low high"
GRID_POINT_KEYS = "settings training validation weight_norm epochs diverged tied"


def assert_keys(json_object, expected):
    assert list(json_object) == expected.split()


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a command on a small regression table, and returns its result.json."""
    rng = np.random.default_rng(0)
    lines = ["x,color,constant,y"]
    for x, noise in rng.normal(size=(200, 2)):
        lines.append(f"{x:.4f},{rng.choice(['red', 'green', 'blue'])},1,{x + noise:.4f}")
    data_path = tmp_path / "data.csv"
    data_path.write_text("\n".join(lines), encoding="utf-8")

    def run(command, *options):
        output_directory = tmp_path / "run"
        assert main([command, str(data_path), "--target", "y", "--out", str(output_directory), *options]) == 0
        return json.loads((output_directory / "result.json").read_text(encoding="utf-8"))

    return run


def assert_common_keys(result):
    assert_keys(result["answer"], "headline verdict choice cautions")
    assert_keys(result["rows"], "used blank_target training validation test")
    assert_keys(result["columns"]["x"], "used treatment blanks")
    assert_keys(result["columns"]["color"], "used treatment blanks merged rare")
    assert_keys(result["columns"]["constant"], "used treatment")
    assert_keys(result["test_counts"], "blanks unseen outside respelled")
    assert_keys(result["score"], SCORE_KEYS)
    assert_keys(result["scores"], "network linear constant")
    assert_keys(result["scores"]["network"]["rmse"], SCORE_KEYS)
    assert_keys(result["against"], "linear constant")


def test_sweep_result_keys(run_command):
    result = run_command("sweep", "--epochs", "2", "--lr", "0.01,0.1", "--l2", "0")
    assert_keys(
        result,
        f"{COMMON_KEYS} metric higher_is_better score scores against interrupted give_aways settings network "
        "parameters axes winner cells seconds folder",
    )
    assert_common_keys(result)
    assert_keys(result["winner"], GRID_POINT_KEYS)
    assert_keys(result["cells"][0], GRID_POINT_KEYS)
    assert_keys(
        result["settings"],
        "activation optimizer schedule hidden loss batch_size epochs l2 seed lr horizon shuffle l1 weight_decay "
        "dropout early_stopping patience clip_norm momentum beta1 beta2 epsilon class_weight init dtype",
    )


def test_fit_result_keys(run_command):
    result = run_command("fit")
    assert_keys(
        result,
        f"{COMMON_KEYS} metric higher_is_better score scores scored_on against interrupted networks parameters "
        "tried coverage give_aways mended seconds folder",
    )
    assert_common_keys(result)
    assert_keys(result["tried"][0], "name description recipe folds screening validation share seconds diverged")
    assert_keys(
        result["tried"][0]["recipe"],
        "width depth activation curves pieces pace optimizer lr decay dropout ridge lasso stretch steps batch on_line",
    )
    assert_keys(result["coverage"][0], "level covered width")
    assert_keys(result["coverage"][0]["covered"], SCORE_KEYS)
