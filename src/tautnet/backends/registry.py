"""The back ends by device name."""

import functools
from collections.abc import Callable

from tautnet.backends.base import Backend
from tautnet.backends.cpu.backend import CpuBackend
from tautnet.common.errors import get_by_name

DEFAULT_DEVICE = "cpu"
BACKEND_FACTORIES: dict[str, Callable[[], Backend]] = {"cpu": CpuBackend}


def get_backend(device: str = DEFAULT_DEVICE) -> Backend:
    """Return the one instance for `device`."""
    return _create_backend(device)


@functools.cache
def _create_backend(device: str) -> Backend:
    return get_by_name("device", device, BACKEND_FACTORIES)()
