"""gemm with quantised weights."""

import pickle
import sys

import numpy as np
import oracles
import pytest
from blocks import BLOCKS, each_format, random_blocks, reference_weights, rounded_to_8_bits
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS, clean
from support import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    assert_close,
    assert_same_bits,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk
from tensorkit._native import _tensorkit

each_compute = pytest.mark.parametrize("compute", ["int8", "float32"])


def kernels_of_this_cpu():
    """Each instruction set, and whether to go without the feature that it adds for integers."""
    info, found = tk.runtime_info(), []
    for name in info["available_isas"]:
        _tensorkit.select_isa(name)
        found += [(name, False)] + [(name, True)] * len(_tensorkit.features())
    _tensorkit.select_isa(info["isa"])
    return found


@pytest.fixture(params=kernels_of_this_cpu(), ids=lambda p: p[0] + "-plain" * p[1])
def any_kernels(request):
    before, (name, is_plain) = tk.runtime_info()["isa"], request.param
    _tensorkit.select_isa(name)
    assert not is_plain or _tensorkit.drop_feature()
    yield
    _tensorkit.select_isa(before)


def exact_sums(a, packed):
    """The product, and the size of its terms. q4_k's terms are a scale's part less a min's."""
    a = rounded_to_8_bits(a) if packed.compute == "int8" else a.astype(F64)
    b = packed.to_numpy().astype(F64)
    sizes = np.abs(b) + (packed.format == "q4_k") * np.abs(b).max(0, initial=0)
    return a @ b, np.abs(a) @ sizes


@each_format
@each_compute
@pytest.mark.parametrize(("m", "n", "blocks"), [(1, 1, 1), (3, 33, 2), (13, 95, 3), (400, 130, 1)])
def test_blocks_as_a_file_holds_them(any_kernels, format, compute, m, n, blocks):
    stored = random_blocks((n, blocks), format)
    packed = tk.prepack_blocks(stored, format, compute=compute)
    assert_same_bits(packed.to_numpy(), reference_weights(stored, format).T.copy())
    a = random((m, packed.shape[0]))
    assert_close(on_any_thread_count(lambda: tk.gemm(a, packed)), *exact_sums(a, packed))


@given(
    format=st.sampled_from(list(BLOCKS)),
    compute=st.sampled_from(["int8", "float32"]),
    batch=st.sampled_from([(), (3,), (2, 3)]),
    sizes=st.tuples(st.integers(0, 15), st.integers(0, 150), st.integers(1, 900)),
    types=st.tuples(*[st.sampled_from(FLOATS)] * 3),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    beta=st.sampled_from([0.0, 1.0, -0.5]),
    trans_a=st.booleans(),
)
def test_every_option(isa, format, compute, batch, sizes, types, layouts, beta, trans_a):
    m, n, k = sizes
    packed = tk.prepack(random((k, n), seed=1), format=format, compute=compute)
    a, bias, before = (
        random((*batch, m, k), types[0]),
        random(n, types[1]),
        random((*batch, m, n), types[2], 2),
    )
    first, out = (LAYOUTS[name](array) for name, array in zip(layouts, (a, before), strict=True))
    first = first.swapaxes(-1, -2) if trans_a else first
    tk.gemm(first, packed, bias, "leaky_relu", trans_a=trans_a, alpha=0.25, beta=beta, out=out)
    if m and n:
        sums, size = exact_sums(a, packed)
        rest = beta * before.astype(F64) + bias.astype(F64)
        want = oracles.activation(0.25 * sums + rest, "leaky_relu")
        assert_close(clean(out), want, size + np.abs(rest) + np.abs(bias.astype(F64)), F32)


