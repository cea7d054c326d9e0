"""Writes tiny GGUF files with random weights, knowing nothing of transformers' names or layouts.

Run by itself, it writes llama.cpp's logits for each to `data/llama_cpp_logits.npz`. That needs
llama-cpp-python, which the tests do not.
"""

import tempfile
from pathlib import Path

import numpy as np
import pytest

gguf = pytest.importorskip("gguf")

LOGITS = Path(__file__).parent / "data" / "llama_cpp_logits.npz"
WIDTH, INNER, HEADS, KEY_HEADS, WORDS, EXPERTS = 64, 96, 4, 2, 48, 4
PROMPT, KEPT = [(7 * i + 3) % WORDS for i in range(24)], [1, 11, 23]
EXPERT_FIELDS = {"expert_count": EXPERTS, "expert_used_count": 2}
WIDE_HEADS = {"attention.key_length": 32, "attention.value_length": 32}
LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
YARN = LINEAR | {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 16}
GEMMA = WIDE_HEADS | {"block_count": 6, "attention.sliding_window": 5}
PHI = {"rope.scaling.attn_factor": 1.2, "attention.sliding_window": 0}

# The architecture, its fields, and its optional tensors.
MODELS = {
    "llama": ("llama", {}, "output"),
    "llama 3": ("llama", {"rope.freq_base": 500.0}, "rope_freqs"),
    "llama, linear": ("llama", LINEAR, ""),
    "llama, an old linear": ("llama", {"rope.scale_linear": 4.0}, ""),
    "llama, a factor alone": ("llama", {"rope.scaling.factor": 4.0}, "rope_freqs"),
    "llama, biases": ("llama", WIDE_HEADS, "qkv_bias output_bias"),
    "mixtral": ("llama", EXPERT_FIELDS, "output experts"),
    "qwen2": ("qwen2", {}, "qkv_bias"),
    "qwen2, yarn": ("qwen2", YARN, "output qkv_bias"),
    "qwen3": ("qwen3", WIDE_HEADS, "head_norms"),
    "qwen3moe": (
        "qwen3moe",
        WIDE_HEADS | EXPERT_FIELDS | {"expert_feed_forward_length": 32},
        "output head_norms experts",
    ),
    "gemma3": ("gemma3", GEMMA | LINEAR | {"rope.freq_base": 1e6}, "head_norms"),
    "phi3": ("phi3", {"attention.sliding_window": 2047}, "output"),
    "phi3, short factors": (
        "phi3",
        PHI | {"rope.scaling.original_context_length": 1024, "rope.dimension_count": 12},
        "rope_factors",
    ),
    "phi3, long factors": (
        "phi3",
        PHI | {"rope.scaling.original_context_length": 16},
        "output rope_factors",
    ),
    "gpt-oss": (
        "gpt-oss",
        WIDE_HEADS
        | EXPERT_FIELDS
        | YARN
        | {"expert_feed_forward_length": 32, "attention.sliding_window": 5},
        "output qkv_bias output_bias experts",
    ),
}


