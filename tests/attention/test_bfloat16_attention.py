"""Attention with compute="bfloat16"."""

from functools import partial

import attention_oracle
import numpy as np
import pytest
from support import BF16, F16, F32, F64, assert_same_bits, on_any_thread_count, random, refused

import tensorkit as tk

attention = partial(tk.attention, compute="bfloat16")


def rounded(x):
    return x.astype(BF16).astype(F32)


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(("queries", "d", "dv"), [(1, 64, 64), (75, 40, 7), (33, 5, 100)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "window": 70, "softcap": 3.0},
        {"mask": random((4, 1, 150)) > 0, "scale": -0.2},
        {"mask": random(150) - 1e3, "sinks": random(4) - 1e3},
    ],
    ids=["plain", "window", "flags", "sinks"],
)
def test_only_the_weights_lose_bits_of_rounded_operands(isa, dtype, queries, d, dv, options):
    shapes = (4, queries, d), (2, 150, d), (2, 150, dv)
    q, k, v = (rounded(random(shape, seed=i)).astype(dtype) for i, shape in enumerate(shapes))
    got = on_any_thread_count(lambda: attention(q, k, v, dtype=F32, **options))
    want, _ = attention_oracle.attention(q, k, v, **options)
    size, _ = attention_oracle.attention(q, k, abs(v), **options)
    assert (abs(got - want) <= 2.0**-7 * size).all()
    exact = tk.attention(q, k, v, dtype=F32, **options)
    assert np.array_equal(got, exact) == (isa not in ("amx", "avx512_bf16"))


def test_the_weights_add_up_to_one(isa):
    q, k = random((70, 32), scale=3), random((200, 32), seed=1)
    assert abs(attention(q, k, np.full((200, 3), 1.5, F32)) - 1.5).max() < 1e-5


@pytest.mark.parametrize("hidden", [np.nan, np.inf, 3.4e38])
def test_what_is_hidden_changes_no_bit(isa, hidden):
    q, k, v = random((3, 70, 32))
    mask = np.arange(70) % 9 != 4
    want = attention(q, k, v, mask)
    k[~mask], v[~mask] = hidden, hidden
    assert_same_bits(attention(q, k, v, mask), want)
    assert not attention(q, k, v, np.zeros(70, bool)).any()


def test_the_largest_values_stay_finite(isa):
    q, k = random((2, 20, 32))
    got = attention(q, k, np.full((20, 32), 3.4e38, F32))
    assert abs(got / 3.4e38 - 1).max() < 2.0**-7


def test_what_it_cannot_serve_is_refused():
    x = random((4, 4))
    with refused(tk.ArgumentError, "^compute must be one of float32, bfloat16, got 'bfloat16x3'"):
        tk.attention(x, x, x, compute="bfloat16x3")
    with refused(tk.ArgumentError, "type of k:"):
        attention(x, x.astype(F64), x)
    with refused(tk.ArgumentError, "type of the result:"):
        attention(x, x, x, out=np.zeros((4, 4)))
    with refused(tk.ArgumentError, "type of the result:"):
        tk.attention_backward(x.astype(F64), x, x, x, compute="bfloat16")
