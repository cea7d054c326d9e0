"""Runs a fused block on the arguments of `nn.TransformerEncoderLayer`."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._args.types import Array
from ..tensors import as_tensor, viewed
from .attention import attend
from .block import Block
from .formats import attention_compute
from .readable import FLOATS, is_float_input, is_readable, wants_gradients
from .stand_in import probe_values


def _visible(mask: Any, *shapes: tuple[int, ...]) -> Array | None:
    """None unless the mask only hides: torch's own paths differ on what other floats mean."""
    if not is_readable(mask) or mask.shape not in shapes:
        return None
    if mask.dtype is torch.bool:
        return ~viewed(mask)
    if mask.dtype not in FLOATS:
        return None
    offsets = viewed(mask)
    visible: Array = offsets == 0
    return visible if (visible | (offsets == -np.inf)).all() else None


class TorchBlock:
    def __init__(self, module: Any, block: Block, floats: list[Tensor]) -> None:
        self.module, self.block, self.floats = module, block, floats
        attention = module.self_attn
        self.width, self.heads = attention.embed_dim, attention.num_heads
        self.batch_first = attention.batch_first
        self.compute = attention_compute(attention)

    def _attend(self, q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
        q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
        return attend(q, k, v, mask, False, compute=self.compute)

    def run(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
    ) -> Tensor | None:
        if wants_gradients(*self.floats):
            return None
        if type(src) is Tensor and src.is_nested:
            is_bare = src_mask is None and src_key_padding_mask is None and not is_causal
            return self._run_nested(src) if is_bare and self.batch_first else None
        if not is_float_input(src) or src.ndim != 3 or src.shape[2] != self.width:
            return None
        x = viewed(src) if self.batch_first else viewed(src).swapaxes(0, 1)
        batch, tokens, _ = x.shape
        mask = None
        if src_mask is not None:
            mask = _visible(src_mask, (tokens, tokens), (batch * self.heads, tokens, tokens))
            if mask is None:
                return None
            mask = mask if mask.ndim == 2 else mask.reshape(batch, self.heads, tokens, tokens)
        if is_causal and (mask is None or not (mask == np.tri(tokens, dtype=bool)).all()):
            return None  # the hint is false, and torch may believe either it or the mask
        if src_key_padding_mask is not None:
            is_token = _visible(src_key_padding_mask, (batch, tokens))
            if is_token is None:
                return None
            mask = is_token[:, None, None] if mask is None else mask & is_token[:, None, None]
        y = as_tensor(self.block(x, lambda q, k, v: self._attend(q, k, v, mask)))
        return y if self.batch_first else y.transpose(0, 1).contiguous()

    def _run_nested(self, src: Tensor) -> Tensor | None:
        """`nn.TransformerEncoder` takes the padding out, and puts zeros in its place afterwards."""
        sentences = src.unbind()
        rows = torch.cat(sentences)
        if not is_float_input(rows) or rows.shape[1:] != (self.width,):
            return None
        lengths = [len(sentence) for sentence in sentences]
        spans = list(itertools.pairwise(itertools.accumulate(lengths, initial=0)))

        def attend_within(q: Array, k: Array, v: Array) -> Array:
            return np.hstack([self._attend(q[:, a:b], k[:, a:b], v[:, a:b]) for a, b in spans])

        y = as_tensor(self.block(viewed(rows)[None], attend_within)[0])
        return torch.nested.as_nested_tensor(list(y.split(lengths)))  # type: ignore[no-untyped-call]

    def probe(self) -> list[tuple[Tensor | None, Tensor]]:
        """Our result and the original's."""
        x = probe_values(2, 3, self.width, dtype=self.module.linear1.weight.dtype)
        return [(self.run(x), type(self.module).forward(self.module, x))]
