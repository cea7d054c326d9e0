"""Clean arrays of any mix of float types skip the full diagnosis, and get the same type."""

import itertools

import pytest
from support import FLOATS, promoted, random

from tensorkit._native import _tensorkit


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FLOATS, FLOATS)), ids=str)
def test_every_mix_of_types_is_plain(first, second):
    a, b = random(3, first), random(3, second)
    assert _tensorkit.plain_type(a, b) == promoted(first, second)
    assert _tensorkit.plain_type(a, a, None, b) == first
    assert _tensorkit.plain_type(a, a, b) == second


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("odd", ["u2", "c8", ">f4"])
def test_any_other_array_is_diagnosed(position, odd):
    arrays = [random(3) for _ in range(4)]
    arrays[position] = abs(arrays[position]).astype(odd)
    assert _tensorkit.plain_type(*arrays) is None
