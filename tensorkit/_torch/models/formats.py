"""Chooses how each dense layer's weights are kept."""

import re
from typing import NamedTuple

from torch import Tensor

from ..._args import formats

_LEAST_DEPTH, _LEAST_COLUMNS = 32, 64  # below these, floats are faster than integers
_LEAST_WEIGHT = 1e-3  # if none is larger, the blocks' float16 scales lose their digits
_MOST_EXPERTS = 512
_DECIDES = re.compile(r"(^|\.)(\w*router\w*(\..*)?|classifier|score|qa_outputs|head)$")
_GATES = re.compile(r"(^|\.)gate(\.\w+)?$")


class Keeping(NamedTuple):
    """The arguments of `prepack`."""

    format: str | None = None
    compute: str | None = None


def _bits(format: formats.Format) -> float:
    return 8 * format.size / format.weights


def _fitting(format: formats.Format, k: int) -> formats.Format | None:
    """The format itself, or else the smallest that has whole blocks and no fewer bits."""
    if k % format.weights == 0:
        return format
    # At equal bits, a block of 32 is less exact than one of 256, whose scales cost less.
    others = [f for f in formats._FORMATS.values() if k % f.weights == 0]
    return min((f for f in others if _bits(f) >= _bits(format) + 1), key=_bits, default=None)


def keeping_for(
    name: str, values: Tensor, k: int, n: int, is_language_head: bool, asked: Keeping
) -> Keeping:
    if asked.format is None:
        return asked
    # A small error in a router or a classifier changes a choice, and they are small anyway.
    is_router = _GATES.search(name) and n <= min(k, _MOST_EXPERTS)
    decides = (is_router or _DECIDES.search(name)) and not is_language_head
    if decides or k < _LEAST_DEPTH or n < _LEAST_COLUMNS:
        return Keeping()
    format = _fitting(formats.block_format("q8_0" if is_language_head else asked.format), k)
    least, most = map(float, values.detach().aminmax())
    if format is None or not (format.lowest <= least and most <= format.highest):
        return Keeping()
    if max(-least, most) < _LEAST_WEIGHT:
        return Keeping()
    # A head's input has a few huge features, beside which the rest would round to nothing.
    return Keeping(format.name, "float32" if is_language_head else asked.compute)
