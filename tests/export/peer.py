"""Runs exported models in the real onnxruntime and Keras, under a Python that has them and no tautnet.

Each line of standard input is a job: a runtime and a directory. The job reads inputs.npz there and writes outputs.npz.
The reply is a line with the job's traceback, which is empty if it succeeded.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np


def run_onnx(directory, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(directory / "model.onnx", options)
    feed = {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in inputs.items()}
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    return {output.name: array.astype(str) if array.dtype == object else array for output, array in outputs}


def run_keras(directory, inputs):
    import keras

    keras.config.set_floatx("float32")  # an earlier script may have changed these
    keras.config.set_dtype_policy("float32")
    namespace = {}
    exec((directory / "script.py").read_text(encoding="utf-8"), namespace)
    return {
        "predictions": namespace["predictor"].predict_on_batch(inputs["X"]),
        "objective": namespace["model"].test_on_batch(inputs["X"], inputs["y"]),
    }


RUNTIMES = {"onnx": run_onnx, "keras": run_keras}


def run_job(runtime, directory):
    inputs = dict(np.load(directory / "inputs.npz"))
    np.savez(directory / "outputs.npz", **RUNTIMES[runtime](directory, inputs))


if __name__ == "__main__":
    for line in sys.stdin:
        runtime, directory = json.loads(line)
        try:
            run_job(runtime, Path(directory))
            print(json.dumps(""), flush=True)
        except Exception:
            print(json.dumps(traceback.format_exc()), flush=True)
