"""Attention in float64, with every score held at once."""

import numpy as np
from support import arithmetic_type, assert_close


def visible(queries, keys, causal=False, window=None):
    behind = np.arange(queries)[:, None] + (keys - queries) - np.arange(keys)
    return ((behind >= 0) | (not causal)) & (behind < (window or np.inf))


def attention(
    q, k, v, mask=None, *, causal=False, window=None, scale=None, softcap=None, sinks=None
):
    """The result, and the size of the terms that decide its error."""
    is_one_head = max(q.ndim, k.ndim, v.ndim) == 2
    q, k, v = (np.array(x, np.float64, ndmin=3) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[-3] // max(k.shape[-3], 1), axis=-3) for x in (k, v))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = scale * q @ k.swapaxes(-1, -2)
    reach = abs(scale * q) @ abs(k).swapaxes(-1, -2)
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype("f8"))
    scores = np.where(visible(*scores.shape[-2:], causal, window), scores, -np.inf)
    sinks = -np.inf if sinks is None else sinks.astype("f8")[:, None, None]
    top = np.maximum(scores.max(axis=-1, keepdims=True, initial=-1e300), sinks)
    weights = np.exp(scores - top)
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True) + np.exp(sinks - top), 1)
    result = weights @ v
    size = weights @ abs(v) * (1 + reach.max(axis=-1, keepdims=True, initial=0) / 4)
    return (result[0], size[0]) if is_one_head else (result, size)


def assert_is_attention(got, q, k, v, mask=None, **options):
    arithmetic = arithmetic_type(got.dtype, q.dtype, k.dtype, v.dtype)
    assert_close(got, *attention(q, k, v, mask, **options), arithmetic)
