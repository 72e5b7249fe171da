"""The check for optional dependencies."""

import importlib.util

from tautnet.common.errors import InputError


def require_extra(extra: str, module_name: str, operation: str) -> None:
    """Raise InputError unless `module_name`, which `extra` in pyproject.toml installs, can be imported.

    `operation` is the subject of the message, such as "Exporting to ONNX".
    """
    if importlib.util.find_spec(module_name) is None:
        raise InputError(
            f"{operation} needs the {module_name} package.",
            remedy=f'In your clone of tautnet, run: pip install ".[{extra}]"',
        )
