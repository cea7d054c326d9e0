"""What accelerate promises of a transformers model, beyond its results."""

import copy
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_support import (
    EXACT,
    accelerate,
    assert_alike,
    cache_of,
    error,
    is_fused,
    random,
    summary,
    tokens,
    torch,
    twins,
)
from tiny_models import WIDTH, generated, inputs_for, tiny

import tensorkit as tk
from tensorkit._torch.models.products import array_product
from tensorkit._torch.models.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
KEEPINGS = [(None, torch.float32), ("q8_0", torch.float32), (None, torch.bfloat16)]


@pytest.mark.parametrize("kind", ["bert", "mpnet", "distilbert"])
@pytest.mark.parametrize(("format", "dtype"), KEEPINGS)
@torch.no_grad()
def test_a_sentence_has_the_same_bits_alone_and_in_a_batch(kind, format, dtype):
    model, ids = accelerate(tiny(kind).to(dtype), format), tokens(3, 150)["input_ids"]
    lengths = [150, 70, 1]
    mask = (torch.arange(150) < torch.tensor(lengths)[:, None]).long()
    batch = model(ids, attention_mask=mask).last_hidden_state
    for row, states, length in zip(ids, batch, lengths, strict=True):
        assert torch.equal(model(row[None, :length]).last_hidden_state[0], states[:length])


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gpt2"])
@pytest.mark.parametrize(("format", "dtype"), KEEPINGS)
@torch.no_grad()
def test_logits_have_the_same_bits_at_once_and_token_by_token(kind, format, dtype):
    model, ids = accelerate(tiny(kind).to(dtype), format), tokens(1, 75)["input_ids"]
    cache, steps = None, []
    for part in ids.split([3, 2, *[1] * 70], dim=1):
        result = model(part, past_key_values=cache)
        cache = cache_of(result)
        steps.append(result.logits)
    assert torch.equal(torch.cat(steps, 1), model(ids).logits)
    assert torch.equal(torch.cat(steps, 1), model(ids, use_cache=False).logits)


@pytest.mark.parametrize("width", [64, 8192])
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_head_in_two_terms_has_the_same_bits_for_few_rows_and_many(width, has_bias):
    store = Store(tk.prepack(random(width, 70).numpy(), format="q8_0"), False, True)
    x, bias = random(130, width, seed=1).numpy(), random(70).numpy() if has_bias else None
    one_by_one = b"".join(array_product(row, store, bias).tobytes() for row in x)
    assert array_product(x, store, bias).tobytes() == one_by_one


