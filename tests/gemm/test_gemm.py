"""gemm and prepack against the formula, and their promises about bits."""

import itertools

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS, broadcastable_to, float_types, layouts, sizes, taken
from oracles import KINDS, wide
from support import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    MAX_RANK,
    arithmetic_type,
    assert_close,
    assert_is_fresh,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    promoted,
    random,
    refused,
)

import tensorkit as tk

# (m, n, k), past the limits of a block, a piece, a staging buffer and a thread's share.
BLOCKED_SHAPES = [
    *[(7, 19, k) for k in (383, 384, 385, 769, 1153)],
    *[(1, 37, k) for k in (2047, 2048, 2049, 4100)],
    *[(1, n, 9) for n in (2047, 2048, 2049, 4100)],
    *[(m, 1, k) for m, k in ((2049, 5), (5, 2049), (300, 300))],
    *[(m, 150, 390) for m in (2, 6, 64, 65)],
    *[(m, 5, 3) for m in (511, 513, 2048, 2049, 4100)],
    *[(3, n, 4) for n in (511, 513, 1025, 8192, 8193)],
    (1, 1, 5000),
    (1, 700, 700),
    (128, 128, 128),
    (257, 257, 257),
    (520, 530, 20),
]


def assert_is_product(got, a, b, bias=0.0, kind=None, alpha=1.0, beta=0.0, before=0.0):
    rest = beta * wide(before), wide(bias)
    want = oracles.activation(alpha * (wide(a) @ wide(b)) + rest[0] + rest[1], kind)
    scale = abs(alpha) * (abs(wide(a)) @ abs(wide(b))) + abs(rest[0]) + abs(rest[1]) + abs(want)
    assert_close(got, want, scale, arithmetic_type(a.dtype, b.dtype, got.dtype))


@each_wide_float
@pytest.mark.parametrize("form", ["plain", "transposed", "prepacked"])
def test_every_size_around_a_tile(isa, dtype, form):
    a, b, bias = random((14, 9), dtype), random((9, 131), dtype, 1), random(131, dtype, 2)
    want = np.maximum(wide(a) @ wide(b) + bias, 0)
    scale = abs(wide(a)) @ abs(wide(b)) + abs(bias)
    for n in [*range(1, 35), 47, 48, 49, 63, 64, 65, 127, 128, 131]:
        right = b[:, :n].copy("F" if form == "transposed" else "C")
        right = tk.prepack(right) if form == "prepacked" else right
        for m in range(1, 15):
            assert_close(tk.gemm(a[:m], right, bias[:n], "relu"), want[:m, :n], scale[:m, :n])


@each_float
@pytest.mark.parametrize("shape", BLOCKED_SHAPES, ids=lambda shape: "x".join(map(str, shape)))
def test_sizes_around_each_block(isa, dtype, shape):
    m, n, k = shape
    a, b = random((m, k), dtype), random((k, n), dtype, 1, k**-0.5)
    bias, before = random(n, dtype, 2), random((m, n), dtype, 3)

    def layer(left, right, out):
        return tk.gemm(left, right, bias, "elu", alpha=0.5, beta=-2.0, out=out)

    plain = on_any_thread_count(lambda: layer(a, b, before.copy()))
    assert_is_product(plain, a, b, bias, "elu", 0.5, -2.0, before)
    for orders in ("FCC", "CFC", "CCF", "FFF"):
        assert_same_bits(layer(*map(np.copy, (a, b, before), orders)), plain)
    packed = tk.prepack(b)
    got = on_any_thread_count(lambda: layer(a, packed, before.copy()))
    assert_is_product(got, a, b, bias, "elu", 0.5, -2.0, before)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 70, 40), (3, 70, 40), (29, 35, 400), (29, 1, 40)])
def test_each_operand_and_the_result_has_its_own_type(isa, m, n, k):
    for type_a, type_b, type_out in itertools.product(FLOATS, repeat=3):
        a, b, bias = random((m, k), type_a), random((k, n), type_b, 1), random(n, F32, 2)
        for right in (b, tk.prepack(b)):
            assert tk.gemm(a, right, bias).dtype == promoted(type_a, type_b)
            got = tk.gemm(a, right, bias, dtype=type_out)
            assert got.dtype == type_out
            assert_is_product(got, a, b, bias)


