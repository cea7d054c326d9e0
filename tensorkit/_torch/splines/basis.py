"""The torch operators for the spline basis."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._args.output import new_array
from ..._spline import basis as _spline
from ..._spline.checks import checked_spline
from ..tensors import as_arrays, as_tensor, require_dense_cpu
from ..threads import torch_threads


@torch.library.custom_op("tensorkit::spline_basis", mutates_args=())
def _basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    given = as_arrays(pseudo=pseudo, kernel_size=kernel_size, is_open_spline=is_open_spline)
    points, spline = checked_spline(given[0], given[1], given[2], degree, allows_float64=True)
    shape = (len(points), spline.num_splines)
    out = new_array(shape, points.dtype), new_array(shape, np.dtype(np.int64))
    with torch_threads:
        _spline.spline_basis(points, *spline, out=out, dtype=points.dtype)
    return as_tensor(out[0]), as_tensor(out[1])


@_basis.register_fake
def _(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    require_dense_cpu(pseudo=pseudo, kernel_size=kernel_size, is_open_spline=is_open_spline)
    shape = (pseudo.shape[0], int(degree + 1) ** int(pseudo.shape[-1]))
    return pseudo.new_empty(shape), pseudo.new_empty(shape, dtype=torch.int64)


@torch.library.custom_op("tensorkit::spline_basis_backward", mutates_args=())
def _basis_backward(
    grad: Tensor, pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> Tensor:
    of_basis, points, sizes, opens = as_arrays(
        grad=grad, pseudo=pseudo, kernel_size=kernel_size, is_open_spline=is_open_spline
    )
    with torch_threads:
        return as_tensor(
            _spline.spline_basis_backward(
                of_basis, points, sizes, opens, degree, dtype=points.dtype
            )
        )


@_basis_backward.register_fake
def _(grad: Tensor, pseudo: Tensor, *_: Any) -> Tensor:
    return pseudo.new_empty(pseudo.shape)


def _save_basis(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.set_materialize_grads(False)  # or weight_index would get a gradient of zeros
    ctx.save_for_backward(*inputs[:3])
    ctx.degree = inputs[3]


def _differentiate_basis(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    of_pseudo = None if grad is None else _basis_backward(grad, *ctx.saved_tensors, ctx.degree)
    return of_pseudo, None, None, None


_basis.register_autograd(_differentiate_basis, setup_context=_save_basis)
