"""attention against float64, and its hard cases."""

import itertools

import numpy as np
import pytest
from attention_oracle import assert_is_attention
from hypothesis import given
from hypothesis import strategies as st
from layouts import broadcastable_to, float_types, layouts, sizes, taken
from support import (
    F16,
    F32,
    F64,
    FLOATS,
    assert_is_fresh,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    promoted,
    random,
)

import tensorkit as tk

# heads, key heads, queries, keys, d, dv: around each vector, register tile, strip and block.
SHAPES = [
    *[(1, 1, n, 70, 16, 16) for n in (*range(1, 11), 15, 16, 17, 32, 33, 48, 49, 63, 64, 65, 129)],
    *[(2, 1, m, n, 8, 8) for m in (1, 20) for n in (*range(1, 19), 63, 64, 65, 127, 128, 129)],
    *[(3, 1, m, 66, d, 81 - d) for m in (1, 7) for d in (*range(1, 18), 31, 32, 33, 64, 65, 80)],
    *[(9, 3, 1, 700, 64, 64), (8, 1, 1, 1500, 128, 128), (70, 1, 2, 900, 32, 32)],
    *[(6, 2, 150, 150, 32, 32), (1, 1, 40, 2000, 48, 16)],
]


def operands(heads, key_heads, queries, keys, d, dv, dtype=F32):
    return (
        random((heads, queries, d), dtype, 1),
        random((key_heads, keys, d), dtype, 2),
        random((key_heads, keys, dv), dtype, 3),
    )


@each_float
@pytest.mark.parametrize("causal", [False, True])
def test_every_edge(isa, dtype, causal):
    for shape in SHAPES:
        q, k, v = operands(*shape, dtype)
        got = on_any_thread_count(lambda: tk.attention(q, k, v, causal=causal))  # noqa: B023
        assert got.dtype == dtype
        assert_is_fresh(got)
        assert_is_attention(got, q, k, v, causal=causal)


@st.composite
def calls(draw):
    batch = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
    key_heads, group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3, 5]))
    queries, keys, d, dv = (draw(sizes) for _ in range(4))
    shapes = (key_heads * group, queries, d), (key_heads, keys, d), (key_heads, keys, dv)
    arrays = [
        random(draw(broadcastable_to(batch)) + shape, draw(float_types), seed)
        for seed, shape in enumerate(shapes)
    ]
    batch = np.broadcast_shapes(*(array.shape[:-3] for array in arrays))
    noise = random(draw(broadcastable_to((*batch, key_heads * group, queries, keys))), seed=4)
    added = np.where(noise < -0.5, -np.inf, noise).astype(draw(float_types))
    mask = draw(st.sampled_from([None, np.asarray(noise > -0.5), np.asarray(noise > 2), added]))
    causal = draw(st.booleans())
    options = {
        "causal": causal,
        "window": draw(st.sampled_from([None, 1, 3, 64, 70])) if causal else None,
        "scale": draw(st.sampled_from([None, 0.0, -0.5, 1])),
        "softcap": draw(st.sampled_from([None, None, 0.5, 30])),
    }
    return arrays, mask, options


@given(calls(), st.lists(layouts, min_size=5, max_size=5))
def test_any_options_in_any_layout(isa, call, arrangements):
    arrays, mask, options = call
    got = on_any_thread_count(lambda: tk.attention(*arrays, mask, **options))
    assert got.dtype == promoted(*(array.dtype for array in arrays))
    assert_is_attention(got, *arrays, mask, **options)

    moved = [None if x is None else to(x) for to, x in zip(arrangements, [*arrays, mask, got * 0])]  # noqa: B905
    assert tk.attention(*moved[:4], **options, out=moved[4]) is moved[4]
    assert_same_bits(taken(moved[4]), got)


def test_every_mix_of_types_gets_the_promoted_one():
    for types in itertools.product(FLOATS, repeat=3):
        q, k, v = (random((2, 3, 16), dtype, seed) for seed, dtype in enumerate(types))
        got = tk.attention(q, k, v, np.zeros(3, F64))
        assert got.dtype == promoted(*types)
        assert_same_bits(got, tk.attention(q, k, v, dtype=got.dtype))


