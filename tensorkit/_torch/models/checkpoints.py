"""Makes `state_dict` hold ordinary tensors, which anything can save and load."""

import itertools
import weakref
from typing import Any

from torch import Tensor, nn

from .stored import reduced
from .weight import PackedWeight


class UnpackingHook:
    def __call__(self, module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
        for key in list(itertools.takewhile(lambda key: key.startswith(prefix), reversed(state))):
            value = state[key]
            # `keep_vars` asks for the parameters themselves.
            if isinstance(value, PackedWeight) and not isinstance(value, nn.Parameter):
                state[key] = _unpacked_once(value, key, state)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("state_dict_hook")


def _unpacked_once(weight: PackedWeight, key: str, state: dict[str, Any]) -> Tensor:
    """Tied weights share memory, which is how `save_pretrained` knows to write them once."""
    if not weight.is_whole():
        return weight.unpacked()
    if weight.store.exported:
        first_key, reference = weight.store.exported
        if (first := reference()) is not None and id(state.get(first_key)) == id(first):
            return first.detach()
    values = weight.unpacked()
    weight.store.exported = key, weakref.ref(values)
    return values


def unpack_in_state_dict(model: nn.Module) -> None:
    """Parents get the hook too, since `tie_weights` can hand a packed weight to a new layer."""
    for module in model.modules():
        has_hook = any(isinstance(h, UnpackingHook) for h in module._state_dict_hooks.values())
        if not has_hook and any(isinstance(p, PackedWeight) for p in module.parameters()):
            module.register_state_dict_post_hook(UnpackingHook())  # type: ignore[no-untyped-call]
