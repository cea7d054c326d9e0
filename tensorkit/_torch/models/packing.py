"""Finds the weights of a model that can be packed, and replaces them."""

import contextlib
import ctypes
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from .dense import is_dense
from .experts import STACKS, has_plain_stacks
from .formats import Keeping, head_keeping, layer_keeping
from .readable import holds_floats, is_plain
from .stand_in import has_own_forward
from .store import Store
from .weight import packed_parameter


class _Holder(NamedTuple):
    """One place where a parameter is kept. A tied one has several."""

    path: str
    module: Any
    name: str


def _is_packable(weight: Tensor) -> bool:
    return holds_floats(weight) and weight.ndim in (2, 3)


def _is_table(holder: _Holder) -> bool:
    """With `max_norm`, a lookup writes into the table."""
    is_embedding = isinstance(holder.module, nn.Embedding) and holder.name == "weight"
    return is_embedding and holder.module.max_norm is None


def _tied_groups(model: nn.Module) -> Iterator[list[_Holder]]:
    """The holders of each parameter, but for those that share memory with some other tensor."""
    groups: dict[int, list[_Holder]] = defaultdict(list)
    for path, module in model.named_modules():
        for name, parameter in module._parameters.items():
            if parameter is not None and _is_packable(parameter):
                groups[id(parameter)].append(_Holder(path, module, name))
    users = Counter(t.data_ptr() for t in (*model.parameters(), *model.buffers()) if is_plain(t))
    for holders in groups.values():
        if users[getattr(holders[0].module, holders[0].name).data_ptr()] == 1:
            yield holders


def _attention_parts(model: nn.Module) -> tuple[set[nn.Module], set[nn.Module]]:
    """`nn.MultiheadAttention` reads its weights as floats, so only a fused block gains by packing
    them. Returns the attention modules of those blocks, and the output layers of all others."""
    layers = [m for m in model.modules() if type(m) is nn.TransformerEncoderLayer]
    fused = {m.self_attn for m in layers if type(m.self_attn) is nn.MultiheadAttention}
    others = [m for m in model.modules() if isinstance(m, nn.MultiheadAttention) and m not in fused]
    return set(fused), {m.out_proj for m in others}


def return_freed_memory() -> None:
    """glibc would keep the floats' pages, since packed matrices now lie between them."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def pack_weights(model: nn.Module, skipped: set[nn.Module], asked: Keeping) -> None:
    """One at a time, so that each layer's floats are freed before the next is packed."""
    fused_attention, read_as_floats = _attention_parts(model)

    def multiplies(holder: _Holder) -> bool:
        module = holder.module
        if getattr(module, holder.name).ndim == 3:
            return holder.name in STACKS and has_plain_stacks(module)
        if module in fused_attention:
            return holder.name == "in_proj_weight"
        return holder.name == "weight" and is_dense(module) and module not in read_as_floats

    heads = {
        module.get_output_embeddings()  # type: ignore[operator]
        for module in model.modules()
        if hasattr(type(module), "get_output_embeddings")
    }
    for holders in list(_tied_groups(model)):
        layers = list(filter(multiplies, holders))
        if not layers or len(layers) + sum(map(_is_table, holders)) != len(holders):
            continue
        if any(h.module in skipped or has_own_forward(h.module) for h in holders):
            continue
        path, module, name = layers[0]
        values = module._parameters[name].detach()
        if values.ndim == 3:
            is_transposed = not module.is_transposed  # transformers calls k x n transposed
        else:
            is_transposed = isinstance(module, (nn.Linear, nn.MultiheadAttention))
        k, n = reversed(values.shape[-2:]) if is_transposed else values.shape[-2:]
        if len(layers) < len(holders) or module in heads or path.endswith("lm_head"):
            keeping = head_keeping(model, values, k, n, asked)
        else:
            keeping = layer_keeping(path, values, k, n, asked)
        weight = packed_parameter(Store.packing(values, is_transposed, keeping), values.dtype)
        for holder in holders:
            holder.module._parameters[holder.name] = weight
        del values
