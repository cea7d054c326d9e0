"""activation, activation_backward and elementwise."""

import itertools

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS, broadcastable_to, float_types, layouts, shapes, taken
from oracles import KINDS, KINDS_THAT_NEED_X, OPERATIONS, wide
from support import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    arithmetic_type,
    assert_close,
    assert_same_bits,
    each_float,
    each_wide_float,
    finfo,
    on_any_thread_count,
    promoted,
    random,
    refused,
)

import tensorkit as tk

INF = np.inf
ALL_KINDS = [*KINDS, ("leaky_relu", 0.2), ("leaky_relu", 3.0), ("elu", 0.0), ("elu", 2.5)]
NEGATIVE_KINDS = [("leaky_relu", -0.5), ("elu", -1.5)]
each_kind = pytest.mark.parametrize("kind", ALL_KINDS + NEGATIVE_KINDS, ids=str)
scales = st.sampled_from([(1.0, 0.0), (1.0, 1.0), (-0.3, 0.0), (0.7, 1.5)])

# The values at -inf and +inf, then the slopes there.
LIMITS = {
    None: (-INF, INF, 1, 1),
    "identity": (-INF, INF, 1, 1),
    "relu": (0, INF, 0, 1),
    "relu6": (0, 6, 0, 0),
    "leaky_relu": (-INF, INF, 0.01, 1),
    ("leaky_relu", 0.0): (0, INF, 0, 1),
    "elu": (-1, INF, 0, 1),
    ("elu", 2.5): (-2.5, INF, 0, 1),
    "sigmoid": (0, 1, 0, 0),
    "tanh": (-1, 1, 0, 0),
    "softsign": (-1, 1, 0, 0),
    "softplus": (0, INF, 0, 1),
    "silu": (0, INF, 0, 1),
    "gelu": (0, INF, 0, 1),
    "gelu_tanh": (0, INF, 0, 1),
}


def sweep(dtype):
    """Dense where the functions bend, and then out to both ends of the type's range."""
    info = finfo(dtype)
    magnitudes = np.geomspace(max(float(info.tiny), 1e-60), min(float(info.max) / 4, 1e60), 500)
    return np.concatenate(
        [np.linspace(-110, 110, 1761), random(999), magnitudes, -magnitudes]
    ).astype(dtype)


def size_of_errors(want, kind):
    """The GELUs' bound is partly absolute."""
    return abs(want) + (1 / 32 if kind in ("gelu", "gelu_tanh") else 0)


@each_float
@each_kind
def test_values_and_slopes(isa, dtype, kind):
    x = sweep(dtype)
    want = oracles.activation(x, kind)
    assert_close(tk.activation(x, kind), want, size_of_errors(want, kind))
    slopes = tk.activation_backward(np.ones_like(x), kind, x=x)
    assert_close(slopes, oracles.slope(x, kind), scale=1.0, ulps=6)


@each_wide_float
@pytest.mark.parametrize("kind", [k for k in ALL_KINDS if k not in KINDS_THAT_NEED_X], ids=str)
def test_slopes_from_y(isa, dtype, kind):
    x = np.append(sweep(dtype), np.array([-INF, INF], dtype))
    slopes = tk.activation_backward(np.ones_like(x), kind, y=tk.activation(x, kind))
    assert_close(slopes, oracles.slope(x, kind), scale=1.0)


@each_kind
def test_slopes_match_finite_differences(isa, kind):
    x, dy, step = random(300, F64, scale=4), random(300, F64, 1), 1e-6
    slopes = (tk.activation(x + step, kind) - tk.activation(x - step, kind)) / (2 * step)
    np.testing.assert_allclose(tk.activation_backward(dy, kind, x=x), slopes * dy, atol=1e-7)


