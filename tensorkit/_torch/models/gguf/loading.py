"""The public call, which imports the optional packages only when it is made."""

import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any

from ....errors import DTypeError
from ..accelerating import checked_keeping, install
from ..checkpoints import unpack_in_state_dict
from ..formats import Keeping

_PACKAGES = ("gguf", "ml_dtypes", "tqdm", "transformers")


def load_gguf(path: str | os.PathLike[str], *, compute: str | None = None) -> Any:
    """Open a GGUF file as a transformers model that runs on tensorkit's kernels.

    The weights stay in the file's blocks, and the model takes and gives float32. For its tokenizer,
    call `AutoTokenizer.from_pretrained(folder, gguf_file=name)`. It needs the `transformers` extra.

    Parameters
    ----------
    path
        A file of the architecture `llama`, `qwen2`, `qwen3`, `qwen3moe`, `gemma3`, `phi3` or
        `gpt-oss`, or any part of a split one. Tensors in a format that is not in `FORMATS` are
        converted to `q8_0`, with a warning.
    compute
        The arithmetic, as for `prepack_blocks`.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise DTypeError(f"path must be a string or a path, got {type(path).__name__}")
    checked_keeping("q8_0", compute)
    if absent := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise ModuleNotFoundError(f"load_gguf needs more packages: pip install {' '.join(absent)}")
    from .filling import filled_model

    model, converted = filled_model(Path(path), compute)
    if converted:
        warnings.warn(
            f"tensorkit cannot keep the {', '.join(sorted(converted))} tensors of '{path}' as they"
            " are, so it converted them to q8_0, which may take more memory",
            stacklevel=2,
        )
    unpack_in_state_dict(model)
    install(model, Keeping(None, compute), (), set())
    return model
