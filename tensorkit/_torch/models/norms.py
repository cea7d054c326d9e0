"""Layer norms and RMS norms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._args.types import Array
from ..._ops.row_gradients import layer_norm_backward, rms_norm_backward
from ..._ops.rows import layer_norm, rms_norm
from ..tensors import as_tensor, optional_view, viewed
from .gradients import applied
from .readable import FLOATS, holds_floats, is_plain, wants_gradients
from .stand_in import StandIn, agrees, class_name, is_patched, probe_values


def _classes(**names: str) -> set[str]:
    return {f"transformers.models.{f}.modeling_{f}.{name}" for f, name in names.items()}


# By exact class, since those of many other models have such names and compute something else.
_RMS_NORMS = _classes(
    gpt_oss="GptOssRMSNorm",
    granite="GraniteRMSNorm",
    llama="LlamaRMSNorm",
    mistral="MistralRMSNorm",
    mixtral="MixtralRMSNorm",
    mt5="MT5LayerNorm",
    phi3="Phi3RMSNorm",
    qwen2="Qwen2RMSNorm",
    qwen2_moe="Qwen2MoeRMSNorm",
    qwen3="Qwen3RMSNorm",
    qwen3_moe="Qwen3MoeRMSNorm",
    smollm3="SmolLM3RMSNorm",
    t5="T5LayerNorm",
)


def is_norm(module: nn.Module) -> bool:
    return type(module) in (nn.LayerNorm, nn.RMSNorm) or class_name(module) in _RMS_NORMS


@dataclass
class Norm:
    is_centred: bool
    weight: Array
    bias: Array | None
    eps: float
    floats: list[Tensor]  # the weight and the bias, as tensors

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        if out is None and x.dtype != self.weight.dtype:
            out = np.empty(x.shape, x.dtype)  # a `dtype` would take the slow path
        if self.is_centred:
            return layer_norm(x, self.weight, self.bias, eps=self.eps, out=out)
        return rms_norm(x, self.weight, eps=self.eps, out=out)

    def run(self, *args: Any, **kwargs: Any) -> Tensor | None:
        if len(args) != 1 or kwargs or not holds_floats(x := args[0]):
            return None
        # Each RMS norm has its own rule for the result of mixed types.
        is_known = self.is_centred or x.dtype is self.floats[0].dtype
        if not is_known or x.shape[-1:] != self.weight.shape:
            return None
        if wants_gradients(x, *self.floats):
            return applied(self, x, *self.floats)
        return as_tensor(self(viewed(x)))

    def forward(self, x: Array, *_: Array) -> Array:
        return self(x)

    def backward(self, dy: Array, x: Array, weight: Array, *bias: Array) -> tuple[Any, ...]:
        function = layer_norm_backward if self.is_centred else rms_norm_backward
        return function(dy, x, weight, eps=self.eps)[: 2 + len(bias)]

    def in_torch(self, x: Tensor, *floats: Tensor) -> Tensor:
        dtype = torch.promote_types(x.dtype, floats[0].dtype)
        function: Any = nn.functional.layer_norm if self.is_centred else nn.functional.rms_norm
        y: Tensor = function(
            x.to(dtype), self.weight.shape, *(p.to(dtype) for p in floats), eps=self.eps
        )
        return y.to(x.dtype)


def plan_norm(module: nn.Module) -> Norm | None:
    if not is_norm(module) or is_patched(module):
        return None
    weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
    eps = getattr(module, "variance_epsilon" if class_name(module) in _RMS_NORMS else "eps", None)
    if eps is None and weight is not None and weight.dtype is torch.float32:
        eps = torch.finfo(weight.dtype).eps  # nn.RMSNorm's default
    if weight is None or not isinstance(eps, (int, float)) or not 0 < eps < math.inf:
        return None
    floats: list[Tensor] = [weight] if bias is None else [weight, bias]
    if getattr(module, "bias", None) is not bias or weight.ndim != 1 or weight.numel() == 0:
        return None
    if not all(is_plain(p) and p.dtype in FLOATS and p.shape == weight.shape for p in floats):
        return None
    norm = Norm(
        type(module) is nn.LayerNorm, viewed(weight), optional_view(bias), float(eps), floats
    )
    x = probe_values(2, len(weight), dtype=weight.dtype) + 1
    with torch.no_grad():
        tolerance = max(1e-5, 2 * torch.finfo(x.dtype).eps)
        return norm if agrees(norm.run(x), type(module).forward(module, x), tolerance) else None


class NormStandIn(StandIn):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module, plan_norm)

    def in_torch(self, *args: Any, **kwargs: Any) -> Any:
        """A layer norm follows its input's type here too, where torch's would refuse it."""
        norm, x = self.module, args[0] if len(args) == 1 else None
        if type(norm) is nn.LayerNorm and is_plain(x) and is_plain(weight := norm.weight):
            # torch takes only a half type beside float32 weights.
            is_taken = x.dtype is weight.dtype or (x.itemsize, weight.itemsize) == (2, 4)
            if x.dtype in FLOATS and not is_taken:
                dtype = torch.promote_types(x.dtype, weight.dtype)
                bias = None if norm.bias is None else norm.bias.to(dtype)
                shape, scales = norm.normalized_shape, weight.to(dtype)
                return torch.layer_norm(x.to(dtype), shape, scales, bias, norm.eps).to(x.dtype)
        return super().in_torch(*args, **kwargs)
