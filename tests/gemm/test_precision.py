"""`compute` in gemm and prepack. A CPU may be more exact than was asked, and never less."""

import pickle

import numpy as np
import pytest
from blocks import BLOCKS, each_format, random_blocks
from layouts import LAYOUTS, clean
from support import (
    BF16,
    F16,
    F32,
    F64,
    assert_same_bits,
    on_any_thread_count,
    random,
    random_bytes,
    refused,
)

import tensorkit as tk
from tensorkit._native import _tensorkit

pytest.importorskip("ml_dtypes", reason="bfloat16 needs ml_dtypes")

BOUNDS = {"float32": 0, "bfloat16x6": 0, "bfloat16x3": 2.0**-14, "bfloat16": 2.0**-6}
ROUNDING = list(BOUNDS)[1:]
each_compute = pytest.mark.parametrize("compute", BOUNDS)
each_rounding = pytest.mark.parametrize("compute", ROUNDING)
# The instruction sets on which each has a kernel of its own.
UNITS = {"bfloat16x6": ["amx"], "bfloat16x3": ["amx"], "bfloat16": ["amx", "avx512_bf16"]}


def assert_within_bound(got, a, b, compute):
    with np.errstate(all="ignore"):
        a, b = a.astype(F64), b.astype(F64)
        want, size = np.einsum("...ik,...kj", a, b), np.einsum("...ik,...kj", abs(a), abs(b))
        bound = (BOUNDS[compute] + 2.0**-20) * size + 2.0**-140
        is_near = np.isfinite(want) & (abs(got - want) <= bound)
        good = is_near | (got == want.astype(F32)) | (np.isnan(got) & np.isnan(want))
    assert good.all(), (np.argwhere(~good)[0], got[~good][0], want[~good][0])


def method_of(a, b, compute=5):
    is_packed = isinstance(b, tk.PrepackedMatrix)
    operands = (a, b._like, b._packed) if is_packed else (a, b, None)
    return _tensorkit.gemm_method(*operands, tk.gemm(a, b), compute)


@each_compute
@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 97, 65), (17, 33, 32), (45, 130, 1100), (3, 2, 7)])
def test_a_prepacked_product_keeps_its_bound(isa, compute, dtype, m, n, k):
    a, b = random((m, k), dtype), random((k, n), dtype, 1)
    packed = tk.prepack(b, compute=compute)
    assert (packed.compute, packed.dtype, tk.gemm(a, packed).dtype) == (compute, dtype, dtype)
    assert_within_bound(tk.gemm(a, packed, dtype=F32), a, b, compute)
    dy = random((m, n), dtype, 2)
    assert_within_bound(tk.gemm(dy, packed, trans_b=True, dtype=F32), dy, b.T, compute)


@each_rounding
def test_the_units_are_used_where_the_cpu_has_them(isa, compute):
    a, b = random((520, 130)), random((130, 260), seed=1)
    has_units = isa in UNITS[compute]
    assert (method_of(a, tk.prepack(b, compute=compute)) == "prepared") == has_units
    assert (method_of(a, b, ROUNDING.index(compute) + 2) == "packed first") == has_units
    got = tk.gemm(a, b, compute=compute)
    assert np.array_equal(got, tk.gemm(a, b, compute="float32")) != has_units
    assert_within_bound(got, a, b, compute)


def test_the_defaults(isa):
    a, b = random((520, 130)), random((130, 260), seed=1)
    assert_same_bits(tk.gemm(a, b), tk.gemm(a, b, compute="bfloat16x6"))
    assert_same_bits(tk.gemm(a, tk.prepack(b)), tk.gemm(a, b, compute="float32"))
    a, b = a.astype(BF16), b.astype(BF16)
    for right, method in (b, "packed first"), (tk.prepack(b), "prepared"):
        assert (method_of(a, right) == method) == (isa in UNITS["bfloat16"])
        assert_within_bound(tk.gemm(a, right, dtype=F32), a, b, "float32")


@pytest.mark.parametrize("rows", [1, 2, 5, 48, 70])
@pytest.mark.parametrize("dtype", [F32, F16, F64], ids=str)
def test_bfloat16_weights_serve_other_types_on_the_fma_units(isa, rows, dtype):
    a, b, bias = random((rows, 901), dtype), random((901, 290), BF16, 1), random(290)
    want = tk.gemm(a, tk.prepack(b, compute="float32"), bias, "relu", alpha=0.3)
    got = on_any_thread_count(lambda: tk.gemm(a, tk.prepack(b), bias, "relu", alpha=0.3))
    assert_same_bits(got, want)


