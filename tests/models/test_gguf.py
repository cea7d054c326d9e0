"""load_gguf, against the logits that llama.cpp gave for the same files."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest
from model_support import EXACT, accelerate, error, format_of, is_fused, summary, torch
from tiny_gguf import KEPT, LOGITS, MODELS, PROMPT, WIDTH, described, gguf, written
from tiny_models import transformers

import tensorkit as tk
from tensorkit._torch.models.store import Store
from tensorkit.torch import load_gguf

Kind = gguf.GGMLQuantizationType


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([PROMPT])).logits[0]


def quantised(tensors, kind, only=""):
    """The tensors with their matrices in that type, and the floats that those stand for."""
    stored, floats = dict(tensors), dict(tensors)
    for name, x in tensors.items():
        if x.ndim > 1 and name.endswith("weight") and "gate_inp" not in name and only in name:
            stored[name] = gguf.quantize(x, kind), kind
            floats[name] = gguf.dequantize(*stored[name])
    return stored, floats


@pytest.mark.parametrize("name", MODELS)
def test_logits_are_llama_cpps(name, path):
    model = load_gguf(written(path, *described(name)))
    assert not any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
    with np.load(LOGITS) as stored:
        # llama.cpp looks Gemma's activation up in a table of float16.
        tolerance = 2e-3 if name == "gemma3" else EXACT
        assert error(logits_of(model)[KEPT], torch.from_numpy(stored[name])) <= tolerance


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("llama 3", kind) for kind in (Kind.Q8_0, Kind.Q5_1, Kind.F16, Kind.BF16)),
        *((name, Kind.Q4_0) for name in ("llama", "mixtral", "qwen3moe", "gemma3", "phi3")),
        ("gpt-oss", Kind.MXFP4),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_blocks_stay_as_they_are_and_are_never_unpacked(name, kind, path, monkeypatch):
    architecture, fields, tensors = described(name)
    stored, floats = quantised(tensors, kind)
    expected = load_gguf(written(path.with_stem("floats"), architecture, fields, floats))
    written(path, architecture, fields, stored)
    with monkeypatch.context() as patch:
        patch.delattr(Store, "unpacked")
        exact, rounded = load_gguf(path, compute="float32"), load_gguf(path)
        assert error(logits_of(exact), logits_of(expected)) <= EXACT
        rounded.generate(torch.tensor([PROMPT]), max_new_tokens=2)
    assert error(exact.state_dict(), expected.state_dict()) == 0
    kept = {Kind.F16: "float16", Kind.BF16: "bfloat16"}.get(kind, f"{kind.name.lower()} in int8")
    assert format_of(rounded, "model.embed_tokens") == kept


@pytest.mark.parametrize("name", ["llama 3", "gemma3", "phi3, long factors", "qwen3moe"])
def test_a_saved_model_opens_in_transformers_alone(name, path):
    model = load_gguf(written(path, *described(name)))
    model.save_pretrained(path.parent / "saved")
    plain = transformers.AutoModelForCausalLM.from_pretrained(path.parent / "saved")
    assert error(logits_of(plain), logits_of(model)) <= EXACT


def test_it_is_an_accelerated_model(path):
    architecture, fields, tensors = described("llama 3")
    model = load_gguf(str(written(path, architecture, fields, quantised(tensors, Kind.Q4_0)[0])))
    path.unlink()  # nothing is left mapped
    assert is_fused(model)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert accelerate(model) is model
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert summary(other) == summary(model)
        assert torch.equal(logits_of(other), logits_of(model))


@pytest.mark.parametrize("part", [0, 2])
def test_a_split_file_opens_from_any_part(part, path):
    expected = logits_of(load_gguf(written(path, *described("qwen2"))))
    written(path, *described("qwen2"), split_max_tensors=10)
    parts = sorted(path.parent.glob("model-*-of-00003.gguf"))
    assert torch.equal(logits_of(load_gguf(parts[part])), expected)
    parts[1].unlink()
    with pytest.raises(tk.ArgumentError, match=f"3 parts: put {parts[1].name} beside it"):
        load_gguf(parts[part])


def test_a_format_that_we_lack_goes_to_q8_0_with_one_warning(path):
    architecture, fields, tensors = described("llama")
    for name, x in tensors.items():
        if name.endswith(("ffn_gate.weight", "ffn_up.weight", "ffn_down.weight")):
            tensors[name] = np.resize(x, (WIDTH, 256) if "down" in name else (256, WIDTH))
    fields["feed_forward_length"] = 256
    stored, floats = quantised(tensors, Kind.TQ2_0, only="ffn_down")
    with pytest.warns(UserWarning, match="TQ2_0 tensors .* to q8_0") as warned:
        model = load_gguf(written(path, architecture, fields, stored), compute="float32")
    assert len(warned) == 1
    assert format_of(model, "model.layers.*.mlp.down_proj") == "q8_0 in float32"
    expected = load_gguf(written(path.with_stem("floats"), architecture, fields, floats))
    assert error(logits_of(model), logits_of(expected)) <= 0.01


def test_experts_whose_gate_has_a_format_of_its_own(path):
    architecture, fields, tensors = described("qwen3moe")
    stored, floats = quantised(tensors, Kind.Q4_0, only="gate_exps")
    with pytest.warns(UserWarning, match="F32, Q4_0 tensors"):
        model = load_gguf(written(path, architecture, fields, stored), compute="float32")
    expected = load_gguf(written(path.with_stem("floats"), architecture, fields, floats))
    assert error(model.state_dict(), expected.state_dict()) <= 0.01


def test_generation_ends_with_the_turn(path):
    words = dict.fromkeys(["a", "</s>", "<|im_start|>", "<|im_end|>"], gguf.TokenType.CONTROL)
    words["<eos>"] = gguf.TokenType.NORMAL
    model = load_gguf(written(path, *described("qwen2"), words))
    assert model.generation_config.eos_token_id == [1, 3]


ONES = np.ones(WIDTH, np.float32)


@pytest.mark.parametrize(
    ("fields", "tensors", "message"),
    [
        ({}, {"blk.0.extra.weight": ONES, "blk.1.extra.weight": ONES}, r"no use: blk\.\*\.extra"),
        ({}, {"blk.1.ffn_up.weight": None}, r"damaged .* lacks the tensors blk\.1\.ffn_up"),
        ({}, {"token_embd.weight": None}, "lacks the tensor token_embd"),
        ({}, {"output_norm.weight": ONES[:5]}, r"output_norm.weight has shape \(5,\)"),
        ({}, {"rope_freqs.weight": ONES}, "rope_freqs must hold 8 floats"),
        ({}, {"output_norm.weight": ONES.astype(np.int32)}, "output_norm.weight in I32"),
        ({"block_count": 4_000_000_000}, {}, "lacks the last of its 4000000000 layers"),
        ({"context_length": None}, {}, "no field llama.context_length"),
        ({"attention.head_count": 0}, {}, "head_count is 0"),
        ({"attention.head_count": "four"}, {}, "head_count is 'four'"),
        ({"attention.head_count_kv": [2, 1]}, {}, "head_count_kv for each layer"),
        ({"attention.causal": False}, {}, "not a causal language model"),
        ({"rope.dimension_count": 8}, {}, "turns 8 of a head's 16 values"),
        ({"rope.scaling.type": "spiral"}, {}, "rotation scaling 'spiral'"),
    ],
)
def test_a_file_that_cannot_be_run_says_why(fields, tensors, message, path):
    architecture, *usual = described("llama")
    fields, tensors = (
        {name: value for name, value in (whole | changes).items() if value is not None}
        for whole, changes in zip(usual, (fields, tensors), strict=True)
    )
    with pytest.raises(tk.ArgumentError, match=message):
        load_gguf(written(path, architecture, fields, tensors))


def test_another_architecture(path):
    with pytest.raises(tk.ArgumentError, match="architecture 'mamba', and load_gguf opens gemma3"):
        load_gguf(written(path, "mamba", *described("llama")[1:]))


def test_a_big_endian_file(path):
    with pytest.raises(tk.ArgumentError, match="big-endian"):
        load_gguf(written(path, *described("llama"), endianess=gguf.GGUFEndian.BIG))


@pytest.mark.parametrize("length", [0, 3, 20, 100, 1500, 10_000, -40])
def test_a_download_that_was_cut_short(length, path):
    path.write_bytes(written(path, *described("llama")).read_bytes()[:length])
    with pytest.raises(tk.ArgumentError, match=r"model\.gguf' is damaged"):
        load_gguf(path)


def test_wrong_arguments(path):
    with pytest.raises(FileNotFoundError, match=r"model\.gguf"):
        load_gguf(path)
    with pytest.raises(tk.DTypeError, match="path must be"):
        load_gguf(b"model.gguf")
    with pytest.raises(tk.ArgumentError, match="compute"):
        load_gguf(path, compute="int4")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, path, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    load_gguf(written(path, *described("llama")))
    assert ("model.gguf" in screen.getvalue()) == is_terminal
