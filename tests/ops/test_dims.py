"""Dims, against NumPy's own index arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refused

import tensorkit as tk
from tensorkit import Dims

LARGEST = 2**63 - 1


def test_from_shape_reverses_and_pads():
    dims = Dims.from_shape((2, 3, 5))
    assert (dims.sizes, dims.strides, dims.rank) == ((5, 3, 2, 1), (1, 5, 15, 30), 4)
    assert [dims.array_size(axis) for axis in range(4)] == [5, 3, 2, 1]
    assert dims == Dims([5, 3, 2, 1]) == Dims.from_array(np.zeros((2, 3, 5)))
    assert Dims.from_shape((), rank=2) == Dims.from_array(1.0, rank=2) == Dims((1, 1), (1, 1))


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=4), st.data())
def test_offsets_are_where_numpy_keeps_the_elements(axes, data):
    shape, steps = zip(*axes, strict=True)
    places = np.arange(np.prod(shape)).reshape(shape)
    view = places[tuple(slice(None, None, step) for step in steps)]
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    dims = Dims.from_array(view, rank=view.ndim)
    assert [dims.offset(*at[::-1]) for at in np.ndindex(view.shape)] == view.ravel().tolist()
    assert dims.flat_size() == view.size
    assert dims.required_buffer_size() == view.max() + 1


def test_a_padded_axis_continues_from_the_last():
    assert Dims.from_array(np.zeros((4, 6))[::2, ::3]).strides == (3, 12, 24, 24)


def test_from_array_takes_whatever_numpy_calls_contiguous():
    """The stride of an axis that is never stepped along may be anything."""
    one_row, one_field = np.zeros((1, 3))[::-1], np.zeros(1, "u1,f4")["f1"]
    for array in (one_row, one_field, np.zeros((4, 3))[:0, ::-1]):
        assert array.flags.c_contiguous
        assert Dims.from_array(array).required_buffer_size() == array.size


def test_empty_and_scalar_layouts():
    assert Dims((3, 0), (9, 9)).flat_size() == Dims((3, 0), (9, 9)).required_buffer_size() == 0
    assert (Dims(()).flat_size(), Dims(()).required_buffer_size(), Dims(()).offset()) == (1, 1, 0)
    assert Dims((5, 5), (0, 0)).required_buffer_size() == 1


def test_the_packed_test_includes_axes_of_one():
    assert Dims((5, 1, 2), (1, 5, 5)).is_packed_without_strides()
    assert not Dims((5, 1, 2), (1, 7, 5)).is_packed_without_strides()
    assert not Dims((5, 2, 1), (1, 5, 0)).is_packed_without_strides()
    assert not Dims((5, 2), (2, 10)).is_packed_without_strides()


def test_matching_flat_size_compares_sizes_alone():
    assert Dims((2, 3)).matching_flat_size() == 6
    assert Dims((2, 3)).matching_flat_size(Dims((2, 3), (7, 70)), Dims((2, 3))) == 6


def test_it_is_an_immutable_value():
    dims = Dims(np.array([2, 3]))
    assert {dims, Dims((2, 3), (1, 2)), Dims((2, 3), (1, 3))} == {dims, Dims((2, 3), (1, 3))}
    assert dims not in (Dims((2, 3), (1, 3)), (2, 3))
    assert eval(repr(dims)) == dims
    for name in ("sizes", "strides", "rank", "other"):
        with pytest.raises(AttributeError):
            setattr(dims, name, 1)


def test_the_largest_results_are_exact():
    assert Dims((LARGEST,)).flat_size() == Dims((LARGEST,)).required_buffer_size() == LARGEST
    assert Dims((2,), (LARGEST,)).offset(1) == LARGEST
    assert Dims(np.array([2**20, 2**20], np.int32)).flat_size() == 2**40


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: Dims((2, -1)), tk.ShapeError, "^sizes .*negative"),
        (lambda: Dims((2,), (-1,)), tk.ShapeError, "^strides .*negative"),
        (lambda: Dims((2, 3), (1,)), tk.ShapeError, "^strides"),
        (lambda: Dims((2.0,)), tk.ArgumentError, "^sizes"),
        (lambda: Dims((2**63,)), tk.ArgumentError, "^sizes"),
        (lambda: Dims((2**40,) * 3), tk.ArgumentError, "^strides"),
        (lambda: Dims.from_shape((1,) * 5), tk.ShapeError, "^rank"),
        (lambda: Dims.from_array(np.zeros((2, 2)), rank=1), tk.ShapeError, "^rank"),
        (lambda: Dims.from_array(np.zeros(3)[::-1]), tk.ArgumentError, "^array .*negative"),
        (lambda: Dims.from_array(np.zeros(3, "u1,f4")["f1"]), tk.ArgumentError, "whole elements"),
        (lambda: Dims((2, 3)).offset(1), tk.ShapeError, "^index"),
        (lambda: Dims((2, 3)).offset(2, 0), tk.BoundsError, r"\[0, 2\).*got 2"),
        (lambda: Dims((2, 3)).offset(0, -1), tk.BoundsError, "got -1"),
        (lambda: Dims((2, 3)).offset(0, 1.0), tk.ArgumentError, "^index"),
        (lambda: Dims((2, 3)).array_size(2), tk.BoundsError, "^axis"),
        (lambda: Dims((2, 3)).array_size(-1), tk.BoundsError, "^axis"),
        (lambda: Dims((2, 3)).matching_flat_size(Dims((3, 2))), tk.ShapeError, "^others"),
        (lambda: Dims((2, 3)).matching_flat_size(Dims((2, 3, 1))), tk.ShapeError, "^others"),
        (lambda: Dims((2, 3)).matching_flat_size((2, 3)), tk.ArgumentError, "^others"),
        (lambda: Dims((3,), (2**62,)).offset(2), tk.ArgumentError, "offset"),
        (lambda: Dims((2,), (LARGEST,)).required_buffer_size(), tk.ArgumentError, "buffer size"),
    ],
)
def test_errors(action, error, message):
    with refused(error, message):
        action()
