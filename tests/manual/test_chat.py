"""examples/chat.py and its model: on a tiny random Llama, and on SmolLM2 if it can be fetched."""

import importlib
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, random

import tensorkit as tk

gguf, safetensors, *_ = map(
    pytest.importorskip,
    ["gguf", "safetensors.numpy", "huggingface_hub", "jinja2", "tokenizers", "tqdm"],
)

WIDTH, INNER, HEADS, KV_HEADS, D, WORDS = 128, 256, 4, 2, 32, 50
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000,
}
LAYER_SHAPES = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (HEADS * D, WIDTH),
    "self_attn.k_proj": (KV_HEADS * D, WIDTH),
    "self_attn.v_proj": (KV_HEADS * D, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * D),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}
SHAPES = {
    "model.embed_tokens": (WORDS, WIDTH),
    **{f"model.layers.{i}.{n}": shape for i in range(2) for n, shape in LAYER_SHAPES.items()},
    "model.norm": (WIDTH,),
    "lm_head": (WORDS, WIDTH),
}
TENSORS = {
    f"{name}.weight": random(shape, seed=seed, scale=shape[-1] ** -0.5) + (len(shape) == 1)
    for seed, (name, shape) in enumerate(SHAPES.items())
}
IDS = np.random.default_rng(0).integers(WORDS, size=300).tolist()


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module("chat")


@pytest.fixture
def smollm(chat):
    try:
        return chat.model_folder(chat.MODEL)
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")


def saved(folder, tensors=TENSORS, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    safetensors.save_file(tensors, folder / "model.safetensors")
    return folder


def saved_as_gguf(path, weights, kind_of=lambda name: "F32", architecture="llama", scaling=None):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(weights.layers)
    writer.add_context_length(weights.max_tokens)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(weights.eps)
    writer.add_rope_freq_base(weights.rotary_base)
    if scaling:
        writer.add_rope_scaling_type(scaling)
    for name, (data, _) in weights.tensors.items():
        if "attn_q" in name or "attn_k" in name:
            data = data.reshape(-1, 2, D // 2, WIDTH).swapaxes(1, 2).reshape(data.shape)
        kind = gguf.GGMLQuantizationType[kind_of(name) if data.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(data, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def logits_in_float64(ids):
    w = {name.removeprefix("model.")[:-7]: x.astype(np.float64) for name, x in TENSORS.items()}
    turns = np.exp(1j * np.outer(range(len(ids)), 1000 ** (-np.arange(0, D, 2) / D)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * w[name]

    def heads(x, name):
        x = (x @ w[name].T).reshape(len(ids), -1, D).swapaxes(0, 1)
        return x.repeat(HEADS // len(x), axis=0)

    x = w["embed_tokens"][ids]
    for layer in "layers.0.", "layers.1.":
        normed = norm(x, layer + "input_layernorm")
        q, k, v = (heads(normed, f"{layer}self_attn.{n}_proj") for n in "qkv")
        q, k = ((y[..., : D // 2] + 1j * y[..., D // 2 :]) * turns for y in (q, k))
        weights = np.tril(np.exp((q @ k.conj().swapaxes(1, 2)).real / D**0.5))
        context = np.hstack(list(weights / weights.sum(axis=2, keepdims=True) @ v))
        x = x + context @ w[layer + "self_attn.o_proj"].T
        normed = norm(x, layer + "post_attention_layernorm")
        gate, up = (normed @ w[f"{layer}mlp.{n}_proj"].T for n in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[layer + "mlp.down_proj"].T
    return norm(x, "norm") @ w["lm_head"].T


def error_of(model):
    want = logits_in_float64(IDS)
    return np.linalg.norm(model.feed(IDS, all_logits=True) - want) / np.linalg.norm(want)


def assert_prefill_equals_decode(model, ids):
    want = model.feed(ids, all_logits=True)
    assert np.isfinite(want).all()
    for threads, edges in (2, range(len(ids) + 1)), (3, [0, 2, 5, 37, 64, 65, len(ids)]):
        tk.set_num_threads(threads)
        model.length = 0
        parts = [model.feed(ids[a:b], all_logits=True) for a, b in itertools.pairwise(edges)]
        assert_same_bits(np.concatenate(parts), want)
    model.length = 0
    assert_same_bits(model.feed(ids), want[-1:])


@pytest.mark.parametrize(("format", "bound"), [("f32", 1e-3), ("bf16", 0.02), ("q8_0", 0.04)])
def test_logits_from_safetensors(chat, tmp_path, format, bound):
    assert error_of(chat.Llama(chat.read_safetensors(saved(tmp_path)), format, 300)) < bound


@pytest.mark.parametrize(
    ("kind_of", "bound"),
    [(lambda name: "F32", 1e-3), (lambda name: "BF16" if "attn_v" in name else "Q8_0", 0.04)],
)
def test_logits_from_a_gguf_file(chat, tmp_path, kind_of, bound):
    file = saved_as_gguf(tmp_path / "a.gguf", chat.read_safetensors(saved(tmp_path)), kind_of)
    assert error_of(chat.Llama(chat.read_gguf(file), "f32", 300)) < bound


@pytest.mark.parametrize("format", ["f32", "f16", "q8_0", "q4_0", "q4_k"])
def test_prefill_equals_decode(isa, chat, tmp_path, format):
    model = chat.Llama(chat.read_safetensors(saved(tmp_path)), format, 300)
    assert_prefill_equals_decode(model, IDS)


def test_prefill_equals_decode_on_smollm(chat, smollm):
    ids = chat.Conversation(smollm).prompt("Why is the sky blue by day, and red at dusk? " * 3)
    assert_prefill_equals_decode(chat.Llama(chat.read_safetensors(smollm), "q8_0", len(ids)), ids)


@pytest.mark.usefixtures("smollm")
def test_it_answers(chat, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["chat.py", "What is the capital of France?", "--seed=0"])
    chat.main()
    answer, log = capsys.readouterr()
    assert answer == "The capital of France is Paris.\n"
    assert "tokens a second" in log


def test_sampling_follows_the_softmax_of_the_best(chat):
    logits, draws = np.log([1, 0.5, 9, 4]), np.random.default_rng(0)
    counts = np.bincount([chat.sample(logits, 3, 2.0, draws) for _ in range(3000)])
    np.testing.assert_allclose(counts / 3000, [1 / 6, 0, 3 / 6, 2 / 6], atol=0.03)
    assert chat.sample(logits, 40, 0.0, draws) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rotation scaling 'llama3'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rotation scaling 'yarn'"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"tensors": TENSORS | {"model.layers.0.mlp.up_proj.bias": random(3)}}, "ffn_up.bias"),
        ({"num_hidden_layers": 3}, "no tensor blk.2"),
    ],
)
def test_another_model_is_named(chat, tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        chat.Llama(chat.read_safetensors(saved(tmp_path, **changes)), "q8_0", 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "qwen2"}, "architecture 'qwen2'"),
        ({"scaling": gguf.RopeScalingType.YARN}, "rotation scaling 'yarn'"),
        ({"kind_of": lambda name: "Q4_1"}, "block format 'q4_1'"),
    ],
)
def test_another_gguf_file_is_named(chat, tmp_path, monkeypatch, changes, message):
    file = saved_as_gguf(tmp_path / "a.gguf", chat.read_safetensors(saved(tmp_path)), **changes)
    monkeypatch.setattr(sys, "argv", ["chat.py", "Hi", f"--model={tmp_path}", f"--gguf={file}"])
    with pytest.raises(SystemExit, match=message):
        chat.main()
