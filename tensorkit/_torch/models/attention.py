"""Attention for the layers of transformers that look their function up by name.

Ours stands in for "sdpa" alone, with its masks and its rules. Only the attention layer is told so:
the model's config still says "sdpa", and so does all the code that builds masks from it.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._args.types import Array
from ..._ops.attention import attention
from ..tensors import as_tensor, viewed
from ..threads import torch_threads
from .arrays import (
    FLOATS,
    is_float_input,
    is_readable,
    is_unobserved,
    optional_view,
    outside_graphs,
)
from .stored import reduced

NAME = "tensorkit"
# Keywords that pass through layers on their way elsewhere, or that the mask already reflects.
_HARMLESS = frozenset(
    {
        *("cache_position", "position_ids", "sliding_window", "use_cache"),
        *("logits_to_keep", "num_items_in_batch", "output_hidden_states", "return_dict"),
    }
)


def are_harmless(keywords: Mapping[str, Any]) -> bool:
    """An unknown keyword may change the result, so it is a reason to use torch."""
    return keywords.keys() <= _HARMLESS or all(
        value is None or name in _HARMLESS or (value is False and name.startswith("output_"))
        for name, value in keywords.items()
    )


def is_mask(mask: Any, batch: int, heads: int, queries: int, keys: int | None) -> bool:
    if not is_readable(mask) or mask.ndim != 4:
        return False
    b, h, q, k = mask.shape
    fits = b in (1, batch) and h in (1, heads) and q in (1, queries) and keys in (None, k)
    return fits and (mask.dtype is torch.bool or mask.dtype in FLOATS)


def with_bias(mask: Tensor | None, bias: Tensor | None) -> Tensor | None:
    if mask is None or bias is None:
        return bias if mask is None else mask
    if mask.dtype is torch.bool:
        return torch.where(mask, bias, torch.finfo(bias.dtype).min)
    return bias + mask


def attend(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float | None
) -> Array:
    """From batch x heads x tokens x d to batch x tokens x heads x d."""
    batch, heads, queries, _ = q.shape
    causal = causal and queries > 1
    if causal and k.shape[2] > queries:  # the rest of a static cache is still empty
        k, v = k[:, :, :queries], v[:, :, :queries]
        mask = mask if mask is None else mask[..., :queries]
    context = np.empty((batch, queries, heads, v.shape[3]), q.dtype)
    attention(q, k, v, mask, causal=causal, scale=scale, out=context.swapaxes(1, 2))
    return context


def _are_heads(q: Tensor, k: Tensor, v: Tensor, groups: int) -> bool:
    return (
        all(is_float_input(x) and x.ndim == 4 and x.dtype is q.dtype for x in (q, k, v))
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[1], q.shape[3]) == (k.shape[0], k.shape[1] * groups, k.shape[3])
    )


def _on_kernels(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    **keywords: Any,
) -> Tensor | None:
    if dropout or not (is_unobserved() and are_harmless(keywords)):
        return None
    if not _are_heads(query, key, value, getattr(module, "num_key_value_groups", 1)):
        return None
    batch, heads, queries, _ = query.shape
    for mask in attention_mask, position_bias:
        if mask is not None and not is_mask(mask, batch, heads, queries, key.shape[2]):
            return None
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = bool(is_causal) and attention_mask is None
    if (causal and key.shape[2] < queries) or not isinstance(scaling, (int, float, type(None))):
        return None
    offsets = optional_view(with_bias(attention_mask, position_bias))
    with torch_threads:
        return as_tensor(
            attend(viewed(query), viewed(key), viewed(value), offsets, causal, scaling)
        )


@outside_graphs
def _attention_function(*args: Any, **kwargs: Any) -> Any:
    context = _on_kernels(*args, **kwargs)
    return _functions()["sdpa"](*args, **kwargs) if context is None else (context, None)


@functools.cache
def _functions() -> Any:
    """transformers' table of attention functions, with ours in it."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    AttentionInterface.register(NAME, _attention_function)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    return ALL_ATTENTION_FUNCTIONS


def is_stock_sdpa() -> bool:
    """A user may register a function of their own under that name."""
    return bool(_functions()["sdpa"].__module__ == "transformers.integrations.sdpa_attention")


class ConfigView:
    """An attention layer's config: the model's own, except that "sdpa" reads as our name."""

    __slots__ = ("_config",)
    _config: Any

    def __init__(self, config: Any) -> None:
        _functions()
        object.__setattr__(self, "_config", config)

    @property
    def _attn_implementation(self) -> Any:
        name = self._config._attn_implementation
        is_ours = name == "sdpa" and not torch.compiler.is_compiling() and is_stock_sdpa()
        return NAME if is_ours else name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # or `copy` would take the config's methods for ours
            raise AttributeError(name)
        return getattr(self._config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._config, name, value)

    def __repr__(self) -> str:
        return repr(self._config)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("config", self._config)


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


def takes_our_attention(module: nn.Module) -> bool:
    config = vars(module).get("config")
    return (
        hasattr(config, "_attn_implementation")
        and not isinstance(config, ConfigView)
        and not hasattr(module, "set_attn_implementation")  # a whole model, whose config is saved
        and _looks_up_by_name(type(module))  # type: ignore[arg-type]
    )