@each_float
@pytest.mark.parametrize("kind", LIMITS, ids=str)
def test_limits_and_nan(isa, dtype, kind):
    x = np.tile([-INF, INF, np.nan], 23).astype(dtype)
    values, slopes = (np.tile([*pair, np.nan], 23) for pair in np.reshape(LIMITS[kind], (2, 2)))
    assert_close(tk.activation(x, kind), values, ulps=0)
    got = tk.activation_backward(np.ones_like(x), kind, x=x)
    checked = ~np.isnan(slopes) if kind in (None, "identity") else slice(None)
    assert_close(got[checked], slopes[checked], ulps=1)


@each_wide_float
@pytest.mark.parametrize("kind", KINDS)
def test_the_largest_numbers_do_not_overflow_on_the_way(isa, dtype, kind):
    x = np.array([-1, 1], dtype) * np.finfo(dtype).max
    ends, slopes = np.reshape(LIMITS[kind], (2, 2))
    assert_close(tk.activation(x, kind), np.where(np.isinf(ends), slopes * x, ends))
    assert_close(tk.activation_backward(np.ones_like(x), kind, x=x), slopes)


@each_float
@pytest.mark.parametrize(
    ("kind", "x", "slope"),
    [
        ("relu", 0.0, 0),
        ("relu", -0.0, 0),
        ("relu6", 0, 0),
        ("relu6", 6, 0),
        (("leaky_relu", 0.25), 0, 0.25),
        (("elu", 0.5), 0, 0.5),
    ],
)
def test_a_kink_has_the_slope_of_its_flat_or_left_side(isa, dtype, kind, x, slope):
    at, ones = np.full(19, x, dtype), np.ones(19, dtype)
    assert (tk.activation_backward(ones, kind, x=at) == slope).all()
    assert (tk.activation_backward(ones, kind, y=tk.activation(at, kind)) == slope).all()


@each_float
@pytest.mark.parametrize("kind", ["relu6", "elu", "sigmoid", "tanh", "softsign", "softplus"])
def test_bounded_functions_stay_in_their_range(isa, dtype, kind):
    values = wide(tk.activation(sweep(dtype), kind))
    assert LIMITS[kind][0] <= values.min() <= values.max() <= LIMITS[kind][1]


@each_float
@pytest.mark.parametrize("kind", KINDS)
def test_a_value_does_not_depend_on_its_position(isa, dtype, kind):
    x, dy = random(8300, dtype, scale=3), random(8300, dtype, 1)
    values, grads = tk.activation(x, kind), tk.activation_backward(dy, kind, x=x)
    for count in [*range(1, 70), 2047, 2049, 8191, 8193]:
        part = slice(3, 3 + count)
        assert_same_bits(tk.activation(x[part], kind), values[part])
        assert_same_bits(tk.activation_backward(dy[part], kind, x=x[part]), grads[part])


@given(st.data(), shapes(most=5000), st.sampled_from(ALL_KINDS), scales)
def test_activation_on_drawn_arrays(isa, data, shape, kind, factors):
    alpha, beta = factors
    x, before = (random(shape, data.draw(float_types), seed, 3) for seed in range(2))
    got = tk.activation(x, kind, alpha=alpha, beta=beta, out=before.copy())
    values, kept = alpha * oracles.activation(x, kind), beta * wide(before)
    scale = size_of_errors(values, kind) + abs(kept)
    assert_close(got, values + kept, scale, arithmetic_type(x.dtype, got.dtype))
    x, out = data.draw(layouts)(x), data.draw(layouts)(before)
    assert_same_bits(taken(tk.activation(x, kind, alpha=alpha, beta=beta, out=out)), got)


@given(st.data(), shapes(most=5000), st.sampled_from(ALL_KINDS), scales)
def test_activation_backward_on_drawn_arrays(isa, data, shape, kind, factors):
    alpha, beta = factors
    dy, x, before = (random(shape, data.draw(float_types), seed, 3) for seed in range(3))

    def gradient(grad, at, out):
        return tk.activation_backward(grad, kind, x=at, alpha=alpha, beta=beta, out=out)

    got, kept = gradient(dy, x, before.copy()), beta * wide(before)
    want = alpha * oracles.slope(x, kind) * wide(dy) + kept
    arithmetic = arithmetic_type(dy.dtype, x.dtype, got.dtype)
    assert_close(got, want, abs(wide(dy)) + abs(kept), arithmetic)
    assert_same_bits(taken(gradient(*(data.draw(layouts)(a) for a in (dy, x, before)))), got)