@pytest.mark.parametrize("compute", ROUNDING[1:])
def test_layouts_and_threads_change_no_bit(isa, compute):
    a, b, bias = random((2, 131, 140)), random((2, 140, 250), seed=1), random(250)
    before = random((2, 131, 250), F16, 2)

    def product(left, right):
        options = {"alpha": 0.5, "beta": -2.0, "compute": compute}
        return tk.gemm(left, right, bias, "gelu", out=before.copy(), **options)

    for right in b, b[0]:
        want = on_any_thread_count(lambda right=right: product(a, right))
        sums = 0.5 * a.astype(F64) @ right - 2 * before.astype(F64) + bias
        assert abs(want - tk.activation(sums, "gelu")).max() < 0.2
        for layout in LAYOUTS.values():
            left, other = layout(a), layout(right)
            assert_same_bits(product(left, other), product(clean(left), clean(other)))


def test_a_large_b_is_packed_a_part_at_a_time(isa):
    a, b, bias = random((48, 4100), BF16), random((4100, 1700), BF16, 1), random(1700)
    want = tk.gemm(a, b, bias, dtype=F32, compute="float32")
    assert abs(tk.gemm(a, b, bias, dtype=F32) - want).max() < 1e-3


ENDS = [
    (np.inf, 1),
    (-np.inf, 1e-40),
    (np.inf, 0),
    (np.nan, 1),
    (3.4e38, 1),
    (-3.4028234e38, 0.3),
    (1e-36, 1e30),
    (1.2345678e-33, 1e30),
    (1e-20, 1e-20),
]


@each_compute
@pytest.mark.parametrize(("x", "y"), [*ENDS, *(pair[::-1] for pair in ENDS), (1e-41, 1e30)])
def test_the_ends_of_the_range(isa, compute, x, y):
    a, b = random((20, 70)), random((70, 40), seed=1)
    a[:, 33], b[33], a[17] = 0, 0, 0
    a[17, 33], b[33, 35] = x, y
    assert_within_bound(tk.gemm(a, tk.prepack(b, compute=compute)), a, b, compute)


@each_rounding
@pytest.mark.parametrize("scale", [1e-36, 1e-22, 1e30])
def test_whole_operands_near_the_ends(isa, compute, scale):
    a, b = random((520, 130), scale=scale), random((130, 260), seed=1, scale=1e-3 / scale**0.5)
    assert_within_bound(tk.gemm(a, b, compute=compute), a, b, compute)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (BF16, {"dtype": BF16}),
        *((F32, {"compute": compute}) for compute in ROUNDING),
        (F32, {"compute": "bfloat16", "format": "q4_0"}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("m", "k"), [(45, 200), (300, 2300)])
def test_a_row_depends_on_no_other(isa, dtype, options, m, k):
    a, packed = random((m, k)), tk.prepack(random((k, 70), seed=1), **options)
    a[3, 5], a[4, 7], a[8], a[9, 0], a[10] = np.nan, 1e-36, a[8] * 1e-37, np.inf, 0
    a = a.astype(dtype)
    together = on_any_thread_count(lambda: tk.gemm(a, packed, dtype=F32))
    for rows in *([row] for row in (0, 4, 8, 9, 10, m - 1)), [4, 5], list(range(6, 27)):
        np.testing.assert_array_equal(tk.gemm(a[rows], packed, dtype=F32), together[rows])


@pytest.mark.parametrize("compute", ROUNDING[:2])
@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_splitting_loses_no_weight(isa, compute, dtype):
    b = random_bytes((70, 90), dtype)
    with np.errstate(invalid="ignore"):
        b[np.isnan(b)] = np.inf
    b[0, :2], b[40:] = [0.0, -0.0], random((30, 90), dtype)
    packed = tk.prepack(b, compute=compute)
    assert_same_bits(packed.to_numpy(), b)
    assert_same_bits(packed.take([89, 3]), np.ascontiguousarray(b.T[[89, 3]]))


def test_bfloat16_keeps_two_bytes_and_the_same_weights_everywhere(isa):
    b = random((256, 192))
    b[0, :4] = 1e-39, np.inf, 3.4e38, -3.4e38
    packed = tk.prepack(b, compute="bfloat16")
    with np.errstate(over="ignore"):
        want = b.astype(BF16).astype(F32)
    want[0, 2:4] = np.array([1, -1]) * (2.0**128 - 2.0**120)
    assert_same_bits(packed.to_numpy(), want)
    assert 2 * b.size <= packed.nbytes <= 2.01 * b.size
    halves = tk.prepack(np.full((32, 32), -65504, F16), compute="bfloat16").to_numpy()
    assert_same_bits(halves, np.full((32, 32), -65280, F16))


