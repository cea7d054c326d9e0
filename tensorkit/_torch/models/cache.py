"""Appends keys and values to transformers' own caches, in place where that is safe."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ..._args.types import Array
from ..tensors import as_tensor
from .arrays import is_readable, view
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

    def __init__(self, like: Array, length: int) -> None:
        batch, heads, _, d = like.shape
        capacity = length + max(_LEAST_SPARE, length // 4)
        # Zeros, since saving a view saves the gaps between its rows too.
        self.keys, self.values = np.zeros((2, batch, heads, capacity, d), like.dtype)
        self.lent: tuple[Tensor, Tensor] | None = None

    def continues(self, layer: Any, length: int) -> bool:
        """Beams, cropping and the like give the layer other tensors, and then it moves house. So
        no tensor that was ever handed out is written over."""
        is_ours = self.lent is not None and self.lent[0] is layer.keys
        return is_ours and self.lent[1] is layer.values and length <= self.keys.shape[2]  # type: ignore[index]


_rooms: weakref.WeakKeyDictionary[Any, _Room] = weakref.WeakKeyDictionary()


def _append_in_place(layer: Any, start: int, k: Array, v: Array) -> tuple[Array, Array]:
    end = start + k.shape[2]
    room = _rooms.get(layer)
    if room is None or not room.continues(layer, end):
        room = _rooms[layer] = _Room(k, end)
        room.keys[:, :, :start], room.values[:, :, :start] = view(layer.keys), view(layer.values)
    room.keys[:, :, start:end], room.values[:, :, start:end] = k, v
    keys, values = room.keys[:, :, :end], room.values[:, :, :end]
    room.lent = layer.keys, layer.values = as_tensor(keys), as_tensor(values)
    return keys, values


def _update(cache: Any, index: int, positions: Any, k: Array, v: Array) -> tuple[Array, Array]:
    extra = () if positions is None else ({"cache_position": positions},)
    keys, values = cache.update(as_tensor(k), as_tensor(v), index, *extra)
    return view(keys), view(values)


def appender(cache: Any, index: Any, x: Tensor, positions: Any) -> tuple[Append, Any] | None:
    """How to append the tokens of x, and how many keys there will be, if that is known.

    None for a cache of another class, which may want more than keys and values.
    """
    if class_name(cache) not in _CACHES or cache.offloading or "update" in vars(cache):
        return None
    if type(index) is not int:
        return None
    update = functools.partial(_update, cache, index, positions)
    if index >= len(cache.layers):
        return update, x.shape[1]
    layer = cache.layers[index]
    kind = class_name(layer)
    if (kind != _GROWING and kind not in _OTHER_LAYERS) or "update" in vars(layer):
        return None
    keys, values = layer.keys, layer.values
    if keys is None or keys.ndim != 4:
        return update, x.shape[1] if kind == _GROWING else None
    if not (is_readable(keys) and is_readable(values) and keys.dtype is values.dtype is x.dtype):
        return None
    shape = keys.shape
    if shape != values.shape or shape[0] != x.shape[0]:
        return None
    if kind != _GROWING:
        return update, None
    return functools.partial(_append_in_place, layer, shape[2]), shape[2] + x.shape[1]
