"""attention_backward, against torch's autograd in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    F32,
    assert_close,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk


def autograd(
    dy, q, k, v, mask=None, causal=False, window=None, scale=None, softcap=None, sinks=None
):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(x.astype(float), requires_grad=True) for x in (q, k, v)]
    q, k, v = (x[None] if x.ndim == 2 else x for x in leaves)
    k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = scores + torch.tensor(
            np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(float)
        )
    queries, keys = scores.shape[-2:]
    behind = torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)
    scores = scores.masked_fill(((behind < 0) & causal) | (behind >= (window or np.inf)), -np.inf)
    # A very low sink leaves a query that sees no key with weights of 0.
    lowest = torch.tensor(np.full(1, -1e300) if sinks is None else sinks.astype(float))
    scores = torch.cat([scores, lowest[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    y = scores.softmax(-1)[..., :-1] @ v
    return [
        g.numpy()
        for g in torch.autograd.grad(y, leaves, torch.tensor(dy.astype(float)).reshape(y.shape))
    ]


def check(shapes, dtype, **options):
    q, k, v = (random(shape, dtype, seed) for seed, shape in enumerate(shapes))
    y = tk.attention(q, k, v, **options)
    dy = random(y.shape, dtype, 3)
    grads = on_any_thread_count(lambda: tk.attention_backward(dy, q, k, v, **options))
    assert_same_bits(tk.attention_backward(dy, q, k, v, y=y, **options), grads)
    for got, want in zip(grads, autograd(dy, q, k, v, **options), strict=True):
        assert got.dtype == dtype
        assert_close(got, want, max(np.abs(want).max(), 1), ulps=32)


@each_float
@pytest.mark.parametrize("causal", [False, True])
def test_around_each_tile_and_segment(isa, dtype, causal):
    for heads, key_heads, queries, keys, d, dv in [
        (1, 1, 1, 1, 1, 1), (2, 2, 64, 64, 32, 32), (6, 2, 50, 129, 17, 40),
        (1, 1, 200, 63, 8, 3), (3, 1, 130, 600, 16, 16),
    ]:  # fmt: skip
        check(
            [(heads, queries, d), (key_heads, keys, d), (key_heads, keys, dv)], dtype, causal=causal
        )


@given(st.data(), st.integers(1, 140), st.integers(1, 200), st.booleans())
def test_every_option(isa, data, queries, keys, causal):
    masks = [None, random(keys) > -1, random((4, queries, keys)) > 0, random((queries, keys))]
    options = {
        "mask": masks[data.draw(st.integers(0, 3))],
        "window": data.draw(st.sampled_from([None, 1, 70])) if causal else None,
        "scale": data.draw(st.sampled_from([None, -0.5])),
        "softcap": data.draw(st.sampled_from([None, 1.5])),
        "sinks": random(4) if data.draw(st.booleans()) else None,
    }
    check([(4, queries, 12), (2, keys, 12), (2, keys, 5)], F32, causal=causal, **options)


@each_wide_float
def test_more_keys_than_are_kept_between_the_sweeps(dtype):
    check([(70, 8), (4500, 8), (4500, 8)], dtype, causal=True)


@each_float
@pytest.mark.parametrize(
    "shapes", [[(3, 4, 5, 8), (2, 7, 8), (2, 7, 8)], [(5, 8), (3, 1, 7, 8), (2, 1, 1, 7, 2)]]
)
def test_what_was_broadcast_is_summed(dtype, shapes):
    check(shapes, dtype)


def test_hidden_things_reach_no_gradient(isa):
    dy, q, k, v = (random((2, 70, 16), seed=seed) for seed in range(4))
    mask = np.ones((70, 70), bool)
    mask[:, 5] = mask[9] = False
    want = tk.attention_backward(dy, q, k, v, mask, softcap=3.0)
    assert not np.any([want.dq[:, 9].any(), want.dk[:, 5].any(), want.dv[:, 5].any()])
    assert all(np.isfinite(grad).all() for grad in want)
    q[:, 9], k[:, 5], v[:, 5] = np.nan, np.inf, np.nan
    for got, wanted in zip(
        tk.attention_backward(dy, q, k, v, mask, softcap=3.0), want, strict=True
    ):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("operand", range(4))
def test_a_visible_nan_is_passed_on(isa, operand):
    arrays = [random((3, 4), seed=seed) for seed in range(4)]
    arrays[operand][1, 1] = np.nan
    grads = tk.attention_backward(*arrays)
    assert np.isnan(grads.dq[1]).all()
    assert np.isnan(grads.dk).all()


@pytest.mark.parametrize(("queries", "keys", "dv"), [(0, 3, 2), (3, 0, 2), (3, 3, 0)])
def test_with_nothing_to_attend_to_the_gradients_are_zeros(queries, keys, dv):
    q, k, v = random((queries, 4)), random((keys, 4)), random((keys, dv))
    assert_same_bits(
        tk.attention_backward(random((queries, dv)), q, k, v), [np.zeros_like(x) for x in (q, k, v)]
    )


def test_mistakes():
    x = random((3, 4))
    with refused(tk.ShapeError, r"^dy must have shape \(3, 4\)"):
        tk.attention_backward(x[1:], x, x, x)
    with refused(tk.ShapeError, r"^y must have shape \(3, 4\)"):
        tk.attention_backward(x, x, x, x, y=x.T)
    with refused(tk.ArgumentError, "needs causal"):
        tk.attention_backward(x, x, x, x, window=2)
