"""The arithmetic of a transformer block, on arrays."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._args.types import Array, DType
from ..._ops.pointwise import activation
from ..._runtime import runtime_info
from .dense import Dense
from .norms import Norm
from .siblings import Siblings

# From q, k and v to the context, each batch x tokens x heads x d. It may overwrite them.
Attend = Callable[[Array, Array, Array], Array]
_FLOAT32 = np.dtype(np.float32)


def _multiplies_bfloat16() -> bool:
    return runtime_info()["isa"] in ("amx", "avx512_bf16")


def converted(x: Array, dtype: DType) -> Array:
    """A copy, made faster than NumPy makes one."""
    return activation(x, None, out=np.empty(x.shape, dtype))


@dataclass
class Block:
    norms_first: bool
    head_width: int
    qkv: Siblings  # three layers, or one that holds them in equal parts
    project: Dense
    attention_norm: Norm
    up: Siblings  # the gate's layer first, if there is one
    activation: str
    down: Dense
    mlp_norm: Norm
    head_norms: list[Norm]  # of q and k, or none

    def __post_init__(self) -> None:
        layers = *self.qkv.layers, self.project, *self.up.layers, self.down
        kinds = {(layer.store.whole.dtype.name, layer.store.whole.compute) for layer in layers}
        self._gains_by_bfloat16 = kinds == {("bfloat16", None)} and _multiplies_bfloat16()

    def __call__(self, source: Array, attend: Attend) -> Array:
        """Half types are widened once, so the sums of residuals are not rounded to them. Inputs of
        products are, as in torch, only where that takes faster instructions."""
        batch, tokens, width = source.shape
        work_type = source.dtype if source.itemsize >= 4 else _FLOAT32
        result = converted(source, work_type)
        x = result.reshape(-1, width)
        narrows = self._gains_by_bfloat16 and source.dtype.kind == "V"
        fed = functools.partial(converted, dtype=source.dtype) if narrows else np.asarray

        normed = fed(self.attention_norm(x) if self.norms_first else x)
        parts = self.qkv(normed)
        if len(parts) == 1:
            joint = parts[0].reshape(batch, tokens, 3, -1, self.head_width)
            q, k, v = joint.transpose(2, 0, 1, 3, 4)
        else:
            q, k, v = [part.reshape(batch, tokens, -1, self.head_width) for part in parts]
        for norm, heads in zip(self.head_norms, (q, k), strict=False):
            norm(heads, out=heads)
        self.project.add_to(x, attend(q, k, v).reshape(len(x), -1))

        if self.norms_first:
            self._add_mlp(x, fed(self.mlp_norm(x)))
        else:
            self._add_mlp(x, fed(self.attention_norm(x, out=x)))
            self.mlp_norm(x, out=x)
        return result if work_type is source.dtype else converted(result, source.dtype)

    def _add_mlp(self, x: Array, normed: Array) -> None:
        if len(self.up.layers) == 1:
            inner = self.up.layers[0](normed, self.activation)
        else:
            gate, up = self.up(normed)
            inner = activation(gate, self.activation, gate=up)
        self.down.add_to(x, inner)
