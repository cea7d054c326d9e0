"""The best few values along an axis."""

from .._args.arrays import float_array
from .._args.foreign import threads_of
from .._args.scalars import flag, integer
from .._args.shapes import normalized_axis
from .._args.types import Array, ArrayLike
from .._native import _tensorkit
from ..errors import ArgumentError


def top_k(x: ArrayLike, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """Find the best `k` values along an axis, best first, and their int64 indices.

    Ties go to the lower index. NaN of either sign ranks above infinity.

    Parameters
    ----------
    x
        The input, with at least one axis.
    k
        From 0 to the length of the axis.
    axis
        The axis to search, whose length is `k` in both results.
    largest
        Whether the best values are the largest or the smallest.

    Examples
    --------
    >>> tk.top_k([1, 7, 5, 7], 3)
    (array([7., 7., 5.]), array([1, 3, 2]))
    """
    result = _tensorkit.top_k(x, k, axis, largest)
    if result is not None:
        return result
    source = float_array("x", x)
    shape = list(source.shape)
    axis = normalized_axis(axis, len(shape))
    k = integer("k", k)
    if not 0 <= k <= shape[axis]:
        raise ArgumentError(f"k must be in [0, {shape[axis]}], the length of the axis, got {k}")
    largest = flag("largest", largest)
    with threads_of(x):
        result = _tensorkit.top_k(source, k, axis, largest)
    if result is None:
        shape[axis] = k
        raise ArgumentError(f"NumPy cannot hold a result of shape {tuple(shape)}")
    return result
