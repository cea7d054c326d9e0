"""Tells one attention layer, and no other part of its model, to call our function."""

import functools
import inspect
from typing import Any

import torch
from torch import nn

from .attention import NAME, SINKS_NAME, functions, is_stock_sdpa
from .stand_in import class_name
from .stored import reduced

_WITH_SINKS = "transformers.models.gpt_oss.modeling_gpt_oss.GptOssAttention"


class ConfigView:
    """An attention layer's config: the model's own, except that "sdpa" reads as our name.

    "sdpa" has no sinks, so for a layer with sinks it is "eager" that reads as our other name.
    """

    __slots__ = ("_config", "_has_sinks")
    _config: Any
    _has_sinks: bool

    def __init__(self, config: Any, has_sinks: bool = False) -> None:
        functions()
        object.__setattr__(self, "_config", config)
        object.__setattr__(self, "_has_sinks", has_sinks)

    @property
    def _attn_implementation(self) -> Any:
        name = self._config._attn_implementation
        if torch.compiler.is_compiling():
            return name
        if self._has_sinks:
            return SINKS_NAME if name == "eager" else name
        return NAME if name == "sdpa" and is_stock_sdpa() else name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # or `copy` would take the config's methods for ours
            raise AttributeError(name)
        return getattr(self._config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._config, name, value)

    def __repr__(self) -> str:
        return repr(self._config)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("config with sinks" if self._has_sinks else "config", self._config)


def real_config(config: Any) -> Any:
    return config._config if isinstance(config, ConfigView) else config


def _mentions_sdpa(function: Any, seen: set[Any]) -> bool:
    """Whether it does, or any function of its own package that it names."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    code = function.__code__
    constants = [c if isinstance(c, (tuple, frozenset)) else (c,) for c in code.co_consts]
    packages = "transformers", function.__module__.partition(".")[0]
    callees = filter(inspect.isfunction, map(function.__globals__.get, code.co_names))
    return any("sdpa" in values for values in constants) or any(
        _mentions_sdpa(callee, seen) for callee in callees if callee.__module__.startswith(packages)
    )


@functools.cache
def _looks_up_by_name(cls: type) -> bool:
    """Code that mentions "sdpa" may act on the name, so it must go on seeing it."""
    methods = [
        inspect.unwrap(member)
        for base in cls.__mro__[: cls.__mro__.index(nn.Module)]
        for name, member in vars(base).items()
        if inspect.isfunction(member) and name != "__init__"
    ]
    looks_up = any("ALL_ATTENTION_FUNCTIONS" in method.__code__.co_names for method in methods)
    return looks_up and not any(_mentions_sdpa(method, set()) for method in methods)


def has_sinks(module: nn.Module) -> bool:
    return class_name(module) == _WITH_SINKS


def takes_our_attention(module: nn.Module) -> bool:
    config = vars(module).get("config")
    return (
        hasattr(config, "_attn_implementation")
        and not isinstance(config, ConfigView)
        and not hasattr(module, "set_attn_implementation")  # a whole model, whose config is saved
        and _looks_up_by_name(type(module))  # type: ignore[arg-type]
    )
