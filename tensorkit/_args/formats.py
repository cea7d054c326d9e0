"""Checks the names of quantised formats, and arrays of their blocks."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError, ShapeError
from .arrays import as_array
from .scalars import choice
from .types import Array


class Format(NamedTuple):
    number: int  # tk_format
    name: str
    weights: int  # in a block
    size: int  # of a block, in bytes
    lowest: float
    highest: float


_FORMATS = {entry[1]: Format(*entry) for entry in _tensorkit.formats()}
FORMATS: tuple[str, ...] = tuple(_FORMATS)
_SEARCHED_AT_ONCE = 1 << 16


def block_format(name: object) -> Format:
    """By its name, or by a member of gguf.GGMLQuantizationType, whose numbers are not ours."""
    return choice("format", name.name if isinstance(name, Enum) else name, _FORMATS)


def checked_blocks(blocks: Any, format: Format) -> tuple[Array, int]:
    """The blocks with contiguous rows, and the number of weights in a row."""
    array = as_array("blocks", blocks)
    if array.dtype != np.uint8:
        raise DTypeError(
            f"blocks must be uint8, as from quantize or a GGUF file, got {array.dtype}"
        )
    if array.ndim == 0 or array.shape[-1] % format.size:
        raise ShapeError(
            f"a row of blocks must be whole {format.name} blocks of {format.size} bytes,"
            f" got shape {array.shape}"
        )
    rows = array if array.strides[-1] == 1 else np.ascontiguousarray(array)
    return rows, array.shape[-1] // format.size * format.weights


def first_outside(array: Array, lowest: float, highest: float, finite_only: bool = False) -> str:
    """Names the first value out of range, if any, without a temporary of the array's size."""
    for start in range(0, array.size, _SEARCHED_AT_ONCE):
        values = array.flat[start : start + _SEARCHED_AT_ONCE].astype(np.float64)
        outside = ~((values >= lowest) & (values <= highest))
        outside &= np.isfinite(values) | (not finite_only)
        if outside.any():
            position = np.unravel_index(start + int(outside.argmax()), array.shape)
            return f"{values[outside][0]:g} at {tuple(map(int, position))}"
    return ""


def out_of_range(name: str, array: Array, format: Format) -> ArgumentError:
    return ArgumentError(
        f"{name} must be finite and within [{format.lowest:g}, {format.highest:g}], which"
        f" {format.name}'s scales reach, got"
        f" {first_outside(array, format.lowest, format.highest)}"
    )
