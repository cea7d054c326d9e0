"""The pickle format: a class name, a format version and the constructor's arguments.

Pickles name `rebuild` and this module, so neither may ever move.
"""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from .errors import ArgumentError

FORMAT_VERSION = 3
_FIELDS = {
    "Dims": {"sizes", "strides"},
    "PrepackedMatrix": {"b"},
    "SplineGraph": {
        "edge_index",
        "pseudo",
        "kernel_size",
        "is_open_spline",
        "degree",
        "num_nodes",
        "aggr",
    },
}
# Version 2 added quantised matrices, and version 3 stacks, more formats and a float's `compute`.
# Each thing is written in the oldest version that can hold it, so that older releases open it.
FORMATS_OF_VERSION_2 = ("q8_0", "q5_0", "q4_0", "q6_k", "q4_k")
_FLOAT_FIELDS_OF_VERSION_3 = {"b", "compute"}
_QUANTIZED_FIELDS = {"blocks", "format", "compute", "k"}

Reduced = tuple[Callable[..., Any], tuple[str, int, dict[str, Any]]]


def reduced(class_name: str, version: int = 1, /, **arguments: Any) -> Reduced:
    return rebuild, (class_name, version, arguments)


def rebuild(*state: Any) -> Any:
    """Goes through the checked constructor, so that no stored value reaches a kernel unchecked."""
    import tensorkit

    if len(state) < 2 or not isinstance(state[0], str) or type(state[1]) is not int:
        raise ArgumentError("a tensorkit pickle must start with a class name and a format version")
    name, version = state[:2]
    if version < 1:
        raise ArgumentError(f"this pickled {name} is damaged: there is no format version {version}")
    if version > FORMAT_VERSION:
        raise ArgumentError(
            f"this {name} was pickled in format version {version}, and tensorkit"
            f" {tensorkit.__version__} reads versions 1 to {FORMAT_VERSION}: upgrade tensorkit"
        )
    if name not in _FIELDS:
        raise ArgumentError(
            f"a tensorkit pickle must hold one of {', '.join(_FIELDS)}, got {name!r}"
        )
    fields = _FIELDS[name]
    if name == "PrepackedMatrix" and version > 1:
        has_floats = version > 2 and isinstance(state[-1], dict) and "b" in state[-1]
        fields = _FLOAT_FIELDS_OF_VERSION_3 if has_floats else _QUANTIZED_FIELDS
    if len(state) != 3 or not isinstance(state[2], dict) or state[2].keys() != fields:
        listed = ", ".join(sorted(fields))
        raise ArgumentError(f"this pickled {name} is damaged: it must hold exactly {listed}")
    is_quantized = fields is _QUANTIZED_FIELDS
    make = tensorkit.PrepackedMatrix._from_blocks if is_quantized else getattr(tensorkit, name)
    return make(**state[2])


Class = TypeVar("Class", bound=type)


def stored_by_public_name(cls: Class) -> Class:
    """For a class that pickle stores by its own rules, and so by the name of its module."""
    cls.__module__ = "tensorkit"
    return cls


def _keep_old_path(old_module: str, name: str, module: str) -> None:
    """Files from 0.1 name a class in a private module. Its stand-in imports nothing until asked."""

    def find(wanted: str) -> Any:
        if wanted != name:
            raise AttributeError(wanted)
        return getattr(importlib.import_module(module), name)

    sys.modules[old_module] = ModuleType(old_module)
    vars(sys.modules[old_module])["__getattr__"] = find


_keep_old_path("tensorkit._pack_enumerator", "PackEnumerator", "tensorkit")
_keep_old_path("tensorkit._spline_conv", "SplineConvGrads", "tensorkit")
_keep_old_path("tensorkit._torch_layers", "RootWeight", "tensorkit.torch")
