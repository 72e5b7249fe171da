"""The libraries that can be timed, and the interpreters that they run under."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FALLBACK_PYTHON = "python3.14"


class BenchmarkError(Exception):
    """A workload could not be measured."""


@dataclass(frozen=True)
class Library:
    label: str
    runner: str  # a module of benchmarks.runners
    packages: tuple[str, ...]  # whose versions are recorded
    cache_variable: str | None = None  # the environment variable that names its kernel cache
    model_tasks: tuple[str, ...] = ()  # the tasks that need its runner's `write_model` first
    environment: str | None = None  # a key of ENVIRONMENTS, for a library without a build for this Python


ENVIRONMENTS = {
    # TensorFlow 2.22 fails to import with NumPy 2.6.
    "keras": ("keras", "numpy<2.6", "jax", "tensorflow", "torch"),
    "accuracy": ("catboost", "pytabkit", "torch==2.13.*", "pandas", "scikit-learn"),
}

PREDICTION_TASKS = ("predict", "predict_rows", "command_predict")
LIBRARIES = {
    "tautnet": Library(
        "tautnet",
        "tautnet_runner",
        ("numpy", "llvmlite", "polars"),
        cache_variable="TAUTNET_CACHE",
        model_tasks=(*PREDICTION_TASKS, "command_evaluate"),
    ),
    "sklearn": Library("scikit-learn", "sklearn_runner", ("scikit-learn", "scipy"), model_tasks=PREDICTION_TASKS),
    "torch": Library("PyTorch", "torch_runner", ("torch",)),
    "jax": Library("JAX", "jax_runner", ("jax", "optax"), cache_variable="JAX_COMPILATION_CACHE_DIR"),
    "keras": Library("Keras", "keras_runner", ("keras",), environment="keras"),
    "catboost": Library("CatBoost", "catboost_runner", ("catboost",), environment="accuracy"),
    "realmlp": Library("RealMLP", "realmlp_runner", ("pytabkit",), environment="accuracy"),
    "pandas": Library("pandas", "pandas_runner", ("pandas", "scikit-learn"), model_tasks=("command_predict",)),
    "pyarrow": Library("pandas with PyArrow", "pandas_runner", ("pandas", "pyarrow")),
    "pyplot": Library("pyplot", "pyplot_runner", ("matplotlib", "scikit-learn")),
}


def find_python(library: Library) -> Path:
    """Return this interpreter, or that of `.venv-<environment>`, which is created when its requirements change."""
    if library.environment is None:
        return Path(sys.executable)
    requirements = ENVIRONMENTS[library.environment]
    directory = ROOT / f".venv-{library.environment}"
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    marker_path = directory / "installed.txt"
    expected_marker = "\n".join([FALLBACK_PYTHON, *requirements])
    if marker_path.exists() and marker_path.read_text() == expected_marker:
        return python
    base_python = shutil.which(FALLBACK_PYTHON)
    if base_python is None:
        raise BenchmarkError(f"{library.label} needs {FALLBACK_PYTHON} on the PATH, or an interpreter in --python.")
    subprocess.run([base_python, "-m", "venv", "--clear", directory], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    # Written last, so that an interrupted installation is not taken for a finished one.
    marker_path.write_text(expected_marker)
    return python
