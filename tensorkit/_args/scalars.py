"""Checks numbers, flags and names."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ..errors import ArgumentError

Choice = TypeVar("Choice")


def number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    # float() would also parse text, drop an imaginary part and unwrap a one-element array.
    dtype = getattr(value, "dtype", None)
    is_odd = isinstance(dtype, np.dtype) and (dtype.kind in "cSUO" or value.ndim > 0)
    if hasattr(value, "__float__") and not is_odd:
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise ArgumentError(f"{name} must be a real number, got {value!r}")


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, got {value!r}") from None


def flag(name: str, value: object) -> bool:
    """Anything else is refused: BLAS's "N" and CblasNoTrans (111) are both true in Python."""
    if isinstance(value, (int, np.bool_, np.integer)) and value in (0, 1):
        return bool(value)
    raise ArgumentError(f"{name} must be True or False, got {value!r}")


def choice(name: str, value: object, choices: Mapping[str, Choice]) -> Choice:
    if isinstance(value, str) and value.lower() in choices:
        return choices[value.lower()]
    raise ArgumentError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
