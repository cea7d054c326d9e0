"""What `tensorkit.pyg.enable` puts into PyTorch Geometric's `SplineConv`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing, aggr
from torch_geometric.nn.conv import spline_conv as _module
from torch_geometric.typing import Adj, OptPairTensor, Size
from torch_geometric.utils import is_sparse

from ...errors import ArgumentError
from ..modules import has_hooks, is_unchanged
from . import functions as _ours
from .conv import convolve_into
from .edges import listed_edges

_SplineConv = _module.SplineConv
_AGGREGATIONS = {
    aggr.MeanAggregation: "mean",
    aggr.SumAggregation: "add",
    aggr.MaxAggregation: "max",
}
_STEPS = {name: getattr(_SplineConv, name) for name in ("message", "aggregate", "update")}
_HOOKS = [
    f"_{step}_forward_{when}hooks"
    for step in ("propagate", "message", "aggregate")
    for when in ("pre_", "")
]

# pyg-lib's or torch-spline-conv's, or None.
_other_basis, _other_weighting = _module.spline_basis, _module.spline_weighting


def _basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        if not isinstance(pseudo, Tensor):
            raise ArgumentError(f"edge_attr must hold the pseudo-coordinates, got {pseudo}")
        other: Any = None if pseudo.is_cpu else _other_basis
        if other:
            return other(pseudo, kernel_size, is_open_spline, degree)  # type: ignore[no-any-return]
    return _ours.spline_basis(pseudo, kernel_size, is_open_spline, degree)


def _weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        other: Any = None if x.is_cpu else _other_weighting
        if other:
            return other(x, weight, basis, weight_index)  # type: ignore[no-any-return]
    return _ours.spline_weighting(x, weight, basis, weight_index)


def _passes_plain_messages(layer: Any) -> bool:
    """Whether nothing has changed, or watches, the steps that the fused convolution stands for."""
    return (
        all(is_unchanged(layer, name, step) for name, step in _STEPS.items())
        and not any(getattr(layer, hooks) for hooks in _HOOKS)
        and type(layer.aggr_module) in _AGGREGATIONS
        and not has_hooks(layer.aggr_module)
        and not (layer.explain or layer.fuse)
        and layer.decomposed_layers == 1
        and layer.node_dim in (0, -2)
    )


def _is_cpu_matrix(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and value.dim() == 2


def _fused(
    layer: Any,
    edge_index: Any,
    x: Any,
    edge_attr: Any,
    size: Any,
    root: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor | None:
    """The convolution, or None where PyG's own path must give the result or the error."""
    source, target = x if isinstance(x, (tuple, list)) else (x, x)
    is_listed = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
    # With the flow reversed, PyG's own two `propagate`s differ on which of a pair is the source.
    if layer.flow != "source_to_target" and not (is_listed and source is target):
        return None
    if not (is_listed or is_sparse(edge_index)):
        return None
    if not _is_cpu_matrix(source) or not _passes_plain_messages(layer):
        return None
    counts = (None, None) if size is None else size
    edges, pseudo, counts = listed_edges(edge_index, edge_attr, counts, layer.flow)
    if not _is_cpu_matrix(pseudo) or not (target is None or _is_cpu_matrix(target)):
        return None
    for rows, count in zip((source, target), counts, strict=True):
        if rows is not None and count is not None and count != rows.size(0):
            return None
    return convolve_into(
        (source, target, layer.weight, root, bias),
        (pseudo, edges, layer.kernel_size, layer.is_open_spline),
        (layer.degree, _AGGREGATIONS[type(layer.aggr_module)], layer.flow),
        target is not source,
        counts[1],
    )


