"""Notices any change to a module since it was last examined."""

import operator
from typing import Any

from torch import nn

_classes = operator.attrgetter("__class__", "__class__.forward")
_address = operator.methodcaller("data_ptr")


class Snapshot:
    """Of attributes, children, hooks, classes and parameters. It is compared at every call, so
    the comparisons are of whole lists, which run in C."""

    def __init__(self, module: nn.Module) -> None:
        self._modules = list(module.modules())
        self._classes = list(map(_classes, self._modules))
        self._tables: list[dict[Any, Any]] = [
            table
            for m in self._modules
            for table in (vars(m), m._modules, m._forward_hooks, m._forward_pre_hooks)
        ]
        self._copies = [dict(table) for table in self._tables]
        self._slots = [m._parameters.values() for m in self._modules if m._parameters]
        self._parameters = [p for slot in self._slots for p in slot]  # which keeps their ids taken
        self._ids = list(map(id, self._parameters))
        self._tensors = [p for p in self._parameters if p is not None]
        self._addresses = list(map(_address, self._tensors))

    def is_current(self) -> bool:
        try:
            return (
                self._tables == self._copies
                and [id(p) for slot in self._slots for p in slot] == self._ids
                and list(map(_address, self._tensors)) == self._addresses
                and list(map(_classes, self._modules)) == self._classes
            )
        except (RuntimeError, ValueError):  # an attribute became another tensor or array
            return False
