"""The short path of a dense layer, past torch's dispatcher."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..._args.types import Activation, Array
from ..._ops.gemm import gemm
from ..tensors import optional_view
from .gradients import multiplied
from .readable import FLOATS, holds_floats, is_plain
from .stand_in import class_name, is_patched
from .store import Store
from .weight import PackedWeight

_CONV1D = "transformers.pytorch_utils.Conv1D"  # GPT-2's dense layer, whose weights are k x n


def is_dense(module: nn.Module) -> bool:
    is_linear = isinstance(module, nn.Linear) and type(module).forward is nn.Linear.forward
    return (is_linear or class_name(module) == _CONV1D) and not is_patched(module)


@dataclass
class Dense:
    store: Store
    bias: Array | None
    floats: list[Any]  # the bias as a tensor, if there is one

    def __call__(self, x: Array, activation: Activation = None, out: Array | None = None) -> Array:
        return gemm(x, self.store.matrix, self.bias, activation, out=out)

    def add_to(self, out: Array, x: Array) -> None:
        gemm(x, self.store.matrix, self.bias, beta=1.0, out=out)

    def run(self, *args: Any, **kwargs: Any) -> Tensor | None:
        if len(args) != 1 or kwargs or not holds_floats(x := args[0]):
            return None
        fits = x.shape[-1:] == self.store.product_shape[:1]
        return multiplied(x, self.store, *self.floats) if fits else None


def dense_of(weight: Any, bias: Any, is_transposed: bool = True) -> Dense | None:
    if not (isinstance(weight, PackedWeight) and weight.is_whole() and weight.ndim == 2):
        return None
    if weight.store.is_transposed != is_transposed:
        return None
    if bias is not None and not (
        is_plain(bias) and bias.dtype in FLOATS and bias.shape == weight.store.product_shape[1:]
    ):
        return None
    return Dense(weight.store, optional_view(bias), [] if bias is None else [bias])


def plan_dense(module: nn.Module) -> Dense | None:
    """Pruning and parametrisations take a name out of the parameters, and compute it instead."""
    parameters = module._parameters
    if not (is_dense(module) and "weight" in parameters and "bias" in parameters):
        return None
    return dense_of(parameters["weight"], parameters["bias"], isinstance(module, nn.Linear))
