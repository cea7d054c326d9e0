"""The torch operators for weighting edges by their basis."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ..._spline import weighting as _spline
from ..tensors import as_arrays, as_tensor, promoted_type, require_dense_cpu, spread
from ..threads import torch_threads


@torch.library.custom_op("tensorkit::spline_weighting", mutates_args=())
def _weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    arrays = as_arrays(x=x, weight=weight, basis=basis, weight_index=weight_index)
    with torch_threads:
        return as_tensor(_spline.spline_weighting(*arrays))


@_weighting.register_fake
def _(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    require_dense_cpu(x=x, weight=weight, basis=basis, weight_index=weight_index)
    return x.new_empty((x.shape[0], weight.shape[-1]), dtype=promoted_type(x, weight, basis))


@torch.library.custom_op(
    "tensorkit::spline_weighting_backward",
    mutates_args=(),
    schema="(Tensor grad, Tensor x, Tensor weight, Tensor basis, Tensor weight_index,"
    " bool[] wanted) -> Tensor[]",
)
def _weighting_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    basis: Tensor,
    weight_index: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor]:
    of_result, rows, weights, values, index = as_arrays(
        grad=grad, x=x, weight=weight, basis=basis, weight_index=weight_index
    )
    with torch_threads:
        gradients = _spline.weighting_gradients(
            of_result, rows, weights, values, index, tuple(wanted)
        )
    return [as_tensor(gradient) for gradient in compress(gradients, wanted)]


@_weighting_backward.register_fake
def _(
    grad: Tensor, x: Tensor, weight: Tensor, basis: Tensor, _: Tensor, wanted: Sequence[bool]
) -> list[Tensor]:
    dtype = promoted_type(grad, x, weight, basis)
    return [t.new_empty(t.shape, dtype=dtype) for t in compress((x, weight, basis), wanted)]


def _save_weighting(ctx: Any, inputs: tuple[Tensor, ...], output: object) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate_weighting(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:3]
    return *spread(_weighting_backward(grad, *ctx.saved_tensors, wanted), wanted), None


_weighting.register_autograd(_differentiate_weighting, setup_context=_save_weighting)
