import subprocess
import sys

from tautnet.report.terminal import PIPE_WIDTH, Terminal


def test_columns_that_do_not_fit_continue_in_a_table_below(capsys):
    wide_cell = "x" * (PIPE_WIDTH // 2)
    Terminal().print_table(["Name", "First", "Second"], [["row", wide_cell, wide_cell]])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines if line] == [
        ["Name", "First"],
        ["row", wide_cell],
        ["Name", "Second"],
        ["row", wide_cell],
    ]


def test_printing_a_table_does_not_import_the_search():
    script = """
import sys

from tautnet.report.terminal import Terminal

Terminal().print_table(["Name", "Value"], [["row", "1"]])
assert "tautnet.search" not in sys.modules
import tautnet.search.grid.result
assert "tautnet.search" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
