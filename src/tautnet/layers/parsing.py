"""The parser of `--layers` text, such as `conv2d:10:3:relu,maxpool:2,flatten,dense:50:relu`. It evaluates no code."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from tautnet.common.errors import InputError, UnknownNameError, get_by_name
from tautnet.layers.layer import Layer
from tautnet.layers.registry import PARSABLE_LAYERS

MAX_LAYER_COUNT = 200

# Words that stand for a keyword argument, at any position.
_SHORTHANDS = {"same": ("padding", "same"), "valid": ("padding", "valid"), "sequences": ("sequences", True)}
_BOOLEANS = {"true": True, "false": False}
_INTEGER_PATTERN = r"[0-9]{1,9}"
_FLOAT_PATTERN = r"[0-9]{0,20}\.?[0-9]{1,20}(e-?[0-9]{1,2})?"


def parse_layers(text: str) -> list[Layer]:
    """Return the layers in `text`. Commas separate layers, and colons their arguments: positional, or name=value."""
    layer_count = text.count(",") + 1
    if layer_count > MAX_LAYER_COUNT:
        raise InputError(f"The text has {layer_count:,} layers, and the limit is {MAX_LAYER_COUNT}.")
    layers = []
    for layer_number, layer_text in enumerate(text.split(","), 1):
        try:
            layers.append(_parse_layer(layer_text))
        except InputError as error:
            raise InputError(f"Layer {layer_number}, {layer_text[:60]!r}: {error!s:.400}") from None
    return layers


def _parse_layer(text: str) -> Layer:
    layer_name, *tokens = (token.strip() for token in text.lower().split(":"))
    layer_type = get_by_name("layer", layer_name, PARSABLE_LAYERS)
    parameters = inspect.signature(layer_type).parameters
    positional_names = iter(parameters)
    arguments: dict[str, Any] = {}
    for token in tokens:
        if "=" in token:
            name, _, value_text = token.partition("=")
            value = _parse_value(value_text)
        elif token in _SHORTHANDS:
            name, value = _SHORTHANDS[token]
        else:
            name = next(positional_names, "")
            value = _parse_value(token)

        if not name or not parameters:
            raise InputError("It has too many arguments.", remedy=_format_usage(layer_name, parameters))
        if name not in parameters:
            raise UnknownNameError("parameter", name, parameters)
        if name in arguments:
            raise InputError(f"The argument {name} is specified twice.")
        arguments[name] = value

    for name, parameter in parameters.items():
        if name not in arguments and _is_required(parameter):
            raise InputError(f"The argument {name} is missing.", remedy=_format_usage(layer_name, parameters))
    return layer_type(**arguments)


def _parse_value(text: str) -> object:
    """Return `text` as an integer, a pair of integers (3x2), a float or a boolean, or else unchanged."""
    if re.fullmatch(_INTEGER_PATTERN, text):
        return int(text)
    if re.fullmatch(f"{_INTEGER_PATTERN}x{_INTEGER_PATTERN}", text):
        return tuple(map(int, text.split("x")))
    if re.fullmatch(_FLOAT_PATTERN, text):
        return float(text)
    return _BOOLEANS.get(text, text)


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def _format_usage(layer_name: str, parameters: Mapping[str, inspect.Parameter]) -> str:
    placeholders = [name.upper() if _is_required(parameter) else f"[{name}]" for name, parameter in parameters.items()]
    return f"Write {':'.join([layer_name, *placeholders])}."
