"""Notices any change to a module since it was last examined."""

import operator

from torch import Tensor, nn

from .readable import is_plain
from .weight import PackedWeight

_forward, _store = operator.attrgetter("forward"), operator.attrgetter("store")
_TABLES = ("_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks")
_OF_EVERY_MODULE = vars(nn.Module()).keys() - {"training", *_TABLES}


class Snapshot:
    """Of attributes, children, hooks, classes and parameters.

    It is compared at every call, when weights have just swept the CPU's caches. So it touches few
    objects, and walks them in C.
    """

    def __init__(self, module: nn.Module) -> None:
        self._modules = list(module.modules())
        self._classes = list(set(map(type, self._modules)))
        tables = [vars(m)[name] for m in self._modules for name in _TABLES]
        self._sized = [*map(vars, self._modules), *tables]
        entries = [(t, key) for t in self._sized for key in t if key not in _OF_EVERY_MODULE]
        self._tables, self._keys = zip(*entries, strict=True)
        self._values = [table[key] for table, key in entries]
        parameters = list(module.parameters())
        self._packed = [p for p in parameters if isinstance(p, PackedWeight)]
        self._floats = list(filter(is_plain, parameters))
        self._marks = self._read_marks()

    def _read_marks(self) -> list[object]:
        return [
            *map(len, self._sized),
            *map(type, self._modules),
            *map(_forward, self._classes),
            *map(_store, self._packed),
            *map(Tensor.data_ptr, self._floats),
        ]

    def is_current(self) -> bool:
        values = map(operator.getitem, self._tables, self._keys)
        try:
            return (
                all(map(operator.is_, values, self._values)) and self._read_marks() == self._marks
            )
        except (AttributeError, KeyError):  # something has gone
            return False
