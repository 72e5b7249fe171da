import itertools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


class Peer:
    """The client of a running peer.py."""

    def __init__(self, process, root_directory):
        self._process = process
        self._root_directory = root_directory
        self._job_indices = itertools.count()

    def create_job_directory(self):
        directory = self._root_directory / str(next(self._job_indices))
        directory.mkdir()
        return directory

    def run_job(self, runtime, directory, inputs):
        """Run the model that was exported to `directory`, and return its outputs by name."""
        np.savez(directory / "inputs.npz", **inputs)
        print(json.dumps([runtime, str(directory)]), file=self._process.stdin, flush=True)
        traceback = json.loads(self._process.stdout.readline())
        assert not traceback, traceback
        return dict(np.load(directory / "outputs.npz"))


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """Start one process of peer.py for all the tests, because importing Keras takes seconds."""
    python = os.environ.get("PEER_PYTHON")
    if not python:
        pytest.skip("set PEER_PYTHON to a Python 3.14 with tests/export/peer-requirements.txt, as .ci/run does")
    directory = tmp_path_factory.mktemp("peer")
    # The NumPy back end compiles nothing, so it is the fastest here. KERAS_BACKEND=jax works too.
    env = {"KERAS_BACKEND": "numpy", "KERAS_HOME": str(directory), "JAX_ENABLE_X64": "1"} | os.environ
    command = [os.path.abspath(python), Path(__file__).with_name("peer.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True) as process:
        yield Peer(process, directory)
