"""The table of what runs where."""

import re
from collections import Counter

from torch import Tensor, nn

from .accelerating import require_module
from .attention import NAME, SINKS_NAME
from .config_view import ConfigView
from .fusing import BlockStandIn
from .stand_in import StandIn
from .weight import PackedWeight

_HEADER = ("layer", "count", "runs in", "format", "bytes")


def _place(module: nn.Module) -> str | None:
    """None for a module that only holds others."""
    forward, config = vars(module).get("forward"), vars(module).get("config")
    is_ours = isinstance(forward, StandIn) and forward.can_plan() and forward.plan() is not None
    if isinstance(forward, BlockStandIn):
        return "tensorkit, fused" if is_ours else "its layers, not fused"
    if isinstance(config, ConfigView):
        return "tensorkit" if config._attn_implementation in (NAME, SINKS_NAME) else "torch"
    parameters = list(module.parameters(recurse=False))
    if is_ours or any(isinstance(p, PackedWeight) for p in parameters):
        return "tensorkit"
    return "torch" if parameters else None


def _format(weight: Tensor) -> str:
    if not isinstance(weight, PackedWeight):
        return str(weight.dtype).removeprefix("torch.")
    matrix = weight.store.whole
    kept = matrix.format or matrix.dtype.name
    terms = "2 x " if weight.store.rounds_twice else ""
    return f"{kept} in {terms}{matrix.compute}" if matrix.compute else kept


def _bytes(parameter: Tensor) -> int:
    if isinstance(parameter, PackedWeight):
        return parameter.store.nbytes
    return 0 if nn.parameter.is_lazy(parameter) else parameter.numel() * parameter.itemsize


def summary(model: nn.Module) -> str:
    """A table, as text, of which layers run where, in what format, and their bytes.

    Layers whose names differ only in their numbers share a row. A tied weight counts once.

    Examples
    --------
    >>> from torch import nn
    >>> from tensorkit.torch import accelerate, summary
    >>> model = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 256, bias=False))
    >>> print(summary(accelerate(model, "q8_0")))
    layer  count  runs in    format         bytes
    0          1  torch      float32       25,600
    1          1  tensorkit  q8_0 in int8  17,408
    total                                  43,008
    """
    require_module(model)
    names: dict[tuple[str, str, str], list[str]] = {}
    sizes: Counter[tuple[str, str, str]] = Counter()
    counted: set[int] = set()
    for name, module in model.named_modules():
        if place := _place(module):
            parameters = list(module.parameters(recurse=False))
            largest = max(parameters, key=_bytes, default=None)
            pattern = re.sub(r"(?<![^.])\d+(?![^.])", "*", name)
            row = pattern, place, "" if largest is None else _format(largest)
            names.setdefault(row, []).append(name or type(model).__name__)
            sizes[row] += sum(_bytes(p) for p in parameters if id(p) not in counted)
            counted.update(map(id, parameters))
    rows = [
        (row[0] if len(found) > 1 else found[0], str(len(found)), *row[1:], f"{sizes[row]:,}")
        for row, found in names.items()
    ]
    table = [_HEADER, *rows, ("total", "", "", "", f"{sizes.total():,}")]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<><<>", widths, strict=True))
    return "\n".join(line.format(*row) for row in table)
