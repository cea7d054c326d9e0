"""Which stand-in each kind of module gets."""

from torch import nn

from .dense import is_dense, plan_dense
from .experts import is_experts, plan_experts
from .families import FAMILIES
from .fusing import BlockStandIn
from .lora import is_lora, plan_lora
from .norms import NormStandIn, is_norm
from .stand_in import StandIn, class_name


def has_stand_in(module: nn.Module) -> bool:
    kinds = is_dense, is_norm, is_experts, is_lora
    return any(is_kind(module) for is_kind in kinds) or class_name(module) in FAMILIES


def stand_in_for(module: nn.Module) -> StandIn:
    """Reads only the module's class, since a module that is being unpickled has nothing else."""
    if is_norm(module):
        return NormStandIn(module)
    if class_name(module) in FAMILIES:
        return BlockStandIn(module)
    if is_experts(module):
        return StandIn(module, plan_experts)
    return StandIn(module, plan_lora if is_lora(module) else plan_dense)