def _fusing(own: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyG's `propagate`, with the fused convolution tried first."""

    @functools.wraps(own)
    def propagate(self: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Tensor:
        only_known = len(args) + len(kwargs) == (3 if "size" in kwargs else 2)
        if only_known and "x" in kwargs and "edge_attr" in kwargs:
            out = _fused(self, edge_index, kwargs["x"], kwargs["edge_attr"], kwargs.get("size"))
            if out is not None:
                return out
        return own(self, edge_index, *args, **kwargs)

    propagate.fuses = True  # type: ignore[attr-defined]
    return propagate


class _Propagate:
    """A class's `propagate`. Layers get the fusing one, while TorchScript and PyG, which look in
    the class, still find PyG's own."""

    def __init__(self, own: Callable[..., Tensor]) -> None:
        self.own, self.fusing = own, _fusing(own)

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is None:
            return self.own
        if torch.compiler.is_compiling():  # torch 2.6 cannot trace the binding of a method
            return functools.partial(self.fusing, layer)
        return self.fusing.__get__(layer, owner)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.own

    def __hash__(self) -> int:
        return hash(self.own)


def _fuse_class(cls: Any) -> None:
    """PyG generates a `propagate` for each class, unless the class has written its own."""
    own = vars(cls).get("propagate")
    generated = f"{cls.__module__}_{cls.__name__}_propagate"
    if own is MessagePassing.propagate or getattr(own, "__module__", None) == generated:
        cls.propagate = _Propagate(own)
    # A layer takes this one back when an explainer has finished with it.
    if isinstance(vars(cls).get("propagate"), _Propagate):
        cls._jinja_propagate = vars(cls)["propagate"].fusing


def _set_jittable_templates(self: Any, *args: Any, **kwargs: Any) -> None:
    MessagePassing._set_jittable_templates(self, *args, **kwargs)
    _fuse_class(type(self))


def _whole_layer(layer: Any, x: Any, edge_index: Any, edge_attr: Any, size: Any) -> Tensor | None:
    """The convolution with the root weight and the bias in the same pass, if nothing can tell."""
    if torch.compiler.is_compiling() or not getattr(layer.propagate, "fuses", False):
        return None
    root = None
    if layer.root_weight and x[1] is not None:
        lin = layer.lin
        if not is_unchanged(lin, "forward", Linear.forward) or has_hooks(lin):
            return None
        if lin.bias is not None:
            return None
        root = lin.weight.t()
    return _fused(layer, edge_index, x, edge_attr, size, root, layer.bias)


def forward(  # type: ignore[no-untyped-def]
    self,  # noqa: ANN001  (TorchScript allows no annotation here)
    x: Tensor | OptPairTensor,
    edge_index: Adj,
    edge_attr: Tensor | None = None,
    size: Size = None,
) -> Tensor:
    """Run the layer."""
    if isinstance(x, Tensor):
        x = (x, x)
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        whole = _whole_layer(self, x, edge_index, edge_attr, size)
        if whole is not None:
            return whole
    result: Tensor = self.propagate(edge_index, x=x, edge_attr=edge_attr, size=size)
    x_target = x[1]
    if hasattr(self, "lin"):  # noqa: SIM102  (TorchScript skips the body of this test alone)
        if self.root_weight and x_target is not None:
            result = result + self.lin(x_target)
    bias = self.bias
    return result if bias is None else result + bias


def _family(cls: Any) -> list[type]:
    return [cls, *(member for child in cls.__subclasses__() for member in _family(child))]


def install() -> None:
    if _module.spline_basis is _basis:
        return
    _module.spline_basis, _module.spline_weighting = _basis, _weighting
    _SplineConv.forward = forward
    _SplineConv._set_jittable_templates = _set_jittable_templates
    _SplineConv.propagate = _SplineConv.propagate  # its own, for subclasses that call super()
    for cls in _family(_SplineConv):
        _fuse_class(cls)
    torch_geometric.typing.WITH_SPLINE = True
    if hasattr(torch_geometric.typing, "WITH_TORCH_SPLINE_CONV"):  # the name before 2.8
        torch_geometric.typing.WITH_TORCH_SPLINE_CONV = True