@each_format
def test_blocks_in_bfloat16(isa, format):
    a = random((19, 2304))
    packed = tk.prepack(random((2290, 40), seed=1), format=format, compute="bfloat16")
    assert_within_bound(tk.gemm(a[:, :2290], packed), a[:, :2290], packed.to_numpy(), "bfloat16")
    assert (method_of(a[:, :2290], packed) == "prepared") == (isa in UNITS["bfloat16"])


@each_format
@pytest.mark.parametrize("isa", ["amx"], indirect=True)
@pytest.mark.skipif("amx" not in tk.runtime_info()["available_isas"], reason="needs AMX")
def test_int8_has_the_same_bits_on_amx(isa, format):
    a, blocks = random((45, 1280)), random_blocks((70, 1280 // BLOCKS[format][0]), format)
    on_tiles = tk.prepack_blocks(blocks, format)
    _tensorkit.select_isa("avx512")
    want = tk.gemm(a, tk.prepack_blocks(blocks, format))
    for rows in 1, 7, 13, 16, 38, 45:
        np.testing.assert_array_equal(tk.gemm(a[:rows], on_tiles), want[:rows])


@each_rounding
def test_a_stack_gives_the_bits_of_its_matrices(isa, compute):
    a, b, ids = random((40, 70)), random((3, 70, 400), seed=1), np.arange(40) % 3
    a[5] *= 1e-37
    got = on_any_thread_count(lambda: tk.gemm(a, tk.prepack(b, compute=compute), experts=ids))
    for expert, matrix in enumerate(b):
        alone = tk.gemm(a[ids == expert], tk.prepack(matrix, compute=compute))
        assert_same_bits(got[ids == expert], alone)


@pytest.mark.parametrize(
    "options", [*({"compute": c} for c in BOUNDS), {"format": "q8_0", "compute": "bfloat16"}]
)
def test_a_pickle_keeps_it(isa, options):
    a, packed = random((5, 70)), tk.prepack(random((70, 40), seed=1), **options)
    copy = pickle.loads(pickle.dumps(packed))
    assert packed.__reduce__()[1][1] == 3
    assert repr(copy) == repr(packed)
    assert f"compute={options['compute']!r}" in repr(copy)
    assert_same_bits(tk.gemm(a, copy), tk.gemm(a, packed))


@each_rounding
def test_float64_is_refused(compute):
    x, out = random((4, 4)), np.zeros((4, 4))
    packed, stack = tk.prepack(x, compute=compute), tk.prepack(x[None], compute=compute)
    for name, call in [
        ("a", lambda: tk.gemm(x.astype(F64), x, compute=compute)),
        ("b", lambda: tk.gemm(x, x.astype(F64), compute=compute)),
        ("b", lambda: tk.prepack(x.astype(F64), compute=compute)),
        ("the result", lambda: tk.gemm(x, x, compute=compute, out=out)),
        ("the result", lambda: tk.gemm(x, packed, dtype=F64)),
        ("a", lambda: tk.gemm(x.astype(F64), packed, trans_b=True)),
        ("the result", lambda: tk.gemm(x, stack, experts=0, out=out)),
    ]:
        with refused(tk.ArgumentError, f"^compute='{compute}' .* type of {name}:", out):
            call()
    assert tk.gemm(out, out, compute="float32").dtype == F64


def test_a_compute_that_does_not_suit_is_refused():
    x = random((32, 32))
    for message, call in [
        ("needs a format", lambda: tk.gemm(x, x, compute="int8")),
        ("needs a format", lambda: tk.prepack(x, compute="int8")),
        ("one of float32, bfloat16x6", lambda: tk.gemm(x, x, compute="half")),
        ("one of float32, bfloat16x6", lambda: tk.gemm(x, x, compute=BF16)),
        (
            "one of int8, float32, bfloat16,",
            lambda: tk.prepack(x, format="q8_0", compute=ROUNDING[0]),
        ),
        ("to prepack and not to gemm", lambda: tk.gemm(x, tk.prepack(x), compute="float32")),
    ]:
        with refused(tk.ArgumentError, message):
            call()
