"""Functions of whole rows."""

import math

from .._args.arrays import float_array, float_operands, require_shape
from .._args.foreign import threads_of
from .._args.output import delivered, destination
from .._args.scalars import number
from .._args.shapes import normalized_axis
from .._args.types import Array, ArrayLike, DType, DTypeLike
from .._native import _tensorkit
from ..errors import ArgumentError, ShapeError


def softmax(
    x: ArrayLike, axis: int = -1, *, out: Array | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Compute `exp(x - max) / sum(exp(x - max))` along an axis.

    Entries of `-inf` give 0, even in a row of nothing else. NaN or `+inf` makes its row NaN.

    Parameters
    ----------
    x
        The input, with at least one axis.
    axis
        The axis that sums to 1.
    out, dtype
        The array to write to, which may be `x`, and the result's type.

    Examples
    --------
    >>> tk.softmax([1000, 1000, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    result = _tensorkit.softmax(x, axis, out, dtype, False)
    if result is not None:
        return result
    (source,), result_type = float_operands(out, dtype, x=x)
    axis = normalized_axis(axis, source.ndim)
    result = destination(out, source.shape, result_type, (source,), 0.0, True)
    with threads_of(x, out):
        _tensorkit.softmax(source, axis, result, None, True)
    return delivered(result, out)


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis.

    The variance is the biased one. The result stays accurate when the mean dwarfs the spread.

    Parameters
    ----------
    x
        The input, with at least one axis.
    weight, bias
        A value for each element of the last axis.
    eps
        Added to the variance. Finite, and not negative.
    out, dtype
        The array to write to, which may be `x`, and the result's type.

    Examples
    --------
    >>> tk.layer_norm([1001, 1003], bias=[10, 10], eps=0)
    array([ 9., 11.])
    """
    result = _tensorkit.layer_norm(x, weight, bias, eps, out, dtype, False)
    if result is not None:
        return result
    source, scales, result_type = _norm_operands(x, weight, eps, out, dtype)
    offsets = None if bias is None else float_array("bias", bias)
    if offsets is not None:
        require_shape("bias", offsets, source.shape[-1:], "the last axis of x")
    # A weight that is exactly `out` is one row, each element of which is read before it is written.
    result = destination(out, source.shape, result_type, (source, scales, offsets), 0.0, True)
    with threads_of(x, weight, bias, out):
        _tensorkit.layer_norm(source, scales, offsets, eps, result, None, True)
    return delivered(result, out)


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `x / sqrt(mean(x**2) + eps) * weight` over the last axis.

    The squares never overflow or underflow.

    Parameters
    ----------
    x
        The input, with at least one axis.
    weight
        A value for each element of the last axis.
    eps
        Added to the mean square. Finite, and not negative.
    out, dtype
        The array to write to, which may be `x`, and the result's type.

    Examples
    --------
    >>> tk.rms_norm([600, -800, 0, 0])
    array([ 1.2, -1.6,  0. ,  0. ])
    """
    result = _tensorkit.rms_norm(x, weight, eps, out, dtype, False)
    if result is not None:
        return result
    source, scales, result_type = _norm_operands(x, weight, eps, out, dtype)
    result = destination(out, source.shape, result_type, (source, scales), 0.0, True)
    with threads_of(x, weight, out):
        _tensorkit.rms_norm(source, scales, eps, result, None, True)
    return delivered(result, out)


def _norm_operands(
    x: ArrayLike, weight: ArrayLike | None, eps: float, out: object, dtype: DTypeLike | None
) -> tuple[Array, Array | None, DType]:
    scales = None
    if weight is None:
        (source,), result_type = float_operands(out, dtype, x=x)
    else:
        (source, scales), result_type = float_operands(out, dtype, x=x, weight=weight)
    require_norm_arguments(source, scales, eps)
    return source, scales, result_type


def require_norm_arguments(source: Array, scales: Array | None, eps: float) -> None:
    if not source.shape:
        raise ShapeError("x must have at least one axis, got shape ()")
    if scales is not None:
        require_shape("weight", scales, source.shape[-1:], "the last axis of x")
    if not 0 <= number("eps", eps) < math.inf:
        raise ArgumentError(f"eps must be finite and not negative, got {eps}")
