"""Sizes and strides, innermost axis first."""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Self, final

from .._args import shapes
from .._args.arrays import as_array
from .._args.scalars import integer
from .._args.shapes import MAX_RANK, MAX_SIZE
from .._args.types import ArrayLike, Shape
from .._stored import Reduced, reduced
from ..errors import ArgumentError, BoundsError, ShapeError


def _packed_strides(sizes: Shape) -> Shape:
    return tuple(accumulate(sizes, operator.mul, initial=1))[:-1]


def _fitting(what: str, value: int) -> int:
    if value > MAX_SIZE:
        raise ArgumentError(f"the {what} must be at most 2**63 - 1, got {value}")
    return value


def _padded_sizes(name: str, shape: Shape, rank: int) -> Shape:
    if not len(shape) <= integer("rank", rank) <= MAX_RANK:
        raise ShapeError(
            f"rank must be from {len(shape)}, the axes of {name} {shape}, to {MAX_RANK}, got {rank}"
        )
    return shape[::-1] + (1,) * (rank - len(shape))


@final
class Dims:
    """An immutable, hashable layout: sizes and strides, **innermost axis first**.

    A size or offset past 2**63 - 1 is an `ArgumentError`, never a wrapped number.

    Parameters
    ----------
    sizes
        Up to 64 sizes, none negative.
    strides
        In elements, none negative. By default those of a packed array.

    Examples
    --------
    >>> dims = tk.Dims.from_shape((2, 3, 5))
    >>> dims
    Dims(sizes=(5, 3, 2, 1), strides=(1, 5, 15, 30))
    >>> dims.offset(4, 0, 1, 0)
    19
    """

    __slots__ = ("_sizes", "_strides")
    _sizes: Shape
    _strides: Shape

    def __new__(cls, sizes: Sequence[int], strides: Sequence[int] | None = None) -> Self:
        self = super().__new__(cls)
        self._sizes = shapes.sizes("sizes", sizes)
        self._strides = shapes.sizes(
            "strides", _packed_strides(self._sizes) if strides is None else strides
        )
        if len(self._strides) != self.rank:
            raise ShapeError(
                f"strides must have one value for each of sizes {self._sizes}, got {self._strides}"
            )
        return self

    @classmethod
    def from_shape(cls, shape: Sequence[int], rank: int = 4) -> Self:
        """The packed layout of a NumPy shape: reversed, and padded with 1 to `rank` axes."""
        return cls(_padded_sizes("shape", shapes.sizes("shape", shape), rank))

    @classmethod
    def from_array(cls, array: ArrayLike, rank: int = 4) -> Self:
        """As `from_shape`, with the array's strides. A padded axis gets the last size x stride."""
        found = as_array("array", array)
        sizes = _padded_sizes("array", found.shape, rank)
        strides = list(_packed_strides(sizes[: found.ndim]))
        for axis, stride in enumerate(reversed(found.strides)):
            if found.itemsize and stride >= 0 and stride % found.itemsize == 0:
                strides[axis] = stride // found.itemsize
            elif sizes[axis] > 1 and found.size:  # else never used, and NumPy allows any value
                raise ArgumentError(
                    f"array must have strides that are whole elements and not negative, got"
                    f" {found.strides} bytes for elements of {found.itemsize}: use .copy()"
                )
        outer = sizes[found.ndim - 1] * strides[-1] if strides else 1
        return cls(sizes, strides + [outer] * (rank - found.ndim))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._sizes

    @property
    def strides(self) -> tuple[int, ...]:
        """The elements from one index of each axis to the next."""
        return self._strides

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self._sizes)

    def offset(self, *index: int) -> int:
        """The sum of index x stride, with one index for each axis, in `[0, size)`."""
        places = shapes.integers("index", index)
        if len(places) != self.rank:
            raise ShapeError(f"index must have {self.rank} values, one for each axis, got {places}")
        for axis, (place, size) in enumerate(zip(places, self._sizes, strict=True)):
            if not 0 <= place < size:
                raise BoundsError(f"index must be in [0, {size}) on axis {axis}, got {place}")
        return _fitting("offset", sum(map(operator.mul, places, self._strides)))

    def array_size(self, axis: int) -> int:
        """The size of an axis in `[0, rank)`."""
        if not 0 <= integer("axis", axis) < self.rank:
            raise BoundsError(f"axis must be in [0, {self.rank}), got {axis}")
        return self._sizes[axis]

    def flat_size(self) -> int:
        """The product of the sizes."""
        return _fitting("flat size", math.prod(self._sizes))

    def required_buffer_size(self) -> int:
        """The elements that a buffer needs: one more than the last offset, or 0 if empty."""
        if 0 in self._sizes:
            return 0
        return _fitting("buffer size", 1 + self.offset(*(size - 1 for size in self._sizes)))

    def matching_flat_size(self, *others: "Dims") -> int:
        """The flat size, once every other is known to have the same sizes."""
        for i, other in enumerate(others):
            if not isinstance(other, Dims):
                raise ArgumentError(f"others[{i}] must be a Dims, got {type(other).__name__}")
            if other._sizes != self._sizes:
                raise ShapeError(f"others[{i}] must have sizes {self._sizes}, got {other._sizes}")
        return self.flat_size()

    def is_packed_without_strides(self) -> bool:
        """Whether each stride is the product of the sizes inside it, axes of size 1 included."""
        return self._strides == _packed_strides(self._sizes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dims):
            return NotImplemented
        return (self._sizes, self._strides) == (other._sizes, other._strides)

    def __hash__(self) -> int:
        return hash((self._sizes, self._strides))

    def __repr__(self) -> str:
        return f"Dims(sizes={self._sizes}, strides={self._strides})"

    def __reduce__(self) -> Reduced:
        return reduced("Dims", sizes=self._sizes, strides=self._strides)