@given(st.data(), sizes, sizes, sizes, st.sampled_from([None, *KINDS]), st.booleans())
def test_drawn_shapes_strides_and_types(isa, data, m, n, k, kind, prepacked):
    batch = tuple(data.draw(st.lists(st.sampled_from([2, 3, 1, 0]), max_size=2)))
    a = random((*data.draw(broadcastable_to(batch)), m, k), data.draw(float_types))
    batch_b = () if prepacked else data.draw(broadcastable_to(batch))
    b = random((*batch_b, k, n), data.draw(float_types), 1, 0.3)
    bias = random(data.draw(st.sampled_from([(n,), (1, n)])), data.draw(float_types), 2)
    before = random((wide(a) @ wide(b)).shape, data.draw(float_types), 3)
    alpha, beta = data.draw(st.sampled_from([(1.0, 0.0), (1.0, 1.0), (-0.3, 0.0), (0.7, 1.5)]))

    def layer(left, right, offsets, out):
        right = tk.prepack(right) if prepacked else right
        return tk.gemm(left, right, offsets, kind, alpha=alpha, beta=beta, out=out)

    got = layer(a, b, bias, before.copy())
    assert_is_product(got, a, b, bias, kind, alpha, beta, before)
    moved = [data.draw(layouts)(array) for array in (a, b, bias, before)]
    assert_same_bits(taken(layer(*moved)), got)


@pytest.mark.parametrize("trans_a", [False, True, 0, 1, np.True_])
@pytest.mark.parametrize("trans_b", [False, True])
def test_transposes_swap_the_last_two_axes(isa, trans_a, trans_b):
    a, b = random((2, 7, 5)), random((3, 1, 5, 18), seed=1)
    left = a.swapaxes(-1, -2).copy() if trans_a else a
    right = b.swapaxes(-1, -2).copy() if trans_b else b
    assert_is_product(tk.gemm(left, right, trans_a=trans_a, trans_b=trans_b), a, b)


@pytest.mark.parametrize(
    ("shape_a", "shape_b"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((5,), (2, 4, 5, 3)),
        ((2, 4, 3, 5), (5,)),
        ((0,), (0,)),
        ((9, 1, 5), (5, 20)),
        ((9, 1, 5), (9, 5, 1)),
        ((9, 4, 5), (9, 5, 1)),
        ((4, 1, 3, 5), (6, 5, 2)),
        ((96, 33, 32), (96, 32, 40)),
        ((3000, 2, 2), (3000, 2, 2)),
        ((2,) + (1,) * (MAX_RANK - 3) + (3, 5), (2, 5, 4)),
    ],
)
def test_batches_and_vectors_follow_matmul(isa, shape_a, shape_b):
    a, b = random(shape_a), random(shape_b, seed=1)
    bias = random(shape_b[-1] if b.ndim > 1 else 1, seed=2)
    got = on_any_thread_count(lambda: tk.gemm(a, b, bias))
    assert_is_fresh(got)
    assert_is_product(got, a, b, bias if b.ndim > 1 else bias[0])
    if b.ndim == 2:
        assert_is_product(tk.gemm(a, tk.prepack(b), bias), a, b, bias)


def test_attention_on_strided_views(isa):
    queries, keys, _ = random((2, 50, 3, 4, 32)).transpose(2, 0, 3, 1, 4)
    scores = tk.gemm(queries, keys, trans_b=True, alpha=0.25)
    assert_is_product(scores, queries, keys.swapaxes(-1, -2), alpha=0.25)


@each_float
@pytest.mark.parametrize("kind", [*KINDS, ("leaky_relu", -0.3), ("elu", 2.5)], ids=str)
def test_the_fused_activation_is_the_same_code(isa, dtype, kind):
    for m, n in [(1, 45), (13, 45), (45, 1)]:
        a, b, bias = random((m, 20), dtype), random((20, n), dtype, 1), random(n, dtype, 2)
        for right in (b, tk.prepack(b)):
            sums = tk.gemm(a, right, bias, dtype=arithmetic_type(dtype))
            assert_same_bits(tk.gemm(a, right, bias, kind), tk.activation(sums, kind, dtype=dtype))


@pytest.mark.parametrize(
    ("type_a", "type_b"), [(F32, F32), (F64, F64), (F32, F16), (BF16, BF16), (F64, F32)], ids=str
)
@pytest.mark.parametrize(("n", "k"), [(1, 50), (70, 33), (200, 800), (17, 2100)])
def test_a_prepacked_row_ignores_the_other_rows(isa, type_a, type_b, n, k):
    a, b = random((140, k), type_a), tk.prepack(random((k, n), type_b, 1))
    bias = random(n, seed=2)
    whole = tk.gemm(a, b, bias, "gelu", alpha=0.3)
    for count in (1, 2, 3, 4, 5, 6, 7, 12, 13, 64, 65):
        rows = slice(count, 2 * count)
        assert_same_bits(tk.gemm(a[rows], b, bias, "gelu", alpha=0.3), whole[rows])
    assert_same_bits(tk.gemm(a[9], b, bias, "gelu", alpha=0.3), whole[9])
    a[::2] = np.nan
    assert_same_bits(tk.gemm(a, b, bias, "gelu", alpha=0.3)[1::2], whole[1::2])


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("pack", [np.asarray, tk.prepack])
def test_alpha_zero_reads_neither_operand(isa, m, pack):
    a, b = np.full((m, 4), np.nan, F32), pack(np.full((4, 5), np.inf, F32))
    bias, out = random(5), random((m, 5), seed=1)
    want = np.maximum(2 * out + bias, 0)
    assert_same_bits(tk.gemm(a, b, bias, "relu", alpha=0, beta=2, out=out), want)