def _layer_shapes(architecture, fields, options):
    d = fields.get("attention.key_length", WIDTH // HEADS)
    rows = {"attn_q": HEADS * d, "attn_k": KEY_HEADS * d, "attn_v": KEY_HEADS * d}
    rows = {"attn_qkv": sum(rows.values())} if architecture == "phi3" else rows
    weights = {name: (n, WIDTH) for name, n in rows.items()}
    weights |= {"attn_output": (WIDTH, HEADS * d), "attn_norm": (WIDTH,)}
    biased = [*rows] * ("qkv_bias" in options) + ["attn_output"] * ("output_bias" in options)
    if "head_norms" in options:
        weights |= {"attn_q_norm": (d,), "attn_k_norm": (d,)}
    if "experts" in options:
        inner = fields.get("expert_feed_forward_length", INNER)
        weights |= {f"ffn_{name}_exps": (EXPERTS, inner, WIDTH) for name in ("gate", "up")}
        weights |= {"ffn_down_exps": (EXPERTS, WIDTH, inner), "ffn_gate_inp": (EXPERTS, WIDTH)}
    elif architecture == "phi3":
        weights |= {"ffn_up": (2 * INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    else:
        weights |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH)}
        weights |= {"ffn_down": (WIDTH, INNER)}
    if architecture == "gpt-oss":
        biased += [name for name in weights if name.startswith("ffn")]
        weights |= {"attn_sinks": (HEADS,), "post_attention_norm": (WIDTH,)}
    else:
        weights |= {"ffn_norm": (WIDTH,)}
    if architecture == "gemma3":
        weights |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    biases = {f"{name}.bias": weights[name][:-1] for name in biased}
    return {f"{name}.weight": shape for name, shape in weights.items()} | biases


def described(name):
    """The architecture, the fields and the float tensors of a model."""
    architecture, changes, options = MODELS[name]
    fields = {
        "block_count": 2,
        "vocab_size": WORDS,
        "context_length": 1024,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KEY_HEADS,
        "attention.layer_norm_rms_epsilon": 1e-3,
    } | changes
    options = options.split()
    shapes = {"token_embd.weight": (WORDS, WIDTH), "output_norm.weight": (WIDTH,)}
    shapes |= {"output.weight": (WORDS, WIDTH)} if "output" in options else {}
    for layer in range(fields["block_count"]):
        parts = _layer_shapes(architecture, fields, options)
        shapes |= {f"blk.{layer}.{part}": shape for part, shape in parts.items()}
    random = np.random.RandomState(0)  # whose numbers never change
    tensors = {}
    for part, shape in shapes.items():
        noise = random.standard_normal(shape)
        tensors[part] = 1 + noise / 4 if "norm" in part or "sinks" in part else noise / 8
    pairs = fields.get("rope.dimension_count", WIDTH // HEADS) // 2
    divisors = ["rope_freqs"] * ("rope_freqs" in options)
    divisors += ["rope_factors_short", "rope_factors_long"] * ("rope_factors" in options)
    tensors |= {f"{part}.weight": random.uniform(1, 8, pairs) for part in divisors}
    return architecture, fields, {part: x.astype(np.float32) for part, x in tensors.items()}


def written(path, architecture, fields, tensors, words=None, **options):
    """A tensor is an array of floats, or a pair of its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for name, value in fields.items():
        kind = gguf.GGUFValueType.get_type(value)
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else kind
        writer.add_key_value(f"{architecture}.{name}", value, kind)
    writer.add_tokenizer_model("none")
    if words:
        writer.add_token_list(list(words))
        writer.add_token_types(list(words.values()))
        writer.add_eos_token_id(1)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def llama_cpp_logits(path, prompt):
    """With a float32 cache, so that the only rounding is that of the file's formats."""
    import llama_cpp as lib

    model = lib.llama_model_load_from_file(bytes(path), lib.llama_model_default_params())
    settings = lib.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = 256, 1, 1
    settings.type_k = settings.type_v = lib.GGML_TYPE_F32
    settings.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
    context, batch = lib.llama_init_from_model(model, settings), lib.llama_batch_init(256, 0, 1)
    batch.n_tokens = len(prompt)
    for i, token in enumerate(prompt):
        batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.logits[i] = token, i, 1, True
        batch.seq_id[i][0] = 0
    assert lib.llama_decode(context, batch) == 0
    shape = len(prompt), lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
    logits = np.ctypeslib.as_array(lib.llama_get_logits(context), shape).copy()
    lib.llama_batch_free(batch)
    lib.llama_free(context)
    lib.llama_model_free(model)
    return logits


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = {name: written(Path(folder, name), *described(name)) for name in MODELS}
        np.savez(LOGITS, **{n: llama_cpp_logits(file, PROMPT)[KEPT] for n, file in files.items()})
