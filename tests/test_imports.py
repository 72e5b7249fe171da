"""Import rules that the import-linter contracts in pyproject.toml do not cover."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "tautnet"
PACKAGE_BY_LIBRARY = {
    "llvmlite": "backends",
    "sklearn": "estimators",
    "onnx": "export",
    "distributed": "search",
    "msgspec": "model",
}


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS_BY_MODULE = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): set(iter_imported_names(path))
    for path in SOURCE.rglob("*.py")
    if not (path.parent == SOURCE and path.name.startswith("__"))
}


def test_modules_have_no_import_cycle():
    graph = {
        module: {name if name in IMPORTS_BY_MODULE else name.rpartition(".")[0] for name in names}
        for module, names in IMPORTS_BY_MODULE.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("tautnet.ir.graph") < order.index("tautnet.model.model")


@pytest.mark.parametrize(("library", "package"), PACKAGE_BY_LIBRARY.items())
def test_one_package_imports_each_library(library, package):
    importers = {
        module for module, names in IMPORTS_BY_MODULE.items() if any(name.split(".")[0] == library for name in names)
    }
    assert {module.split(".")[1] for module in importers} == {package}


def test_training_on_arrays_loads_no_heavy_library():
    program = """
import sys, tautnet as tn
tn.train(tn.Network(tn.Dense(2), loss="cross_entropy"), [[0], [1]], [0, 1]).predict([[1]])
heavy_libraries = {"polars", "scipy", "sklearn", "matplotlib", "rich", "psutil", "msgspec"}
print(*{name.split(".")[0] for name in sys.modules} & heavy_libraries)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"
