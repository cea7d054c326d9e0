"""The names that annotations share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = ["Activation", "Array", "ArrayLike", "DType", "DTypeLike", "Shape"]

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Activation: TypeAlias = str | tuple[str, float] | None
