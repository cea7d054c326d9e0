"""The SplineCNN layer."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ..._args.scalars import choice, integer
from ..._spline.checks import checked_spline
from ..._spline.graph import _AGGREGATIONS, _SOURCE_ROWS
from ...errors import ArgumentError, ShapeError
from ..modules import has_hooks, is_in_to_hetero, is_unchanged
from .conv import convolve_into
from .edges import listed_edges
from .lazy_weights import LazyWeight, RootWeight, for_each_dimension


def _require_nodes(x: Tensor | None, size: int | None, side: int) -> None:
    if x is not None:
        if x.dim() != 2:
            raise ShapeError(f"x must be two-dimensional (nodes, channels), got shape {x.shape}")
        if size is not None and size != x.size(0):
            raise ShapeError(f"size[{side}] must be the {x.size(0)} rows of x, got {size}")


class SplineConv(LazyWeight):
    """A SplineCNN layer, with the arguments and the `state_dict` of PyTorch Geometric's.

    It also loads older checkpoints, in which `root` (in x out) stands for `lin.weight` (out x in).

    Parameters
    ----------
    in_channels
        A number, or `(source, target)` for a bipartite graph. -1 takes it from the first input, or
        from a checkpoint.
    out_channels
        The channels of the result.
    dim
        The columns of `edge_attr`.
    kernel_size, is_open_spline, degree
        As for `spline_basis`. One value serves every dimension.
    aggr
        `"mean"`, `"add"` (or `"sum"`) or `"max"`.
    root_weight, bias
        Whether to learn a weight for each node's own features, and a bias.
    flow
        `"target_to_source"` sends messages from row 1 of `edge_index` to row 0.
    node_dim, aggr_kwargs, decomposed_layers
        Accepted as in `MessagePassing`. Nodes are always the rows of `x`, the aggregations take no
        arguments, and there is no E x channels array to decompose.

    Examples
    --------
    >>> import torch
    >>> from tensorkit.torch import SplineConv
    >>> layer = SplineConv(8, 16, dim=2, kernel_size=5)
    >>> layer(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]]), torch.rand(2, 2)).shape
    torch.Size([3, 16])
    """

    __constants__: ClassVar = ["_script_calls_lin"]
    _script_calls_lin = False
    kernel_size: Tensor
    is_open_spline: Tensor

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        dim: int,
        kernel_size: int | Sequence[int],
        is_open_spline: bool | Sequence[bool] = True,
        degree: int = 1,
        aggr: str = "mean",
        root_weight: bool = True,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
        node_dim: int = -2,
        aggr_kwargs: dict[str, Any] | None = None,
        decomposed_layers: int = 1,
    ) -> None:
        choice("aggr", aggr, _AGGREGATIONS)
        choice("flow", flow, _SOURCE_ROWS)
        if node_dim not in (0, -2):
            raise ArgumentError(f"node_dim must be 0 or -2, the rows of x, got {node_dim!r}")
        if aggr_kwargs:
            raise ArgumentError(f"aggr_kwargs must be empty for {aggr!r}, got {aggr_kwargs!r}")
        for name, count in (("out_channels", out_channels), ("dim", dim)):
            if integer(name, count) < 1:
                raise ArgumentError(f"{name} must be at least 1, got {count}")
        sizes = for_each_dimension("kernel_size", kernel_size, dim)
        opens = for_each_dimension("is_open_spline", is_open_spline, dim)
        _, spline = checked_spline([[0.0] * dim], sizes, opens, degree, allows_float64=False)
        pair = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
        if len(pair) != 2:
            raise ArgumentError(f"in_channels must be a number or a pair, got {in_channels!r}")
        of_source, of_target = (integer("in_channels", channels) for channels in pair)

        super().__init__(math.prod(sizes), of_source, int(out_channels))
        self.in_channels, self.out_channels, self.dim = in_channels, int(out_channels), int(dim)
        self.K, self.degree, self.root_weight = math.prod(sizes), spline.degree, bool(root_weight)
        self.aggr, self.flow, self.node_dim = aggr.lower(), flow.lower(), node_dim
        self.register_buffer("kernel_size", torch.tensor(sizes, dtype=torch.int64))
        self.register_buffer("is_open_spline", torch.tensor(spline.is_open))
        if self.kernel_size.is_meta:  # to_empty() gives the buffers memory, but not their values
            self._kernel = sizes, spline.is_open.tolist()
        if root_weight:
            self.lin = RootWeight(of_target, self.out_channels)
        self.bias: Tensor | None
        offsets = torch.nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw `weight` from ±1/√(K·in) and the root weight from ±1/√in, and clear the bias."""
        self._reset_weight()
        if hasattr(self, "_kernel"):
            for buffer, values in zip(
                (self.kernel_size, self.is_open_spline), self._kernel, strict=True
            ):
                buffer.copy_(buffer.new_tensor(values))
        if self.root_weight:
            self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int | None, int | None] | None = None,
    ) -> Tensor:
        """Run the layer.

        Parameters
        ----------
        x
            nodes x in, or `(x_source, x_target)`. An `x_target` of `None` skips the root weight.
        edge_index
            2 x E: the sources, then the targets. Outside TorchScript also a sparse targets x
            sources matrix, whose values are the default for `edge_attr`.
        edge_attr
            The pseudo-coordinates: E x `dim`.
        size
            The numbers of sources and targets, for when `x_target` is `None`.
        """
        target: Tensor | None = None
        if isinstance(x, Tensor):
            source, target, is_pair = x, x, False
        else:
            source, target, is_pair = x[0], x[1], True
        calls_lin = self._script_calls_lin
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            edge_index, edge_attr, size = listed_edges(edge_index, edge_attr, size, self.flow)
            self._materialize(source.size(-1))
            calls_lin = self._must_call_lin()
            if self.root_weight and target is not None and not calls_lin:
                self.lin._materialize(target.size(-1))
        if edge_attr is None:
            raise ArgumentError("edge_attr must hold the pseudo-coordinates, got None")
        num_targets = None if size is None else size[1]
        _require_nodes(source, None if size is None else size[0], 0)
        _require_nodes(target, num_targets, 1)

        root: Tensor | None = None
        own_part: Tensor | None = None
        if hasattr(self, "lin"):  # noqa: SIM102  (TorchScript skips the body of this test alone)
            if target is not None:
                if calls_lin:
                    own_part = self.lin(target)
                elif not torch.jit.is_scripting() or not self._script_calls_lin:  # type: ignore[attr-defined]
                    root = self.lin.weight.t()
        result = convolve_into(
            (source, target, self.weight, root, self.bias),
            (edge_attr, edge_index, self.kernel_size, self.is_open_spline),
            (self.degree, self.aggr, self.flow),
            is_pair,
            num_targets,
        )
        return result if own_part is None else result + own_part

    def _must_call_lin(self) -> bool:
        """Whether `lin` has hooks or was replaced, so that its weight cannot stand for it."""
        return self.root_weight and (
            has_hooks(self.lin) or not is_unchanged(self.lin, "forward", RootWeight.forward)
        )

    def __prepare_scriptable__(self) -> Self:
        self._script_calls_lin = self._must_call_lin()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if is_in_to_hetero():
            warnings.warn(
                "to_hetero builds another network from tensorkit.torch.SplineConv, which is no"
                " MessagePassing: call tensorkit.pyg.enable(), and use PyG's own SplineConv",
                stacklevel=1,
            )
        super().__setstate__(state)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **more: Any) -> None:
        old, new = prefix + "root", prefix + "lin.weight"
        if self.root_weight and old in state_dict and new not in state_dict:
            state_dict[new] = state_dict.pop(old).t()
        super()._load_from_state_dict(state_dict, prefix, *args, **more)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, dim={self.dim})"
