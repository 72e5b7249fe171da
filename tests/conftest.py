"""Shared test setup: a temporary kernel cache, repeatable Hypothesis examples, and the devices to run on."""

import _thread
import signal
import tempfile
import threading

import pytest
from hypothesis import HealthCheck, settings

from tautnet.backends.cpu import target
from tautnet.backends.registry import BACKEND_FACTORIES, get_backend

INTERRUPT_RETRY_SECONDS = 20


def pytest_configure(config):
    # A background job inherits an ignored SIGINT, with which the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    settings.register_profile(
        "repeatable",
        derandomize=config.getoption("hypothesis_seed") is None,
        database=None,
        deadline=None,
        # These fixtures select a mode, which must last for all of a test's examples.
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("repeatable")
    if hasattr(config, "workerinput"):
        return  # a pytest-xdist worker inherits the cache directory
    cache_directory = tempfile.TemporaryDirectory(prefix="tautnet-cache-")
    patch = pytest.MonkeyPatch()
    patch.setenv("TAUTNET_CACHE", cache_directory.name)
    config.add_cleanup(cache_directory.cleanup)
    config.add_cleanup(patch.undo)


@pytest.fixture
def send_interrupt():
    """Return a function with which a thread interrupts the main thread.

    It repeats the interrupt until the test ends, since Python discards an exception that is raised in a GC callback.
    """
    test_ended = threading.Event()

    def interrupt_until_test_ends():
        _thread.interrupt_main()
        while not test_ended.wait(INTERRUPT_RETRY_SECONDS):
            _thread.interrupt_main()

    yield interrupt_until_test_ends
    test_ended.set()


@pytest.fixture(params=BACKEND_FACTORIES)
def device(request):
    """Run a test once for each back end, and return the device's name."""
    return request.param


@pytest.fixture
def backend(device):
    return get_backend(device)


@pytest.fixture(params=target.VECTOR_UNITS)
def vector_unit(request, monkeypatch):
    """Run a CPU test once for each vector width and register count, whichever the host has."""
    monkeypatch.setattr(target, "get_vector_unit", lambda: request.param)
    return request.param


def _list_device_variants():
    variants = [f"cpu-{unit}" for unit in target.VECTOR_UNITS]
    return variants + [name for name in BACKEND_FACTORIES if name != "cpu"]


@pytest.fixture(params=_list_device_variants())
def device_variant(request, monkeypatch):
    """Like `device`, but run the CPU back end once for each vector unit."""
    name, _, unit = request.param.partition("-")
    if unit:
        monkeypatch.setattr(target, "get_vector_unit", lambda: unit)
    return name
