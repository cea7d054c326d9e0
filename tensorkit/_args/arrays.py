"""Turns what users pass into arrays that C can read, and works out the result's type."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError, ShapeError
from .foreign import described, is_tensor, numpy_type, refuse_prepacked, tensor_as_array
from .types import Array, DType, DTypeLike

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOAT_NAMES = "float32, float64, float16 or bfloat16"
_RANK_NAMES = {1: "one", 2: "two", 3: "three"}


def is_float(dtype: DType) -> bool:
    """bfloat16 is known by name, so that ml_dtypes need not be imported."""
    return dtype.type in (np.float32, np.float64, np.float16) or dtype.type.__name__ == "bfloat16"


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_python_value(value: object) -> bool:
    """Whether it has no element type of its own. np.float64 is a float too, but has one."""
    return isinstance(value, (int, float, list, tuple, range)) and not isinstance(value, np.generic)


def _holds(value: object, kind: type, depth: int = 64) -> bool:
    if not isinstance(value, (list, tuple)) or depth == 0:
        return isinstance(value, kind)
    nested = any(issubclass(t, (list, tuple, kind)) for t in set(map(type, value)))
    return nested and any(_holds(item, kind, depth - 1) for item in value)


def refuse_masked(name: str, value: object) -> None:
    masked = sys.modules.get("numpy.ma")  # if it was never imported, there is no masked array
    if masked and _holds(value, masked.MaskedArray):
        raise DTypeError(f"{name} is a masked array, and its mask would be lost: use .filled()")


def as_array(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        return tensor_as_array(name, value)
    refuse_prepacked(name, value)
    refuse_masked(name, value)
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ShapeError(f"{name} must be a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:  # from the __array__ of the value, or of an item
        raise DTypeError(f"{name} cannot be made a NumPy array: {error}") from error
    refuse_masked(name, array)  # __array__ may give one, as a netCDF variable's does
    return np.asarray(array)


def cleaned(array: Array) -> Array:
    """The array, or its aligned copy in native byte order. Its items are 2, 4 or 8 bytes."""
    if _tensorkit.is_clean(array):
        return array
    result = np.empty(array.shape, native(array.dtype))
    _tensorkit.copy(array, result)
    if not array.dtype.isnative:
        result.view(f"u{array.itemsize}").byteswap(inplace=True)
    return result


def converted(array: Array, dtype: DType) -> Array:
    """Rounds once, and overflows without a warning. Both types are clean float types."""
    if array.dtype == dtype:
        return array
    result = np.empty(array.shape, dtype)
    _tensorkit.convert(array, result)
    return result


def _python_floats(name: str, value: Any, array: Array) -> Array:
    """NumPy keeps integers past 64 bits as objects."""
    is_huge = array.dtype.hasobject and all(type(item) in (int, float) for item in array.flat)
    if not (array.dtype.kind in "biu" or is_float(array.dtype) or is_huge):
        raise DTypeError(f"{name} must hold real numbers, got {described(name, value, array)}")
    try:
        return array.astype(FLOAT64, copy=False)
    except OverflowError:
        raise ArgumentError(f"{name} holds an integer that is too large for float64") from None


def float_array(name: str, value: Any, python_type: DType = FLOAT64) -> Array:
    if _tensorkit.plain_type(value, value) is not None:
        return value  # type: ignore[no-any-return]
    if type(value) is float:
        return converted(np.array(value), python_type)
    array = as_array(name, value)
    if is_python_value(value):
        return converted(_python_floats(name, value, array), python_type)
    if not is_float(array.dtype):
        raise DTypeError(f"{name} must be {FLOAT_NAMES}, got {described(name, value, array)}")
    return cleaned(array)


def promoted(dtypes: Iterable[DType]) -> DType:
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    return FLOAT64 if FLOAT64 in distinct or not distinct else FLOAT32


def as_dtype(dtype: DTypeLike) -> DType:
    named = numpy_type(dtype)
    try:
        return native(np.dtype(named))
    except (TypeError, ValueError, SyntaxError):
        hint = ": import ml_dtypes first" if str(dtype) == "bfloat16" else ""
        raise DTypeError(f"dtype must name a NumPy type, got {dtype!r}{hint}") from None


def requested_type(out: object, dtype: DTypeLike | None) -> DType | None:
    """The type that `dtype` or `out` asks for, if either does."""
    of_out = None
    if out is not None and (isinstance(out, np.ndarray) or is_tensor(out)):
        of_out = as_dtype(out.dtype)  # type: ignore[attr-defined]
    if dtype is None:
        return of_out
    wanted = as_dtype(dtype)
    if of_out is not None and of_out != wanted:
        raise DTypeError(f"dtype and out must agree, got dtype {wanted} and out of {of_out}")
    return wanted


def float_result_type(
    out: object, dtype: DTypeLike | None, default: DType, out_name: str = "out"
) -> DType:
    wanted = requested_type(out, dtype)
    if wanted is not None and not is_float(wanted):
        name = out_name if dtype is None else "dtype"
        raise DTypeError(f"{name} must be {FLOAT_NAMES}, got {wanted}")
    return default if wanted is None else wanted


def float_operands(
    out: object, dtype: DTypeLike | None, /, **operands: Any
) -> tuple[list[Array], DType]:
    """The operands as clean float arrays, in the order given, and the result's type.

    Python numbers take the type of the arithmetic, so that they are never rounded to a half type.
    """
    typed = {n: float_array(n, v) for n, v in operands.items() if not is_python_value(v)}
    common = promoted([array.dtype for array in typed.values()])
    result_type = float_result_type(out, dtype, common)
    wide = FLOAT64 if FLOAT64 in (common, result_type) else FLOAT32
    arrays = [typed[n] if n in typed else float_array(n, v, wide) for n, v in operands.items()]
    return arrays, result_type


def require_rank(name: str, array: Array, *axes: str) -> None:
    if array.ndim != len(axes):
        raise ShapeError(
            f"{name} must be {_RANK_NAMES[len(axes)]}-dimensional ({', '.join(axes)}),"
            f" got shape {array.shape}"
        )


def require_shape(name: str, array: Array, shape: tuple[int, ...], reason: str) -> None:
    if array.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, {reason}, got shape {array.shape}")


def require_bias(bias: Array, columns: int) -> None:
    if bias.shape != (columns,) and bias.shape != (1, columns):
        raise ShapeError(
            f"bias must have shape ({columns},) or (1, {columns}), a value for each column of the"
            f" result, got shape {bias.shape}"
        )
