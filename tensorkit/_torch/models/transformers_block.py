"""Runs a fused block on the arguments that transformers gives its layer."""

import contextvars
import functools
import inspect
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._args.types import Array
from ..._ops.rotary import rotary
from ..tensors import as_tensor, optional_view, viewed
from .attention import are_harmless, attend, is_mask, is_stock_sdpa, with_bias
from .block import Block
from .cache import appender, as_cached
from .config_view import real_config
from .families import Family
from .formats import attention_compute
from .readable import is_float_input, wants_gradients
from .stand_in import probe_values

_ATTENTION = "_attn_implementation_internal"


class _Angles:
    """Takes the cosines and sines of a call. Every layer gets the same, so the last are kept."""

    _last: tuple[Any, tuple[Array, Array] | None] = (None, None)

    @staticmethod
    def _half(tensor: Any) -> Array | None:
        """They come with their first half repeated, once for each value of a pair."""
        if not is_float_input(tensor) or tensor.requires_grad or tensor.ndim != 3:
            return None
        array = viewed(tensor)[:, :, None]
        first, second = array[..., : array.shape[3] // 2], array[..., array.shape[3] // 2 :]
        return first if first.tobytes() == second.tobytes() else None

    @classmethod
    def of(cls, given: Any, batch: int, tokens: int, d: int) -> tuple[Array, Array] | None:
        last, halves = cls._last
        if given is not last:
            cos, sin = map(cls._half, given) if type(given) is tuple else (None, None)
            halves = None if cos is None or sin is None or cos.shape != sin.shape else (cos, sin)
            cls._last = given, halves
        shapes = (1, tokens, 1, d // 2), (batch, tokens, 1, d // 2)
        return halves if halves and halves[0].shape in shapes else None


class TransformersBlock:
    def __init__(
        self,
        module: nn.Module,
        family: Family,
        block: Block,
        floats: list[Tensor],
        recorders: set[Any],
    ) -> None:
        self.module, self.family, self.block = module, family, block
        self.floats, self.recorders = floats, recorders
        parameters = inspect.signature(type(module).forward).parameters.values()
        self.names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][1:]
        self.cache_name = "cache" if "cache" in self.names else "past_key_values"
        attention = operator.attrgetter(family.attention)(module)
        # Read directly, since a config takes microseconds to give an attribute.
        config = getattr(attention, "config", None)
        self.settings = {_ATTENTION: "eager"} if config is None else vars(real_config(config))
        self.is_causal = getattr(attention, "is_causal", False)
        self.scale = getattr(attention, "scaling", None)
        self.compute = attention_compute(attention)
        self.layer_index = getattr(attention, "layer_idx", None)
        context_width, self.width = block.project.store.matrix.shape
        self.heads = context_width // block.head_width
        self.returns_tuple = False

    def _is_recorded(self) -> bool:
        return bool(self.recorders) and any(recorder.get() for recorder in self.recorders)

    def _is_sdpa(self) -> bool | None:
        """False for eager attention, and None for any other, whose masks we do not know."""
        name = self.settings.get(_ATTENTION)
        if name == "sdpa" and is_stock_sdpa():
            return True
        return False if name == "eager" else None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if wants_gradients(*self.floats):
            return None
        family = self.family
        given = dict(zip(self.names, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs) or self._is_recorded():
            return None
        x, mask = given.pop("hidden_states", None), given.pop("attention_mask", None)
        cache = given.pop(self.cache_name, None) if family.has_cache else None
        angles = given.pop("position_embeddings", None) if family.has_rotary else None
        bias = given.pop("position_bias", None) if family.has_position_bias else None
        is_sdpa = self._is_sdpa()
        if is_sdpa is None or not are_harmless(given) or not is_float_input(x):
            return None
        source = viewed(x)
        if source.ndim != 3 or source.shape[2] != self.width:
            return None
        if family.clamps_float16 and source.dtype == np.float16:
            return None
        batch, tokens, _ = source.shape

        if family.has_rotary:
            angles = _Angles.of(angles, batch, tokens, self.block.head_width)
            if angles is None:
                return None
        append, keys = None, tokens
        if cache is not None:
            found = appender(cache, self.layer_index, source, given.get("cache_position"))
            if found is None:
                return None
            append, keys = found
        for offsets in mask, bias:
            if offsets is not None and not is_mask(offsets, batch, self.heads, tokens, keys):
                return None
        if not is_sdpa and mask is not None and mask.dtype is torch.bool:
            return None  # eager attention would add it to the scores
        causal = is_sdpa and self.is_causal and mask is None
        mask = optional_view(with_bias(mask, bias))

        def attend_to_cache(q: Array, k: Array, v: Array) -> Array:
            if angles:
                rotary(q, *angles, out=q)
                rotary(k, *angles, out=k)
            q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
            if append:
                k, v = append(k, v)
            elif family.has_cache:  # the same bits as with one
                k, v = as_cached(source.dtype, k, v)
            return attend(q, k, v, mask, causal, scale=self.scale, compute=self.compute)

        y = as_tensor(self.block(source, attend_to_cache))
        return (y,) if self.returns_tuple else y

    def probe(self) -> list[tuple[Tensor | None, Tensor]]:
        """Our result and the original's, without a mask and with one. It also learns whether the
        original returns a tuple. In a new context, transformers records none of this."""
        return contextvars.Context().run(self._probe)

    def _probe(self) -> list[tuple[Tensor | None, Tensor]]:
        tokens = 3
        is_double = self.floats[0].dtype is torch.float64
        values = functools.partial(
            probe_values, dtype=torch.float64 if is_double else torch.float32
        )
        # Small where the norms come first, so that the residual does not drown the rest.
        x = values(1, tokens, self.width) / (16 if self.block.norms_first else 1)
        given: dict[str, Any] = {}
        if self.family.has_rotary:
            turns = values(1, tokens, self.block.head_width // 2).repeat(1, 1, 2)
            given["position_embeddings"] = turns.cos(), turns.sin()
        if self.family.has_position_bias:
            given["position_bias"] = values(1, self.heads, tokens, tokens)
        pairs = []
        for mask in None, values(1, 1, tokens, tokens):
            theirs = type(self.module).forward(self.module, x, attention_mask=mask, **given)
            self.returns_tuple = isinstance(theirs, tuple)
            ours = self.run(x, attention_mask=mask, **given)
            if self.returns_tuple:
                (ours,), (theirs,) = ours, theirs
            pairs.append((ours, theirs))
        return pairs