def test_a_matrix_is_one_head():
    q, k, v = operands(4, 1, 5, 7, 8, 3)
    want = tk.attention(q, k, v)
    assert_same_bits(tk.attention(q, k[0], v[0]), want)
    assert_same_bits(tk.attention(q[2], k[0], v[0]), want[2])
    assert_same_bits(tk.attention(q[2], k, v[0]), want[2:3])


@pytest.mark.parametrize("name", ["q", "k", "v", "mask"])
def test_out_may_be_an_input(name):
    arrays = {key: random((70, 70), seed=i) for i, key in enumerate(["q", "k", "v", "mask"])}
    want = tk.attention(**arrays)
    assert_same_bits(tk.attention(**arrays, out=arrays[name]), want)


@each_wide_float
def test_a_window_after_whole_blocks_of_hidden_keys(isa, dtype):
    zeros, v = np.zeros((600, 4), dtype), np.arange(600, dtype=dtype)[:, None]
    behind = np.arange(600)[:, None] - np.arange(600)
    for got in (
        tk.attention(zeros, zeros, v, causal=True, window=3),
        tk.attention(zeros, zeros, v, (behind >= 0) & (behind < 3)),
    ):
        assert got[:, 0].tolist() == [0, 0.5, *range(1, 599)]


def test_causal_aligns_the_last_query_with_the_last_key(isa):
    assert tk.attention([[0]], [[0], [0]], [[2], [10]], causal=True).tolist() == [[6]]
    assert tk.attention([[0]] * 3, [[0]], [[2]], causal=True).tolist() == [[0], [0], [2]]


@pytest.mark.parametrize("queries", [1, 40])
def test_a_query_that_sees_no_key_gives_zeros(isa, queries):
    q, k, v = operands(2, 1, queries, 100, 8, 8)
    q[0, 0] = np.nan
    zeros = np.zeros_like(q)
    assert_same_bits(tk.attention(q, k[:, :0], v[:, :0]), zeros)
    assert_same_bits(tk.attention(q, k, v, False), zeros)
    assert_same_bits(tk.attention(q, k, v, -np.inf), zeros)
    assert_same_bits(tk.attention(q, k, v, np.array([[[False]], [[True]]]))[0], zeros[0])


@each_float
@pytest.mark.parametrize("queries", [1, 40])
def test_nan_in_a_query_stays_in_its_row(isa, dtype, queries):
    q, k, v = operands(2, 1, queries, 100, 16, 20, dtype)
    want = tk.attention(q, k, v, causal=True)
    q[1, 0, 3] = np.nan
    got = tk.attention(q, k, v, causal=True)
    assert np.isnan(got[1, 0]).all()
    got[1, 0] = want[1, 0]
    assert_same_bits(got, want)


@each_float
@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("queries", [1, 40])
def test_what_a_hidden_key_holds_does_not_matter(isa, dtype, junk, queries):
    q, k, v = operands(2, 1, queries, 200, 16, 20, dtype)
    mask = random(200) > 0
    want = tk.attention(q, k, v, mask)
    k[:, ~mask] = v[:, ~mask] = junk
    assert_same_bits(tk.attention(q, k, v, mask), want)
    assert_same_bits(tk.attention(q, k, v, np.where(mask, 0, -np.inf)), want)


@pytest.mark.parametrize("operand", [1, 2])
def test_nan_in_a_key_or_value_reaches_only_the_rows_that_see_it(isa, operand):
    arrays = operands(2, 1, 100, 100, 16, 16)
    want = tk.attention(*arrays, causal=True, window=10)
    arrays[operand][0, 60] = np.nan
    got = tk.attention(*arrays, causal=True, window=10)
    assert np.isnan(got[:, 60:70]).all()
    got[:, 60:70] = want[:, 60:70]
    assert_same_bits(got, want)


@each_wide_float
@pytest.mark.parametrize("queries", [1, 40])
def test_values_at_the_end_of_the_range_do_not_overflow(isa, dtype, queries):
    v = np.full((256, 4), 2.0 ** (np.finfo(dtype).maxexp - 1), dtype)
    assert_same_bits(tk.attention(np.zeros((queries, 4), dtype), v * 0, v), v[:queries])


