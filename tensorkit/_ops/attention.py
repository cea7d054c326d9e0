"""Fused attention."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._args import precision
from .._args.arrays import (
    FLOAT32,
    FLOAT64,
    FLOAT_NAMES,
    as_array,
    cleaned,
    converted,
    float_array,
    float_operands,
    is_float,
    promoted,
    require_shape,
)
from .._args.foreign import threads_of
from .._args.output import delivered, destination, new_array
from .._args.scalars import flag, integer, number
from .._args.shapes import MAX_SIZE, broadcast
from .._args.types import Array, ArrayLike, DType, DTypeLike, Shape
from .._native import _tensorkit
from .._stored import stored_by_public_name
from ..errors import ArgumentError, DTypeError, ShapeError

_LARGEST_SCALE = float(np.finfo(np.float32).max)


def _result_shape(q: Array, k: Array, v: Array) -> Shape:
    for name, array in ("q", q), ("k", k), ("v", v):
        if array.ndim < 2:
            raise ShapeError(
                f"{name} must have at least two axes (positions, features), got shape {array.shape}"
            )
    heads, key_heads, value_heads = (x.shape[-3] if x.ndim > 2 else 1 for x in (q, k, v))
    if q.shape[-1] != k.shape[-1]:
        raise ShapeError(
            f"q and k must have the same last axis, got shapes {q.shape} and {k.shape}"
        )
    if (key_heads, k.shape[-2]) != (value_heads, v.shape[-2]):
        raise ShapeError(
            f"k and v must have the same heads and keys, got shapes {k.shape} and {v.shape}"
        )
    if heads % key_heads if key_heads else heads:
        raise ShapeError(
            f"q's {heads} heads must be a multiple of k's {key_heads}, got shapes {q.shape} and"
            f" {k.shape}: the axes are (..., heads, positions, features)"
        )
    batch = broadcast("the batch axes of q, k and v", q.shape[:-3], k.shape[:-3], v.shape[:-3])
    has_heads = max(q.ndim, k.ndim, v.ndim) > 2
    return (*batch, *([heads] if has_heads else []), q.shape[-2], v.shape[-1])


def _checked_mask(mask: ArrayLike, scores: Shape) -> Array:
    array = as_array("mask", mask)
    if is_float(array.dtype):
        array = cleaned(array)
    elif array.dtype != np.bool_:  # 0 and 1 could be meant either way
        raise DTypeError(
            f"mask must be bool (True attends) or {FLOAT_NAMES} (added to the scores), got"
            f" {array.dtype}: convert a mask of 0 and 1 with .astype(bool)"
        )
    pairs = zip(reversed(array.shape), reversed(scores), strict=False)
    if array.ndim > len(scores) or any(size not in (1, full) for size, full in pairs):
        raise ShapeError(
            f"mask must broadcast to the scores' shape {scores}, which is (..., heads, queries,"
            f" keys), got shape {array.shape}"
        )
    return array


def _checked_window(window: object, causal: bool) -> int:
    keys = integer("window", window)
    if keys < 1:
        raise ArgumentError(f"window must be at least 1, got {keys}")
    if not causal:
        raise ArgumentError("window counts back from a query's own key, so it needs causal=True")
    return min(keys, MAX_SIZE)


def _refuse_float64(compute: str | None, operands: Sequence[Array], result_type: DType) -> None:
    q, k, v = (array.dtype for array in operands)
    precision.refuse_float64(precision.of_attention(compute), q=q, k=k, v=v, the_result=result_type)


class _Options(NamedTuple):
    """In the order that the extension takes."""

    mask: Array | None
    sinks: Array | None
    causal: bool
    window: int | None
    scale: float | None
    softcap: float | None


def _checked_options(
    shape: Shape,
    k: Array,
    mask: ArrayLike | None,
    sinks: ArrayLike | None,
    causal: bool,
    window: int | None,
    scale: float | None,
    softcap: float | None,
) -> _Options:
    offsets = None if mask is None else _checked_mask(mask, (*shape[:-1], k.shape[-2]))
    scores = None if sinks is None else float_array("sinks", sinks)
    if scores is not None:
        require_shape("sinks", scores, shape[-3:-2] or (1,), "a score for each head")
    causal = flag("causal", causal)
    if window is not None:
        window = _checked_window(window, causal)
    if scale is not None and not abs(scale := number("scale", scale)) <= _LARGEST_SCALE:
        raise ArgumentError(f"scale must be finite in float32, got {scale}")
    if softcap is not None and not 0 < (softcap := number("softcap", softcap)) < math.inf:
        raise ArgumentError(f"softcap must be positive and finite, or None, got {softcap}")
    return _Options(offsets, scores, causal, window, scale, softcap)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: ArrayLike | None = None,
    compute: str | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `softmax(scale * q @ k.T + mask) @ v`, without holding the scores of a whole head.

    A query's bits depend neither on the other queries nor on hidden keys after its last visible
    one, so a prompt gives the same bits at once, in chunks or token by token. A query that sees no
    key gives zeros. Leading axes broadcast, and a 2-D operand is one head.

    Parameters
    ----------
    q
        Shape `(..., heads, queries, d)`.
    k, v
        Shapes `(..., kv_heads, keys, d)` and `(..., kv_heads, keys, dv)`. Head h uses key head
        `h // (heads // kv_heads)`. A slice of a cache, of any float type, is read in place.
    mask
        Broadcasts to `(..., heads, queries, keys)`. In a bool mask `True` means attend. A float
        mask is added to the scores, and takes no part in the result's type.
    causal
        Query i sees keys up to `i + keys - queries`: the last query is aligned with the last key.
        torch's `is_causal` aligns the first with the first.
    window
        With `causal`, each query sees only its last `window` keys.
    scale
        Multiplies the scores. The default is `1 / sqrt(d)`.
    softcap
        Replaces each scaled score s by `softcap * tanh(s / softcap)`, before the mask.
    sinks
        A score for each head, which joins the softmax's denominator and has no value.
    compute
        `"float32"`, the default, or `"bfloat16"`. That lets a CPU with such instructions round
        `q`, `k`, `v` and the softmax's weights to bfloat16.
    out, dtype
        The array to write to, of shape `(..., heads, queries, dv)`, and the result's type.

    Examples
    --------
    >>> tk.attention([[0], [0]], [[0], [0]], [[2], [10]], causal=True)
    array([[2.],
           [6.]])
    """
    rounds = compute is not None and precision.of_attention(compute) == precision.BFLOAT16
    result = _tensorkit.attention(
        q, k, v, mask, sinks, causal, window, scale, softcap, rounds, out, dtype, False
    )
    if result is not None:
        return result
    operands, result_type = float_operands(out, dtype, q=q, k=k, v=v)
    _refuse_float64(compute, operands, result_type)
    shape = _result_shape(*operands)
    options = _checked_options(shape, operands[1], mask, sinks, causal, window, scale, softcap)
    result = destination(out, shape, result_type, (*operands, options.mask, options.sinks))
    with threads_of(q, k, v, mask, out):
        _tensorkit.attention(*operands, *options, rounds, result, None, True)
    return delivered(result, out)


