"""Checks axes and shapes."""

import operator
from collections.abc import Set
from itertools import islice
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from .scalars import integer
from .types import Shape

MAX_SIZE = 2**63 - 1
MAX_RANK = 64  # TK_MAX_RANK


def normalized_axis(axis: Any, rank: int, name: str = "axis") -> int:
    index = axis if type(axis) is int else integer(name, axis)
    if not -rank <= index < rank:
        raise ShapeError(f"{name} must be in [{-rank}, {rank}) for {rank} axes, got {index}")
    return index % rank


def integers(name: str, values: Any) -> tuple[int, ...]:
    """An integer for each axis, or one on its own."""
    is_sequence = type(values) is tuple or (np.iterable(values) and not isinstance(values, Set))
    items = islice(values, MAX_RANK + 1) if is_sequence else (values,)
    try:
        result = tuple(map(operator.index, items))
    except TypeError:
        raise ArgumentError(f"{name} must be a sequence of integers, got {values!r}") from None
    if len(result) > MAX_RANK:
        raise ShapeError(f"{name} must have at most {MAX_RANK} values, got more")
    return result


def sizes(name: str, values: Any) -> Shape:
    result = integers(name, values)
    if result and min(result) < 0:
        raise ShapeError(f"{name} must not be negative, got {result}")
    if result and max(result) > MAX_SIZE:
        raise ArgumentError(f"{name} must be at most 2**63 - 1, got {result}")
    return result


def broadcast(names: str, *shapes: Shape) -> Shape:
    result: list[int] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ShapeError(
                    f"{names} must broadcast together, got {' and '.join(map(str, shapes))}:"
                    f" axis {axis} has sizes {result[axis]} and {size}"
                )
    return tuple(result)
