"""No run damages its input or an earlier run, even when it is interrupted."""

import contextlib
import errno
import itertools
import json
import os
import stat
from pathlib import Path

import pytest

import tautnet as tn


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def read_target_names(directory):
    """Return the target's name in the model, and in result.json if that exists."""
    names = [tn.load(Path(directory, "model.safetensors")).metadata.target_name]
    result_path = Path(directory, "result.json")
    if result_path.exists():
        names.append(json.loads(result_path.read_text())["target"])
    return names


def raise_interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def call_after_trials(monkeypatch):
    """Return a function that schedules a callback for when a number of trials have finished."""

    def schedule(trial_count, callback):
        pending_callbacks = [callback]

        def on_progress(stage, done, total):
            if done == trial_count and pending_callbacks:
                pending_callbacks.pop()()

        monkeypatch.setattr("tautnet.cli.sweep.show_progress", lambda: contextlib.nullcontext(on_progress))

    return schedule


def test_each_run_gets_a_new_directory_with_a_higher_number(run_sweep, make_sales):
    Path("tautnet-runs/data-7").mkdir(parents=True)
    names = [Path(run_sweep(make_sales(), "sold", "--json").json["folder"]).name for _ in range(2)]
    assert names == ["data-8", "data-9"]


def test_earlier_run_is_rejected_before_the_data_is_read(run_sweep, run_cli, make_sales):
    run_sweep(make_sales(), "sold", "--out", "nested/run")
    Path("nested/run/notes.txt").write_text("notes")
    files_before = read_files("nested/run")
    assert "--overwrite" in run_cli("sweep", "missing.csv", "--target", "y", "--out", "nested/run").error_message
    assert "Unknown column" in run_sweep(make_sales(), "missing", "--out", "nested/run", "--overwrite").error_message
    assert read_files("nested/run") == files_before
    assert run_sweep(make_sales(), "price", "--out", "nested/run", "--overwrite").status == 0
    assert tn.load("nested/run/model.safetensors").metadata.target_name == "price"
    assert Path("nested/run/notes.txt").read_text() == "notes"


def test_concurrent_run_is_kept(run_sweep, make_sales, call_after_trials):
    call_after_trials(1, lambda: Path("run/model.safetensors").write_text("concurrent"))
    directory = run_sweep(make_sales(), "sold", "--out", "run", "--json").json["folder"]
    assert Path("run/model.safetensors").read_text() == "concurrent"
    assert tn.load(Path(directory, "model.safetensors")).metadata.target_name == "sold"


def test_input_is_never_overwritten(run_sweep, run_cli, write_csv, make_sales):
    columns = make_sales()
    content_before = Path(write_csv("result.json", columns)).read_bytes()
    overwrite = ("--out", ".", "--overwrite")
    assert "also an input" in run_cli("sweep", "result.json", "--target", "sold", *overwrite).error_message
    assert "also an input" in run_sweep(columns, "sold", "--test", "result.json", *overwrite).error_message
    assert "needs a directory" in run_sweep(columns, "sold", "--out", "result.json").error_message
    assert "cannot be written" in run_sweep(columns, "sold", "--out", "result.json/run").error_message
    assert Path("result.json").read_bytes() == content_before


def test_interrupt_saves_the_best_finished_grid_point(run_sweep, run_cli, make_sales, call_after_trials):
    call_after_trials(3, raise_interrupt)
    run = run_sweep(make_sales(), "price", "--lr", "1e-6,0.03,0.1", "--l2", "0,1", "--out", "run", "--overwrite")
    result = json.loads(Path("run/result.json").read_text())
    assert run.status == 130
    assert (result["interrupted"], result["score"], len(result["cells"])) == (True, None, 3)
    assert tn.load("run/model.safetensors").config.lr == 0.03
    assert "not finished" in run.stdout
    assert sorted(os.listdir("run")) == ["model.safetensors", "result.json"]
    assert len(run_cli("predict", "run", "data.csv").rows) == 240


def test_interrupted_search_never_replaces_an_earlier_run(run_sweep, make_sales, call_after_trials):
    run_sweep(make_sales(), "sold", "--out", "run")
    files_before = read_files("run")
    call_after_trials(2, raise_interrupt)
    run = run_sweep(make_sales(), "price", "--lr", "0.01,0.03,0.1", "--out", "run", "--overwrite")
    assert run.status == 130
    assert "is kept" in run.stderr
    assert {name: Path("run", name).read_bytes() for name in files_before} == files_before
    assert read_target_names("run/data-1") == ["price", "price"]


def test_interrupt_before_any_trial_leaves_nothing(run_sweep, make_sales, call_after_trials):
    call_after_trials(0, raise_interrupt)
    assert run_sweep(make_sales(), "sold", "--out", "nested/run").status == 130
    assert os.listdir() == ["data.csv"]


def test_interrupt_during_the_report_keeps_the_model(run_sweep, make_sales, monkeypatch):
    monkeypatch.setattr("tautnet.cli.search_run.render_html", raise_interrupt)
    assert run_sweep(make_sales(), "sold", "--out", "run").status == 130
    assert sorted(os.listdir("run")) == ["model.safetensors", "result.json"]


def test_interrupt_during_the_report_keeps_both_runs(run_sweep, make_sales, monkeypatch):
    run_sweep(make_sales(), "sold", "--out", "run")
    files_before = read_files("run")
    monkeypatch.setattr("tautnet.cli.search_run.render_html", raise_interrupt)
    assert run_sweep(make_sales(), "price", "--out", "run", "--overwrite").status == 130
    assert {name: Path("run", name).read_bytes() for name in files_before} == files_before
    assert read_target_names("run/data-1") == ["price", "price"]


@pytest.mark.parametrize(("file_index", "name"), list(enumerate(["model.safetensors", "result.json", "report.html"])))
def test_full_disk_leaves_the_earlier_run_intact(run_sweep, make_sales, monkeypatch, file_index, name):
    assert "Saved" in run_sweep(make_sales(), "sold", "--out", "run").stderr
    files_before = read_files("run")
    file_counter = itertools.count()

    def failing_fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(file_counter) == file_index:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", failing_fsync)
    run = run_sweep(make_sales(), "price", "--out", "run", "--overwrite", "--json")
    assert run.error_message.startswith(f"Error: {Path('run', name)} cannot be written: No space left")
    assert run.error_message.endswith("The earlier run is unchanged.")
    assert read_files("run") == files_before
    assert "Saved" not in run.stderr


@pytest.mark.parametrize("interrupted_file", [None, "model.safetensors", "result.json"])
def test_two_runs_are_never_mixed_during_replacement(run_sweep, make_sales, monkeypatch, interrupted_file):
    run_sweep(make_sales(), "sold", "--out", "run")
    original_replace = os.replace
    pending_interrupts = [interrupted_file]
    snapshots = []

    def recording_replace(source, destination):
        if Path(destination).name in pending_interrupts and Path(destination).parent.name == "run":
            pending_interrupts.clear()
            raise_interrupt()
        original_replace(source, destination)
        snapshots.append(read_target_names("run"))  # what a kill would leave

    monkeypatch.setattr(os, "replace", recording_replace)
    run = run_sweep(make_sales(), "price", "--out", "run", "--overwrite")
    assert run.status == (130 if interrupted_file else 0)
    assert all(len(set(target_names)) == 1 for target_names in snapshots)
    assert snapshots[0] == ["sold", "sold"]
    assert snapshots[-1] == ["price", "price"]
    assert sorted(os.listdir("run")) == ["model.safetensors", "report.html", "result.json"]
