"""The B-spline basis and its gradient."""

from typing import Any

import numpy as np

from .._args.arrays import (
    FLOAT64,
    as_dtype,
    float_operands,
    float_result_type,
    native,
    require_shape,
)
from .._args.foreign import threads_of
from .._args.output import checked_out, delivered, destination, new_array, overlaps
from .._args.types import Array, ArrayLike, DTypeLike, Shape
from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError
from .checks import (
    checked_spline,
    pseudo_error,
)

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def _checked_pair(out: Any, shape: Shape) -> tuple[Array, Array]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise ArgumentError(f"out must be a pair (basis, weight_index), got {type(out).__name__}")
    basis, index = checked_out(out[0], shape, "out[0]"), checked_out(out[1], shape, "out[1]")
    if native(index.dtype) not in (_INT32, _INT64):
        raise DTypeError(f"out[1] must be int32 or int64, got {index.dtype}")
    if overlaps(basis, (index,)):
        raise ArgumentError("out[0] and out[1] must not overlap each other")
    return out[0], out[1]


def spline_basis(
    pseudo: ArrayLike,
    kernel_size: ArrayLike,
    is_open_spline: ArrayLike,
    degree: int,
    *,
    out: tuple[Array, Array] | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Array, Array]:
    """Evaluate the B-splines that cover each edge, as SplineCNN and PyTorch Geometric do.

    Parameters
    ----------
    pseudo
        E x D pseudo-coordinates: in [0, 1] in an open dimension, and any finite value in a closed
        one, which is periodic. float32, float16 or bfloat16; float64 needs `dtype`.
    kernel_size
        D integers: the weights along each dimension.
    is_open_spline
        D values of uint8 or bool.
    degree
        1, 2 or 3.
    out
        A pair of arrays to write to. The second may be int64.
    dtype
        The type of `basis`; `pseudo`'s by default.

    Returns
    -------
    basis, weight_index
        Both E x (degree + 1)**D: each spline's value, and its weight as an int32.

    Examples
    --------
    >>> tk.spline_basis([[0.3125]], [5], [True], degree=1)
    (array([[0.75, 0.25]], dtype=float32), array([[1, 2]], dtype=int32))
    """
    points, spline = checked_spline(
        pseudo, kernel_size, is_open_spline, degree, allows_float64=dtype is not None
    )
    shape = (len(points), spline.num_splines)
    basis_out, index_out = (None, None) if out is None else _checked_pair(out, shape)
    basis_type = float_result_type(basis_out, dtype, points.dtype)
    basis = destination(basis_out, shape, basis_type, (points,))
    index_type = _INT32 if index_out is None else as_dtype(index_out.dtype)
    index = destination(index_out, shape, index_type, (points,))
    with threads_of(pseudo):
        if not _tensorkit.spline_basis(points, *spline, basis, index):
            raise pseudo_error(points, spline)
    return delivered(basis, basis_out), delivered(index, index_out)


def spline_basis_backward(
    grad_basis: ArrayLike,
    pseudo: ArrayLike,
    kernel_size: ArrayLike,
    is_open_spline: ArrayLike,
    degree: int,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The gradient of `pseudo`, from that of the columns which `spline_basis` returned.

    Parameters
    ----------
    grad_basis
        E x (degree + 1)**D.
    pseudo, kernel_size, is_open_spline, degree, dtype
        As given to `spline_basis`.

    Examples
    --------
    >>> tk.spline_basis_backward([[10, 20]], [[0.3125]], [5], [True], degree=1)
    array([[40.]], dtype=float32)
    """
    points, spline = checked_spline(
        pseudo, kernel_size, is_open_spline, degree, allows_float64=dtype is not None
    )
    (grad, _), result_type = float_operands(None, dtype, grad_basis=grad_basis, pseudo=points)
    require_shape("grad_basis", grad, (len(points), spline.num_splines), "that of the basis")
    was_float64 = points.dtype == FLOAT64 or (dtype is not None and result_type == FLOAT64)
    result = new_array(points.shape, result_type)
    with threads_of(grad_basis, pseudo):
        if not _tensorkit.spline_basis_backward(grad, points, *spline, was_float64, result):
            raise pseudo_error(points, spline)
    return result
