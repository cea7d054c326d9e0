"""spline_basis and its gradient."""

import re

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, sizes, taken
from oracles import wide
from support import (
    BF16,
    F16,
    F32,
    F64,
    arithmetic_type,
    assert_close,
    assert_is_fresh,
    assert_same_bits,
    each_float,
    eps,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

each_degree = pytest.mark.parametrize("degree", [1, 2, 3])


def points(edges, is_open, dtype):
    """Pseudo-coordinates with a share of them on the knots and at both ends."""
    rng = np.random.default_rng(0)
    pseudo = rng.random((edges, len(is_open)))
    pseudo = np.where(rng.random(pseudo.shape) < 0.3, np.round(pseudo * 4) / 4, pseudo)
    return np.where(is_open, pseudo, pseudo * 6 - 3).astype(dtype)


def assert_is_basis(got, pseudo, *spline):
    arithmetic = arithmetic_type(pseudo.dtype, got[0].dtype)
    basis, index = oracles.spline_basis(pseudo, *spline, arithmetic)
    np.testing.assert_array_equal(got[1], index)
    assert_close(got[0], basis, 1.0, arithmetic, ulps=4)


def assert_is_gradient(got, grad, pseudo, kernel_size, *spline):
    forward = arithmetic_type(pseudo.dtype, got.dtype)
    want = oracles.spline_basis_backward(grad, pseudo, kernel_size, *spline, forward)
    scale = abs(wide(grad)).max(1, keepdims=True) * np.array(kernel_size)
    assert_close(got, want, scale, forward, ulps=16)


@each_float
@each_degree
@pytest.mark.parametrize("dims", [0, 1, 2, 3, 4, 5])
def test_basis_and_gradient(isa, dtype, degree, dims):
    for first_is_open in (True, False):
        spline = (
            [5, 3, 7, 4, 6][:dims],
            [(d % 2 == 0) == first_is_open for d in range(dims)],
            degree,
        )
        pseudo = points(67, spline[1], dtype)
        got = tk.spline_basis(pseudo, *spline, dtype=F64 if dtype == F64 else None)
        assert (got[0].dtype, got[1].dtype) == (dtype, np.int32)
        assert_is_fresh(got[0])
        assert_is_fresh(got[1])
        assert_is_basis(got, pseudo, *spline)
        grad = random(got[0].shape, dtype)
        of_pseudo = tk.spline_basis_backward(grad, pseudo, *spline, dtype=dtype)
        assert_is_gradient(of_pseudo, grad, pseudo, *spline)


@each_degree
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_every_count_of_edges_around_a_block(isa, degree, dims):
    spline = [5] * dims, [True] * dims, degree
    pseudo = points(1030, spline[1], F32)
    basis, index = tk.spline_basis(pseudo, *spline)
    grad = random(basis.shape)
    of_pseudo = tk.spline_basis_backward(grad, pseudo, *spline)
    for edges in [*range(35), 63, 65, 127, 129, 255, 257, 511, 513, 1023, 1025]:
        assert_same_bits(tk.spline_basis(pseudo[:edges], *spline), (basis[:edges], index[:edges]))
        got = tk.spline_basis_backward(grad[:edges], pseudo[:edges], *spline)
        assert_same_bits(got, of_pseudo[:edges])


@pytest.mark.parametrize(
    ("edges", "dims", "degree"),
    [(100_003, 1, 1), (20_001, 2, 2), (3001, 3, 3), (40, 7, 2), (3, 14, 1)],
)
def test_large_inputs(isa, edges, dims, degree):
    spline = [degree + 1] * dims, [d != 1 for d in range(dims)], degree
    pseudo, grad = points(edges, spline[1], F32), random((edges, (degree + 1) ** dims))
    assert_is_basis(on_any_thread_count(lambda: tk.spline_basis(pseudo, *spline)), pseudo, *spline)
    got = on_any_thread_count(lambda: tk.spline_basis_backward(grad, pseudo, *spline))
    assert_is_gradient(got, grad, pseudo, *spline)


@given(st.data(), sizes, st.integers(1, 3), st.lists(st.booleans(), min_size=1, max_size=4))
def test_drawn_kernels_strides_and_types(isa, data, edges, degree, is_open):
    kernel_size = [data.draw(st.integers(degree if opened else 1, 9)) for opened in is_open]
    spline, dtype = (kernel_size, is_open, degree), data.draw(float_types)
    pseudo = points(edges, is_open, data.draw(float_types))
    basis, index = tk.spline_basis(pseudo, *spline, dtype=dtype)
    assert_is_basis((basis, index), pseudo, *spline)

    size_type, index_type = data.draw(st.sampled_from([("u1", "i8"), ("i4", "i4"), ("u8", "i8")]))
    arrays = pseudo, np.array(kernel_size, size_type), np.array(is_open, np.uint8) * 7
    moved = [data.draw(layouts)(array) for array in arrays]
    out = tuple(data.draw(layouts)(np.zeros(basis.shape, t)) for t in (dtype, index_type))
    got = tk.spline_basis(*moved, degree, out=out, dtype=dtype)
    assert got[0] is out[0]
    assert got[1] is out[1]
    assert_same_bits(list(map(taken, out)), (basis, index.astype(index_type)))

    grad = random(basis.shape, data.draw(float_types))
    of_pseudo = tk.spline_basis_backward(grad, pseudo, *spline, dtype=dtype)
    assert_is_gradient(of_pseudo, grad, pseudo, *spline)
    got = tk.spline_basis_backward(data.draw(layouts)(grad), *moved, degree, dtype=dtype)
    assert_same_bits(got, of_pseudo)


@each_degree
def test_gradient_matches_finite_differences(isa, degree):
    spline = [5, 4, 6], [True, False, True], degree
    pseudo, grad = np.random.default_rng(0).random((6, 3)), random((6, (degree + 1) ** 3), F64)
    want = oracles.finite_differences(
        lambda at: np.sum(tk.spline_basis(at, *spline, dtype=F64)[0] * grad), pseudo
    )
    got = tk.spline_basis_backward(grad, pseudo, *spline, dtype=F64)
    np.testing.assert_allclose(got, want, atol=1e-7)


def test_the_convention_at_one(isa):
    basis, index = tk.spline_basis([[1.0]], [5], [1], 1)
    assert (basis.dtype, basis.tolist(), index.tolist()) == (F32, [[1, 0]], [[4, 0]])
    assert tk.spline_basis_backward([[50, 10]], [[1.0]], [5], [1], 1).tolist() == [[-160]]


@each_degree
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("size", [2**24 - 1, 2**24 + 3, 2**30 + 65, 2**31 - 1])
@pytest.mark.parametrize("is_open", [True, False])
def test_huge_kernels(isa, degree, dtype, size, is_open):
    pseudo = np.append(points(40, [is_open], dtype), [[1 - eps(dtype) / 2]], 0).astype(dtype)
    spline = [size], [is_open], degree
    assert_is_basis(tk.spline_basis(pseudo, *spline, dtype=dtype), pseudo, *spline)


@each_degree
def test_any_finite_value_wraps_in_a_closed_dimension(isa, degree):
    pseudo = np.array([[3e38], [-3e38], [2**31], [-(2**23) + 0.5], [-1e-9], [-1e-45], [-0.0]], F32)
    assert_is_basis(tk.spline_basis(pseudo, [5], [0], degree), pseudo, [5], [0], degree)


@each_float
def test_rounding_is_clamped_and_more_is_refused(isa, dtype):
    slack = max(1e-6, 4 * eps(dtype))
    inside = slack if dtype in (F16, BF16) else 0.9 * slack

    def basis(*values):
        return tk.spline_basis(np.array(values, dtype)[:, None], [5], [1], 2, dtype=dtype)

    assert_same_bits(basis(-inside, 1 + inside), basis(0, 1))
    for value in (-1.3 * slack, 1 + 1.3 * slack):
        with refused(tk.ArgumentError, "row 2, column 0"):
            basis(-inside, 1 + inside, value)


@each_float
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", [0, 1])
def test_a_bad_value_in_the_last_row_leaves_out_unwritten(isa, dtype, value, column):
    pseudo, spline = np.full((50_001, 2), 0.5, dtype), ([3, 3], [True, False], 1)
    pseudo[-1, column] = value
    out = np.zeros((len(pseudo), 4), dtype), np.zeros((len(pseudo), 4), np.int32)
    message = f"^pseudo .*{value} at row 50000, column {column}"
    with refused(tk.ArgumentError, message, *out):
        tk.spline_basis(pseudo, *spline, out=out, dtype=dtype)
    with refused(tk.ArgumentError, message):
        tk.spline_basis_backward(out[0], pseudo, *spline, dtype=dtype)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("first", ["kernel_size", "is_open_spline"])
def test_the_seven_errors_come_in_order(backward, first):
    """Starts with everything wrong, and mends one fault at a time."""
    wrong = {"kernel_size": np.full(2, 5.0), "is_open_spline": np.ones(2, np.int64)}
    arguments = {**wrong, "pseudo": np.zeros(5), "degree": 4, first: wrong[first][None]}
    steps = [
        (tk.ShapeError, "pseudo must be two-dimensional (edges, dims), got shape (5,)"),
        {"pseudo": np.zeros((5, 2))},
        (tk.ShapeError, f"{first} must be one-dimensional"),
        {first: wrong[first][:1]},
        (tk.ShapeError, f"{first} must have a value for each of the 2 columns"),
        {first: wrong[first]},
        (tk.DTypeError, "pseudo must be float32, float16 or bfloat16, got float64"),
        {"pseudo": np.zeros((5, 2), F32)},
        (tk.DTypeError, "kernel_size must be of an integer type, got float64"),
        {"kernel_size": np.full(2, 5)},
        (tk.DTypeError, "is_open_spline must be uint8 or bool, got int64"),
        {"is_open_spline": np.ones(2, bool)},
        (tk.ArgumentError, "degree must be 1, 2 or 3, got 4"),
        {"degree": 1},
    ]
    function = tk.spline_basis_backward if backward else tk.spline_basis
    leading = [np.zeros((5, 4), F32)] if backward else []
    for (error, message), mend in zip(steps[::2], steps[1::2], strict=True):
        with refused(error, "^" + re.escape(message)):
            function(*leading, **arguments)
        arguments.update(mend)
    function(*leading, **arguments)


BASIS, INDEX = np.zeros((3, 3), F32), np.zeros((3, 3), np.int32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pseudo": np.zeros((3, 1))}, tk.DTypeError, "dtype="),
        ({"pseudo": np.zeros((3, 1), int), "dtype": F32}, tk.DTypeError, "^pseudo .*astype"),
        ({"kernel_size": [5.0]}, tk.DTypeError, "^kernel_size"),
        ({"kernel_size": [True]}, tk.DTypeError, "^kernel_size"),
        ({"kernel_size": 5}, tk.ShapeError, "^kernel_size"),
        ({"kernel_size": [1]}, tk.ArgumentError, r"^kernel_size\[0\] .*degree"),
        ({"kernel_size": [-5], "is_open_spline": [0]}, tk.ArgumentError, "at least 1, got -5"),
        ({"kernel_size": [2**70]}, tk.ArgumentError, r"2\*\*31 - 1"),
        ({"is_open_spline": ["no"]}, tk.DTypeError, "^is_open_spline"),
        *[({"degree": d}, tk.ArgumentError, "^degree") for d in (0, -1, 2.0, "2", None, 2**32 + 2)],
        ({"out": BASIS}, tk.ArgumentError, "^out .*pair"),
        ({"out": (BASIS, None)}, tk.ArgumentError, r"^out\[1\]"),
        ({"out": (BASIS, INDEX[:2])}, tk.ShapeError, r"^out\[1\]"),
        ({"out": (BASIS, INDEX.astype("i2"))}, tk.DTypeError, r"^out\[1\] .*int16"),
        ({"out": (INDEX.copy(), INDEX)}, tk.DTypeError, "^out"),
        ({"out": (BASIS, BASIS.view("i4"))}, tk.ArgumentError, "overlap"),
        ({"dtype": F64}, tk.DTypeError, "dtype and out"),
    ],
)
def test_other_errors(change, error, message):
    good = {"pseudo": [[0.3]] * 3, "kernel_size": [5], "is_open_spline": [True], "degree": 2}
    with refused(error, message, BASIS, INDEX):
        tk.spline_basis(**{**good, "out": (BASIS, INDEX), **change})


def test_grad_basis_must_have_the_shape_of_the_basis():
    with refused(tk.ShapeError, r"^grad_basis .*\(1, 2\).*\(1, 3\)"):
        tk.spline_basis_backward([[1, 2, 3]], [[0.5]], [5], [True], 1)


def test_either_output_may_overlap_pseudo(isa):
    spline = [5], [True], 1
    want = tk.spline_basis(points(5000, [True], F32), *spline)
    for shared in (0, 1):
        out = tuple(map(np.zeros_like, want))
        pseudo = out[shared].view(F32).reshape(-1, 1)[:5000]
        pseudo[:] = points(5000, [True], F32)
        assert_same_bits(tk.spline_basis(pseudo, *spline, out=out), want)
