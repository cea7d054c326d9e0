"""PackEnumerator, against np.stack."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refused

import tensorkit as tk


@given(st.lists(st.integers(1, 4), max_size=4), st.integers(1, 4), st.data())
def test_the_walk_is_a_stack(shape, count, data):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    inputs = np.arange(count * np.prod(shape, dtype=int)).reshape(count, *shape)
    want = np.stack(list(inputs), axis)
    walk, steps = tk.PackEnumerator(shape, want.shape, axis), []
    while walk.valid():
        steps.append((walk.inp_num(), walk.inp_element(), walk.out_element()))
        walk.advance()
    assert [(inputs[i].flat[j], k) for i, j, k in steps] == [
        (v, k) for k, v in enumerate(want.flat)
    ]
    assert list(walk) == steps
    assert len(walk) == want.size


def test_iterating_leaves_the_cursor_alone_and_start_rewinds():
    walk = tk.PackEnumerator((2,), (3, 2), 0)
    walk.advance()
    assert next(iter(walk)) == (0, 0, 0)
    assert walk.out_element() == 1
    walk.start()
    assert walk.out_element() == 0


@pytest.mark.parametrize("shapes", [((0,), (2, 0)), ((2,), (0, 2)), ((1,), (1, 1))])
def test_there_is_nothing_past_the_end(shapes):
    walk = tk.PackEnumerator(*shapes, 0)
    assert walk.valid() == (0 not in shapes[1])
    for _ in walk:
        walk.advance()
    assert not walk.valid()
    for method in (walk.inp_num, walk.inp_element, walk.out_element, walk.advance):
        with pytest.raises(tk.BoundsError):
            method()


def test_a_huge_pack_costs_nothing_to_start():
    walk = tk.PackEnumerator((2**30, 2**30), (2**30, 2**30, 3), -1)
    walk.advance()
    assert (len(walk), walk.inp_num(), next(iter(walk))) == (3 * 2**60, 1, (0, 0, 0))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((2, 3), (2, 3), 0), tk.ShapeError, "^output_shape"),
        (((2, 3), (2, 3), 2), tk.ShapeError, "^output_shape"),
        (((2, 3), (4, 2, 3), 1), tk.ShapeError, r"^output_shape .*\(4, 2, 3\)"),
        (((2, 3), (2, 3, 4), 3), tk.ShapeError, "^axis"),
        (((2, 3), (4, 2, 3), -4), tk.ShapeError, "^axis"),
        (((2,), (-1, 2), 0), tk.ShapeError, "^output_shape .*negative"),
        (((2,), (1, 2), 0.0), tk.ArgumentError, "^axis"),
    ],
)
def test_errors(arguments, error, message):
    with refused(error, message):
        tk.PackEnumerator(*arguments)
