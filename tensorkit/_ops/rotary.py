"""Rotary position embedding."""

from .._args.arrays import float_array, float_operands
from .._args.foreign import threads_of
from .._args.output import delivered, destination
from .._args.scalars import flag
from .._args.types import Array, ArrayLike, DTypeLike, Shape
from .._native import _tensorkit
from ..errors import ShapeError


def rotary(
    x: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    *,
    interleaved: bool = False,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Turn the first `2 * r` values of the last axis in pairs, and copy the rest.

    A pair `(a, b)` becomes `(a * cos - b * sin, a * sin + b * cos)`.

    Parameters
    ----------
    x
        The input, with at least one axis.
    cos, sin
        Of shape `(..., r)`. Their other axes broadcast to those of `x`. They take no part in
        promotion. transformers repeats each table to twice this width: pass its first half.
    interleaved
        Pair `i` is `(2 * i, 2 * i + 1)`, as a Llama's GGUF file has it. Otherwise it is
        `(i, i + r)`, as in transformers, and in the GGUF files of Qwen, Gemma and Phi.
    out, dtype
        The array to write to, which may be `x`, and the result's type.

    Examples
    --------
    >>> tk.rotary([1, 2, 3, 4, 5], cos=[0, 1], sin=[1, 0])
    array([-3.,  2.,  1.,  4.,  5.])
    """
    result = _tensorkit.rotary(x, cos, sin, interleaved, out, dtype, False)
    if result is not None:
        return result
    (source,), result_type = float_operands(out, dtype, x=x)
    cosines, sines = float_array("cos", cos), float_array("sin", sin)
    if not source.shape:
        raise ShapeError("x must have at least one axis, got shape ()")
    _require_angles("cos", cosines.shape, source.shape)
    _require_angles("sin", sines.shape, source.shape)
    if cosines.shape[-1] != sines.shape[-1]:
        raise ShapeError(
            f"cos and sin must have last axes of one length, got shapes {cosines.shape} and"
            f" {sines.shape}"
        )
    interleaved = flag("interleaved", interleaved)
    result = destination(out, source.shape, result_type, (source, cosines, sines), 0.0, True)
    with threads_of(x, cos, sin, out):
        _tensorkit.rotary(source, cosines, sines, interleaved, result, None, True)
    return delivered(result, out)


def _require_angles(name: str, shape: Shape, x_shape: Shape) -> None:
    if not shape or 2 * shape[-1] > x_shape[-1]:
        raise ShapeError(
            f"{name} must have a last axis of at most {x_shape[-1] // 2}, one value for each pair"
            f" of x's {x_shape[-1]}, got shape {shape}"
        )
    sizes = zip(reversed(shape[:-1]), reversed(x_shape[:-1]), strict=False)
    if len(shape) > len(x_shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ShapeError(
            f"{name} must broadcast to {(*x_shape[:-1], shape[-1])}, the other axes of x,"
            f" got shape {shape}"
        )
