"""Checks a spline's arguments, and explains what C has refused."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._args.arrays import (
    FLOAT32,
    FLOAT64,
    FLOAT_NAMES,
    as_array,
    cleaned,
    converted,
    float_array,
    is_float,
    is_python_value,
    native,
    require_rank,
)
from .._args.foreign import remedy_for
from .._args.indices import holds_integers
from .._args.types import Array
from ..errors import ArgumentError, DTypeError, ShapeError

MAX_INDEX = 2**31 - 1
MAX_SPLINES = 2**20
_TOLERANCES = {"float16": 2.0**-8, "bfloat16": 2.0**-5}  # 4 eps; 1e-6 for the wider types


class Spline(NamedTuple):
    """A checked kernel, in the types and the order that the extension takes."""

    sizes: Array
    is_open: Array
    degree: int

    @property
    def num_splines(self) -> int:
        return int((self.degree + 1) ** len(self.sizes))


def checked_spline(
    pseudo: Any, kernel_size: Any, is_open_spline: Any, degree: Any, *, allows_float64: bool
) -> tuple[Array, Spline]:
    """Raises the seven documented errors in their order, and then those of the kernel's size."""
    points = as_array("pseudo", pseudo)
    require_rank("pseudo", points, "edges", "dims")
    sizes, opens = as_array("kernel_size", kernel_size), as_array("is_open_spline", is_open_spline)
    require_rank("kernel_size", sizes, "dims")
    require_rank("is_open_spline", opens, "dims")
    for name, values in (("kernel_size", sizes), ("is_open_spline", opens)):
        if len(values) != points.shape[1]:
            raise ShapeError(
                f"{name} must have a value for each of the {points.shape[1]} columns of pseudo,"
                f" got {len(values)}"
            )

    if is_python_value(pseudo):
        points = float_array("pseudo", pseudo, FLOAT32)
    if not is_float(points.dtype) or (native(points.dtype) == FLOAT64 and not allows_float64):
        wanted = FLOAT_NAMES if allows_float64 else "float32, float16 or bfloat16"
        hint = "" if allows_float64 else ", or pass dtype= to use a float64 pseudo"
        raise DTypeError(
            f"pseudo must be {wanted}, got {points.dtype}: {remedy_for(points.dtype)}{hint}"
        )
    if not holds_integers(kernel_size, sizes):
        raise DTypeError(f"kernel_size must be of an integer type, got {sizes.dtype}")
    is_list = is_python_value(is_open_spline) and opens.dtype.kind in "biuf"
    if not is_list and opens.dtype.char not in "?B":
        raise DTypeError(f"is_open_spline must be uint8 or bool, got {opens.dtype}")
    if (
        isinstance(degree, bool)
        or not isinstance(degree, (int, np.integer))
        or not 1 <= degree <= 3
    ):
        raise ArgumentError(f"degree must be 1, 2 or 3, got {degree!r}")

    require_few_splines(len(sizes), int(degree))
    _require_sizes(sizes.tolist(), opens.tolist(), int(degree))
    return cleaned(points), Spline(sizes.astype(np.int64), (opens != 0).view(np.uint8), int(degree))


def require_few_splines(dims: int, degree: int) -> None:
    if dims > 20 or (degree + 1) ** dims > MAX_SPLINES:
        raise ArgumentError(
            f"an edge may have at most 2**20 splines, but the {dims} columns of pseudo give"
            f" {degree + 1}**{dims} at degree {degree}"
        )


def _require_sizes(sizes: list[int], opens: list[int], degree: int) -> None:
    for dim, size in enumerate(sizes):
        if size < (degree if opens[dim] else 1):
            least = f"the degree, {degree}, in an open dimension" if size >= 1 else "1"
            raise ArgumentError(f"kernel_size[{dim}] must be at least {least}, got {size}")
    if math.prod(sizes) > MAX_INDEX:
        raise ArgumentError(
            f"kernel_size must give at most 2**31 - 1 weights, got {sizes}: {math.prod(sizes)}"
        )


def pseudo_error(pseudo: Array, spline: Spline) -> ArgumentError:
    """Names the first value that C has refused."""
    values = converted(pseudo, FLOAT64)
    tolerance = _TOLERANCES.get(pseudo.dtype.name, 1e-6)
    outside = (values < -tolerance) | (values > 1 + tolerance)
    bad = ~np.isfinite(values) | (outside & (spline.is_open != 0))
    row, column = np.unravel_index(np.argmax(bad), bad.shape)
    wanted = "in [0, 1] in an open dimension" if np.isfinite(values[row, column]) else "finite"
    return ArgumentError(
        f"pseudo must be {wanted}, got {pseudo[row, column]!s} at row {row}, column {column}"
    )


def with_contiguous_rows(matrix: Array) -> Array:
    """Rows are gathered in any order, so a strided one would cost a cache line an element."""
    if matrix.shape[1] <= 1 or matrix.strides[1] == matrix.itemsize:
        return matrix
    return np.ascontiguousarray(matrix)