@pytest.mark.parametrize("m", [1, 7])
@pytest.mark.parametrize("pack", [np.asarray, tk.prepack])
def test_nan_and_infinity_reach_only_their_row_and_column(isa, m, pack):
    a, b = np.abs(random((m, 11))) + 1, np.abs(random((11, 19), seed=1)) + 1
    a[1:2, 10], b[10, 18], b[0, 3] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_close(tk.gemm(a, pack(b)), (wide(a)[:, :, None] * wide(b)).sum(1))


def test_the_bias_is_used_in_the_type_of_the_arithmetic():
    got = tk.gemm(np.full((1, 1), 2048, F16), np.full((1, 1), -1, F16), np.array([2048.25]))
    assert_same_bits(got, np.full((1, 1), 0.25, F16))


@each_float
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (7, 17), (385, 129), (800, 300)])
def test_prepack_keeps_the_elements(isa, dtype, shape):
    b = random(shape, dtype)
    for layout in LAYOUTS.values():
        assert_same_bits(tk.prepack(layout(b)).to_numpy(), b)
    packed = tk.prepack(b.T.copy(), trans_b=True)
    assert (packed.shape, packed.dtype) == (shape, dtype)
    assert_same_bits(packed.to_numpy(), b)
    source = random(shape)
    assert_same_bits(tk.prepack(source, dtype=dtype).to_numpy(), source.astype(dtype))


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_prepacked_halves_stay_half_size(isa, half):
    b = random((100, 192))  # whole panels on every instruction set
    assert tk.prepack(b).nbytes == 2 * tk.prepack(b, dtype=half).nbytes == b.nbytes


def test_a_prepacked_matrix_is_immutable():
    b = np.ones((2, 2))
    packed = tk.prepack(b)
    b[:] = packed.to_numpy()[:] = 7
    assert packed.to_numpy().tolist() == [[1, 1], [1, 1]]
    for name in ("shape", "dtype", "nbytes", "other"):
        with pytest.raises(AttributeError):
            setattr(packed, name, 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"b": random((5, 4))}, tk.ShapeError, r"\(2, 3\) and \(5, 4\)"),
        ({"b": tk.prepack(random((5, 4)))}, tk.ShapeError, r"\(2, 3\) and \(5, 4\)"),
        ({"trans_a": True}, tk.ShapeError, "after transposing"),
        ({"a": np.float32(1)}, tk.ShapeError, r"^a .*\(\)"),
        ({"b": 2.0}, tk.ShapeError, r"^b .*\(\)"),
        ({"a": random((2, 2, 3)), "b": random((3, 3, 4))}, tk.ShapeError, "batch axes"),
        ({"bias": random(2)}, tk.ShapeError, r"^bias .*\(4,\).*\(2,\)"),
        ({"bias": random((2, 4))}, tk.ShapeError, "^bias"),
        ({"bias": random((4, 1))}, tk.ShapeError, "^bias"),
        ({"bias": 1.0}, tk.ShapeError, "^bias"),
        ({"activation": "swish"}, tk.ArgumentError, "^activation .*gelu_tanh.*'swish'"),
        ({"b": tk.prepack(random((3, 4))), "trans_b": True}, tk.ShapeError, "after transposing"),
        ({"trans_a": "N"}, tk.ArgumentError, "^trans_a .*'N'"),
        ({"trans_b": 111}, tk.ArgumentError, "^trans_b .*111"),
        ({"a": tk.prepack(random((2, 3)))}, tk.DTypeError, "^a "),
    ],
)
def test_errors(change, error, message):
    out = random((2, 4))
    with refused(error, message, out):
        tk.gemm(**{"a": random((2, 3)), "b": random((3, 4)), "out": out, **change})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"b": random(3)}, tk.ShapeError, r"^b must be two-dimensional.*\(3,\)"),
        ({"b": random((2, 2, 3, 4))}, tk.ShapeError, "^b "),
        ({"b": np.ones((2, 2), int)}, tk.DTypeError, "^b .*astype"),
        ({"b": random((2, 2)), "dtype": np.int8}, tk.DTypeError, "^dtype .*int8"),
        ({"b": random((2, 2)), "trans_b": "T"}, tk.ArgumentError, "^trans_b"),
    ],
)
def test_prepack_errors(arguments, error, message):
    with refused(error, message):
        tk.prepack(**arguments)
