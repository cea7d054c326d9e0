"""Where a result is written: a new array, the user's `out`, or a stand-in for an awkward `out`."""

from typing import Any

import numpy as np

from .._native import _tensorkit
from ..errors import ArgumentError, ShapeError
from .arrays import cleaned, refuse_masked
from .foreign import is_tensor, tensor_as_output
from .types import Array, DType, Shape

# Bounds NumPy's search for a shared element, which is NP-complete. Slices need only a few steps.
_MAX_OVERLAP_WORK = 10_000


def new_array(shape: Shape, dtype: DType) -> Array:
    try:
        return _tensorkit.empty(shape, dtype)
    except ValueError as error:
        too_many_axes = "number of dimensions" in str(error) or "supported dimension" in str(error)
        kind = ShapeError if too_many_axes else ArgumentError
        raise kind(f"NumPy cannot hold a result of shape {shape}: {error}") from None


def may_share(a: Array, b: Array) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_MAX_OVERLAP_WORK))  # type: ignore[call-arg,arg-type,unused-ignore]


def _overlaps_itself(array: Array) -> bool:
    """Two indices that meet differ first on some axis, and can be slid back to start there at 0."""
    while array.size > 1:
        if may_share(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def writable_view(out: Any, name: str = "out") -> Any:
    return tensor_as_output(name, out) if type(out) is not np.ndarray and is_tensor(out) else out


def checked_out(out: Any, shape: Shape, name: str = "out") -> Array:
    """`out` as a plain ndarray, once it is known to be fit for a result of this shape."""
    if _tensorkit.is_plain_output(out, shape):
        return out  # type: ignore[no-any-return]
    refuse_masked(name, out)
    out = writable_view(out, name)
    if not isinstance(out, np.ndarray):
        raise ArgumentError(
            f"{name} must be a NumPy array or a torch tensor, got {type(out).__name__}"
        )
    if out.shape != shape:
        raise ShapeError(f"{name} must have the result's shape {shape}, got shape {out.shape}")
    array = np.asarray(out)
    if not array.flags.writeable:
        raise ArgumentError(f"{name} must be writable, got a read-only array")
    if _overlaps_itself(array):
        raise ArgumentError(f"{name} must not overlap itself, got strides {array.strides}")
    return array


def overlaps(out: Array, inputs: tuple[Array | None, ...], in_place: bool = False) -> bool:
    nearby = _tensorkit.within_span(out, inputs, in_place)
    return bool(nearby) and any(may_share(out, array) for array in nearby)


def destination(
    out: Array | None,
    shape: Shape,
    dtype: DType,
    inputs: tuple[Array | None, ...],
    beta: float = 0.0,
    in_place: bool = False,
    name: str = "out",
) -> Array:
    """The array that arithmetic writes to. Pass it to `delivered` afterwards.

    `in_place` says that the operation can write to exactly one of its inputs.
    """
    if out is None:
        if beta != 0:
            raise ArgumentError(f"beta scales what out holds, so beta={beta} needs out")
        return new_array(shape, dtype)
    if _tensorkit.is_ready_output(out, shape, inputs, in_place):
        return out
    array = checked_out(out, shape, name)
    if not _tensorkit.is_clean(array):
        return cleaned(array)
    if overlaps(array, inputs, in_place):
        return array.copy() if beta != 0 else new_array(shape, dtype)
    return array


def delivered(result: Array, out: Array | None) -> Array:
    if out is None or out is result:
        return result
    target = writable_view(out)
    if target.dtype != result.dtype:  # in byte order alone
        result = result.view(f"u{result.itemsize}").byteswap()
        _tensorkit.copy(result, target)
    elif not _tensorkit.within_span(target, (result,), False):  # else it is a plain view of `out`
        _tensorkit.copy(result, target)
    return out