@stored_by_public_name
class AttentionGrads(NamedTuple):
    """What `attention_backward` returns."""

    dq: Array
    dk: Array
    dv: Array


def _summed_to(full: Array, shape: Shape, dtype: DType) -> Array:
    """Sums a gradient over the batch axes along which its operand was broadcast."""
    padded = (1,) * (full.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != full.shape[axis])
    if axes:
        with np.errstate(all="ignore"):
            full = full.sum(axes, FLOAT64)
    return converted(full.reshape(shape), dtype)


def attention_backward(
    dy: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    y: ArrayLike | None = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: ArrayLike | None = None,
    compute: str | None = None,
) -> AttentionGrads:
    """The gradients of `attention`: `(dq, dk, dv)`, without holding the scores of a whole head.

    Each has its operand's shape, and is summed over the heads and batch axes that share it. A
    query that sees no key gets zeros, and what a hidden key holds reaches no gradient.

    Parameters
    ----------
    dy
        The gradient of the forward result.
    q, k, v, mask, causal, window, scale, softcap, sinks
        As given to `attention`.
    compute
        As given to `attention`. The gradients are made in float32 either way.
    y
        The forward result. It may be left out at no cost: only its shape is looked at.

    Examples
    --------
    >>> tk.attention_backward([[1], [1]], [[0], [0]], [[0], [0]], [[2], [10]], causal=True).dv
    array([[1.5],
           [0.5]])
    """
    (grad, *operands), result_type = float_operands(None, None, dy=dy, q=q, k=k, v=v)
    _refuse_float64(compute, operands, result_type)
    shape = _result_shape(*operands)
    require_shape("dy", grad, shape, "that of the forward result")
    if y is not None:
        require_shape("y", as_array("y", y), shape, "that of the forward result")
    options = _checked_options(shape, operands[1], mask, sinks, causal, window, scale, softcap)
    batch, wide = shape[:-3], promoted([result_type, FLOAT32])
    shapes = [(*batch, *(1, *x.shape)[-3:]) for x in operands]
    full = [
        new_array(whole, result_type if math.prod(whole) == x.size else wide)
        for whole, x in zip(shapes, operands, strict=True)
    ]
    with threads_of(dy, q, k, v, mask):
        _tensorkit.attention_backward(grad, *operands, *options, *full)
    return AttentionGrads(
        *(_summed_to(d, x.shape, result_type) for d, x in zip(full, operands, strict=True))
    )