def assert_is_combination(got, x0, x1, op, alpha0=1.0, alpha1=1.0, kept=0.0):
    first, second = alpha0 * wide(x0), alpha1 * wide(x1)
    with np.errstate(all="ignore"):
        want = OPERATIONS[op](first, second)
    scale = abs(first) + abs(second) if op in ("add", "sub") else abs(want)
    arithmetic = arithmetic_type(x0.dtype, x1.dtype, got.dtype)
    assert_close(got, want + kept, scale + abs(kept), arithmetic, ulps=4)


@given(st.data(), shapes(), st.sampled_from(list(OPERATIONS)), scales, st.sampled_from([1.0, 2.1]))
def test_elementwise_on_drawn_arrays(isa, data, shape, op, factors, alpha1):
    alpha0, beta = factors
    x0, x1 = (random(data.draw(broadcastable_to(shape)), data.draw(float_types), s) for s in (0, 1))
    before = random(np.broadcast_shapes(x0.shape, x1.shape), data.draw(float_types), 2)

    def combined(first, second, out):
        return tk.elementwise(first, second, op, alpha0=alpha0, alpha1=alpha1, beta=beta, out=out)

    got = combined(x0, x1, before.copy())
    assert_is_combination(got, x0, x1, op, alpha0, alpha1, beta * wide(before))
    assert_same_bits(taken(combined(*(data.draw(layouts)(a) for a in (x0, x1, before)))), got)


@each_float
@pytest.mark.parametrize("op", OPERATIONS)
def test_unscaled_operations_are_exactly_ieee(isa, dtype, op):
    special = [1.5, -2.0, 0.1, 0.0, INF, -INF, np.nan, float(finfo(dtype).tiny) / 4]
    x0 = np.append(special, random(40)).astype(dtype)
    x1 = x0[:, None]
    with np.errstate(all="ignore"):
        arithmetic = arithmetic_type(dtype)
        want = OPERATIONS[op](x0.astype(arithmetic), x1.astype(arithmetic)).astype(dtype)
    np.testing.assert_array_equal(wide(tk.elementwise(x0, x1, op)), wide(want))


@pytest.mark.parametrize(
    ("shape0", "shape1"),
    [
        ((200_003,), (200_003,)),
        ((200_003,), ()),
        ((300, 700), (700,)),
        ((300, 700), (300, 1)),
        ((300, 1), (1, 700)),
        *[((9000, n), (n,)) for n in (2, 3, 31, 32, 33)],
        ((30_000, 3), (30_000, 1)),
        ((40, 1, 50, 3), (30, 1, 3)),
    ],
)
def test_large_broadcasts(isa, shape0, shape1):
    x0, x1 = random(shape0), random(shape1, seed=1)
    for first, second in [(x0, x1), (x1, x0)]:
        got = on_any_thread_count(lambda: tk.elementwise(first, second, "sub", alpha1=0.3))  # noqa: B023
        assert_is_combination(got, first, second, "sub", alpha1=0.3)


@each_float
@pytest.mark.parametrize("layout", ["contiguous", "padded", "fortran", "sliced", "reversed"])
def test_large_activations(isa, dtype, layout):
    x = random((3, 130, 301), dtype)
    moved = LAYOUTS[layout](x)
    assert_close(on_any_thread_count(lambda: tk.activation(moved, "tanh")), np.tanh(wide(x)))
    got = on_any_thread_count(lambda: tk.activation_backward(x, "sigmoid", x=moved))
    assert_close(got, oracles.slope(x, "sigmoid") * wide(x), wide(x))


