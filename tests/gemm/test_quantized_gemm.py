"""gemm with quantised weights."""

import itertools
import pickle
import sys
from functools import cache, partial

import numpy as np
import oracles
import pytest
from blocks import (
    BLOCKS,
    HALVES_AT,
    each_format,
    has_mins,
    random_blocks,
    reference_weights,
    rounded_to_8_bits,
)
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
        found += [(name, False)] + [(name, True)] * bool(_tensorkit.features())
    _tensorkit.select_isa(info["isa"])
    return found


@pytest.fixture(params=kernels_of_this_cpu(), ids=lambda p: p[0] + "-plain" * p[1])
def any_kernels(request):
    before, (name, is_plain) = tk.runtime_info()["isa"], request.param
    _tensorkit.select_isa(name)
    while is_plain and _tensorkit.drop_feature():
        pass
    yield
    _tensorkit.select_isa(before)


@cache
def quantised(k, n, format):
    """A pickle, so that each instruction set packs it anew, but none quantises it again."""
    return pickle.dumps(tk.prepack(random((k, n)), format=format))


def exact_sums(a, packed):
    """The product, and the size of its terms. Some are a scale's part less a min's."""
    a = rounded_to_8_bits(a) if packed.compute == "int8" else a.astype(F64)
    b = packed.to_numpy().astype(F64)
    sizes = np.abs(b) + has_mins(packed.format) * np.abs(b).max(0, initial=0)
    return a @ b, np.abs(a) @ sizes


@each_format
@each_compute
def test_blocks_as_a_file_holds_them(any_kernels, format, compute):
    for m, n, blocks in (1, 1, 1), (3, 33, 2), (13, 95, 3), (400, 70, 1):
        stored = random_blocks((n, blocks), format)
        packed = tk.prepack_blocks(stored, format, compute=compute)
        assert_same_bits(packed.to_numpy(), reference_weights(stored, format).T.copy())
        a = random((m, packed.shape[0]))
        assert_close(on_any_thread_count(partial(tk.gemm, a, packed)), *exact_sums(a, packed))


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
def test_any_k_is_quantised_as_if_padded_with_zeros(isa, format):
    weights = BLOCKS[format][0]
    for k, n in (0, 3), (1, 3), (31, 3), (33, 37), (255, 3), (257, 3), (600, 3):
        padded = np.zeros((n, -(-k // weights) * weights), F32)
        padded[:, :k] = random((n, k))
        packed = tk.prepack(padded[:, :k], trans_b=True, format=format)
        want = tk.dequantize(tk.quantize(padded, format), format)[:, :k]
        assert_same_bits(packed.to_numpy(), want.T.copy())
        for rows in 1, 7:
            assert (tk.gemm(np.zeros((rows, k), F32), packed, np.ones(n)) == 1).all()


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
def test_a_panel_decoded_for_many_rows_gives_each_its_own_bits(any_kernels, format):
    for k in 31, 512, 513, 1100:
        packed, a = pickle.loads(quantised(k, 70, format)), random((29, k))
        assert_same_bits(tk.gemm(a, packed), np.stack([tk.gemm(row, packed) for row in a]))


@each_format
def test_the_bits_do_not_depend_on_the_feature(isa, format):
    blocks = random_blocks((70, 5), format)
    a = random((23, 5 * BLOCKS[format][0]))
    with_it = tk.gemm(a, tk.prepack_blocks(blocks, format))
    if not _tensorkit.features():
        pytest.skip("there is no feature to go without")
    while _tensorkit.drop_feature():
        assert_same_bits(tk.gemm(a, tk.prepack_blocks(blocks, format)), with_it)
    assert tk.runtime_info()["features"] == []


@each_format
def test_the_largest_codes_do_not_saturate(any_kernels, format):
    blocks = np.repeat(np.uint8([[0x00], [0x77], [0x7F], [0x80], [0xFF]]), BLOCKS[format][1], 1)
    for at, half in zip(HALVES_AT[format], [1, 0], strict=False):
        blocks[:, at : at + 2] = np.array([half], "<f2").view(np.uint8)
    if format == "mxfp4":
        blocks[:, 0] = 128
    weights, packed = reference_weights(blocks, format), tk.prepack_blocks(blocks, format)
    for rows, value in itertools.product([1, 7], [127, -127]):
        got = tk.gemm(np.full((rows, weights.shape[1]), value, F32), packed)
        np.testing.assert_allclose(got, np.tile(value * weights.sum(1, F64), (rows, 1)), rtol=2e-7)


@each_format
def test_nothing_passes_through_float16(any_kernels, format):
    packed = pickle.loads(quantised(256, 5, format))
    for size in 3000, 1e30, 1e-30:
        a = np.full((2, 256), size, F32)
        want, terms = exact_sums(a, packed)
        assert np.abs(tk.gemm(a, packed) - want).max() <= 1e-6 * terms.max()


@each_format
def test_a_result_in_range_does_not_overflow_on_the_way(any_kernels, format):
    weights = np.zeros((600, 35), F32)
    weights[:32], weights[544:576] = 1e-3, np.resize([3, -3], (32, 1))
    packed, a = tk.prepack(weights, format=format), random((9, 600))
    ordinary = tk.gemm(a, packed)
    a[[1, 7, 8]] = 0
    a[1, :32], a[7, :32], a[8, 544:576] = 2e37, -3e38, 2e37
    got, (want, terms) = tk.gemm(a, packed), exact_sums(a, packed)
    assert (np.abs(got - want) <= 1e-6 * terms).all()
    np.testing.assert_allclose(got[1], 6.4e35, rtol=0.03)
    assert_same_bits(got[2:7], ordinary[2:7])
    assert_same_bits(got, np.stack([tk.gemm(row, packed) for row in a]))


def test_mxfp4_multiplies_at_the_ends_of_its_range(any_kernels):
    for exponent, size in (252, 1e-30), (0, 1e30), (1, 1e30):
        blocks = random_blocks((35, 2), "mxfp4")
        blocks[:, ::17] = exponent
        packed, a = tk.prepack_blocks(blocks, "mxfp4"), random((3, 64), scale=size)
        want, terms = exact_sums(a, packed)
        assert (np.abs(tk.gemm(a, packed) - want) <= 1e-6 * terms).all()


@each_format
@each_compute
def test_a_value_that_is_not_finite_spoils_its_row_alone(any_kernels, format, compute):
    packed = tk.prepack(random((300, 9)), format=format, compute=compute)
    want = tk.gemm(random((8, 300)), packed)
    for value, at in itertools.product([np.nan, np.inf, -np.inf], [0, 21, 299]):
        a = random((8, 300))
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
