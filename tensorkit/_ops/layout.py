"""Functions that move elements of any fixed-size type, bit for bit."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

from .._args.arrays import (
    FLOAT_NAMES,
    as_array,
    cleaned,
    float_array,
    is_float,
    is_python_value,
    native,
    promoted,
    requested_type,
)
from .._args.foreign import remedy_for, threads_of
from .._args.output import checked_out, delivered, destination, new_array, overlaps
from .._args.shapes import broadcast, integers, normalized_axis, sizes
from .._args.types import Array, ArrayLike, DType, DTypeLike, Shape
from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError, ShapeError

_MAX_PARTS, _FEW_PARTS = 2**31 - 1, 2**16
_ARRAY_BYTES = 160  # what an ndarray costs beside its elements
_PROBED_BYTES = 2**28


def _movable(name: str, value: Any, wanted: DType | None = None) -> Array:
    if wanted is not None and is_float(wanted) and is_python_value(value):
        return float_array(name, value, wanted)
    array = as_array(name, value)
    if array.dtype.hasobject:
        raise DTypeError(f"{name} must have a fixed-size type with no objects, got {array.dtype}")
    # NumPy gives a new S0 or U0 array one character, which this one does not have to give.
    return array if array.itemsize else np.zeros(array.shape, array.dtype)


def _target(out: Array | None, shape: Shape, dtype: DType, inputs: tuple[Array, ...]) -> Array:
    """The array to copy into. Pass it to `_handed_over` afterwards."""
    if out is None:
        return new_array(shape, dtype)
    array = checked_out(out, shape)
    if array.dtype != dtype and native(array.dtype) != native(dtype):
        raise DTypeError(f"out must have the result's type {dtype}, got {array.dtype}")
    return new_array(shape, dtype) if array.dtype != dtype or overlaps(array, inputs) else array


def _handed_over(result: Array, out: Array | None) -> Array:
    if isinstance(out, np.ndarray) and out.dtype != result.dtype and not is_float(result.dtype):
        out[...] = result  # NumPy knows where the bytes of complex and structured types swap
        return out
    return delivered(result, out)


def _permuted(array: Array, axes: Any) -> Array:
    order = [normalized_axis(axis, array.ndim, "axes") for axis in integers("axes", axes)]
    if sorted(order) != list(range(array.ndim)):
        raise ShapeError(f"axes must name each of the {array.ndim} axes of x once, got {axes}")
    return array.transpose(order)


def transpose(
    x: ArrayLike,
    axes: Sequence[int] | None = None,
    *,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Permute the axes into a real, writable copy.

    Parameters
    ----------
    x
        An array of any fixed-size type.
    axes
        Axis i of the result is `axes[i]` of `x`. By default the axes are reversed.
    out, dtype
        The array to write to, and the result's type. Float types convert to one another.

    Examples
    --------
    >>> tk.transpose(np.zeros((480, 640, 3), np.uint8), (2, 0, 1)).shape
    (3, 480, 640)
    """
    if out is None and dtype is None and (made := _tensorkit.transpose(x, axes)) is not None:
        return made
    wanted = requested_type(out, dtype)
    array = _movable("x", x, wanted)
    view = array.T if axes is None else _permuted(array, axes)

    if wanted is not None and is_float(wanted) and is_float(view.dtype):
        view = cleaned(view)
        result = destination(out, view.shape, wanted, (view,))
        with threads_of(x, out):
            _tensorkit.convert(view, result)
        return delivered(result, out)
    if wanted is not None and wanted != native(view.dtype):
        remedy = remedy_for(view.dtype) if is_float(wanted) else "use .astype"
        raise DTypeError(
            f"transpose converts only between {FLOAT_NAMES}, got x of {view.dtype} and"
            f" {'out' if dtype is None else 'dtype'} {wanted}: {remedy}"
        )
    result = _target(out, view.shape, view.dtype, (view,))
    with threads_of(x, out):
        _tensorkit.copy(view, result)
    if out is None and wanted is not None:
        return result.astype(wanted, copy=False)  # in byte order alone
    return _handed_over(result, out)


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that the given ones broadcast to, by NumPy's rules.

    Examples
    --------
    >>> tk.broadcast_shapes((5, 1, 3), (4, 1), 3)
    (5, 4, 3)
    """
    return broadcast("shapes", *(sizes(f"shapes[{i}]", shape) for i, shape in enumerate(shapes)))


def broadcast_to(x: ArrayLike, shape: int | Sequence[int], *, out: Array | None = None) -> Array:
    """Repeat an array to a shape, as a real, writable copy.

    Parameters
    ----------
    x
        An array of any fixed-size type.
    shape
        The result's shape. Each axis of `x`, counted from the end, is 1 or has the same size.
    out
        The array to write to, of `x`'s type.

    Examples
    --------
    >>> tk.broadcast_to([1, 2], (2, 2))
    array([[1, 2],
           [1, 2]])
    """
    array = _movable("x", x, None if out is None else requested_type(out, None))
    target = sizes("shape", shape)
    for axis, size in enumerate(array.shape, len(target) - array.ndim):
        if axis < 0 or (size != 1 and size != target[axis]):
            raise ShapeError(f"x must broadcast to shape {target}, got shape {array.shape}")
    result = _target(out, target, array.dtype, (array,))
    with threads_of(x, out):
        _tensorkit.copy(array, result)
    return _handed_over(result, out)


def _common_type(arrays: Sequence[Array]) -> DType:
    dtypes = list(dict.fromkeys(native(array.dtype) for array in arrays))
    if all(map(is_float, dtypes)):
        return promoted(dtypes)
    try:
        common = np.result_type(*dtypes)
    except TypeError:
        common = np.dtype(object)
    if common.hasobject:
        raise DTypeError(f"arrays must have a common type, got {', '.join(map(str, dtypes))}")
    return common


def _alike(values: tuple[Any, ...], out: Array | None) -> tuple[Array, ...]:
    """The values as arrays of one shape and type."""
    wanted = requested_type(out, None)
    arrays = [_movable(f"arrays[{i}]", value, wanted) for i, value in enumerate(values)]
    for i, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ShapeError(
                f"arrays[{i}] must have the shape of arrays[0], {arrays[0].shape},"
                f" got shape {array.shape}"
            )
    common = _common_type(arrays)
    arrays = [cleaned(a) if is_float(a.dtype) and not a.dtype.isnative else a for a in arrays]
    return tuple(array.astype(common, copy=False) for array in arrays)


def _require_room(what: str, count: int, size: int) -> None:
    """Many small allocations would each succeed until memory ran out, so one asks for them all."""
    if count > _MAX_PARTS:
        raise ArgumentError(f"{what} must number at most 2**31 - 1, got {count}")
    total = count * (size + _ARRAY_BYTES)
    try:
        np.empty(total if total > _PROBED_BYTES else 0, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"{what} need {total / 2**30:.1f} GiB, as {count} arrays") from None


def _listed(arrays: Any) -> tuple[Any, ...]:
    try:
        count = operator.length_hint(arrays)
    except OverflowError:
        raise ArgumentError("arrays must number at most 2**31 - 1, got more") from None
    _require_room("arrays", count, 0)
    if not np.iterable(arrays):
        raise ArgumentError(f"arrays must be a sequence of arrays, got {type(arrays).__name__}")
    return tuple(arrays)


def _is_stack(arrays: Any) -> TypeGuard[Array]:
    return bool(_tensorkit.holds_numbers(arrays) and arrays.ndim and len(arrays))


def _restacked(stack: Array, axis: int, out: Array | None) -> Array:
    """One copy, with no view made of each part."""
    view = np.moveaxis(stack, 0, normalized_axis(axis, stack.ndim))
    result = _target(out, view.shape, view.dtype, (view,))
    _tensorkit.copy(view, result)
    return _handed_over(result, out)


def pack(arrays: Iterable[ArrayLike], axis: int = 0, *, out: Array | None = None) -> Array:
    """Join equal-shaped arrays along a new axis, as `np.stack` does.

    Parameters
    ----------
    arrays
        One or more arrays of any fixed-size type. Mixed types are promoted.
    axis
        Where the new axis goes in the result.
    out
        The array to write to, of the promoted type.

    Examples
    --------
    >>> tk.pack([[1, 2, 3], [4, 5, 6]], axis=-1)
    array([[1, 4],
           [2, 5],
           [3, 6]])
    """
    parts: tuple[Any, ...]
    if type(arrays) is list or type(arrays) is tuple:
        parts = tuple(arrays)
    elif _is_stack(arrays):
        return _restacked(arrays, axis, out)
    else:
        parts = _listed(arrays)
    if not parts:
        raise ArgumentError("arrays must hold at least one array, got an empty sequence")
    given = parts[0]
    if not _tensorkit.are_alike(parts):
        parts = _alike(parts, out)
    first = parts[0]
    shape = first.shape
    axis = normalized_axis(axis, len(shape) + 1)
    result = _target(out, (*shape[:axis], len(parts), *shape[axis:]), first.dtype, parts)
    if given is first and out is None:  # to look for tensors would slow a small call by a third
        _tensorkit.pack(parts, axis, result, False)
        return result
    with threads_of(given, out):
        _tensorkit.pack(parts, axis, result, False)
    return _handed_over(result, out)


def unpack(x: ArrayLike, axis: int = 0) -> list[Array]:
    """Split an array along an axis into separate, writable copies: the inverse of `pack`.

    Parameters
    ----------
    x
        An array of any fixed-size type, with at least one axis.
    axis
        The axis that the results lack.

    Examples
    --------
    >>> tk.unpack([[1, 4], [2, 5], [3, 6]], axis=-1)
    [array([1, 2, 3]), array([4, 5, 6])]
    """
    whole = _movable("x", x)
    axis = normalized_axis(axis, whole.ndim)
    shape = whole.shape[:axis] + whole.shape[axis + 1 :]
    count, part_type = whole.shape[axis], whole.dtype
    if count > _FEW_PARTS or whole.nbytes > _PROBED_BYTES:
        _require_room(f"the parts of x along axis {axis}", count, whole.nbytes // max(count, 1))
    parts = [new_array(shape, part_type) for _ in range(count)]
    with threads_of(x):
        _tensorkit.pack(tuple(parts), axis, whole, True)
    return parts
