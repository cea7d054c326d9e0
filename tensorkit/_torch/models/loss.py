"""A causal language model's loss, in place of transformers' `loss_function`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._args.output import new_array
from ..._args.types import Array
from ..._ops.row_gradients import IGNORED_LABEL, cross_entropy
from .attention import are_harmless
from .gradients import applied
from .readable import holds_floats, is_plain, is_unobserved, outside_graphs
from .stored import reduced

_KIND = "ForCausalLM"


class _SummedLoss:
    def forward(self, logits: Array, labels: Array) -> Array:
        return np.array(cross_entropy(logits, labels).sum(dtype=np.float64), np.float32)

    def backward(self, dy: Array, logits: Array, labels: Array) -> tuple[Array | None, ...]:
        gradient = new_array(logits.shape, logits.dtype)
        cross_entropy(logits, labels, grad=gradient, alpha=float(dy))
        return gradient, None

    def in_torch(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="sum")


def _on_kernels(
    logits: Tensor,
    labels: Any,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = IGNORED_LABEL,
    shift_labels: Any = None,
    **keywords: Any,
) -> Tensor | None:
    given = labels if shift_labels is None else shift_labels
    if not (holds_floats(logits) and is_plain(given) and given.dtype is torch.int64):
        return None
    if logits.shape != (*given.shape, vocab_size) or logits.ndim < 2:
        return None
    if ignore_index != IGNORED_LABEL or not are_harmless(keywords):
        return None
    if shift_labels is None:  # each token is asked for the next
        given = nn.functional.pad(given[..., 1:], (0, 1), value=IGNORED_LABEL)
    count = (given != IGNORED_LABEL).sum() if num_items_in_batch is None else num_items_in_batch
    return applied(_SummedLoss(), logits.float(), given) / count  # type: ignore[no-any-return,unused-ignore]


class Loss:
    def __init__(self, model: Any) -> None:
        self.model = model

    @outside_graphs
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from transformers.loss.loss_utils import LOSS_MAPPING

        theirs: Any = LOSS_MAPPING.get(self.model.loss_type, LOSS_MAPPING[_KIND])
        name = getattr(theirs, "__module__", ""), getattr(theirs, "__name__", "")
        is_stock = name == ("transformers.loss.loss_utils", "ForCausalLMLoss")
        loss = _on_kernels(*args, **kwargs) if is_stock and is_unobserved() else None
        return theirs(*args, **kwargs) if loss is None else loss

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("loss", self.model)


def takes_our_loss(module: nn.Module) -> bool:
    return vars(module).get("loss_type") == _KIND and "_loss_function" not in vars(module)
