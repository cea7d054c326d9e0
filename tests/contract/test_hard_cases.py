"""Inputs that other kernel libraries get wrong, or once did.

Those that need a process of their own are in test_processes.py, and the large ones in
test_gigabytes.py. The cgroup quota is tested in C.
"""

import numpy as np
import pytest
from calls import each_call, each_call_with
from layouts import LAYOUTS, read_only
from oracles import wide
from support import (
    BF16,
    F16,
    F32,
    assert_close,
    assert_same_bits,
    each_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

pytestmark = pytest.mark.usefixtures("isa")
BODY_AND_TAIL = 67  # four of the widest vectors, and three more


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize(
    ("kind", "x", "want"),
    [
        ("sigmoid", -18, 1.522998e-8),
        ("sigmoid", -50, 1.9287498e-22),
        ("elu", -1e-8, -1e-8),
        ("softplus", -30, 9.357623e-14),
        ("softplus", 100, 100),
        ("gelu", -np.inf, 0),
        ("gelu", np.inf, np.inf),
        ("gelu", -3, -0.0040496941),
    ],
)
def test_values_that_naive_formulas_lose(dtype, kind, x, want):
    inputs, wanted = np.full((1, BODY_AND_TAIL), x, F32), np.full((1, BODY_AND_TAIL), want)
    assert_close(tk.activation(inputs, kind, dtype=dtype), wanted)
    assert_close(tk.gemm([[1]], inputs, activation=kind, dtype=dtype), wanted)


@pytest.mark.parametrize("kind", ["sigmoid", "tanh"])
def test_no_float32_from_5_to_30_gives_more_than_one(kind):
    first, last = np.array([5, 30], F32).view(np.int32).tolist()
    for start in range(first, last + 1, 2**20):
        x = np.arange(start, start + 2**20, dtype=np.int32).view(F32)
        assert tk.activation(x, kind, out=x).max() <= 1


@each_float
def test_nan_survives_on_either_side_and_in_every_position(dtype):
    is_nan = np.eye(BODY_AND_TAIL, dtype=bool)
    x, other = np.where(is_nan, np.nan, 1).astype(dtype), np.zeros(BODY_AND_TAIL, dtype)
    results = [tk.activation(x, kind) for kind in ("relu", "relu6")]
    results += [tk.elementwise(*p, op) for op in ("min", "max") for p in [(x, other), (other, x)]]
    for got in results:
        np.testing.assert_array_equal(np.isnan(wide(got)), is_nan)
    assert np.isnan(wide(tk.gemm(x, x, activation="relu"))).all()


def test_softmax_of_large_and_masked_entries():
    assert_close(tk.softmax(np.array([1e4, 1e4 - 1, -np.inf], F32)), [0.7310586, 0.2689414, 0])


@each_call_with("beta")
@pytest.mark.parametrize("n", [1, 6, 400])
def test_nan_in_out_does_no_harm_when_beta_is_zero(call, n):
    function = call.ready(n)
    want = function()
    assert_same_bits(function(beta=0, out=np.full_like(want, np.nan)), want)


@each_float
@pytest.mark.parametrize("pack", [np.asarray, tk.prepack])
def test_a_product_of_no_terms_gives_the_bias(dtype, pack):
    a, b, bias = np.ones((3, 0), dtype), pack(np.ones((0, 4), dtype)), random(4, dtype)
    assert_same_bits(tk.gemm(a, b, bias), np.tile(bias, (3, 1)))
    assert_same_bits(tk.gemm(a, b, out=np.full((3, 4), np.nan, dtype)), np.zeros((3, 4), dtype))


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_half_sums_do_not_stop_short(half):
    for m, n in [(1, 1), (1, 20), (20, 1), (7, 20)]:
        a, b = np.ones((m, 4096), half), np.ones((4096, n), half)
        assert (wide([tk.gemm(a, b), tk.gemm(a, tk.prepack(b))]) == 4096).all()
    graph = tk.SplineGraph(np.zeros((2, 4096), int), np.zeros(4096), 1, num_nodes=1, aggr="add")
    assert tk.spline_conv(a[:1, :1], graph, a[None, :1, :1]) == 4096


@each_float
@pytest.mark.parametrize("n", [5, 450])
def test_overlap_is_as_if_copied_first(dtype, n):
    a, b = random((2, n, n), dtype)
    want = tk.gemm(a, b)
    assert_same_bits(tk.gemm(a, b, out=a), want)
    want = b.T.copy()
    assert_same_bits(tk.transpose(b, out=b), want)
    x = random(n * n, dtype)
    want = tk.activation(x[:-1], "relu")
    assert_same_bits(tk.activation(x[:-1], "relu", out=x[1:]), want)


@each_call()
def test_the_same_bits_on_1_2_and_7_threads(call):
    on_any_thread_count(call.ready(260))


@each_float
@pytest.mark.parametrize("move", [LAYOUTS["byte_swapped"], LAYOUTS["misaligned"], read_only])
def test_awkward_arrays_are_as_a_clean_copy(dtype, move):
    x = random((200, 200), dtype)
    assert_same_bits(tk.gemm(move(x), move(x)), tk.gemm(x, x))


@pytest.mark.parametrize("rank", [6, 32])
def test_broadcast_at_high_rank(rank):
    x, shape = random((2, 1, 3, 1, 2)), (2, *[1] * (rank - 6), 2, 4, 3, 5, 2)
    assert_same_bits(tk.broadcast_to(x, shape), np.broadcast_to(x, shape))


def test_broadcast_to_nothing():
    assert tk.broadcast_to(np.ones(1), (0,)).shape == (0,)
    with refused(tk.ShapeError, r"\(0,\).*\(2,\)"):
        tk.broadcast_to(np.ones(2), (0,))


def test_sizes_never_wrap():
    column = np.broadcast_to(np.float32(1), (2**40, 1))
    for action in [
        lambda: tk.broadcast_to(np.ones(1), (2**40, 2**40)),
        lambda: tk.elementwise(column, column.T, "add"),
        lambda: tk.gemm(column, column.T),
        lambda: tk.PackEnumerator((2**40,), (2**40, 2**40), 0),
        lambda: tk.Dims((2**40, 2**40)).flat_size(),
        lambda: tk.Dims((2**40, 2**40)).matching_flat_size(),
        lambda: tk.Dims((2**40, 2**40)).required_buffer_size(),
    ]:
        with pytest.raises(tk.ArgumentError):
            action()


@pytest.mark.parametrize("odd", range(6))
def test_matching_flat_size_checks_every_other(odd):
    others = [tk.Dims((3, 2) if i == odd else (2, 3)) for i in range(6)]
    with refused(tk.ShapeError, rf"others\[{odd}\]"):
        tk.Dims((2, 3)).matching_flat_size(*others)


def graph_of(pseudo, kernel_size=5, is_open=True, **options):
    """One node, with a loop for each pseudo-coordinate."""
    loops = np.zeros((2, len(pseudo)), int)
    return tk.SplineGraph(loops, pseudo, kernel_size, is_open, num_nodes=1, **options)


@each_float
@pytest.mark.parametrize("value", [np.nan, -0.3, 1.7])
def test_open_pseudo_out_of_range_is_named(dtype, value):
    for row in (0, 9, BODY_AND_TAIL - 1):
        pseudo = np.full((BODY_AND_TAIL, 2), 0.5, dtype)
        pseudo[row, 1] = value
        with refused(tk.ArgumentError, f"row {row}, column 1"):
            tk.spline_basis(pseudo, [5, 5], [1, 1], 1, dtype=dtype)
        with refused(tk.ArgumentError, f"row {row}, column 1"):
            graph_of(pseudo)


@pytest.mark.parametrize(("value", "same_as", "is_open"), [(-1e-7, 0, True), (-0.25, 0.75, False)])
def test_pseudo_below_zero(value, same_as, is_open):
    def results(at):
        pseudo, x, weight = np.full((1, 1), at, F32), random((1, 2)), random((4, 2, 2))
        graph = graph_of(pseudo, 4, is_open)
        return [
            tk.spline_basis(pseudo, [4], [is_open], 1),
            tk.spline_basis_backward([[1, 3]], pseudo, [4], [is_open], 1),
            tk.spline_conv(x, graph, weight),
            tk.spline_conv_backward(x, x, graph, weight, wrt=["pseudo"]),
        ]

    assert_same_bits(results(value), results(same_as))


@pytest.mark.parametrize("is_open", [True, False])
def test_a_kernel_size_of_zero(is_open):
    with refused(tk.ArgumentError, "^kernel_size"):
        tk.spline_basis([[0.5]], [0], [is_open], 1)
    with refused(tk.ArgumentError, "^kernel_size"):
        graph_of([0.5], 0, is_open)


def test_fewer_pseudo_rows_than_edges():
    with refused(tk.ShapeError, "^pseudo"):
        tk.SplineGraph(np.zeros((2, 1000), int), [0.5], 5, num_nodes=1)


def test_integer_arguments_as_strided_slices():
    pseudo, x, weight = np.full((9, 2), 0.6, F32), random((9, 2)), random((15, 2, 2))
    sizes, is_open = np.array([3, 9, 5, 9])[::2], np.array([1, 1, 0, 1], np.uint8)[::2]
    basis, index = tk.spline_basis(pseudo, [3, 5], [1, 0], 1)
    assert_same_bits(tk.spline_basis(pseudo, sizes, is_open, 1), (basis, index))
    got = tk.spline_weighting(x, weight, basis, LAYOUTS["sliced"](index))
    assert_same_bits(got, tk.spline_weighting(x, weight, basis, index))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
@pytest.mark.parametrize("row", [0, 1])
def test_an_edge_to_node_minus_one(dtype, row):
    edge_index = np.zeros((2, BODY_AND_TAIL), dtype)
    edge_index[row, -1] = -1
    with refused(tk.BoundsError, rf"^edge_index\[{row}\] .*got -1"):
        tk.SplineGraph(edge_index, np.zeros(BODY_AND_TAIL), 2, num_nodes=300)


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_half_pseudo_with_a_large_kernel_is_rounded_once(half, degree):
    pseudo, spline = np.linspace(0, 1, 500)[:, None].astype(half), ([30_011], [True], degree)
    basis, index = tk.spline_basis(pseudo.astype(F32), *spline)
    assert_same_bits(tk.spline_basis(pseudo, *spline), (basis.astype(half), index))


@each_float
@pytest.mark.parametrize("aggr", ["mean", "add", "max"])
def test_the_pseudo_gradient_at_one_is_the_slope_from_inside(dtype, aggr):
    one, weight = np.ones((1, 1), dtype), np.arange(10, 60, 10).astype(dtype)[:, None, None]
    grads = tk.spline_conv_backward(one, one, graph_of(one, aggr=aggr), weight, wrt=["pseudo"])
    assert grads.pseudo == 40


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("blocks", lambda b: tk.dequantize(b, "q8_0")),
        ("blocks", lambda b: tk.prepack_blocks(b, "q8_0")),
        ("x", lambda b: tk.quantize(b, "q8_0")),
        ("x", tk.transpose),
        ("b", tk.prepack),
        ("mask", lambda b: tk.attention(*[np.eye(32)] * 3, b)),
    ],
)
def test_a_prepacked_matrix_in_place_of_an_array_gets_a_remedy_that_works(name, call):
    packed = tk.prepack(np.eye(32), format="q8_0")
    remedy = "to_blocks" if name == "blocks" else "to_numpy"
    with pytest.raises(tk.DTypeError, match=f"^{name} .* got a PrepackedMatrix.*{remedy}"):
        call(packed)
    assert call(getattr(packed, remedy)()).shape[0] == 32
