"""Notices any change to a module since it was last examined."""

import itertools
import operator
from typing import Any

from torch import Tensor, nn

from .arrays import is_plain
from .weight import PackedWeight

_forward, _store = operator.attrgetter("forward"), operator.attrgetter("store")


class Snapshot:
    """Of attributes, children, hooks, classes and parameters. It is compared at every call, so
    the comparisons are of whole lists, which run in C."""

    def __init__(self, module: nn.Module) -> None:
        self._modules = list(module.modules())
        self._tables: list[dict[Any, Any]] = [
            table
            for m in self._modules
            for table in (vars(m), m._modules, m._forward_hooks, m._forward_pre_hooks)
        ]
        self._copies = [dict(table) for table in self._tables]
        self._classes = list(set(map(type, self._modules)))
        self._slots = [m._parameters.values() for m in self._modules if m._parameters]
        self._held = held = list(itertools.chain(*self._slots))  # which keeps their ids taken
        self._packed = [p for p in held if isinstance(p, PackedWeight)]
        self._floats = list(filter(is_plain, held))
        self._marks = self._read_marks()

    def _read_marks(self) -> list[object]:
        return [
            *map(type, self._modules),
            *map(_forward, self._classes),
            *map(id, itertools.chain(*self._slots)),
            *map(_store, self._packed),
            *map(Tensor.data_ptr, self._floats),
        ]

    def is_current(self) -> bool:
        try:
            return self._tables == self._copies and self._read_marks() == self._marks
        except (AttributeError, RuntimeError, ValueError):  # a tensor became something else
            return False
