"""Attention for the layers of transformers that look their function up by name.

Ours stands in for "sdpa", with its masks and its rules, and for the eager function of gpt-oss. Only
the attention layer is told so: the model's config, and all the code that builds masks, are not.
"""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._args.types import Array
from ..._ops.attention import attention, attention_backward
from .formats import attention_compute
from .gradients import applied
from .hooks import is_watched
from .readable import (
    FLOATS,
    holds_floats,
    is_float_input,
    is_readable,
    is_unobserved,
    outside_graphs,
    wants_gradients,
)
from .stand_in import has_own_forward

NAME, SINKS_NAME = "tensorkit", "tensorkit_sinks"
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


def attend(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, **options: Any) -> Array:
    """From batch x heads x tokens x d to batch x tokens x heads x d."""
    batch, heads, queries, _ = q.shape
    causal = causal and queries > 1
    if causal and k.shape[2] > queries:  # the rest of a static cache is still empty
        k, v = k[:, :, :queries], v[:, :, :queries]
        mask = mask if mask is None else mask[..., :queries]
    context = np.empty((batch, queries, heads, v.shape[3]), q.dtype)
    attention(q, k, v, mask, causal=causal, out=context.swapaxes(1, 2), **options)
    return context


@dataclass
class _Attention:
    """An operation on q, k, v, the mask and the sinks. The last two get no gradients."""

    causal: bool
    options: dict[str, Any]
    original: Callable[[Tensor, Tensor, Tensor], Any]

    def forward(self, q: Array, k: Array, v: Array, mask: Array | None, sinks: Any) -> Array:
        return attend(q, k, v, mask, self.causal, sinks=sinks, **self.options)

    def backward(self, dy: Array, *operands: Any) -> tuple[Array | None, ...]:
        options: dict[str, Any] = self.options | {"causal": self.causal, "sinks": operands[4]}
        return *attention_backward(dy.swapaxes(1, 2), *operands[:4], **options), None, None

    def in_torch(self, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
        context: Tensor = self.original(q, k, v)[0]
        return context


def _are_heads(q: Tensor, k: Tensor, v: Tensor, groups: int) -> bool:
    return (
        all(holds_floats(x) and x.ndim == 4 and x.dtype is q.dtype for x in (q, k, v))
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[1], q.shape[3]) == (k.shape[0], k.shape[1] * groups, k.shape[3])
    )


def _on_kernels(
    original: Callable[..., Any],
    sinks: Tensor | None,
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
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    for mask in attention_mask, position_bias:
        if mask is not None and not is_mask(mask, batch, heads, queries, keys):
            return None
    if sinks is not None and not (is_float_input(sinks) and sinks.shape == (heads,)):
        return None
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = bool(is_causal) and attention_mask is None and queries > 1
    if causal and keys != queries and (keys < queries or wants_gradients(query, key, value)):
        return None
    if not isinstance(scaling, (int, float, type(None))):
        return None
    given = {"scaling": scaling, "is_causal": is_causal}
    given |= {} if position_bias is None else {"position_bias": position_bias}
    options = {"scale": scaling, "compute": attention_compute(module)}
    operation = _Attention(
        causal, options, lambda *qkv: original(module, *qkv, attention_mask, **given)
    )
    return applied(operation, query, key, value, with_bias(attention_mask, position_bias), sinks)


@outside_graphs
def _in_place_of_sdpa(*args: Any, **kwargs: Any) -> Any:
    sdpa = functions()["sdpa"]
    context = _on_kernels(sdpa, None, *args, **kwargs)
    return sdpa(*args, **kwargs) if context is None else (context, None)


@outside_graphs
def _with_sinks(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **kwargs: Any) -> Any:
    """In place of gpt-oss's eager function, which adds its mask and also returns the weights."""
    home = sys.modules[type(module).__module__]
    eager, context = home.eager_attention_forward, None
    is_stock = eager.__module__ == home.__name__ and kwargs.get("position_bias") is None
    if is_stock and holds_floats(mask) and not (is_watched(module) or has_own_forward(module)):
        others = {name: value for name, value in kwargs.items() if name != "s_aux"}
        context = _on_kernels(eager, module.sinks, module, q, k, v, mask, **others)
    return eager(module, q, k, v, mask, **kwargs) if context is None else (context, None)


@functools.cache
def functions() -> Any:
    """transformers' table of attention functions, with ours in it."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask, sdpa_mask
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    AttentionInterface.register(NAME, _in_place_of_sdpa)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    AttentionInterface.register(SINKS_NAME, _with_sinks)
    AttentionMaskInterface.register(SINKS_NAME, eager_mask)
    return ALL_ATTENTION_FUNCTIONS


def is_stock_sdpa() -> bool:
    """A user may register a function of their own under that name."""
    return bool(functions()["sdpa"].__module__ == "transformers.integrations.sdpa_attention")