@pytest.mark.parametrize("kind", ["bert", "mpnet", "llama", "gpt2", "t5"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("converts_first", [True, False])
@torch.no_grad()
def test_other_float_types(kind, dtype, converts_first):
    original = tiny(kind).to(dtype)
    fast = accelerate(tiny(kind).to(dtype)) if converts_first else accelerate(tiny(kind)).to(dtype)
    assert is_fused(fast) or kind == "t5"
    inputs = inputs_for(original, "right")
    ours, theirs = fast(**inputs)[0], original(**inputs)[0]
    exact = copy.deepcopy(original).double()(**inputs)[0]
    assert ours.dtype == dtype
    assert error(ours.double(), exact) <= max(2 * error(theirs.double(), exact), 1e-6)


@pytest.mark.parametrize("kind", ["bert", "llama"])
@pytest.mark.parametrize("wants_gradients", [True, False])
def test_a_call_follows_its_inputs_type(kind, wants_gradients):
    pair = tiny(kind).bfloat16().float(), accelerate(tiny(kind).bfloat16())
    with torch.set_grad_enabled(wants_gradients):
        theirs, ours = (model(inputs_embeds=random(2, 5, WIDTH))[0] for model in pair)
    assert error(ours, theirs) <= EXACT


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize("format", [None, "q4_0"])
def test_gradients_flow_to_inputs_and_float_parameters(kind, format):
    original, fast = twins(tiny(kind), format, compute=format and "float32")
    original.load_state_dict(fast.state_dict())
    names = [n for n, p in fast.named_parameters() if p.requires_grad and "norm" in n.lower()]

    def gradients(model):
        x = random(2, 5, WIDTH).requires_grad_()
        y = model(inputs_embeds=x)[0]
        return torch.autograd.grad(y, [x, *map(model.get_parameter, names)], random(*y.shape))

    assert error(gradients(fast), gradients(original)) <= EXACT


def test_gradients_flow_to_a_learnt_prefix_in_the_cache():
    def gradient(model):
        model.requires_grad_(False)
        cache = cache_of(model(**tokens()))
        prefix = cache.layers[0].values = cache.layers[0].values.clone().requires_grad_()
        logits = model(tokens(2, 2)["input_ids"], past_key_values=cache).logits
        return torch.autograd.grad(logits.square().sum(), prefix)

    original, fast = twins(tiny("llama"))
    assert error(gradient(fast), gradient(original)) <= EXACT


def test_names_classes_and_shapes_stay():
    original, fast = twins(tiny("llama"), "q4_0")
    for model in original, fast:
        model.described = (
            [(name, type(module)) for name, module in model.named_modules()],
            [(name, p.shape, p.dtype, p.device) for name, p in model.named_parameters()],
            repr(model),
        )
    assert fast.described == original.described


def test_a_deep_copy_is_fast_and_apart():
    model = accelerate(tiny("llama", tie_word_embeddings=True), "q8_0")
    other = copy.deepcopy(model)
    assert summary(other) == summary(model)
    assert other.lm_head.weight is other.model.embed_tokens.weight
    assert_alike((model, other), lambda m: m(**tokens()), 0)
    with torch.no_grad():
        before = model(**tokens())
        other.model.layers[0].mlp.up_proj.weight.zero_()
        other.set_attn_implementation("eager")
        assert error(model(**tokens()), before) == 0 < error(other(**tokens()), before)


def test_a_change_of_type_keeps_the_blocks():
    model = accelerate(tiny("llama", tie_word_embeddings=True), "q4_0")
    before = model.lm_head.weight.clone()
    model.bfloat16().float()
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert torch.equal(model.lm_head.weight, before)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_torch_compile(kind):
    torch.compiler.reset()
    original, fast = twins(tiny(kind))
    pair = original, torch.compile(fast, backend="aot_eager")
    assert_alike(pair, lambda model: model(**tokens(padding="right"))[0])


def test_autocast():
    def run(model):
        with torch.autocast("cpu", torch.bfloat16):
            return model(**tokens()).logits

    assert_alike(twins(tiny("llama")), run, 0.05)


def test_a_model_that_was_loaded_in_inference_mode():
    with torch.inference_mode():
        pair = twins(tiny("llama", tie_word_embeddings=True))
        assert_alike(pair, lambda model: generated(model.to("cpu"), tokens()))
    assert_alike(pair, lambda model: generated(model, tokens()))


def test_threads_can_share_a_model():
    model = accelerate(tiny("llama"), "q8_0")
    prompts = [tokens(1, length) for length in range(2, 10)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda prompt: generated(model, prompt), prompts))
    assert error(together, [generated(model, prompt) for prompt in prompts]) == 0


def test_skip_leaves_a_block_and_a_tied_table_alone():
    model = tiny("llama", tie_word_embeddings=True)
    kept = [model.lm_head.weight, model.model.layers[0].mlp.up_proj.weight]
    config = model.model.layers[0].self_attn.config
    accelerate(model, "q8_0", skip=["model.layers.0", "*.embed_tokens"])
    assert model.lm_head.weight is kept[0]
    assert model.model.layers[0].mlp.up_proj.weight is kept[1]
    assert model.model.layers[0].self_attn.config is config
    assert summary(model).count("fused") == 1


@pytest.mark.parametrize("word", [-1, 128])
def test_a_token_outside_a_packed_table(word):
    model = accelerate(tiny("llama", tie_word_embeddings=True), "q8_0")
    with pytest.raises(IndexError):
        model(torch.tensor([[1, word]]))


@pytest.mark.parametrize("kind", ["bert", "llama", "phi3", "mixtral"])
@pytest.mark.parametrize(
    ("format", "compute", "tolerance"),
    [
        (None, "bfloat16x6", EXACT),
        (None, "bfloat16x3", 1e-3),
        (None, "bfloat16", 0.05),
        ("q8_0", "bfloat16", 0.1),
    ],
)
def test_compute_reaches_every_product(kind, format, compute, tolerance, monkeypatch):
    pair, asked = twins(tiny(kind), format, compute=compute), set()
    assert f"{format or 'float32'} in {compute}" in summary(pair[1])
    assert is_fused(pair[1]) == (kind in ("bert", "llama"))

    def recording(*arguments, compute, **keywords):
        asked.add(compute)
        return tk.attention(*arguments, compute=compute, **keywords)

    monkeypatch.setattr("tensorkit._torch.models.attention.attention", recording)
    if kind == "mixtral":  # or a near tie would choose another expert
        for model in pair:
            for layer in model.model.layers:
                layer.mlp.gate.top_k = len(layer.mlp.gate.weight)
    assert_alike(pair, lambda model: model(**tokens())[0], tolerance)
    assert asked == {compute if compute == "bfloat16" else None}
    assert summary(pickle.loads(pickle.dumps(pair[1]))) == summary(pair[1])


@pytest.mark.parametrize("kind", ["bert", "llama", "gpt2"])
@torch.no_grad()
def test_a_bfloat16_block_feeds_bfloat16_instructions(kind, monkeypatch):
    monkeypatch.setattr("tensorkit._torch.models.block._multiplies_bfloat16", lambda: True)
    (original, fast), types = twins(tiny(kind).bfloat16()), set()

    def recording(a, *arguments, **keywords):
        types.add(a.dtype.name)
        return tk.gemm(a, *arguments, **keywords)

    monkeypatch.setattr("tensorkit._torch.models.dense.gemm", recording)
    ours, theirs = fast(**tokens())[0], original(**tokens())[0]
    exact = original.double()(**tokens())[0]
    assert types == {"bfloat16"}
    assert error(ours.double(), exact) <= 2 * error(theirs.double(), exact)


@pytest.mark.parametrize("kind", ["bert", "llama", "qwen2"])
@pytest.mark.parametrize("format", [None, "q4_0"])
@torch.no_grad()
def test_layers_that_share_a_product_can_still_be_used_alone(kind, format):
    model = accelerate(tiny(kind), format)
    layer = next(m for name, m in model.named_modules() if name.endswith(("k_proj", "key")))
    joint, before, table = weakref.ref(layer.weight.store.whole), model(**tokens()), summary(model)
    weight, x = layer.weight.clone(), random(3, WIDTH)
    assert layer.weight.store.whole.shape[1] > len(weight)  # reading it leaves it joined
    assert error(layer(x), torch.nn.functional.linear(x, weight, layer.bias)) <= 0.02
    assert error(model(**tokens()), before) == 0
    assert joint() is None
    sizes = r" +[\d,]+(\n|$)"  # a matrix of its own may have more padding
    assert re.split(sizes, summary(model))[2:] == re.split(sizes, table)[2:]