@each_wide_float
def test_the_lowest_float_as_a_mask(isa, dtype):
    q, k, v = operands(1, 1, 20, 150, 16, 16, dtype)
    seen = np.arange(150) % 100 > 70
    mask = np.where(seen, 0, np.finfo(dtype).min).astype(dtype)
    assert_same_bits(tk.attention(q, k, v, mask), tk.attention(q, k, v, seen))


def test_scores_far_beyond_exp_and_float16(isa):
    q, k = np.full((20, 64), 300, F16), np.full((130, 64), 300, F16)
    k[77] = 301
    v = random((130, 8), F16)
    assert_same_bits(tk.attention(q, k, v), v[[77] * 20])


@pytest.mark.parametrize("softcap", [1e-300, 1e300])
def test_a_cap_beyond_float32(isa, softcap):
    q, k, v = operands(1, 1, 20, 30, 16, 16)
    assert_is_attention(tk.attention(q, k, v, softcap=softcap), q, k, v, softcap=softcap)


def test_a_long_row_stays_accurate(isa):
    q, k, v = operands(1, 1, 2, 100_000, 16, 16)
    got = on_any_thread_count(lambda: tk.attention(q, k, v))
    assert_is_attention(got, q, k, v)


def test_an_empty_result_takes_no_time():
    q = np.broadcast_to(F32.type(0), (2**20, 2**20, 4))
    assert tk.attention(q, q[:1], q[:1, :, :0]).shape == (2**20, 2**20, 0)
    assert tk.attention(q[:0], q[:0], q[:0]).shape == (0, 2**20, 4)


@each_float
@pytest.mark.parametrize(
    "shape", [(6, 2, 1, 700, 32, 32), (4, 4, 70, 130, 24, 40), (6, 3, 9, 5, 8, 8)]
)
def test_sinks_join_the_denominator(isa, dtype, shape):
    q, k, v = operands(*shape, dtype)
    sinks = random(shape[0], seed=4, scale=3)
    sinks[:2] = -np.inf, 30
    got = on_any_thread_count(lambda: tk.attention(q, k, v, causal=True, sinks=sinks))
    assert_is_attention(got, q, k, v, causal=True, sinks=sinks)
    assert_same_bits(got[0], tk.attention(q, k, v, causal=True)[0])
    assert_same_bits(tk.attention(q[:, -1:], k, v, sinks=sinks), got[:, -1:])


def test_a_sink_has_no_value():
    assert tk.attention([[0]], [[0]], [[8]], sinks=[np.log(3)]) == pytest.approx(2)
    assert tk.attention([[0]], [[0]], [[8]], sinks=[np.inf]) == 0
    assert np.isnan(tk.attention([[0]], [[0]], [[8]], sinks=[np.nan]))
    with pytest.raises(
        tk.ShapeError, match=r"^sinks must have shape \(2,\), a score for each head"
    ):
        tk.attention(*operands(2, 1, 3, 3, 4, 4), sinks=np.zeros(1))


@pytest.mark.parametrize("queries", [1, 200])
def test_only_the_rows_that_see_a_nan_value_get_one(isa, queries):
    q, k, v = operands(4, 2, queries, 300, 16, 16)
    mask = random((4, queries, 300), seed=4) > -1
    mask[0, :, 170] = False
    want = tk.attention(q, k, v, mask, causal=True)
    v[:, 170, 3] = np.nan
    want[mask[..., 170] & (np.arange(300 - queries, 300) >= 170), 3] = np.nan
    np.testing.assert_array_equal(
        on_any_thread_count(lambda: tk.attention(q, k, v, mask, causal=True)), want
    )


@pytest.mark.parametrize("queries", [1, 40])
def test_the_least_weights_keep_their_digits(isa, queries):
    """They are scaled up inside, so that no product is subnormal."""
    k, v = np.array([[0], [-87]], F32), np.array([[0], [1e30]], F32)
    got = tk.attention(np.ones((queries, 1), F32), k, v, scale=1.0)
    np.testing.assert_allclose(got, np.exp(-87.0) * 1e30, rtol=1e-6)
