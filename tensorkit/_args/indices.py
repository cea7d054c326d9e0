"""Checks arrays of indices."""

from typing import Any

import numpy as np

from ..errors import BoundsError, DTypeError
from .arrays import as_array, is_python_value
from .types import Array

_BEYOND_ANY_INDEX = 2**63 - 1


def holds_integers(value: Any, array: Array) -> bool:
    """NumPy makes an empty list float64, and one of huge integers objects."""
    if array.dtype.kind in "iu":
        return True
    items = np.asarray(value, object).flat if is_python_value(value) else [None]
    return all(type(item) is int for item in items)


def integer_array(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if not holds_integers(value, array):
        raise DTypeError(f"{name} must be of an integer type, got {array.dtype}")
    return array


def packed_indices(array: Array) -> Array:
    """As contiguous int32 or int64. A value that fits neither stays outside every range."""
    if array.dtype.kind == "u" and array.itemsize == 8:
        array = np.minimum(array, np.uint64(_BEYOND_ANY_INDEX))
    elif array.dtype.kind not in "iu":
        array = np.clip(array, -(2**62), 2**62)
    packed = np.asarray(array, np.int32 if array.dtype == np.int32 else np.int64, order="C")
    return packed if packed.flags.aligned else packed.copy()


def require_indices(
    name: str, indices: Array, count: int, what: str, ignored: int | None = None
) -> None:
    """Names the first index outside [0, count), if there is one."""
    bad = np.asarray((indices < 0) | (indices >= np.int64(count)), bool)
    if ignored is not None:
        bad &= indices != np.int64(ignored)
    if not bad.any():
        return
    place = tuple(map(int, np.unravel_index(np.argmax(bad), bad.shape)))
    also = "" if ignored is None else f"{ignored} or "
    raise BoundsError(
        f"{name} must be {also}in [0, {count}), the number of {what}, got {indices[place]} at"
        f" {list(place)}"
    )
