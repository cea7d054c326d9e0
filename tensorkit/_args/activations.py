"""Turns the name of an activation into the C library's kind and parameter."""

import math

from .._native import _tensorkit
from ..errors import ArgumentError
from .scalars import choice, number
from .types import Activation

_KINDS = {name: (kind, p) for kind, (name, p) in enumerate(_tensorkit.activation_kinds())}
_FUNCTIONS: dict[object, tuple[int, float]] = {
    name: (kind, p or 0.0) for name, (kind, p) in _KINDS.items()
}
_FUNCTIONS[None] = _FUNCTIONS["identity"]


def activation_function(name: str, value: Activation) -> tuple[int, float]:
    """The C library's kind and parameter."""
    try:
        return _FUNCTIONS[value]
    except (KeyError, TypeError):
        pass
    if not (isinstance(value, (tuple, list)) and len(value) == 2):
        kind, default = choice(name, value, _KINDS)
        return kind, default or 0.0
    kind, default = choice(name, value[0], _KINDS)
    if default is None:
        raise ArgumentError(f"{name} {value[0]!r} takes no parameter, got {value!r}")
    parameter = number(f"the parameter of {name}", value[1])
    if not math.isfinite(parameter):
        raise ArgumentError(f"the parameter of {name} must be finite, got {value!r}")
    return kind, parameter
