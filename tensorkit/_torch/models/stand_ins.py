"""Which stand-in each kind of module gets."""

from torch import nn

from .dense import is_dense, plan_dense
from .families import FAMILIES
from .fusing import BlockStandIn
from .norms import NormStandIn, is_norm
from .stand_in import StandIn, class_name


def has_stand_in(module: nn.Module) -> bool:
    return is_dense(module) or is_norm(module) or class_name(module) in FAMILIES


def stand_in_for(module: nn.Module) -> StandIn:
    """Reads only the module's class, since a module that is being unpickled has nothing else."""
    if is_norm(module):
        return NormStandIn(module)
    if class_name(module) in FAMILIES:
        return BlockStandIn(module)
    return StandIn(module, plan_dense)
