"""Makes SmolLM2's GGUF files with llama.cpp's own quantiser, and keeps them in the user's cache."""

import ctypes
import json
import sys
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import cached_assets_path

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from chat import MODEL, model_folder
from llama_weights import read_safetensors

KINDS = (
    *("Q8_0", "Q6_K", "Q5_K_M", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0"),
    *("IQ4_NL", "IQ4_XS", "Q3_K_M", "Q2_K"),
)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    description = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    ids = description["model"]["vocab"]
    special = {token["content"] for token in description["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _write_float16(path: Path) -> None:
    folder = model_folder(MODEL)
    weights = read_safetensors(folder)
    inner, width = weights.tensors["blk.0.ffn_up.weight"].data.shape
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(weights.layers)
    writer.add_context_length(weights.max_tokens)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(weights.heads)
    writer.add_head_count_kv(weights.kv_heads)
    writer.add_layer_norm_rms_eps(weights.eps)
    writer.add_rope_freq_base(weights.rotary_base)
    _add_tokenizer(writer, folder)
    for name, (data, _) in weights.tensors.items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):  # for interleaved rotation
            halves = data.reshape(-1, 2, width // weights.heads // 2, width)
            data = halves.swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(name, data.astype(np.float16 if data.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantize(source: Path, target: Path, kind: str) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp could not write '{target}'")


def gguf_file(kind: str) -> Path:
    path: Path = cached_assets_path("tensorkit", MODEL) / f"{kind}.gguf"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        if kind == "F16":
            _write_float16(unfinished)
        else:
            _quantize(gguf_file("F16"), unfinished, kind)
        unfinished.replace(path)
    return path
