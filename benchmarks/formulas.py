"""The row functions as one would write them in NumPy, with as few temporaries as it allows."""

from typing import Any

import numpy as np
from harness import Array


def softmax(x: Array, axis: int) -> Array:
    result = x - x.max(axis, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result  # type: ignore[no-any-return]


def rms_norm(x: Array, weight: Array) -> Array:
    squares = np.einsum("...i,...i", x, x)[..., None]
    result = x * (1 / np.sqrt(squares / x.shape[-1] + 1e-5))
    result *= weight
    return result  # type: ignore[no-any-return]


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    result = rms_norm(x - x.mean(-1, keepdims=True), weight)
    result += bias
    return result


def turned_halves(join: Any, x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    return join((a * cos - b * sin, a * sin + b * cos), -1)


def top_k(x: Array, k: int, axis: int = -1) -> tuple[Array, Array]:
    length = x.shape[axis]
    found = np.argpartition(x, length - k, axis).take(np.arange(length - k, length), axis)
    values = np.take_along_axis(x, found, axis)
    order = np.argsort(-values, axis)
    return np.take_along_axis(values, order, axis), np.take_along_axis(found, order, axis)