@each_format
@pytest.mark.parametrize("k", [0, 1, 31, 33, 255, 257, 600])
def test_any_k_is_quantised_as_if_padded_with_zeros(isa, format, k):
    weights = BLOCKS[format][0]
    padded = np.zeros((37, -(-k // weights) * weights), F32)
    padded[:, :k] = random((37, k))
    packed = tk.prepack(padded[:, :k], trans_b=True, format=format)
    want = tk.dequantize(tk.quantize(padded, format), format)[:, :k]
    assert_same_bits(packed.to_numpy(), want.T.copy())
    assert tk.gemm(np.zeros(k, F32), packed, np.ones(37)).tolist() == [1] * 37


@each_format
@each_compute
def test_a_row_has_the_bits_that_it_has_alone(any_kernels, format, compute):
    packed = tk.prepack_blocks(random_blocks((70, 3), format), format, compute=compute)
    a = random((20, packed.shape[0]))
    a[::2] *= 1e4
    whole = tk.gemm(a, packed)
    for rows in range(1, 14):
        assert_same_bits(tk.gemm(a[1 : 1 + rows], packed), whole[1 : 1 + rows])


@each_format
@pytest.mark.parametrize("k", [31, 512, 513, 1100])
def test_a_panel_decoded_for_many_rows_gives_each_its_own_bits(any_kernels, format, k):
    packed, a = tk.prepack(random((k, 70)), format=format), random((53, k))
    assert_same_bits(tk.gemm(a, packed), np.stack([tk.gemm(row, packed) for row in a]))


@each_format
def test_the_bits_do_not_depend_on_the_feature(isa, format):
    blocks = random_blocks((70, 5), format)
    a = random((11, 5 * BLOCKS[format][0]))
    with_it = tk.gemm(a, tk.prepack_blocks(blocks, format))
    if not _tensorkit.drop_feature():
        pytest.skip("there is no feature to go without")
    assert tk.runtime_info()["features"] == []
    assert_same_bits(tk.gemm(a, tk.prepack_blocks(blocks, format)), with_it)


@each_format
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
@pytest.mark.parametrize("value", [127, -127])
def test_the_largest_codes_do_not_saturate(any_kernels, format, byte, value):
    blocks = np.full((3, BLOCKS[format][1]), byte, np.uint8)
    at = 208 if format == "q6_k" else 0
    blocks[:, at : at + 2] = np.array([1], "<f2").view(np.uint8)
    if format == "q4_k":
        blocks[:, 2:4] = 0
    weights = reference_weights(blocks, format)
    got = tk.gemm(np.full((7, weights.shape[1]), value, F32), tk.prepack_blocks(blocks, format))
    np.testing.assert_allclose(got, np.tile(value * weights.sum(1, F64), (7, 1)), rtol=2e-7)


@each_format
@pytest.mark.parametrize("size", [3000, 1e30, 1e-30])
def test_nothing_passes_through_float16(any_kernels, format, size):
    packed = tk.prepack(random((256, 5)), format=format)
    a = np.full((2, 256), size, F32)
    want, terms = exact_sums(a, packed)
    assert np.abs(tk.gemm(a, packed) - want).max() <= 1e-6 * terms.max()


@each_format
@each_compute
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("at", [0, 21, 299])
def test_a_value_that_is_not_finite_spoils_its_row_alone(any_kernels, format, compute, value, at):
    packed, a = tk.prepack(random((300, 40)), format=format, compute=compute), random((8, 300))
    want = tk.gemm(a, packed)
    a[3, at] = value
    got = tk.gemm(a, packed)
    assert not np.isfinite(got[3]).any()
    assert_same_bits(np.delete(got, 3, 0), np.delete(want, 3, 0))


@each_format
def test_the_documented_bound(format):
    packed, a = tk.prepack(random((512, 40)), format=format), random((30, 512))
    a[:, ::50] *= 100
    b = packed.to_numpy().astype(F64)
    largest = np.abs(a).reshape(30, -1, 32).max(-1).repeat(32, -1)
    assert (np.abs(tk.gemm(a, packed) - a @ b) <= largest / 254 @ np.abs(b)).all()


def test_more_rows_than_are_rounded_at_once():
    packed, a = tk.prepack(random((2100, 35)), format="q4_0"), random((2, 901, 2100), F16)[:, :900]
    got = on_any_thread_count(lambda: tk.gemm(a, packed))
    assert_close(got, *exact_sums(a, packed))


@each_format
@each_compute
def test_what_the_matrix_tells(format, compute):
    blocks = random_blocks((64, 4), format, finite=False)
    packed = tk.prepack_blocks(blocks, format.upper(), compute=compute)
    assert (packed.format, packed.compute, packed.dtype) == (format, compute, F32)
    assert (packed.shape, packed.nbytes) == ((4 * BLOCKS[format][0], 64), blocks.nbytes)
    assert 0 < sys.getsizeof(packed) - packed.nbytes < 1000
    assert_same_bits(packed.__reduce__()[1][2]["blocks"], blocks)


def test_a_matrix_of_floats_has_no_format():
    packed = tk.prepack(np.ones((2, 2)))
    assert (packed.format, packed.compute) == (None, None)


@each_format
@each_compute
def test_a_pickle_gives_the_same_bits(format, compute):
    packed, a = tk.prepack(random((300, 21)), format=format, compute=compute), random((3, 300))
    again = pickle.loads(pickle.dumps(packed))
    assert repr(again) == repr(packed)
    assert_same_bits(tk.gemm(a, again), tk.gemm(a, packed))


@pytest.mark.parametrize("k", [-1, 32, 65, 40.0, "40"])
def test_a_pickle_whose_k_does_not_fit_its_blocks_is_damaged(k):
    rebuild, (name, version, fields) = tk.prepack(random((40, 3)), format="q8_0").__reduce__()
    with refused(tk.ArgumentError, "damaged"):
        rebuild(name, version, fields | {"k": k})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "q8_0", "dtype": F16}, "format and dtype"),
        ({"compute": "int8"}, "needs a format"),
        ({"format": "q8_0", "compute": "int4"}, "compute must be one of int8, float32"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with refused(tk.ArgumentError, message):
        tk.prepack(np.ones((32, 2)), **options)


def test_blocks_must_be_a_matrix():
    with refused(tk.ShapeError, "blocks must be two-dimensional"):
        tk.prepack_blocks(np.zeros(34, np.uint8), "q8_0")


@pytest.mark.parametrize(
    ("source", "dtype", "fits", "too_large"),
    [
        (F32, F16, 65519, 65520),
        (F64, F32, 3.4028235e38, 1e39),
        (F32, BF16, 3.39e38, 3.4e38),
        (BF16, F16, 65280, 1e6),
    ],
)
def test_a_finite_weight_never_becomes_infinite(source, dtype, fits, too_large):
    b = np.array([[np.nan, fits, np.inf], [0, -fits, 0]]).astype(source)
    assert np.isfinite(tk.prepack(b, dtype=dtype).to_numpy()[:, 1].astype(F64)).all()
    b[1, 2] = -too_large
    with refused(tk.ArgumentError, rf"b must fit in {dtype}.* at \(1, 2\)"):
        tk.prepack(b, trans_b=True, dtype=dtype)


@pytest.mark.parametrize("options", [{}, {"dtype": F64}, {"format": "q4_0"}])
def test_an_enormous_matrix_is_a_memory_error_with_its_shape(options):
    with refused(MemoryError, r"shape \(2147483648, 1073741824\)"):
        tk.prepack(np.broadcast_to(F16.type(1), (2**31, 2**30)), **options)
