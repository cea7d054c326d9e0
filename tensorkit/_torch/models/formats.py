"""Chooses how each dense layer's weights are kept."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..._args.formats import FORMATS, Format, block_format
from .readable import is_plain

KEEPING = "_tensorkit_keeping"  # each module's format and compute, which pickles hold as a tuple
_LEAST_DEPTH, _LEAST_COLUMNS = 32, 64  # below these, floats are faster than integers
_LEAST_WEIGHT = 1e-3  # if none is larger, the blocks' float16 scales lose their digits
_MOST_EXPERTS = 512
_Q8_0_ERROR = 0.0055  # relative to the weights' spread
_MOST_LOGIT_ERROR = 0.1  # whose KL divergence is at most 0.005
_DECIDES = re.compile(r"(^|\.)(\w*router\w*(\..*)?|classifier|score|qa_outputs|head)$")
_GATES = re.compile(r"(^|\.)gate(\.\w+)?$")


class Keeping(NamedTuple):
    """The arguments of `prepack`, and whether inputs go through "int8" as two terms."""

    format: str | None = None
    compute: str | None = None
    dtype: str | None = None
    rounds_twice: bool = False


def attention_compute(module: nn.Module) -> str | None:
    """Of all that `accelerate` can be asked for, attention knows only this one."""
    return "bfloat16" if vars(module).get(KEEPING, ())[1:] == ("bfloat16",) else None


def _bits(format: Format) -> float:
    return 8 * format.size / format.weights


def _fitting(format: Format, k: int) -> Format | None:
    """The format itself, or else the smallest that has whole blocks and is as exact."""
    if k % format.weights == 0:
        return format
    # Small blocks spend more on their scales, so they need a bit more to be as exact.
    others = [f for f in map(block_format, FORMATS) if k % f.weights == 0]
    return min((f for f in others if _bits(f) >= _bits(format) + 1), key=_bits, default=None)


def _holds(format: Format, values: Tensor) -> bool:
    least, most = map(float, values.aminmax())
    return format.lowest <= least and most <= format.highest and max(-least, most) >= _LEAST_WEIGHT


def layer_keeping(name: str, values: Tensor, k: int, n: int, asked: Keeping) -> Keeping:
    # A small error in a router or a classifier changes a choice, and they are small anyway.
    decides = _DECIDES.search(name) or (_GATES.search(name) and n <= min(k, _MOST_EXPERTS))
    if decides:
        return Keeping()
    if asked.format is None:
        return asked
    format = _fitting(block_format(asked.format), k)
    if k < _LEAST_DEPTH or n < _LEAST_COLUMNS or not (format and _holds(format, values)):
        return Keeping()
    return Keeping(format.name, asked.compute)


def head_keeping(model: nn.Module, values: Tensor, k: int, n: int, asked: Keeping) -> Keeping:
    """A language model's head gets 8 bits, or 16 if rounding could move its logits too far.

    Its input comes from the last norm, and so is no longer than sqrt(k) times that norm's largest
    weight. A few huge features often take it near that, and beside them the others would round to
    nothing in 8 bits, so the input gets a second term.
    """
    if asked.format is None:
        return asked
    if layer_keeping("", values, k, n, Keeping("q8_0")).format is None:
        return Keeping()
    norms = [m for m in model.modules() if "norm" in type(m).__name__.lower()]
    gains = [g for m in norms if is_plain(g := getattr(m, "weight", None)) and g.shape == (k,)]
    gain = float(gains[-1].detach().abs().max()) if gains else 1.0
    spread = float(torch.linalg.vector_norm(values)) / math.sqrt(k * n)
    if _Q8_0_ERROR * spread * gain * math.sqrt(k) <= _MOST_LOGIT_ERROR:
        is_rounded = asked.compute == "int8"
        return Keeping("q8_0", "int8" if is_rounded else "float32", rounds_twice=is_rounded)
    fits = values.itemsize > 2 and max(map(abs, values.aminmax())) < torch.finfo(torch.float16).max
    return Keeping(dtype="float16" if fits else None)
