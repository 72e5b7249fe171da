"""The command as a process: its imports, and its handling of pipes and signals."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tautnet.cli.commands import COMMANDS

COMMAND = [sys.executable, "-m", "tautnet"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def run_script(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], **PIPES, text=True, check=False)


def run_and_list_modules(*arguments):
    """Return the finished process, and the names of the modules that the command imported."""
    script = """
import sys
from tautnet.cli.main import main
try:
    raise SystemExit(main())
finally:
    print(*sys.modules, file=sys.stderr)
"""
    process = run_script(script, *arguments)
    assert process.returncode == 0, process.stderr
    modules = set(process.stderr.splitlines()[-1].split())
    assert "tautnet.cli.main" in modules
    return process, modules


def assert_not_imported(names, modules):
    """Each name must exist, so that renaming a module fails the test and does not make it vacuous."""
    assert [name for name in names if importlib.util.find_spec(name) is None] == []
    assert [name for name in names if name in modules] == []


def wait_until_training(process):
    assert any(line.startswith("Training the grid") for line in process.stderr)


def test_help_imports_no_heavy_library():
    process, modules = run_and_list_modules("--help")
    assert all(name in process.stdout for name in COMMANDS)
    assert_not_imported(["numpy", "llvmlite", "polars", "rich", "matplotlib", "tautnet.model"], modules)


@pytest.mark.parametrize("module", ["signal", "argparse", "tautnet.common.errors", "tautnet.cli.messages", "numpy"])
def test_interrupt_during_imports_prints_no_traceback(module):
    script = f"""
import sys
class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            raise KeyboardInterrupt
sys.meta_path.insert(0, InterruptingFinder())
from tautnet.cli.main import main
raise SystemExit(main())
"""
    process = run_script(script, "predict", "missing.safetensors", "-")
    assert (process.returncode, process.stderr) == (130, "Stopped.\n")


@pytest.mark.parametrize(("signal_name", "expected"), [("SIGINT", (130, "Stopped.\n")), ("SIGTERM", (143, ""))])
def test_signal_during_a_finalizer_stops_the_command(signal_name, expected):
    script = f"""
import signal, sys, weakref
class SignalingFinder:
    def find_spec(self, name, *_):
        if name == "argparse":
            weakref.finalize(SignalingFinder(), signal.raise_signal, signal.{signal_name})
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, SignalingFinder())
from tautnet.cli.main import main
raise SystemExit(main())
"""
    process = run_script(script, "--help")
    assert (process.returncode, process.stderr) == expected


def test_digits_sweep_imports_no_table_library():
    process, modules = run_and_list_modules("sweep", "--lr", "0.01", "--l2", "1e-4,1e-3", "--folds", "1", "--json")
    result = json.loads(process.stdout)
    assert (result["metric"], result["rows"]["used"]) == ("accuracy", 1797)
    assert result["score"]["value"] > 0.95
    assert "Alpaydin" in process.stderr
    assert "Alpaydin" in Path(result["folder"], "report.html").read_text(encoding="utf-8")
    assert_not_imported(["polars", "pandas", "sklearn"], modules)


@pytest.mark.parametrize("command", [["predict"], ["evaluate", "--json"]])
def test_inference_imports_no_plotting_or_search_code(runs, write_csv, make_sales, command):
    _, modules = run_and_list_modules(*command, runs["sold"], write_csv("new.csv", make_sales(3)))
    assert_not_imported(["rich", "matplotlib", "sklearn", "scipy", "pandas", "tautnet.search"], modules)


@pytest.mark.parametrize(("threads", "inherited_limit", "expected"), [(1, "", 1), (1, "8", 1), (2, "1", 1)])
def test_threads_bounds_the_pools_of_other_libraries(
    write_csv, make_sales, monkeypatch, threads, inherited_limit, expected
):
    for name in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, inherited_limit)
    script = """
from tautnet.cli.main import main
assert main() == 0
import polars, threadpoolctl
print(polars.thread_pool_size(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""
    options = ["--lr", 0.01, "--l2", 0, "--epochs", 1, "--folds", 1, "--threads", threads]
    process = run_script(script, "sweep", write_csv("data.csv", make_sales()), "--target", "price", *options)
    assert process.returncode == 0, process.stderr
    assert set(process.stdout.splitlines()[-1].split()) == {str(expected)}


def test_predict_is_silent_on_a_closed_pipe(runs, write_csv, make_sales):
    data_path = write_csv("new.csv", make_sales(20_000))
    with subprocess.Popen([*COMMAND, "predict", runs["sold"], data_path], **PIPES) as process:
        assert process.stdout.readline() == b"prediction,p_no,p_yes\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("new.csv --out out.csv 2>/dev/full", 0),
        ("new.csv --out out.csv <&- >&- 2>&-", 0),
        ("new.csv >/dev/full", 2),
        ("- <&- 2>/dev/full", 2),
        ("--help >/dev/full", 2),
    ],
)
def test_full_or_closed_stream_gives_a_documented_status(runs, write_csv, make_sales, monkeypatch, arguments, status):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    write_csv("new.csv", make_sales(3))
    shell_command = ["sh", "-c", f'exec "$@" {arguments}', "sh", *COMMAND, "predict", runs["sold"]]
    process = subprocess.run(shell_command, **PIPES, text=True, check=False)
    assert process.returncode == status
    assert [line for line in process.stderr.splitlines() if not line.startswith("Error: ")] == []


def test_predict_does_not_append_to_its_input(runs, write_csv, make_sales):
    content_before = Path(write_csv("new.csv", make_sales(3))).read_bytes()
    with open("new.csv", "rb") as stdin, open("new.csv", "ab") as stdout:
        process = subprocess.run([*COMMAND, "predict", runs["sold"], "-"], stdin=stdin, stdout=stdout, check=False)
    assert process.returncode == 2
    assert Path("new.csv").read_bytes() == content_before


@pytest.mark.skipif(os.name == "nt", reason="Windows sends Ctrl-C to a whole console")
def test_sigint_ends_a_long_sweep_without_a_traceback():
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from tautnet.cli.main import main
raise SystemExit(main())
"""
    command = [sys.executable, "-c", script, "sweep", "--epochs", "1000000", "--threads", "2"]
    with subprocess.Popen(command, **PIPES, text=True) as process:
        try:
            wait_until_training(process)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert process.stderr.read() == "Stopped.\n"
        finally:
            process.kill()


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_sigterm_leaves_no_directory():
    with subprocess.Popen([*COMMAND, "sweep", "--epochs", "1000000", "--threads", "2"], **PIPES, text=True) as process:
        try:
            wait_until_training(process)
            process.terminate()
            assert process.wait(30) == 143
            assert process.stderr.read() == ""
            assert os.listdir() == []
        finally:
            process.kill()
