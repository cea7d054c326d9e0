"""Stacks of experts, the product with a packed matrix's transpose, and reading one back."""

import pickle

import numpy as np
import pytest
from blocks import each_format, random_blocks
from support import (
    F16,
    F32,
    F64,
    assert_close,
    assert_same_bits,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

KINDS = [
    {},
    {"dtype": F16},
    {"dtype": F64},
    {"format": "q4_0"},
    {"format": "q6_k", "compute": "float32"},
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def one_by_one(a, weights, kind, ids, bias, **options):
    alone = [tk.prepack(matrix, **kind) for matrix in weights]
    a = np.broadcast_to(a, (*ids.shape, a.shape[-1]))
    rows = [
        tk.gemm(a[at], alone[id], bias[id], "gelu", **options) for at, id in np.ndenumerate(ids)
    ]
    return np.reshape(rows, (*ids.shape, -1))


@each_kind
@pytest.mark.parametrize(
    ("tokens", "k", "n"), [(1, 300, 900), (40, 70, 401), (150, 500, 3), (9, 4, 2)]
)
@pytest.mark.parametrize("trans_b", [False, True])
def test_each_row_has_the_bits_of_its_matrix_alone(isa, kind, tokens, k, n, trans_b):
    weights, ids = random((5, k, n)), np.random.default_rng(0).integers(4, size=(tokens, 2))
    depth, columns = (n, k) if trans_b else (k, n)
    a, bias = random((tokens, 1, depth), seed=1), random((5, columns), seed=2)
    stack = tk.prepack(weights, **kind)
    got = on_any_thread_count(lambda: tk.gemm(a, stack, bias, "gelu", experts=ids, trans_b=trans_b))
    assert_same_bits(got, one_by_one(a, weights, kind, ids, bias, trans_b=trans_b))


def test_every_row_may_choose_one_expert():
    weights, a = random((3, 64, 500)), random((1000, 64), seed=1)
    weights[[0, 2]] = np.nan
    got = on_any_thread_count(lambda: tk.gemm(a, tk.prepack(weights), experts=1))
    assert_same_bits(got, tk.gemm(a, tk.prepack(weights[1])))


def test_experts_broadcast_against_the_rows():
    stack = tk.prepack(np.arange(3.0)[:, None, None] * np.eye(2))
    assert tk.gemm([1, 2], stack, experts=np.uint8([2, 1])).tolist() == [[2, 4], [1, 2]]
    assert tk.gemm([[1, 2]], stack, experts=[[2], [1]]).shape == (2, 1, 2)
    assert tk.gemm(np.ones((0, 2)), stack, experts=[]).shape == (0, 2)
    out = np.ones((2, 2))
    tk.gemm(np.eye(2), stack, [10, 20], experts=[1, 2], alpha=2, beta=-1, out=out)
    assert out.tolist() == [[11, 19], [9, 23]]


@pytest.mark.parametrize("rows", [(), (1,), (3,), (0,), (3, 1), (2, 1, 3)])
@pytest.mark.parametrize("shape", [(), (3,), (2,), (3, 2), (1, 0)])
@pytest.mark.parametrize("bias", [None, (5,), (4, 5), (1, 5), (3, 5), (4,)])
def test_plain_arrays_get_what_the_full_checks_give(rows, shape, bias):
    a, stack = random((*rows, 6)), tk.prepack(random((4, 6, 5)))
    ids = np.random.default_rng(0).integers(4, size=shape, dtype=np.int32)

    def outcome(experts):
        try:
            result = tk.gemm(a, stack, bias and random(bias), experts=experts)
        except tk.TensorkitError as error:
            return str(error)
        return result.shape, result.tobytes()

    assert outcome(ids) == outcome(ids.astype(np.uint8)) == outcome(ids.astype(">i4"))


def test_mistakes_with_a_stack():
    a, stack, out = random((2, 4)), tk.prepack(random((3, 4, 5))), random((2, 5))
    for ids in ([0, 3], [-1, 0], np.int64([0, 3]), np.uint64([0, 2**63]), [0, 2**70]):
        with refused(tk.BoundsError, r"^experts must be in \[0, 3\)", out):
            tk.gemm(a, stack, experts=ids, out=out)
    for error, message, arguments in [
        (tk.ArgumentError, "^b is a stack .* experts", {}),
        (tk.ArgumentError, "b must be one", {"b": tk.prepack(random((4, 5))), "experts": 0}),
        (tk.ArgumentError, "b must be one", {"b": random((3, 4, 5)), "experts": 0}),
        (tk.DTypeError, "^experts .*integer", {"experts": [0.0, 1.0]}),
        (tk.ShapeError, "rows of a and experts", {"experts": [0, 1, 2]}),
        (tk.ShapeError, r"^bias .*\(3, 5\)", {"experts": 0, "bias": np.ones((2, 5))}),
        (tk.ShapeError, "^a must have as many columns", {"experts": 0, "a": a[:, 1:]}),
    ]:
        with refused(error, message, out):
            tk.gemm(**{"a": a, "b": stack, "out": out} | arguments)
    with refused(tk.ArgumentError, "^take needs one matrix"):
        stack.take([0])


@each_kind
def test_a_stack_holds_its_matrices_and_pickles_in_version_3(isa, kind):
    weights = random((3, 300, 37))
    stack = tk.prepack(weights.swapaxes(1, 2), trans_b=True, **kind)
    alone = [tk.prepack(matrix, **kind) for matrix in weights]
    assert (stack.shape, stack.nbytes) == (weights.shape, 3 * alone[0].nbytes)
    assert stack.__reduce__()[1][1] == 3 > alone[0].__reduce__()[1][1]
    for copy in (stack, pickle.loads(pickle.dumps(stack))):
        assert_same_bits(copy.to_numpy(), np.stack([matrix.to_numpy() for matrix in alone]))
        assert repr(copy) == repr(stack)
    assert tk.prepack(weights[:0], **kind).to_numpy().shape == (0, 300, 37)


@each_format
def test_blocks_come_back_as_they_were(isa, format):
    blocks = random_blocks((3, 37, 2), format, finite=False)
    assert_same_bits(tk.prepack_blocks(blocks, format).to_blocks(), blocks)
    assert_same_bits(tk.prepack_blocks(blocks[:, ::-1][1], format).to_blocks(), blocks[1, ::-1])


def test_floats_have_no_blocks():
    with refused(tk.ArgumentError, "^to_blocks needs a format.*to_numpy"):
        tk.prepack(random((4, 5))).to_blocks()


@pytest.mark.parametrize("kind", [*KINDS[:3], *({"format": name} for name in tk.FORMATS)], ids=str)
def test_the_transposed_product_and_lookups_use_the_same_weights(isa, kind):
    packed, dy = tk.prepack(random((420, 450)), **kind), random((33, 450), seed=1)
    weights = packed.to_numpy()
    got = on_any_thread_count(lambda: tk.gemm(dy, packed, trans_b=True))
    assert_close(got, dy.astype(F64) @ weights.T, np.abs(dy) @ np.abs(weights.T))
    assert_same_bits(tk.gemm(dy[7], packed, trans_b=True), got[7])
    columns = np.array([[449, 0, 17], [64, 64, 31]])
    assert_same_bits(packed.take(columns), np.ascontiguousarray(weights.T[columns]))


def test_take():
    weights = random((6, 4))
    packed, out = tk.prepack(weights), np.zeros((2, 3, 6), F16, order="F")
    assert_same_bits(packed.take(3), weights[:, 3].copy())
    assert packed.take([], dtype=F64).shape == (0, 6)
    assert packed.take(np.ones((2, 3), np.int8), out=out) is out
    assert (out == weights[:, 1].astype(F16)).all()
    for bad in (4, -1):
        with refused(tk.BoundsError, rf"^columns must be in \[0, 4\).* got {bad} at \[1, 0\]", out):
            packed.take([[0] * 3, [bad] * 3], out=out)
    assert packed.take([0], dtype=F32).dtype == F32
