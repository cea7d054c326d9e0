"""Decides whether a known block may be fused, by reading it and then trying it."""

import operator
from typing import Any

import torch
from torch import nn

from .block import Block
from .dense import Dense, dense_of, plan_dense
from .families import FAMILIES, TORCH_ENCODER, Family
from .hooks import forward_hooks, has_global_hooks, recorder_of
from .norms import Norm, plan_norm
from .siblings import Siblings
from .stand_in import StandIn, agrees, class_name, has_own_forward, is_patched
from .torch_block import TorchBlock
from .transformers_block import TransformersBlock

_ACTIVATIONS: dict[Any, str] = {
    nn.functional.gelu: "gelu",
    nn.functional.relu: "relu",
    nn.functional.silu: "silu",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
}
_EXACT, _ROUNDED = 2e-5, 3e-2  # how far a probe may differ, without and with rounded inputs


class _UnknownPartError(Exception):
    pass


class _Reader:
    """Takes a block's parts, and remembers which modules it has understood."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.read: list[Any] = []
        self.layers: list[Dense | Norm] = []

    def at(self, path: str) -> Any:
        try:
            self.read.append(operator.attrgetter(path)(self.module))
        except AttributeError:
            raise _UnknownPartError from None
        return self.read[-1]

    def _kept(self, layer: Any) -> Any:
        if layer is None:
            raise _UnknownPartError
        self.layers.append(layer)
        return layer

    def dense(self, path: str) -> Any:
        part = self.at(path)
        if type(part) is nn.MultiheadAttention and part.bias_k is None and not part.add_zero_attn:
            parameters = part._parameters
            if "in_proj_bias" in parameters:
                return self._kept(dense_of(parameters.get("in_proj_weight"), part.in_proj_bias))
        return self._kept(plan_dense(part))

    def norm(self, path: str) -> Any:
        return self._kept(plan_norm(self.at(path)))

    def activation(self, path: str) -> str:
        part = self.at(path)
        if type(part) is nn.GELU:
            return "gelu_tanh" if part.approximate == "tanh" else "gelu"
        if name := _ACTIVATIONS.get(class_name(part) if isinstance(part, nn.Module) else part):
            return name
        raise _UnknownPartError

    def block(self, family: Family) -> Block:
        return Block(
            norms_first=self.at("norm_first") if family is TORCH_ENCODER else family.norms_first,
            head_width=self.at(family.head_width),
            qkv=Siblings([self.dense(path) for path in family.qkv]),
            project=self.dense(family.project),
            attention_norm=self.norm(family.attention_norm),
            up=Siblings([self.dense(path) for path in (family.gate, family.up) if path]),
            activation=self.activation(family.activation),
            down=self.dense(family.down),
            mlp_norm=self.norm(family.mlp_norm),
            head_norms=[self.norm(path) for path in family.head_norms],
        )

    def understands(self, part: nn.Module) -> bool:
        """What was not read must be the block's own scaffolding, or do nothing."""
        return (
            any(part is known for known in self.read)
            or type(part) in (nn.Dropout, nn.Identity)
            or type(part).__module__ == type(self.module).__module__
        )


def _hooks_within(module: nn.Module) -> list[Any]:
    return [hook for part in module.modules() if part is not module for hook in forward_hooks(part)]


def _plan(module: nn.Module) -> TorchBlock | TransformersBlock | None:
    """A hook or an adapter must see its layer's call, so such a block stays as it is."""
    family, parts = FAMILIES.get(class_name(module)), list(module.modules())
    recorders = set(map(recorder_of, _hooks_within(module)))
    if family is None or None in recorders or any(map(has_own_forward, parts[1:])):
        return None
    if any(part.training or is_patched(part) for part in parts):
        return None
    reader = _Reader(module)
    try:
        block = reader.block(family)
    except _UnknownPartError:
        return None
    if not all(map(reader.understands, parts)):
        return None
    floats = [p for layer in reader.layers for p in layer.floats]
    plan: TorchBlock | TransformersBlock
    if family is TORCH_ENCODER:
        plan = TorchBlock(module, block, floats)
    else:
        plan = TransformersBlock(module, family, block, floats, recorders)
    computes = {layer.store.whole.compute for layer in reader.layers if isinstance(layer, Dense)}
    with torch.no_grad():
        try:
            pairs = plan.probe()
        except (AttributeError, RuntimeError, TypeError, ValueError):  # it is not what it seemed
            return None
    is_exact = computes <= {None, "float32", "bfloat16x6"} and all(
        y.itemsize >= 4 for _, y in pairs
    )
    if not all(agrees(*pair, _EXACT if is_exact else _ROUNDED) for pair in pairs):
        return None
    block.qkv.join()  # only now, since the probe has used each layer by itself
    block.up.join()
    return plan


class BlockStandIn(StandIn):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module, _plan)

    def can_plan(self) -> bool:
        return not has_global_hooks() and super().can_plan()
