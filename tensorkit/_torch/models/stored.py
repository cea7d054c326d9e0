"""How an accelerated model is pickled.

Beside its matrices, a pickle names only `tensorkit.torch._rebuild`, which may therefore never move.
"""

from typing import Any

from ..._ops.prepack import PrepackedMatrix
from ...errors import ArgumentError

FORMAT_VERSION = 1


def reduced(kind: str, *state: Any) -> tuple[Any, ...]:
    return _rebuild, (FORMAT_VERSION, kind, *state)


def _rebuild(version: int, kind: str, *state: Any) -> Any:
    # These import this module.
    from .checkpoints import UnpackingHook
    from .config_view import ConfigView
    from .loss import Loss
    from .stand_ins import stand_in_for
    from .store import Store
    from .weight import packed_parameter

    if version != FORMAT_VERSION:
        raise ArgumentError(
            f"this accelerated model was pickled in format version {version!r}, and this tensorkit"
            f" reads version {FORMAT_VERSION}: upgrade tensorkit"
        )
    match kind, state:
        case "weight", (PrepackedMatrix() as matrix, bool(is_transposed), bool(twice), dtype):
            return packed_parameter(Store(matrix, is_transposed, twice), dtype)
        case "forward", (module,):
            return stand_in_for(module)
        case "config", (config,):
            return ConfigView(config)
        case "config with sinks", (config,):
            return ConfigView(config, has_sinks=True)
        case "loss", (model,):
            return Loss(model)
        case "state_dict_hook", ():
            return UnpackingHook()
    raise ArgumentError(f"this pickled model is damaged: its part {kind!r} cannot be read")
