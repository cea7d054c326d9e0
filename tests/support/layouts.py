"""The same values in every arrangement of memory that NumPy allows."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from support import FLOATS

# Fills the gaps between elements. It is NaN in every float type, so a stray read shows too.
GAP = 0xFF


def _raw(array):
    return array.view(f"V{array.itemsize}")


def _with_bytes_swapped(array):
    if array.dtype.type.__name__ == "bfloat16":  # ml_dtypes cannot swap its own bytes
        return array.view(np.uint16).byteswap().view(array.dtype.newbyteorder())
    return array.byteswap().view(array.dtype.newbyteorder())


@dataclass(frozen=True)
class Layout:
    """`steps` and `order` repeat over the axes, from the last. A low `order` is an inner axis."""

    steps: tuple[int, ...] = (1,)
    order: tuple[int, ...] = (0,)
    row_padding: int = 0
    offset_bytes: int = 0
    element_padding_bytes: int = 0
    swapped: bool = False

    def __call__(self, values):
        values = _with_bytes_swapped(values) if self.swapped else values
        strides, start, span = [0] * values.ndim, 0, values.itemsize + self.element_padding_bytes
        inner_first = sorted(range(values.ndim), key=lambda i: self.order[i % len(self.order)])
        for depth, back in enumerate(inner_first):
            size = values.shape[-1 - back]
            stride = strides[-1 - back] = span * self.steps[back % len(self.steps)]
            start += max(-stride * max(size - 1, 0), 0)
            span += abs(stride) * max(size - 1, 0)
            span += self.row_padding * values.itemsize if depth == 0 else 0
        margin = 64 + self.offset_bytes
        memory = np.full(span + 2 * margin, GAP, np.uint8)
        array = np.ndarray(values.shape, values.dtype, memory, margin + start, strides)
        _raw(array)[...] = _raw(values)
        return array


LAYOUTS = {
    "contiguous": Layout(),
    "padded": Layout(row_padding=3),
    "fortran": Layout(order=(5, 4, 3, 2, 1, 0)),
    "transposed": Layout(order=(1, 0, 2, 3, 4, 5)),
    "sliced": Layout(steps=(2, 3)),
    "reversed": Layout(steps=(-1,)),
    "rows_reversed": Layout(steps=(1, -1)),
    "misaligned": Layout(offset_bytes=1),
    "record_field": Layout(element_padding_bytes=1),
    "byte_swapped": Layout(swapped=True),
}


def clean(array):
    """A C-contiguous, aligned copy in native byte order."""
    copy = _raw(array).copy().view(array.dtype)
    return copy if copy.dtype.isnative else _with_bytes_swapped(copy)


def taken(array):
    """A clean copy of a `Layout`'s array, once nothing beside its elements has changed."""
    values = clean(array)
    _raw(array)[...] = np.void(bytes([GAP]) * array.itemsize)
    assert (array.base == GAP).all(), "memory beside the array's elements was written"
    return values


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def _few(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3).map(tuple)


float_types = st.sampled_from(FLOATS)
layouts = st.sampled_from(list(LAYOUTS.values())) | st.builds(
    Layout,
    steps=_few([1, 1, -1, 2, -3]),
    order=_few([0, 1, 2]),
    row_padding=st.sampled_from([0, 1, 16]),
    offset_bytes=st.sampled_from([0, 8, 8, 8, 3]),
)
# Around the vector widths and tile sizes of every instruction set.
sizes = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 65, 130, 0])


@st.composite
def shapes(draw, min_rank=0, max_rank=5, most=20_000):
    shape = draw(st.lists(sizes, min_size=min_rank, max_size=max_rank))
    while math.prod(max(size, 1) for size in shape) > most:
        shape[shape.index(max(shape))] //= 3
    return tuple(shape)


@st.composite
def broadcastable_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)
