"""Reads a plain Llama's sizes and weights, from safetensors or from a GGUF file."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

import tensorkit as tk

Array = NDArray[Any]

FLOAT_FORMATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
LAYER_TENSORS = (
    *("attn_norm", "attn_q", "attn_k", "attn_v", "attn_output"),
    *("ffn_norm", "ffn_gate", "ffn_up", "ffn_down"),
)
NEEDED_FIELDS = (
    *("llama.block_count", "llama.context_length", "llama.attention.head_count"),
    "llama.attention.layer_norm_rms_epsilon",
)

USE_ACCELERATE = "Load the model with transformers, and pass it to tensorkit.torch.accelerate."
USE_LOAD_GGUF = "Try tensorkit.torch.load_gguf, which opens more kinds of model."
USE_ANOTHER_FILE = "Download another file of the same model, such as its Q4_K_M or Q2_K."
DOWNLOAD_AGAIN = "Download the model again."


class UnsupportedModelError(ValueError):
    """Names every obstacle at once, so that nobody downloads a second file to meet the next."""

    def __init__(self, obstacles_by_remedy: dict[str, list[str]]) -> None:
        lines = [
            f"- {'; '.join(obstacles)}. {remedy}"
            for remedy, obstacles in obstacles_by_remedy.items()
            if obstacles
        ]
        super().__init__("\n".join(["this example runs a plain Llama, but the model has:", *lines]))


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
    rotary_divisors: float | Array  # of the angles: for all, or for each pair of a head
    interleaved: bool  # GGUF files order the rows of q and k for that kind of rotation
    tensors: dict[str, Tensor]  # by their names in GGUF files


def _listed(names: Collection[str]) -> str:
    """The same tensor of several layers is named once."""
    kinds: dict[str, list[str]] = {}
    for name in sorted(names):
        kinds.setdefault(re.sub(r"\.\d+\.", ".*.", name, count=1), []).append(name)
    return ", ".join(
        f"{kind} in {len(alike)} layers" if len(alike) > 1 else alike[0]
        for kind, alike in kinds.items()
    )


def _odd_tensors(names: Collection[str], layers: int) -> tuple[list[str], list[str]]:
    """Says which tensors a plain Llama has no use for, and which it misses."""
    needed = {f"blk.{i}.{name}.weight" for i in range(layers) for name in LAYER_TENSORS}
    needed |= {"token_embd.weight", "output_norm.weight"}
    unknown, missing = set(names) - needed - {"output.weight"}, needed - set(names)
    extra = [f"the extra tensors {_listed(unknown)}"] if unknown else []
    absent = [f"no tensor {_listed(missing)}"] if missing else []
    # Beside extra tensors, missing ones tell of another design, and not of damage.
    return (extra + absent, []) if extra else ([], absent)


def read_safetensors(folder: Path) -> Weights:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config.get("model_type") != "llama":
        architecture = f"the architecture {config.get('model_type')!r}"
        raise UnsupportedModelError({USE_ACCELERATE: [architecture]})
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {
        names.get_name(name, (".weight", ".bias")) or name: Tensor(data)
        for file in sorted(folder.glob("*.safetensors"))
        for name, data in load_file(file).items()
        if not name.endswith(".inv_freq")  # follows from rotary_base
    }
    unsupported, missing = _odd_tensors(tensors, config["num_hidden_layers"])
    rotation = config.get("rope_scaling") or config.get("rope_parameters") or {}
    scaling = rotation.get("rope_type", rotation.get("type", "default"))
    if scaling not in ("default", "linear"):
        unsupported.append(f"the rotation scaling {scaling!r}")
    if config.get("hidden_act", "silu") != "silu":
        unsupported.append(f"the activation {config['hidden_act']!r}")
    if unsupported or missing:
        raise UnsupportedModelError({USE_ACCELERATE: unsupported, DOWNLOAD_AGAIN: missing})
    return Weights(
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        kv_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
        max_tokens=config["max_position_embeddings"],
        eps=config["rms_norm_eps"],
        rotary_base=rotation.get("rope_theta", config.get("rope_theta", 10_000)),
        rotary_divisors=rotation["factor"] if scaling == "linear" else 1,
        interleaved=False,
        tensors=tensors,
    )


def _opened(path: Path) -> gguf.GGUFReader:
    try:
        reader = gguf.GGUFReader(path)
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"'{path}' is not a whole GGUF file ({error}). {DOWNLOAD_AGAIN}"
        ) from error
    if reader.endianess == gguf.GGUFEndian.BIG:
        raise ValueError(f"'{path}' is a big-endian GGUF file. Download the little-endian one.")
    return reader


def _parts(path: Path) -> list[gguf.GGUFReader]:
    """A large model comes in several files, of which `path` may be any."""
    given = _opened(path)
    count = given.fields["split.count"].contents() if "split.count" in given.fields else 1
    if count <= 1:
        return [given]
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name)
    paths = [path.with_name(f"{stem}-{i + 1:05}-of-{count:05}.gguf") for i in range(count)]
    if absent := [part.name for part in paths if not part.exists()]:
        raise ValueError(
            f"'{path}' is one of {count} parts. Put these beside it: {', '.join(absent)}"
        )
    return [given if part == path else _opened(part) for part in paths]


def _tensor(stored: gguf.ReaderTensor) -> Tensor:
    kind, data = stored.tensor_type.name.lower(), np.asarray(stored.data)
    return Tensor(data.view(FLOAT_FORMATS[kind])) if kind in FLOAT_FORMATS else Tensor(data, kind)


def _check_gguf(fields: dict[str, Any], stored: Sequence[gguf.ReaderTensor]) -> None:
    kinds = {tensor.tensor_type.name.lower() for tensor in stored} - {*FLOAT_FORMATS, *tk.FORMATS}
    formats = [f"tensors in {', '.join(sorted(kinds))}, which tensorkit lacks"] if kinds else []
    missing: list[str] = []
    if (architecture := fields.get("general.architecture")) != "llama":
        unsupported = [f"the architecture {architecture!r}"]
    else:
        shapes = {tensor.name: tensor.shape for tensor in stored}
        layers = fields.get("llama.block_count", 0)
        names = [name for name in shapes if layers or not name.startswith("blk.")]
        unsupported, missing = _odd_tensors(set(names) - {"rope_freqs.weight"}, layers)
        missing += [f"no field {name}" for name in NEEDED_FIELDS if name not in fields]
        if (scaling := fields.get("llama.rope.scaling.type", "none")) not in ("none", "linear"):
            unsupported.append(f"the rotation scaling {scaling!r}")
        turned = fields.get("llama.rope.dimension_count")
        if turned and not missing and "blk.0.attn_q.weight" in shapes:
            width = shapes["blk.0.attn_q.weight"][1] // fields["llama.attention.head_count"]
            if turned != width:
                unsupported.append(f"a rotation of {turned} of a head's {width} values")
    if unsupported or missing or formats:
        raise UnsupportedModelError(
            {USE_LOAD_GGUF: unsupported, USE_ANOTHER_FILE: formats, DOWNLOAD_AGAIN: missing}
        )


def read_gguf(path: Path) -> Weights:
    """The tensors are views of the mapped files."""
    parts = _parts(path)
    fields = {
        name: field.contents()
        for name, field in parts[0].fields.items()
        if name.startswith(("general.architecture", "llama."))
    }
    stored = [tensor for part in parts for tensor in part.tensors]
    _check_gguf(fields, stored)
    tensors = {tensor.name: _tensor(tensor) for tensor in stored}
    divisors = tensors.pop("rope_freqs.weight").data if "rope_freqs.weight" in tensors else 1
    # Older files give a factor and no type, which means linear scaling. A factor of 0 means none.
    if fields.get("llama.rope.scaling.type", "linear") == "linear":
        factor = fields.get("llama.rope.scaling.factor", fields.get("llama.rope.scale_linear"))
        divisors = divisors * (factor or 1)
    return Weights(
        layers=fields["llama.block_count"],
        heads=fields["llama.attention.head_count"],
        kv_heads=fields.get("llama.attention.head_count_kv", fields["llama.attention.head_count"]),
        max_tokens=fields["llama.context_length"],
        eps=fields["llama.attention.layer_norm_rms_epsilon"],
        rotary_base=fields.get("llama.rope.freq_base", 10_000),
        rotary_divisors=divisors,
        interleaved=True,
        tensors=tensors,
    )
