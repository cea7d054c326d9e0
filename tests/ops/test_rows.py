"""softmax and the norms."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, shapes, taken
from oracles import wide
from support import (
    F16,
    F32,
    F64,
    arithmetic_type,
    assert_close,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

# Around a vector, a short row and a piece of a long one; then enough rows for several threads,
# and for vectors to run across them.
SHAPES = [
    *[(11, n) for n in (*range(1, 19), 31, 32, 33, 63, 64, 65, 511, 512, 513)],
    *[(3, n) for n in (8191, 8193, 65_535, 65_536, 65_537)],
    (1, 200_003),
    (300, 384),
    (20_001, 3),
    *[(37, n) for n in (1, 2, 5, 16, 17, 24, 25, 47, 49, 64, 130, 2049, 4100)],
    (17, 65_600),
]


def assert_is_softmax(got, x, axis=-1):
    want = oracles.softmax(x, axis)
    # Rounding x - max is magnified by its size.
    scale = want * (1 + abs(np.log(np.maximum(want, 1e-300))) / 8)
    assert_close(got, want, scale, arithmetic_type(x.dtype, got.dtype), ulps=16)


def assert_is_layer_norm(got, x, weight=None, bias=0.0, eps=1e-5):
    arithmetic = arithmetic_type(x.dtype, got.dtype, F32 if weight is None else weight.dtype)
    unit, weight = oracles.normalized(x, eps), 1.0 if weight is None else wide(weight)
    scale = (abs(unit) + 1) * abs(weight) + abs(wide(bias))
    assert_close(got, unit * weight + wide(bias), scale, arithmetic, ulps=16)


def assert_is_rms_norm(got, x, weight=None, eps=1e-5):
    arithmetic = arithmetic_type(x.dtype, got.dtype, F32 if weight is None else weight.dtype)
    unit = wide(x) / np.sqrt(np.mean(wide(x) ** 2, -1, keepdims=True) + eps)
    assert_close(got, unit * (1.0 if weight is None else wide(weight)), None, arithmetic, ulps=16)


def by_columns(function, x, *arguments, **options):
    """The result when input and output both have contiguous columns."""
    return function(x.copy("F"), *arguments, **options, out=np.empty_like(x, order="F"))


@each_float
def test_softmax_at_each_row_length(isa, dtype):
    for shape in SHAPES:
        x = random(shape, dtype, scale=3)
        got = on_any_thread_count(lambda x=x: tk.softmax(x))
        assert_is_softmax(got, x)
        assert_same_bits(tk.softmax(x.T.copy(), axis=0).T, got)
        assert_same_bits(tk.softmax(x[-1]), got[-1])
        assert_same_bits(tk.softmax(x, out=x), got)


@each_float
def test_layer_norm_at_each_row_length(isa, dtype):
    for shape in SHAPES:
        x, weight, bias = random(shape, dtype), *random((2, shape[1]), dtype, 1)
        got = on_any_thread_count(lambda operands=(x, weight, bias): tk.layer_norm(*operands))
        assert_is_layer_norm(got, x, weight, bias)
        assert_same_bits(tk.layer_norm(x.copy("F"), weight, bias), got)
        assert_same_bits(by_columns(tk.layer_norm, x, weight, bias), got)
        assert_same_bits(tk.layer_norm(x[-1], weight, bias), got[-1])
        assert_same_bits(tk.layer_norm(x, weight, bias, out=x), got)


@each_float
def test_rms_norm_at_each_row_length(isa, dtype):
    for shape in SHAPES:
        x, weight = random(shape, dtype), random(shape[1], dtype, 1)
        got = on_any_thread_count(lambda operands=(x, weight): tk.rms_norm(*operands))
        assert_is_rms_norm(got, x, weight)
        assert_same_bits(tk.rms_norm(x.copy("F"), weight), got)
        assert_same_bits(by_columns(tk.rms_norm, x, weight), got)
        assert_same_bits(tk.rms_norm(x[-1], weight), got[-1])
        assert_same_bits(tk.rms_norm(x, weight, out=x), got)


@each_wide_float
def test_appending_minus_infinity_changes_no_bit_of_softmax(isa, dtype):
    for length in (*range(1, 140), 2047, 2049, 2100, 65_500, 65_537):
        x = random((9, length), dtype, length, scale=3)
        alone = tk.softmax(x)
        for extra in (1, 17, 70):
            padded = np.pad(x, [(0, 0), (0, extra)], constant_values=-np.inf)
            assert_same_bits(tk.softmax(padded), np.pad(alone, [(0, 0), (0, extra)]))


@given(st.data(), shapes(min_rank=1), st.booleans())
def test_rms_norm_on_drawn_arrays(isa, data, shape, has_weight):
    x, eps = random(shape, data.draw(float_types)), data.draw(st.sampled_from([1e-5, 1e-12, 0.5]))
    weight = random(shape[-1], data.draw(float_types), 1) if has_weight else None
    got = tk.rms_norm(x, weight, eps=eps, dtype=data.draw(float_types))
    if x.size:
        assert_is_rms_norm(got, x, weight, eps)
    moved = [data.draw(layouts)(array) for array in (x, weight) if array is not None]
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.rms_norm(*moved, eps=eps, out=out)), got)


@given(st.data(), shapes(min_rank=1))
def test_softmax_on_drawn_arrays(isa, data, shape):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = random(shape, data.draw(float_types), scale=5)
    got = tk.softmax(x, axis, dtype=data.draw(float_types))
    assert_is_softmax(got, x, axis)
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.softmax(data.draw(layouts)(x), axis, out=out)), got)


@given(st.data(), shapes(min_rank=1), st.sets(st.sampled_from(["weight", "bias"])))
def test_layer_norm_on_drawn_arrays(isa, data, shape, names):
    x, eps = random(shape, data.draw(float_types)), data.draw(st.sampled_from([1e-5, 1e-12, 0.5]))
    affine = {n: random(shape[-1], data.draw(float_types), len(n)) for n in sorted(names)}
    got = tk.layer_norm(x, **affine, eps=eps, dtype=data.draw(float_types))
    if x.size:
        assert_is_layer_norm(got, x, **affine, eps=eps)
    moved = {name: data.draw(layouts)(array) for name, array in {"x": x, **affine}.items()}
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.layer_norm(**moved, eps=eps, out=out)), got)


@each_float
@pytest.mark.parametrize("length", [3, 40, 600, 140_000])
def test_softmax_of_masked_and_poisoned_rows(isa, dtype, length):
    x = random((6, length), dtype)
    x[0, :-1] = x[1, 1:] = x[2] = -np.inf
    x[3, -1], x[4, 0] = np.nan, np.inf
    got = tk.softmax(x)
    assert_close(got[:3], [np.arange(length) == at for at in (length - 1, 0, -1)], ulps=0)
    assert np.isnan(wide(got[3:5])).all()
    assert_is_softmax(got[5], x[5])
    many = np.tile(x, (3, 1))
    np.testing.assert_array_equal(wide(by_columns(tk.softmax, many)[-6:]), wide(got))


@each_wide_float
def test_softmax_of_the_largest_numbers(isa, dtype):
    x = np.array([[1, -1, 1], [-1, -1, -np.inf]], dtype) * np.finfo(dtype).max
    assert tk.softmax(x).tolist() == [[0.5, 0, 0.5], [0.5, 0.5, 0]]


@each_wide_float
@pytest.mark.parametrize("length", [7, 384, 5000, 60_000, 140_000])
def test_layer_norm_when_the_mean_dwarfs_the_spread(isa, dtype, length):
    """The mean may be rounded to float64, but nothing may cancel in the type itself."""
    means = np.array([[1000], [-1000], [1e4], [0]], dtype)
    x = random((4, length), dtype) + means
    want = oracles.normalized(x)
    scale = abs(want) + 1 + (abs(means) / 8 if dtype == F64 else 0)
    assert_close(tk.layer_norm(x), want, scale, ulps=16)


@each_float
def test_layer_norm_of_constant_and_poisoned_rows(isa, dtype):
    x, bias = np.full((3, 37), 0.1, dtype), random(37, dtype)
    x[1, -1] = np.nan
    got = tk.layer_norm(x, bias=bias)
    assert_close(got, [wide(bias), np.full(37, np.nan), wide(bias)], scale=1.0)


@each_wide_float
@pytest.mark.parametrize("function", [tk.layer_norm, tk.rms_norm])
@pytest.mark.parametrize("length", [2, 4, 100, 65_537])
def test_a_norm_is_the_same_at_any_power_of_two(isa, dtype, function, length):
    """From the smallest subnormal to the largest value, with rows of every size side by side."""
    info = np.finfo(dtype)
    row = np.resize(np.array([-3, 3, 3, 2, 0, 1], dtype), length)
    powers = np.linspace(info.minexp - info.nmant, info.maxexp - 2, 20 if length > 100 else 500)
    x = np.ldexp(row, powers.astype(np.int32)[:, None])
    got = function(x, eps=0)
    want = np.broadcast_to(wide(function(row, eps=0)), x.shape)
    assert_close(got, want, abs(want) + 1, ulps=4)
    assert_same_bits(by_columns(function, x, eps=0), got)
    assert_same_bits(function(x[-1], eps=0), got[-1])


@each_wide_float
def test_layer_norm_at_the_ends_of_the_type(isa, dtype):
    largest, smallest = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    third = 3**-0.5
    assert_close(
        tk.layer_norm(np.array([-1, 1, 1, 1], dtype) * largest), [-3 * third, *[third] * 3]
    )
    for tiny in (smallest, 1e-40):
        assert_close(tk.layer_norm(np.array([0, tiny], dtype), eps=0), [-1, 1])
    for eps in (1e-5, 1e-300):
        for value in (largest, 1, smallest, 0):
            assert (tk.layer_norm(np.full(8, value, dtype), eps=eps) == 0).all()


@each_wide_float
@pytest.mark.parametrize("function", [tk.layer_norm, tk.rms_norm])
def test_pieces_of_one_row_may_differ_vastly(isa, dtype, function):
    info, pattern = np.finfo(dtype), np.resize(np.array([1, -1], dtype), 65_536)
    x = np.concatenate(
        [pattern * info.smallest_subnormal, pattern * info.max, pattern, pattern * 0]
    )
    assert_close(function(x, eps=0), np.outer([0, 2, 0, 0], pattern).ravel(), scale=1.0)


@each_wide_float
def test_eps_outweighs_a_tiny_row(isa, dtype):
    tiny = 1e-25 if dtype == F32 else 1e-200
    x = np.array([tiny, -tiny], dtype)
    for function in (tk.layer_norm, tk.rms_norm):
        assert_close(function(x, eps=0.25), 2 * wide(x))


def test_rms_norm_of_halves_whose_squares_overflow(isa):
    assert_same_bits(
        tk.rms_norm(np.array([600, -800, 0, 0], F16)), np.array([1.2, -1.6, 0, 0], F16)
    )


@each_float
def test_rms_norm_of_zero_and_poisoned_rows(isa, dtype):
    x = np.zeros((3, 37), dtype)
    x[1, -1] = np.nan
    assert_close(tk.rms_norm(x), np.outer([0, np.nan, 0], np.ones(37)))


@each_wide_float
@pytest.mark.parametrize("length", [3, 100, 2048, 70_000])
def test_the_bounds_hold_where_rounding_errors_share_a_sign(isa, dtype, length):
    """docs/accuracy.md states these bounds. Equal terms round the same way at every step."""
    x = np.repeat(np.random.default_rng(0).uniform(1, 2, (40, 1)), length, 1).astype(dtype)
    x[:, 0] = 2.5
    exact, eps = x.astype(np.longdouble), np.finfo(dtype).eps
    if np.finfo(np.longdouble).eps == eps:
        pytest.skip("needs a type wider than float64")
    gaps = exact - exact.max(1, keepdims=True)
    want = np.exp(gaps) / np.exp(gaps).sum(1, keepdims=True)
    summing = 12 + min(length, 2048) / (32 if dtype == F32 else 16)
    assert (abs(tk.softmax(x) - want) <= (summing + abs(gaps)) * eps * want).all()
    want = exact / np.sqrt((exact**2).mean(1, keepdims=True))
    assert (abs(tk.rms_norm(x, eps=0) - want) <= summing * eps * want).all()
    mean, deviation = exact.mean(1, keepdims=True), exact.std(1, keepdims=True)
    want = (exact - mean) / deviation
    bound = summing * eps * (abs(want) + 1) + 2.0**-52 * abs(mean) / deviation
    assert (abs(tk.layer_norm(x, eps=0) - want) <= bound).all()


def test_half_sums_stay_in_float32(isa):
    assert (tk.softmax(np.zeros(4096, F16)) == 2.0**-12).all()
    assert (abs(tk.layer_norm(np.tile([6e4, -6e4], 2048).astype(F16))) == 1).all()


def test_weight_is_promoted_and_bias_is_not():
    x = random((2, 3))
    assert tk.layer_norm(x, np.ones(3, F64)).dtype == F64
    assert tk.rms_norm(x, np.ones(3, F64)).dtype == F64
    assert tk.layer_norm(x, [1, 1, 1], np.ones(3, F64)).dtype == F32


@pytest.mark.parametrize(
    ("function", "change", "error", "message"),
    [
        (tk.softmax, {"axis": 2}, tk.ShapeError, "^axis .*got 2"),
        (tk.softmax, {"axis": -3}, tk.ShapeError, "^axis .*got -3"),
        (tk.softmax, {"axis": 1.0}, tk.ArgumentError, "^axis .*integer"),
        (tk.softmax, {"axis": None}, tk.ArgumentError, "^axis .*None"),
        (tk.softmax, {"x": 1.0}, tk.ShapeError, "axis"),
        (tk.layer_norm, {"x": 1.0}, tk.ShapeError, r"^x .*\(\)"),
        (tk.layer_norm, {"weight": random(2)}, tk.ShapeError, r"^weight .*\(3,\).*\(2,\)"),
        (tk.layer_norm, {"bias": random((2, 3))}, tk.ShapeError, "^bias"),
        (tk.layer_norm, {"eps": -1e-5}, tk.ArgumentError, "^eps"),
        (tk.layer_norm, {"eps": np.nan}, tk.ArgumentError, "^eps"),
        (tk.layer_norm, {"eps": "1e-5"}, tk.ArgumentError, "^eps"),
        (tk.rms_norm, {"x": np.array(1, F32)}, tk.ShapeError, r"^x .*\(\)"),
        (tk.rms_norm, {"weight": random(2)}, tk.ShapeError, r"^weight .*\(3,\).*\(2,\)"),
        (tk.rms_norm, {"weight": random((1, 3))}, tk.ShapeError, "^weight"),
        (tk.rms_norm, {"eps": -1e-5}, tk.ArgumentError, "^eps"),
        (tk.rms_norm, {"eps": np.inf}, tk.ArgumentError, "^eps"),
    ],
)
def test_errors(function, change, error, message):
    out = random((2, 3), seed=1)
    with refused(error, message, out):
        function(**{"x": random((2, 3)), "out": out, **change})
