"""The experts of a mixture, as two products with a stack.

transformers decorates each class of experts whose arithmetic it may replace, and then runs any of
several functions on the same few attributes. We rely on those attributes and on nothing else.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..tensors import viewed
from .gradients import multiplied
from .readable import holds_floats, is_plain
from .weight import PackedWeight

STACKS = ("gate_up_proj", "down_proj")
_STOCK = (None, "auto", "batched_mm", "eager", "grouped_mm")
_UNKNOWN_OPTIONS = ("has_post_expert_norm", "_is_expert_parallel")


def is_experts(module: nn.Module) -> bool:
    code = getattr(type(module).forward, "__code__", None)
    is_replaceable = code is not None and "_experts_implementation" in code.co_names
    return is_replaceable and type(module).__module__.startswith("transformers.models.")


def has_plain_stacks(module: nn.Module) -> bool:
    return (
        is_experts(module)
        and all(hasattr(module, name) for name in ("_apply_gate", "has_bias", "is_transposed"))
        and all(getattr(module._parameters.get(name), "ndim", 0) == 3 for name in STACKS)
        and not any(getattr(module, option, False) for option in _UNKNOWN_OPTIONS)
    )


@dataclass
class Experts:
    module: Any
    stacks: list[PackedWeight]
    biases: list[Any]

    def run(self, *args: Any, **kwargs: Any) -> Tensor | None:
        if len(args) != 3 or kwargs or self.module.config._experts_implementation not in _STOCK:
            return None
        (x, chosen, shares), (up, down) = args, (stack.store for stack in self.stacks)
        count, width, _ = up.matrix.shape
        if not (holds_floats(x) and holds_floats(shares) and is_plain(chosen)):
            return None
        if chosen.dtype not in (torch.int64, torch.int32) or chosen.shape != shares.shape:
            return None
        if chosen.ndim != 2 or x.shape != (len(chosen), width):
            return None
        ids = viewed(chosen).copy()  # the way back reads them again
        if ids.min() < 0 or ids.max() >= count:  # some models mean "no expert" by that
            return None
        inner = self.module._apply_gate(multiplied(x[:, None], up, self.biases[0], experts=ids))
        results = multiplied(inner, down, self.biases[1], experts=ids)
        y: Tensor = (results * shares[..., None]).sum(1).to(x.dtype)
        return y


def plan_experts(module: Any) -> Experts | None:
    if not has_plain_stacks(module):
        return None
    stacks = [module._parameters[name] for name in STACKS]
    biases = [module._parameters.get(f"{name}_bias") for name in STACKS]
    for stack, bias in zip(stacks, biases, strict=True):
        if not (isinstance(stack, PackedWeight) and stack.is_whole()):
            return None
        count, _, n = stack.store.matrix.shape
        has_bias = holds_floats(bias) and bias.shape == (count, n)
        # transformers calls k x n transposed.
        if stack.store.is_transposed == module.is_transposed or module.has_bias != has_bias:
            return None
    return Experts(module, stacks, biases if module.has_bias else [None, None])
