"""transpose, broadcast_to, broadcast_shapes, pack and unpack, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import broadcastable_to, clean, float_types, layouts, shapes, taken
from support import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    MAX_RANK,
    assert_close,
    assert_is_fresh,
    assert_same_bits,
    on_any_thread_count,
    random,
    random_bytes,
    refused,
)

import tensorkit as tk

OTHER_TYPES = ["u1", "i2", "i4", "i8", "c8", "c16", "S3", "S7", "V24", "S100", "M8[s]", "u1,f4"]
element_types = st.sampled_from([*FLOATS, *map(np.dtype, OTHER_TYPES)])
each_size = pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16", "S3"])


def assert_moves(data, function, want):
    """`function(out)` gives `want`, both as a new array and in an `out` of any layout."""
    got = function(None)
    assert_is_fresh(got)
    assert_same_bits(clean(got), want)
    out = data.draw(layouts)(np.zeros(want.shape, want.dtype))
    assert function(out) is out
    assert_same_bits(taken(out), want)


@given(st.data(), shapes(), element_types)
def test_transpose_on_drawn_arrays(isa, data, shape, dtype):
    x = random_bytes(shape, dtype)
    axes = data.draw(st.none() | st.permutations(range(x.ndim)))
    moved = data.draw(layouts)(x)
    assert_moves(data, lambda out: tk.transpose(moved, axes, out=out), x.transpose(axes))


@given(st.data(), shapes(), element_types)
def test_broadcast_to_on_drawn_arrays(isa, data, shape, dtype):
    x = random_bytes(data.draw(broadcastable_to(shape)), dtype)
    moved = data.draw(layouts)(x)
    assert_moves(
        data, lambda out: tk.broadcast_to(moved, shape, out=out), np.broadcast_to(x, shape)
    )


@given(st.data(), shapes(min_rank=1).filter(all), element_types)
def test_pack_and_unpack_on_drawn_arrays(isa, data, shape, dtype):
    whole = random_bytes(shape, dtype)
    axis = data.draw(st.integers(-whole.ndim, whole.ndim - 1))
    parts = [np.moveaxis(whole, axis, 0)[i, ...].copy() for i in range(shape[axis])]
    first, rest = data.draw(layouts), data.draw(layouts)
    moved = [first(parts[0]), *map(rest, parts[1:])]
    assert_moves(data, lambda out: tk.pack(moved, axis, out=out), whole)
    got = tk.unpack(first(whole), axis)
    assert type(got) is list
    assert_is_fresh(got[0])
    assert_same_bits(list(map(clean, got)), parts)


@each_size
def test_transpose_at_every_size_around_a_tile(isa, dtype):
    source = random_bytes((70, 70), dtype)
    for rows, columns in itertools.product([*range(1, 19), 31, 32, 33, 64, 70], repeat=2):
        x = source[:rows, :columns]
        assert_same_bits(tk.transpose(x), x.T)
        assert_same_bits(tk.transpose(x.copy()), x.T)


@each_size
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((512, 512), (1, 0)),
        ((301, 777), (1, 0)),
        *[((90, 251, channels), (2, 0, 1)) for channels in (2, 3, 4, 5)],
        *[((channels, 90, 251), (1, 2, 0)) for channels in (2, 3, 4, 5)],
        ((3, 35, 28, 29), (0, 2, 3, 1)),
        ((3, 28, 29, 35), (0, 3, 1, 2)),
        ((130, 140, 3), (1, 0, 2)),
        ((40, 50, 65), (1, 0, 2)),
        ((300_001,), (0,)),
        ((2,) * 15, None),
    ],
    ids=str,
)
def test_large_transposes(isa, dtype, shape, axes):
    x = random_bytes(shape, dtype)
    assert_same_bits(on_any_thread_count(lambda: tk.transpose(x, axes)), x.transpose(axes))


@each_size
@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ((), (300_001,)),
        ((701,), (300, 701)),
        ((300, 1), (300, 701)),
        *[((20_001, 1), (20_001, n)) for n in (2, 3, 4, 5, 8, 17)],
        *[((n,), (20_001, n)) for n in (2, 3, 8, 17)],
        ((50, 1, 3), (50, 700, 3)),
        ((1, 70, 1), (40, 70, 33)),
    ],
    ids=str,
)
def test_large_broadcasts(isa, dtype, source, shape):
    x = random_bytes(source, dtype)
    got = on_any_thread_count(lambda: tk.broadcast_to(x, shape))
    assert_same_bits(got, np.broadcast_to(x, shape))


@each_size
@pytest.mark.parametrize(
    ("count", "shape"),
    [*[(n, (7001, 3)) for n in (1, 2, 3, 4, 5, 8)], (17, (70, 65)), (600, (9, 15)), (2500, (2, 3))],
    ids=str,
)
def test_large_packs(isa, dtype, count, shape):
    stacked = random_bytes((count, *shape), dtype)
    for axis in range(3):
        whole = on_any_thread_count(lambda axis=axis: tk.pack(list(stacked), axis))
        assert_same_bits(whole, np.moveaxis(stacked, 0, axis))
        assert_same_bits(np.array(tk.unpack(whole, axis)), stacked)


@given(st.data(), shapes(), float_types, float_types)
def test_transpose_converts_between_floats(isa, data, shape, source, target):
    x, axes = random(shape, source, scale=100), data.draw(st.permutations(range(len(shape))))
    got = tk.transpose(x, axes, dtype=target)
    assert got.dtype == target
    assert_close(got, x.astype(F64).transpose(axes), arithmetic=F64, ulps=0)
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.transpose(data.draw(layouts)(x), axes, out=out)), got)


@pytest.mark.parametrize(("half", "step"), [(F16, 2.0**-10), (BF16, 2.0**-7)])
def test_float64_rounds_once_to_a_half_type(isa, half, step):
    """By way of float32, the first and last would become ties and go to the even neighbour."""
    x = np.tile(1 + step * np.array([0.5 + 1e-9, 0.5, 1.5, 1.5 - 1e-9]), 9)
    want = np.tile(1 + step * np.array([1, 0, 2, 1]), 9).astype(half)
    assert_same_bits(tk.transpose(x, dtype=half), want)
    assert_same_bits(tk.activation(x, None, dtype=half), want)
    assert_same_bits(tk.gemm(np.ones((1, 1)), x[None], dtype=half)[0], want)


def test_every_rank():
    for rank in range(MAX_RANK):
        x = random([2 if axis in (0, rank // 2, rank - 1) else 1 for axis in range(rank)])
        assert_same_bits(tk.transpose(x), x.T)
        assert_same_bits(tk.broadcast_to(x, (3, *x.shape)), np.array([x, x, x]))
        whole = tk.pack([x, -x], -1)
        assert_same_bits(whole, np.concatenate([x[..., None], -x[..., None]], -1))
        assert_same_bits(tk.unpack(whole, -1), [x, -x])
        assert_same_bits(tk.transpose(whole), whole.T)


def test_results_are_copies_even_where_numpy_gives_a_view():
    x = random((1, 4))
    for got in (tk.transpose(x, (0, 1)), tk.broadcast_to(x, (1, 4)), tk.pack([x]), *tk.unpack(x)):
        assert not np.shares_memory(got, x)


def test_negative_axes_and_empty_packs():
    x = random((2, 0, 4))
    assert tk.transpose(x, (-1, 0, -2)).shape == (4, 2, 0)
    assert tk.pack([x, x, x], -2).shape == (2, 0, 3, 4)
    assert tk.unpack(x, 1) == []
    assert [part.shape for part in tk.unpack(x)] == [(0, 4)] * 2


def test_pack_promotes_as_stack_does():
    for first, second in itertools.product(["?", "u1", "i1", "u8", "f2", ">f4", "c8"], repeat=2):
        parts = [np.arange(3).astype(first), np.arange(1, 4).astype(second)]
        assert_same_bits(tk.pack(parts), clean(np.stack(parts)))
    for parts in ([np.array(["a"]), np.array(["bcd"])], [1, 2.5], [[1, 2], (3, 4)]):
        assert_same_bits(tk.pack(parts), np.stack(parts))
    assert_same_bits(tk.pack([np.ones(2, F16), np.ones(2, BF16)]), np.ones((2, 2), F32))


@given(st.lists(st.lists(st.sampled_from([1, 1, 2, 3, 0]), max_size=4).map(tuple), max_size=4))
def test_broadcast_shapes_follows_numpy(given_shapes):
    try:
        want = np.broadcast_shapes(*given_shapes)
    except ValueError:
        with refused(tk.ShapeError, "broadcast"):
            tk.broadcast_shapes(*given_shapes)
    else:
        assert tk.broadcast_shapes(*given_shapes) == want


def test_a_shape_may_be_one_integer_or_an_array():
    assert tk.broadcast_shapes(3, np.array([2, 1]), [np.int8(1)]) == (2, 3)
    assert tk.broadcast_to(7, 2).tolist() == [7, 7]


X = random((2, 3))
OBJECTS = np.full((2, 3), None)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (tk.transpose, (X, (0, 0)), tk.ShapeError, r"^axes .*\(0, 0\)"),
        (tk.transpose, (X, (0,)), tk.ShapeError, "^axes"),
        (tk.transpose, (X, (0, 2)), tk.ShapeError, "^axes .*got 2"),
        (tk.transpose, (X, (1.0, 0.0)), tk.ArgumentError, "^axes"),
        (tk.transpose, (X.astype(int),), tk.DTypeError, "converts only"),
        (tk.transpose, (OBJECTS,), tk.DTypeError, "^x .*object"),
        (tk.transpose, (np.zeros((2, 3), "i4,O"),), tk.DTypeError, "^x .*object"),
        (tk.broadcast_to, (X, (3, 2)), tk.ShapeError, r"\(3, 2\).*\(2, 3\)"),
        (tk.broadcast_to, (X, (3,)), tk.ShapeError, r"\(3,\).*\(2, 3\)"),
        (tk.broadcast_to, (X[0, :2], (-3, 2)), tk.ShapeError, "^shape .*negative"),
        (tk.broadcast_to, (X[0, :2], (3.0, 2)), tk.ArgumentError, "^shape"),
        (tk.broadcast_to, (np.ones(2, F64), (3, 2)), tk.DTypeError, "^out .*float64.*float32"),
        (tk.broadcast_to, (OBJECTS[0, :2], (3, 2)), tk.DTypeError, "^x .*object"),
        (tk.pack, ([],), tk.ArgumentError, "^arrays .*at least one"),
        (tk.pack, (5,), tk.ArgumentError, "^arrays .*int"),
        (tk.pack, ([X[:, 0], X[:, 1], X[0], X],), tk.ShapeError, r"^arrays\[2\] .*\(2,\).*\(3,\)"),
        (tk.pack, (X.T, 2), tk.ShapeError, "^axis .*got 2"),
        (tk.pack, (X.T, -3), tk.ShapeError, "^axis .*got -3"),
        (tk.pack, (X.T.astype(F64),), tk.DTypeError, "^out "),
        (tk.pack, (OBJECTS.T,), tk.DTypeError, r"^arrays\[0\] .*object"),
        (tk.pack, ([X[:, 0], X[:, 1], np.zeros(2, "M8[s]")],), tk.DTypeError, "common type"),
    ],
)
def test_errors(function, arguments, error, message):
    out = random((3, 2), seed=1)
    with refused(error, message, out):
        function(*arguments, out=out)


def test_errors_of_functions_with_no_out():
    for x, axis in [(X, 2), (X, -3), (1.0, 0)]:
        with refused(tk.ShapeError, "axis"):
            tk.unpack(x, axis)
    with refused(tk.DTypeError, "object"):
        tk.unpack(OBJECTS)
    with refused(tk.ShapeError, r"^shapes\[1\] .*negative"):
        tk.broadcast_shapes((1,), (-1,))


@pytest.mark.parametrize("shape", [(2**40, 0), (2**33, 2)])
def test_unpack_refuses_too_many_parts(shape):
    with pytest.raises(tk.ArgumentError, match=f"parts of x along axis 0 .*got {shape[0]}"):
        tk.unpack(np.broadcast_to(np.float32(1), shape))


def test_unpack_asks_for_all_its_memory_at_once():
    with pytest.raises(MemoryError, match=r"parts of x .*GiB"):
        tk.unpack(np.broadcast_to(np.float32(1), (2**30, 2**25)))


def test_pack_lists_no_part_of_an_array():
    assert tk.pack(np.zeros((2**40, 0), np.float32), -1).shape == (0, 2**40)
    with pytest.raises(MemoryError, match="PiB"):
        tk.pack(np.broadcast_to(np.float32(1), (2**53, 2)))


@pytest.mark.parametrize(
    "arrays",
    [range(2**40), range(2**70), np.broadcast_to(np.array(b"a"), (2**33, 2))],
    ids=["range", "longer range", "text"],
)
def test_pack_refuses_too_many_parts(arrays):
    with pytest.raises(tk.ArgumentError, match=r"^arrays must number"):
        tk.pack(arrays)


@pytest.mark.parametrize("dtype", ["u2", "f4", "f8"])
def test_narrow_transposes_fills_and_alternate_elements(isa, dtype):
    for short in range(1, 19):
        for long in (short, 17, 33, 130):
            x = random_bytes((short, long + 2), dtype)
            repeated = np.broadcast_to(x[:, :1], x.shape)
            for view in (x.T, x[:, 1:].T, x.T.copy().T, x[:, ::2], x[::-1, 1::2], repeated):
                assert_same_bits(tk.transpose(view, (0, 1)), view.copy())
