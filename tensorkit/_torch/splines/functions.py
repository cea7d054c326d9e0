"""The functions of `torch_spline_conv`."""

import torch
from torch import Tensor

from ..tensors import refuse_tangents
from . import basis as _basis  # noqa: F401  (it registers its operators)
from . import weighting as _weighting  # noqa: F401
from .conv import convolve


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """Evaluate the B-splines that cover each edge.

    Parameters
    ----------
    pseudo
        E x D pseudo-coordinates, in [0, 1] in an open dimension.
    kernel_size
        D integers: the weights along each dimension.
    is_open_spline
        D values of uint8 or bool.
    degree
        1, 2 or 3.

    Returns
    -------
    basis, weight_index
        Both E x (degree + 1)**D, in `pseudo`'s type and in int64.

    Examples
    --------
    >>> import torch
    >>> from tensorkit.torch import spline_basis
    >>> spline_basis(torch.tensor([[0.3125]]), torch.tensor([5]), torch.tensor([True]), 1)
    (tensor([[0.7500, 0.2500]]), tensor([[1, 2]]))
    """
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        refuse_tangents((pseudo,))
    basis, index = torch.ops.tensorkit.spline_basis(pseudo, kernel_size, is_open_spline, degree)
    return basis, index


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Compute each edge's message: `sum(basis[e, s] * x[e] @ weight[weight_index[e, s]])` over s.

    Parameters
    ----------
    x
        E x in: a row for each edge.
    weight
        K x in x out.
    basis, weight_index
        E x S, as from `spline_basis`.
    """
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        refuse_tangents((x, weight, basis))
    messages: Tensor = torch.ops.tensorkit.spline_weighting(x, weight, basis, weight_index)
    return messages


def spline_conv(
    x: Tensor,
    edge_index: Tensor,
    pseudo: Tensor,
    weight: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int = 1,
    norm: bool = True,
    root_weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Run a SplineCNN layer. As in `torch_spline_conv`, messages go from row 1 to **row 0**.

    Parameters
    ----------
    x
        nodes x in, or one-dimensional for one channel.
    edge_index
        2 x E: the targets, then the sources.
    pseudo
        E x D, or E for one dimension.
    weight
        K x in x out, where K is the product of `kernel_size`.
    kernel_size, is_open_spline, degree
        As for `spline_basis`.
    norm
        Whether a node takes the mean of its messages, rather than their sum.
    root_weight
        in x out, for the node's own features.
    bias
        Shape `(out,)` or `(1, out)`.
    """
    features = x.unsqueeze(-1) if x.dim() < 2 else x
    return convolve(
        (features, None, weight, root_weight, bias),
        (pseudo, edge_index, kernel_size, is_open_spline),
        (degree, -1, "mean" if norm else "add", "target_to_source"),
    )
