"""A query's bits depend neither on the other queries nor on the hidden keys after its own."""

import itertools

import numpy as np
import pytest
from support import BF16, F16, F32, F64, assert_same_bits, on_any_thread_count, random

import tensorkit as tk

TOKENS = 200
OPTIONS = [{}, {"window": 5}, {"window": 70, "softcap": 3.0}]


def in_chunks(q, k, v, edges, mask=None, **options):
    parts = [
        tk.attention(
            q[:, start:end],
            k[:, :end],
            v[:, :end],
            None if mask is None else mask[:, start:end, :end],
            causal=True,
            **options,
        )
        for start, end in itertools.pairwise(edges)
    ]
    return np.concatenate(parts, axis=1)


@pytest.mark.parametrize(("dtype", "cache"), [(F32, F32), (F32, F16), (F32, BF16), (F64, F16)])
@pytest.mark.parametrize(("group", "d"), [(1, 64), (3, 64), (7, 20), (12, 16)])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_at_once_in_chunks_and_token_by_token(isa, dtype, cache, group, d, options):
    q = random((2 * group, TOKENS, d), dtype, 1, scale=3)
    k, v = random((2, 2, TOKENS, d), cache, 2)
    want = tk.attention(q, k, v, causal=True, **options)
    for edges in range(TOKENS + 1), [0, 2, 5, 9, 17, 34, 63, 64, 65, 127, 129, 192, TOKENS]:
        assert_same_bits(in_chunks(q, k, v, edges, **options), want)


@pytest.mark.parametrize("cache", [F32, BF16], ids=str)
@pytest.mark.parametrize(("group", "d"), [(1, 64), (7, 20)])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_in_bfloat16(isa, cache, group, d, options):
    q, (k, v) = random((group, TOKENS, d), seed=1, scale=3), random((2, 1, TOKENS, d), cache, 2)
    want = tk.attention(q, k, v, causal=True, compute="bfloat16", **options)
    for edges in range(TOKENS + 1), [0, 2, 17, 34, 63, 65, 129, TOKENS]:
        assert_same_bits(in_chunks(q, k, v, edges, compute="bfloat16", **options), want)


def test_with_a_mask_of_its_own_for_each_head(isa):
    q, (k, v) = random((4, TOKENS, 16), seed=1), random((2, 2, TOKENS, 16), seed=2)
    noise = random((4, TOKENS, TOKENS), seed=3)
    for mask in noise, noise > 0, noise > 2:
        want = tk.attention(q, k, v, mask, causal=True)
        assert_same_bits(in_chunks(q, k, v, range(TOKENS + 1), mask), want)


@pytest.mark.parametrize("group", [3, 20])
@pytest.mark.parametrize("window", [None, 1500])
@pytest.mark.parametrize("compute", [None, "bfloat16"])
def test_when_threads_share_out_the_keys(isa, group, window, compute):
    q, (k, v) = random((group, 70, 64), seed=1), random((2, 1, 3000, 64), seed=2)
    mask = np.arange(3000) % 1000 > 200
    want = tk.attention(q, k, v, mask, causal=True, window=window, compute=compute)[:, -1:]
    got = on_any_thread_count(
        lambda: tk.attention(q[:, -1:], k, v, mask, causal=True, window=window, compute=compute)
    )
    assert_same_bits(got, want)


def test_a_sentence_alone_or_padded_in_a_batch(isa):
    lengths = np.array([1, 3, 15, 16, 17, 58, 63, 64, 65, 128, 129, 150])
    q, k, v = random((3, len(lengths), 2, 150, 32))
    is_token = (np.arange(150) < lengths[:, None])[:, None, None]
    for mask in is_token, np.where(is_token, 0, -np.inf), is_token.repeat(150, axis=2):
        batch = tk.attention(q, k, v, mask)
        for i, n in enumerate(lengths):
            alone = tk.attention(q[i, :, :n], k[i, :, :n], v[i, :, :n])
            assert_same_bits(batch[i, :, :n], alone)


def test_hidden_keys_leave_even_the_sign_of_zero(isa):
    q, k = np.ones((20, 1), F32), np.array([[0], [-80]] + [[0]] * 18, F32)
    v = np.array([[0], [-1e-30]] + [[1]] * 18, F32)
    assert_same_bits(
        in_chunks(q[None], k[None], v[None], range(21))[0], tk.attention(q, k, v, causal=True)
    )