def test_promotion():
    for first, second in itertools.product(FLOATS, repeat=2):
        a, b = np.ones(2, first), np.ones(2, second)
        assert tk.elementwise(a, b, "add").dtype == promoted(first, second)
        assert tk.elementwise(a, b[0], "add").dtype == promoted(first, second)
        assert tk.activation_backward(a, "relu", y=b).dtype == promoted(first, second)


@each_float
def test_python_values_take_the_type_of_the_arrays(dtype):
    for value in (2, 2.0, [2, 2], (2.0, 2.0)):
        assert_same_bits(tk.elementwise(np.ones(2, dtype), value, "add"), np.full(2, 3, dtype))
    assert_same_bits(tk.elementwise(0.1, [1], "mul"), np.array([0.1]))
    assert_same_bits(tk.activation(-3, "relu", dtype=dtype), np.zeros((), dtype))


def test_x_is_used_when_both_are_given():
    assert tk.activation_backward([1.0], "relu", x=[1.0], y=[0.0]).tolist() == [1]


def test_names_ignore_case():
    assert tk.activation([-4], "ReLU").tolist() == [0]
    assert tk.activation([-4], ("LEAKY_RELU", 0.5)).tolist() == [-2]
    assert tk.elementwise([1], [2], "Max").tolist() == [2]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("swish", ", ".join(KINDS) + ".*'swish'"),
        (3, "^kind .*got 3"),
        (np.tanh, "^kind "),
        (("relu", 0.1), "takes no parameter"),
        (("elu", "1"), "parameter .*'1'"),
        (("elu", np.nan), "finite"),
        (("elu", 1, 2), "^kind "),
    ],
)
def test_bad_kinds(kind, message):
    x, out = random(3), random(3, seed=1)
    with refused(tk.ArgumentError, message, out):
        tk.activation(x, kind, out=out)
    with refused(tk.ArgumentError, message, out):
        tk.activation_backward(x, kind, x=x, out=out)


@pytest.mark.parametrize("kind", [*KINDS_THAT_NEED_X, *NEGATIVE_KINDS], ids=str)
def test_backward_asks_for_x_where_y_is_not_enough(kind):
    out = random(3)
    with refused(tk.ArgumentError, "pass x", out):
        tk.activation_backward(np.ones(3, F32), kind, y=np.ones(3, F32), out=out)


def test_other_errors():
    x, out = random(3), random(3, seed=1)
    with refused(tk.ArgumentError, "x or y", out):
        tk.activation_backward(x, "relu", out=out)
    for name in ("x", "y"):
        with refused(tk.ShapeError, rf"^{name} .*\(3,\).*\(1,\)", out):
            tk.activation_backward(x, "relu", out=out, **{name: x[:1]})
    with refused(tk.ArgumentError, "^op .*add, sub, mul, div, min, max.*'pow'", out):
        tk.elementwise(x, x, "pow", out=out)
    for shape in [(2,), (0,), (3, 2)]:
        with refused(tk.ShapeError, r"^x0 and x1 .*\(3,\)", out):
            tk.elementwise(x, random(shape), "add", out=out)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("length", [32, 47, 9001])
def test_cheap_functions_of_halves_are_those_of_float32_rounded(isa, dtype, length):
    x, y = random((2, 5, length + 1), dtype)[..., 1:]
    calls = [(tk.elementwise, (x, b), op) for op in oracles.OPERATIONS for b in (y, y[0], y[:, :1])]
    for kind in ("relu", ("leaky_relu", 0.3)):
        calls.append((tk.activation, (x,), kind))
        calls.append(
            (lambda dy, x, kind, **to: tk.activation_backward(dy, kind, x=x, **to), (x, y), kind)
        )
    for function, arrays, option in calls:
        want = function(*(array.astype(F32) for array in arrays), option, dtype=dtype)
        assert_same_bits(function(*arrays, option), want)
        first = arrays[0].copy()
        assert_same_bits(function(first, *arrays[1:], option, out=first), want)
