"""Reads a plain Llama's sizes and weights, from safetensors or from a GGUF file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Array = NDArray[Any]

BLOCK_FORMATS = ("q8_0", "q5_0", "q4_0", "q6_k", "q4_k")
FLOAT_FORMATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


class UnsupportedModelError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"this example runs a plain Llama, and lacks {what}")


class Tensor(NamedTuple):
    data: Array
    block_format: str | None = None  # None if `data` holds floats


@dataclass
class Weights:
    layers: int
    heads: int
    kv_heads: int
    max_tokens: int
    eps: float
    rotary_base: float
    interleaved: bool  # GGUF files order the rows of q and k for that kind of rotation
    tensors: dict[str, Tensor]  # by their names in GGUF files


def read_safetensors(folder: Path) -> Weights:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config.get("model_type") != "llama":
        raise UnsupportedModelError(f"the architecture {config.get('model_type')!r}")
    rotation = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rotation.get("rope_type", rotation.get("type", "default"))) != "default":
        raise UnsupportedModelError(f"the rotation scaling {scaling!r}")
    if config.get("hidden_act", "silu") != "silu":
        raise UnsupportedModelError(f"the activation {config['hidden_act']!r}")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    return Weights(
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        kv_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
        max_tokens=config["max_position_embeddings"],
        eps=config["rms_norm_eps"],
        rotary_base=rotation.get("rope_theta", config.get("rope_theta", 10_000)),
        interleaved=False,
        tensors={
            names.get_name(name, (".weight", ".bias")) or name: Tensor(data)
            for file in sorted(folder.glob("*.safetensors"))
            for name, data in load_file(file).items()
            if not name.endswith(".inv_freq")  # follows from rotary_base
        },
    )


def _tensor(stored: gguf.ReaderTensor) -> Tensor:
    kind, data = stored.tensor_type.name.lower(), np.asarray(stored.data)
    if kind in FLOAT_FORMATS:
        return Tensor(data.view(FLOAT_FORMATS[kind]))
    if kind not in BLOCK_FORMATS:
        raise UnsupportedModelError(f"the block format {kind!r}, which {stored.name} is in")
    return Tensor(data, kind)


def read_gguf(path: Path) -> Weights:
    """The tensors are views of the mapped file."""
    reader = gguf.GGUFReader(path)

    def field(name: str, default: Any = None) -> Any:
        return reader.fields[name].contents() if name in reader.fields else default

    if field("general.architecture") != "llama":
        raise UnsupportedModelError(f"the architecture {field('general.architecture')!r}")
    if (scaling := field("llama.rope.scaling.type", "none")) != "none":
        raise UnsupportedModelError(f"the rotation scaling {scaling!r}")
    if any(tensor.name == "rope_freqs.weight" for tensor in reader.tensors):
        raise UnsupportedModelError("the rotation scaling 'llama3' (rope_freqs.weight)")
    return Weights(
        layers=field("llama.block_count"),
        heads=field("llama.attention.head_count"),
        kv_heads=field("llama.attention.head_count_kv", field("llama.attention.head_count")),
        max_tokens=field("llama.context_length"),
        eps=field("llama.attention.layer_norm_rms_epsilon"),
        rotary_base=field("llama.rope.freq_base", 10_000),
        interleaved=True,
        tensors={tensor.name: _tensor(tensor) for tensor in reader.tensors},
    )
