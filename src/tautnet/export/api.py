"""`tn.to_onnx` and `tn.to_keras`."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tautnet.common.atomic_write import FilePath, atomic_write, validate_path
from tautnet.common.errors import InputError
from tautnet.common.extras import require_extra
from tautnet.model.model import Model
lazy from tautnet.export.keras.script import generate_keras_script
lazy from tautnet.export.onnx.model import build_onnx_model


def to_onnx(model: Model, path: FilePath, *, interval: float | None = None) -> None:
    """Write any model as one ONNX graph, from its raw inputs to `prediction` and `probabilities`.

    For a regression model from `fit`, a level such as `interval=0.9` adds the output `interval`.
    """
    require_extra("onnx", "onnx", "Exporting to ONNX")
    # A KeyboardInterrupt during the import of onnx aborts the process, and only the main thread receives one.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(importlib.import_module, "onnx").result()
    content = build_onnx_model(_validate_model(model), interval).SerializeToString()
    with atomic_write(path) as file:
        file.write(content)


def to_keras(model: Model, path: FilePath) -> str:
    """Write a single network's weights as an .npz file. Return the Keras script that builds it and loads them."""
    script = generate_keras_script(_validate_model(model), validate_path(path))
    with atomic_write(path) as file:
        np.savez(file, *model.weights)
    return script


def _validate_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"The first argument must be a tn.Model, but is {model!r:.60}.")
    return model
