"""examples/chat.py and its model: on a tiny random Llama, and on SmolLM2 if it can be fetched."""

import importlib
import itertools
import json
import re
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, random

import tensorkit as tk

gguf, safetensors, tokenizers, *_ = map(
    pytest.importorskip,
    ["gguf", "safetensors.numpy", "tokenizers", "huggingface_hub", "jinja2", "tqdm"],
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


def blocks_of(data, kind):
    if kind.name.lower() in tk.FORMATS:
        return tk.quantize(data, kind)
    if kind.name.startswith("IQ"):  # which nothing here can write or read
        return np.zeros(gguf.quant_shape_to_byte_shape(data.shape, kind), np.uint8)
    return gguf.quantize(data, kind)


def saved_as_gguf(
    path, weights, kind_of=lambda name: "F32", architecture="llama", fields=(), extra=(), **options
):
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_block_count(weights.layers)
    writer.add_context_length(weights.max_tokens)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(weights.eps)
    writer.add_rope_freq_base(weights.rotary_base)
    for name, value in dict(fields).items():
        writer.add_key_value(f"llama.{name}", value, gguf.GGUFValueType.get_type(value))
    for name, data in (
        {n: tensor.data for n, tensor in weights.tensors.items()} | dict(extra)
    ).items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            data = data.reshape(-1, 2, D // 2, WIDTH).swapaxes(1, 2).reshape(data.shape)
        kind = gguf.GGMLQuantizationType[kind_of(name) if data.ndim == 2 else "F32"]
        writer.add_tensor(name, blocks_of(data, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def gguf_file(chat, tmp_path):
    return partial(saved_as_gguf, tmp_path / "a.gguf", chat.read_safetensors(saved(tmp_path)))


def saved_tokenizer(folder, template):
    """Its words are the numbers of their tokens."""
    words = tokenizers.models.WordLevel({str(i): i for i in range(WORDS)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "0", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def run(chat, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["chat.py", *arguments])
    chat.main()


def logits_in_float64(ids, divisors):
    w = {name.removeprefix("model.")[:-7]: x.astype(np.float64) for name, x in TENSORS.items()}
    turns = np.exp(1j * np.outer(range(len(ids)), 1000 ** (-np.arange(0, D, 2) / D) / divisors))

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


def error_of(model, divisors=1):
    want = logits_in_float64(IDS, divisors)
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
def test_logits_from_a_gguf_file(chat, gguf_file, kind_of, bound):
    assert error_of(chat.Llama(chat.read_gguf(gguf_file(kind_of)), "f32", 300)) < bound


@pytest.mark.parametrize("format", tk.FORMATS)
def test_a_file_in_each_format_gives_the_logits_of_its_weights(chat, gguf_file, format):
    weights = chat.read_gguf(gguf_file(lambda name: format.upper() if "down" in name else "F32"))
    model = chat.Llama(weights, "f32", 40)
    assert model.layers[0].down.format == format
    for name, tensor in weights.tensors.items():
        if tensor.block_format:
            floats = gguf.dequantize(tensor.data, gguf.GGMLQuantizationType[format.upper()])
            weights.tensors[name] = type(tensor)(floats)
    got, want = model.feed(IDS[:40]), chat.Llama(weights, "f32", 40).feed(IDS[:40])
    assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("changes", "divisors"),
    [
        ({"fields": {"rope.scaling.factor": 4.0}}, 4),
        ({"fields": {"rope.scale_linear": 2.0}}, 2),
        ({"fields": {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}}, 4),
        ({"fields": {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}}, 1),
        ({"fields": {"rope.scaling.factor": 0.0, "rope.dimension_count": D}}, 1),
        ({"extra": {"rope_freqs.weight": np.arange(1, 17, dtype="f4")}}, np.arange(1, 17)),
    ],
)
def test_a_scaled_rotation_in_a_gguf_file(chat, gguf_file, changes, divisors):
    assert error_of(chat.Llama(chat.read_gguf(gguf_file(**changes)), "f32", 300), divisors) < 1e-3


def test_a_linear_rotation_scaling_in_a_config(chat, tmp_path):
    folder = saved(tmp_path, rope_scaling={"type": "linear", "factor": 4})
    assert error_of(chat.Llama(chat.read_safetensors(folder), "f32", 300), 4) < 1e-3


def test_a_split_file_opens_by_any_part_and_names_those_that_are_missing(chat, gguf_file):
    parts = sorted(gguf_file(split_max_tensors=8).parent.glob("a-*.gguf"))
    assert len(parts) == 3
    for part in parts[::2]:
        assert error_of(chat.Llama(chat.read_gguf(part), "f32", 300)) < 1e-3
    parts[1].unlink()
    parts[2].unlink()
    with pytest.raises(ValueError, match=f"one of 3 parts.*{parts[1].name}, {parts[2].name}"):
        chat.read_gguf(parts[0])


@pytest.mark.parametrize("size", [0, 3, 30, 500, 100_000])
def test_a_file_that_is_cut_short_is_refused(chat, gguf_file, size):
    file = gguf_file()
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(ValueError, match=r"not a whole GGUF file.*Download the model again"):
        chat.read_gguf(file)


def test_a_template_may_use_what_transformers_gives_it(chat, tmp_path):
    template = (
        "{% for i in [7, 8] %}{{ i }} {% break %}{% endfor %}{{ strftime_now('%d') | int }}"
        "{% if not messages %}{{ raise_exception('no messages') }}{% endif %}"
    )
    days = [time.localtime().tm_mday]
    first, day = chat.Conversation(saved_tokenizer(tmp_path, template)).prompt("1")
    assert first == 7
    assert day in [*days, time.localtime().tm_mday]


@pytest.mark.parametrize(
    ("template", "message"),
    [("{{ raise_exception('Be polite') }}", "Be polite"), ("{% nothing %}", "unknown tag")],
)
def test_a_template_that_fails_gives_a_message(chat, tmp_path, monkeypatch, template, message):
    folder = saved_tokenizer(saved(tmp_path), template)
    with pytest.raises(SystemExit, match=f"chat template failed: .*{message}"):
        run(chat, monkeypatch, "1", f"--model={folder}")


def test_it_stops_at_any_end_token(chat, tmp_path, monkeypatch, capsys):
    folder = saved_tokenizer(saved(tmp_path), "{{ messages[0].content }}")

    def answer():
        run(chat, monkeypatch, "5 6 7", f"--model={folder}", "--max-tokens=6", "--temperature=0")
        return capsys.readouterr().out.split()

    whole = answer()
    for ends in int(whole[3]), [0, int(whole[3])]:
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
        assert answer() == whole[: whole.index(whole[3])]


@pytest.mark.parametrize("format", ["f32", "f16", "q8_0", "q4_0", "q4_k"])
def test_prefill_equals_decode(isa, chat, tmp_path, format):
    model = chat.Llama(chat.read_safetensors(saved(tmp_path)), format, 300)
    assert_prefill_equals_decode(model, IDS)


def test_prefill_equals_decode_on_smollm(chat, smollm):
    ids = chat.Conversation(smollm).prompt("Why is the sky blue by day, and red at dusk? " * 3)
    assert_prefill_equals_decode(chat.Llama(chat.read_safetensors(smollm), "q8_0", len(ids)), ids)


@pytest.mark.usefixtures("smollm")
def test_it_answers(chat, monkeypatch, capsys):
    run(chat, monkeypatch, "What is the capital of France?", "--seed=0")
    answer, log = capsys.readouterr()
    assert answer.startswith("The capital of France is Paris.")  # whether it goes on is a near tie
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
        ({"num_hidden_layers": 3}, "no tensor blk.2.*Download the model again"),
        ({"hidden_act": "gelu", "rope_scaling": {"type": "yarn"}}, "yarn.*gelu.*accelerate"),
    ],
)
def test_another_model_is_named(chat, tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        chat.Llama(chat.read_safetensors(saved(tmp_path, **changes)), "q8_0", 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "qwen2"}, "architecture 'qwen2'.*load_gguf"),
        ({"fields": {"rope.scaling.type": "yarn"}}, "rotation scaling 'yarn'"),
        ({"fields": {"rope.dimension_count": 8}}, "a rotation of 8 of a head's 32 values"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian.*Download the little-endian one"),
    ],
)
def test_another_gguf_file_is_named(chat, gguf_file, monkeypatch, changes, message):
    file = gguf_file(**changes)
    with pytest.raises(SystemExit, match=message):
        run(chat, monkeypatch, "Hi", f"--model={file.parent}", f"--gguf={file}")


def test_one_error_names_all_that_stands_in_the_way(chat, gguf_file):
    kinds = {"blk.0.ffn_down.weight": "IQ3_S", "blk.1.ffn_down.weight": "IQ2_XS"}
    file = gguf_file(
        lambda name: kinds.get(name, "Q4_0"),
        fields={"rope.scaling.type": "yarn"},
        extra={f"blk.{i}.attn_{x}.bias": random(8) for i in range(2) for x in "qv"},
    )
    with pytest.raises(ValueError, match="plain Llama") as caught:
        chat.read_gguf(file)
    assert str(caught.value).splitlines()[1:] == [
        "- the extra tensors blk.*.attn_q.bias in 2 layers, blk.*.attn_v.bias in 2 layers; the"
        " rotation scaling 'yarn'. Try tensorkit.torch.load_gguf, which opens more kinds of model.",
        "- tensors in iq2_xs, iq3_s, which tensorkit lacks. Download another file of the same"
        " model, such as its Q4_K_M or Q2_K.",
    ]


def test_the_manual_reads_a_download_and_leaves_it_untouched(gguf_file, tmp_path, monkeypatch):
    file = gguf_file(lambda name: "Q4_K" if "down" in name else "Q8_0")
    file = file.rename(tmp_path / "model.gguf")
    before, names = file.read_bytes(), {}
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "quantised.md").read_text(encoding="utf-8")
    for code in re.findall(r"(?s)```(?:py|python)\n(.*?)```", page):
        if "AutoTokenizer" not in code:  # this file has no tokenizer
            exec(code, names)
    assert (names["layer"].format, names["embeddings"].shape) == ("q4_k", (2, WIDTH))
    assert file.read_bytes() == before
