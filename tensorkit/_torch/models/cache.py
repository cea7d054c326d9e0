"""Appends keys and values to transformers' own caches, in place where that is safe."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ..._args.types import Array, DType
from ..._ops.pointwise import activation
from ..tensors import as_tensor, viewed
from .block import converted
from .readable import is_float_input
from .stand_in import class_name

Append = Callable[[Array, Array], tuple[Array, Array]]

_CACHES = {f"transformers.cache_utils.{name}" for name in ("DynamicCache", "StaticCache")}
_GROWING = "transformers.cache_utils.DynamicLayer"
_OTHER_LAYERS = {
    f"transformers.cache_utils.{name}"
    for name in ("DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer")
}
_LEAST_SPARE = 64  # tokens


class _Room:
    """Memory with spare tokens, of which a cache layer's tensors are the first."""

    def __init__(self, layer: Any, tokens: int) -> None:
        keys, values = viewed(layer.keys), viewed(layer.values)
        batch, heads, self.length, d = keys.shape
        capacity = self.length + tokens + max(_LEAST_SPARE, self.length // 4)
        # Zeros, since saving a view saves the gaps between its rows too.
        self.keys, self.values = np.zeros((2, batch, heads, capacity, d), keys.dtype)
        self.keys[:, :, : self.length], self.values[:, :, : self.length] = keys, values
        self.lent: tuple[Tensor, Tensor] | None = None

    def continues(self, layer: Any, x: Array) -> bool:
        """Beams, cropping and the like give the layer other tensors, and then it needs a new room.
        So no tensor that was ever handed out is written over."""
        if self.lent is None or self.lent[0] is not layer.keys or self.lent[1] is not layer.values:
            return False
        batch, _, capacity, _ = self.keys.shape
        fits = batch == len(x) and self.length + x.shape[1] <= capacity
        return fits and x.dtype == self.keys.dtype and not any(t.requires_grad for t in self.lent)

    def append(self, layer: Any, k: Array, v: Array) -> tuple[Array, Array]:
        start, end = self.length, self.length + k.shape[2]
        keys, values = self.keys[:, :, :end], self.values[:, :, :end]
        activation(k, None, out=keys[:, :, start:])  # a copy that converts the type
        activation(v, None, out=values[:, :, start:])
        self.lent = layer.keys, layer.values = as_tensor(keys), as_tensor(values)
        self.length = end
        return keys, values


_rooms: weakref.WeakKeyDictionary[Any, _Room] = weakref.WeakKeyDictionary()


def as_cached(dtype: DType, *arrays: Array) -> list[Array]:
    return [x if x.dtype == dtype else converted(x, dtype) for x in arrays]


def _update(
    cache: Any, index: int, positions: Any, dtype: DType, *kv: Array
) -> tuple[Array, Array]:
    extra = () if positions is None else ({"cache_position": positions},)
    keys, values = cache.update(*map(as_tensor, as_cached(dtype, *kv)), index, *extra)
    return viewed(keys), viewed(values)


def _holds_the_like(layer: Any, x: Array) -> bool:
    keys, values = layer.keys, layer.values
    if not (is_float_input(keys) and is_float_input(values)) or keys.shape != values.shape:
        return False
    return len(keys) == len(x) and viewed(keys).dtype == viewed(values).dtype == x.dtype


def appender(cache: Any, index: Any, x: Array, positions: Any) -> tuple[Append, int | None] | None:
    """How to append the tokens of x, and how many keys there will be, if that is known.

    None for a cache of another class, which may want more than keys and values.
    """
    if class_name(cache) not in _CACHES or cache.offloading or "update" in vars(cache):
        return None
    if type(index) is not int:
        return None
    tokens, update = x.shape[1], functools.partial(_update, cache, index, positions, x.dtype)
    if index >= len(cache.layers):
        return update, tokens
    layer = cache.layers[index]
    kind = class_name(layer)
    if (kind != _GROWING and kind not in _OTHER_LAYERS) or "update" in vars(layer):
        return None
    room = _rooms.get(layer) if kind == _GROWING else None
    if room is None or not room.continues(layer, x):
        if layer.keys is None or layer.keys.numel() == 0:
            return update, tokens if kind == _GROWING else None
        if not _holds_the_like(layer, x):
            return None
        if kind != _GROWING:
            return update, None
        room = _rooms[layer] = _Room(layer, tokens)
    return functools.partial(room.append, layer), room.length + tokens
