"""A dense layer with one of PEFT's plain LoRA adapters, as a single step of autograd."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..._args.types import Array
from ..._ops.gemm import gemm
from ..modules import has_hooks
from .dense import Dense, plan_dense
from .gradients import applied, multiplied
from .products import array_product
from .readable import holds_floats, wants_gradients
from .stand_in import class_name, has_own_forward, is_patched
from .store import Store


def is_lora(module: nn.Module) -> bool:
    return class_name(module) == "peft.tuners.lora.layer.Linear"


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


@dataclass
class _Adapted:
    """An operation on x, on x after dropout if that differs, on A and B, and on a frozen bias."""

    store: Store
    scale: float
    wants_dx: bool

    def forward(self, x: Array, dropped: Any, a: Array, b: Array, *bias: Array) -> Array:
        y = array_product(x, self.store, bias[0] if bias else None)
        self.store = self.store.copy()  # a later write to the weight changes the store
        self._low = gemm(_rows(x if dropped is None else dropped), a, trans_b=True)
        gemm(self._low, b, trans_b=True, alpha=self.scale, beta=1.0, out=_rows(y))
        return y

    def backward(self, dy: Array, x: Array, dropped: Any, a: Array, b: Array, *bias: Array) -> Any:
        dy = _rows(dy)
        dlow = gemm(dy, b, alpha=self.scale)
        da = gemm(dlow, _rows(x if dropped is None else dropped), trans_a=True)
        db = gemm(dy, self._low, trans_a=True, alpha=self.scale)
        dx = array_product(dy, self.store, trans_b=True).reshape(x.shape) if self.wants_dx else None
        ddropped = None if dropped is None else gemm(dlow, a).reshape(x.shape)
        if dx is not None and dropped is None:
            gemm(dlow, a, beta=1.0, out=_rows(dx))
        return dx, ddropped, da, db, *(None for _ in bias)

    def in_torch(self, x: Tensor, dropped: Any, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        low = (x if dropped is None else dropped).to(a.dtype) @ a.T
        return (multiplied(x, self.store, *bias[:1]) + self.scale * low @ b.T).to(x.dtype)  # type: ignore[arg-type]


def _is_bare(layer: Any) -> bool:
    return (
        type(layer) is nn.Linear
        and layer.bias is None
        and holds_floats(layer.weight)
        and not (has_hooks(layer) or has_own_forward(layer))
    )


@dataclass
class Lora:
    """PEFT switches, scales and merges adapters in place, so all that is read at each call."""

    module: Any
    base: Dense

    def run(self, *args: Any, **kwargs: Any) -> Tensor | None:
        layer, base = self.module, self.base
        if len(args) != 1 or kwargs or not holds_floats(x := args[0]):
            return None
        if layer.disable_adapters or layer.merged or has_hooks(layer.base_layer):
            return None
        names = [name for name in layer.active_adapters if name in layer.lora_A]
        if len(names) != 1 or names[0] in layer.lora_variant or wants_gradients(*base.floats):
            return None
        (name,), (k, n) = names, base.store.product_shape
        a, b, scale = layer.lora_A[name], layer.lora_B[name], layer.scaling[name]
        if not (_is_bare(a) and _is_bare(b) and type(scale) in (int, float)):
            return None
        a, b = a.weight, b.weight
        if (x.shape[-1:], a.shape[1:], b.shape) != ((k,), (k,), (n, len(a))):
            return None
        dropout = layer.lora_dropout[name]
        if type(dropout) not in (nn.Dropout, nn.Identity) or has_hooks(dropout):
            return None
        is_dropping = type(dropout) is nn.Dropout and dropout.training
        dropped = dropout(x.to(a.dtype)) if is_dropping else None
        operation = _Adapted(base.store, scale, x.requires_grad)
        return applied(operation, x, dropped, a, b, *base.floats)


def plan_lora(module: Any) -> Lora | None:
    if is_patched(module) or not hasattr(module, "lora_variant"):
        return None
    base = None if has_own_forward(module.base_layer) else plan_dense(module.base_layer)
    return None if base is None else Lora(module, base)
