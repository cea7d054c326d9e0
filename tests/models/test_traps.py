"""The ways in which a plain swap of modules is silently another model."""

import copy
import pickle
import subprocess
import sys

import pytest
from model_support import (
    EXACT,
    accelerate,
    assert_alike,
    cache_of,
    error,
    format_of,
    is_fused,
    operators_of,
    random,
    tokens,
    torch,
    twins,
)
from tiny_models import WIDTH, WORDS, generated, inputs_for, tiny, transformers

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
SDPA = "scaled_dot_product_attention"
FUSED = ["bert", "mpnet", "distilbert", "gpt2", "llama", "mistral", "qwen2", "qwen3"]


def forward(padding=None, **keywords):
    return lambda model: model(**inputs_for(model, padding), **keywords)


@pytest.mark.parametrize("kind", [*FUSED, "camembert", "electra", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("format", [None, "q8_0"])
def test_a_known_block_runs_without_torch(kind, format):
    model = accelerate(tiny(kind), format)
    assert is_fused(model)
    used = operators_of(lambda: forward("right")(model))
    assert not used & {"linear", "addmm", "softmax", "layer_norm", "rsqrt", SDPA}


@pytest.mark.parametrize("kind", ["vit", "deit"])
def test_a_vision_block_is_fused(kind):
    model = accelerate(tiny(kind))
    if not any(name.endswith("q_proj") for name, _ in model.named_modules()):
        pytest.skip("this transformers lays the block out in an older way")
    assert is_fused(model)


@pytest.mark.parametrize("kind", ["phi3", "bart"])
def test_an_unknown_block_still_gets_our_attention(kind):
    original, fast = twins(tiny(kind))
    assert SDPA in operators_of(lambda: forward("left")(original))
    assert SDPA not in operators_of(lambda: forward("left")(fast))


@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt2", "phi3"])
@pytest.mark.parametrize("padding", [None, "left"])
def test_a_static_cache_ends_at_the_query_count(kind, padding):
    options = {"cache_implementation": "static", "max_new_tokens": 7}
    assert_alike(twins(tiny(kind)), lambda m: generated(m, tokens(padding=padding), **options))


@pytest.mark.parametrize("kind", [*FUSED, "phi3", "bloom", "t5"])
@pytest.mark.parametrize("attention", [None, "eager"])
def test_padding_is_kept_on_either_side(kind, attention):
    pair = twins(tiny(kind, attention))
    for padding in "left", "right":
        assert_alike(pair, forward(padding))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("t5", {}), ("gpt_oss", {}), ("gemma2", {"attn_logit_softcapping": 0.5})],
)
def test_a_bias_a_sink_and_a_cap_are_kept(kind, changes):
    assert_alike(twins(tiny(kind, **changes)), lambda m: generated(m, tokens(padding="left")))


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_an_unknown_keyword_is_left_to_torch(kind):
    fast = accelerate(tiny(kind))
    assert SDPA in operators_of(lambda: forward(some_new_bias=torch.ones(1))(fast))


def test_a_model_can_be_told_that_it_is_not_causal():
    assert_alike(twins(tiny("llama")), forward(is_causal=False))


def test_packed_sequences_and_masks_of_four_axes():
    pair, ids = twins(tiny("llama")), tokens(1)["input_ids"]
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]])
    assert_alike(pair, lambda m: m(ids, position_ids=positions, use_cache=False))
    for mask in random(1, 1, 9, 9), random(1, 4, 9, 9) > -0.5:
        assert_alike(pair, lambda m, mask=mask: m(ids, attention_mask=mask))


@pytest.mark.parametrize(
    ("kind", "changes", "stays_fused"),
    [
        ("llama", {"mlp_bias": True, "attention_bias": True}, True),
        ("llama", {"hidden_act": "gelu"}, True),
        ("llama", {"hidden_act": "relu2"}, False),
        ("llama", {"head_dim": 24}, True),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, True),
        ("bert", {"hidden_act": "mish"}, False),
        ("bert", {"is_decoder": True}, True),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False}, None),
    ],
)
def test_a_variant_of_a_known_block(kind, changes, stays_fused):
    pair = twins(tiny(kind, **changes))
    assert stays_fused in (None, is_fused(pair[1]))
    for padding in None, "left":
        assert_alike(pair, forward(padding, use_cache=False))


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_cross_attention_in_a_known_block(kind):
    pair = twins(tiny(kind, is_decoder=True, add_cross_attention=True))
    assert_alike(pair, forward(encoder_hidden_states=random(2, 5, WIDTH)))


def with_lora(model):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=["up_proj", "q_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("lora_comes_first", [True, False])
def test_lora_is_applied_trained_and_merged(lora_comes_first):
    original = with_lora(tiny("llama"))
    if lora_comes_first:
        fast = accelerate(with_lora(tiny("llama")))
    else:
        fast = with_lora(accelerate(tiny("llama")))
    assert_alike((original, fast), forward())

    def gradients(model):
        forward(labels=tokens()["input_ids"])(model).loss.backward()
        return [p.grad for p in model.parameters() if p.requires_grad]

    assert error(gradients(fast), gradients(original)) <= EXACT
    merged = original.merge_and_unload(), fast.merge_and_unload()
    assert is_fused(merged[1])
    assert_alike(merged, forward())


@pytest.mark.parametrize("kind", ["gemma", "qwen3_5_text"])
def test_norms_that_scale_by_one_more_than_their_weight(kind):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    assert_alike(twins(tiny(kind)), forward())


def test_gpt2_keeps_its_layout_and_an_exact_head():
    original, fast = twins(tiny("gpt2"), "q4_0")
    weight = fast.transformer.h[0].mlp.c_fc.weight
    assert weight.shape == original.transformer.h[0].mlp.c_fc.weight.shape == (WIDTH, 4 * WIDTH)
    assert format_of(fast, "transformer.h.*.mlp.c_fc") == "q4_0 in int8"
    assert format_of(fast, "lm_head") == "q8_0 in 2 x int8"

    original.transformer.ln_f.weight.data[5] = 100  # a huge feature, as the real GPT-2 has
    fast = accelerate(copy.deepcopy(original), "q4_0")
    fast.load_state_dict(original.state_dict())
    assert (format_of(fast, "lm_head"), fast.lm_head.weight.dtype) == ("float16", torch.float32)
    assert_alike((original, fast), lambda model: model.lm_head(random(3, WIDTH)), 1e-3)


@pytest.mark.parametrize("kind", ["t5", "mixtral", "qwen3_moe", "switch_transformers"])
def test_layers_that_read_a_weight_and_its_type(kind):
    pair = twins(tiny(kind).bfloat16())
    assert {p.dtype for p in pair[1].parameters()} == {torch.bfloat16}
    assert_alike([model.float() for model in pair], forward())


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert", "t5"])
@pytest.mark.parametrize("format", [None, "q8_0"])
def test_save_pretrained_writes_every_key_once(kind, format, tmp_path):
    from safetensors.torch import load_file

    original, fast = twins(tiny(kind, tie_word_embeddings=True), format)
    original.save_pretrained(tmp_path / "original")
    fast.save_pretrained(tmp_path / "fast")
    theirs, ours = (load_file(tmp_path / n / "model.safetensors") for n in ("original", "fast"))
    assert list(ours) == list(theirs)
    assert error(ours, theirs) <= (0.01 if format else 0)
    configs = [(tmp_path / name / "config.json").read_text() for name in ("original", "fast")]
    assert configs[0] == configs[1]


@pytest.mark.parametrize("options", [{}, {"strict": False}, {"assign": True}])
def test_load_state_dict_replaces_the_weights(options):
    original, fast = twins(tiny("llama"))
    assert_alike((original, fast), forward())
    state = {name: 1.5 * value for name, value in original.state_dict().items()}
    for model in original, fast:
        model.load_state_dict(state, **options)
    assert_alike((original, fast), forward())
    assert is_fused(fast) or "assign" in options


def test_tie_weights_keeps_one_packed_matrix():
    pair = twins(tiny("llama", tie_word_embeddings=True), "q8_0")
    fast = pair[1]
    fast.tie_weights()
    assert fast.lm_head.weight is fast.model.embed_tokens.weight
    assert format_of(fast, "lm_head") == format_of(fast, "model.embed_tokens") == "q8_0 in 2 x int8"
    assert_alike(pair, forward(), 0.1)


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("words", [WORDS - 20, WORDS + 3])
def test_resize_token_embeddings(is_tied, words):
    pair = twins(tiny("llama", tie_word_embeddings=is_tied))
    for model in pair:
        torch.manual_seed(0)
        model.resize_token_embeddings(words)
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == is_tied
    assert_alike(pair, lambda model: model(torch.tensor([[5, words - 1]])))
    assert all(type(value) is torch.Tensor for value in pair[1].state_dict().values())


def test_a_model_that_shares_the_config_does_not_change():
    model = tiny("llama")
    other = type(model)(model.config).eval()
    config, before = model.config, model.config.to_dict()
    accelerate(model)
    assert model.config is config is other.config
    assert (config.to_dict(), config._attn_implementation) == (before, "sdpa")
    assert SDPA in operators_of(lambda: forward()(other))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"num_beams": 3, "max_new_tokens": 6}) for kind in ("llama", "mistral", "gpt2")),
        ("llama", {"prompt_lookup_num_tokens": 3, "max_new_tokens": 12}),  # which crops the cache
        ("llama", {"use_cache": False}),
    ],
    ids=str,
)
def test_ways_of_generating(kind, options):
    inputs = {"input_ids": tokens(1)["input_ids"].repeat(1, 2)}
    assert_alike(twins(tiny(kind)), lambda model: generated(model, inputs, **options))


@torch.no_grad()
def test_a_cache_outgrows_its_room_and_can_be_forked():
    ids = tokens(2, 80)["input_ids"]

    def run(model):
        cache = cache_of(model(ids[:, :3]))
        logits = [model(ids[:, a:b], past_key_values=cache).logits for a, b in [(3, 5), (5, 75)]]
        held, fork = cache.layers[0].keys, copy.copy(cache)
        fork.layers = [copy.copy(layer) for layer in cache.layers]
        for branch, at in [(cache, 75), (fork, 76), (copy.deepcopy(cache), 77), (cache, 78)]:
            logits.append(model(ids[:, at : at + 1], past_key_values=branch).logits)
        cache.crop(-5)
        logits.append(model(ids[:, :4], past_key_values=cache).logits)
        return logits, held, [(layer.keys, layer.values) for layer in cache.layers]

    assert_alike(twins(tiny("llama")), run)


def test_a_cache_of_the_users_own_is_called():
    class Halving(transformers.DynamicCache):
        def update(self, keys, values, *args, **kwargs):
            return super().update(keys / 2, values, *args, **kwargs)

    assert_alike(twins(tiny("llama")), lambda m: generated(m, tokens(), past_key_values=Halving()))


def test_a_pickle_opens_in_a_new_process(tmp_path):
    model = accelerate(tiny("phi3"), "q8_0")
    with torch.no_grad():
        (tmp_path / "model").write_bytes(pickle.dumps((model, tokens(), model(**tokens()).logits)))
    code = """if True:
        import pickle, sys, torch
        model, inputs, logits = pickle.load(open(sys.argv[1], "rb"))
        with torch.no_grad():
            assert torch.equal(model(**inputs).logits, logits)"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)


@pytest.mark.parametrize("kind", ["bert", "mpnet", "gpt2", "llama", "t5"])
def test_attentions_and_hidden_states(kind):
    pair = twins(tiny(kind))
    assert_alike(pair, forward("right", output_hidden_states=True))
    for model in pair:
        model.set_attn_implementation("eager")
    if kind != "t5":
        assert forward(output_attentions=True)(pair[1]).attentions[0].shape == (2, 4, 9, 9)
    assert_alike(pair, forward("right", output_attentions=True))
    assert_alike(pair, forward("right"))
    if kind != "t5":
        assert "softmax" not in operators_of(lambda: forward("right")(pair[1]))  # fused again


def test_attentions_that_the_config_asks_for():
    assert_alike(twins(tiny("llama", "eager", output_attentions=True)), forward())


def test_an_attention_function_of_the_users_own_is_called():
    def doubled(*args, **kwargs):
        return 2 * transformers.AttentionInterface()["sdpa"](*args, **kwargs)[0], None

    transformers.AttentionInterface.register("doubled", doubled)
    pair = twins(tiny("llama"))
    for model in pair:
        model.set_attn_implementation("doubled")
    assert_alike(pair, forward())


def doubling_subclass(module):
    base = type(module)
    module.__class__ = type("Doubled", (base,), {"forward": lambda s, x: 2 * base.forward(s, x)})


def doubling_forward(module):
    before = module.forward
    module.forward = lambda x: 2 * before(x)


def pruned(module):
    from torch.nn.utils import prune

    prune.l1_unstructured(module, "weight", 0.5)


CHANGES = {
    "a hook": lambda layer: layer.mlp.up_proj.register_forward_hook(lambda m, x, y: 2 * y),
    "a hook before": lambda layer: layer.mlp.register_forward_pre_hook(lambda m, x: (2 * x[0],)),
    "a hook on the block": lambda layer: layer.register_forward_hook(lambda m, x, y: y + 1),
    "a subclass of the MLP": lambda layer: doubling_subclass(layer.mlp),
    "a subclass of a norm": lambda layer: doubling_subclass(layer.input_layernorm),
    "a new forward": lambda layer: doubling_forward(layer.mlp.down_proj),
    "a new activation": lambda layer: setattr(layer.mlp, "act_fn", nn.Tanh()),
    "no MLP": lambda layer: setattr(layer, "mlp", nn.Identity()),
    "a new scale": lambda layer: setattr(layer.self_attn, "scaling", 1.0),
    "a new eps": lambda layer: setattr(layer.input_layernorm, "variance_epsilon", 0.5),
    "a new bias": lambda layer: setattr(layer.mlp.down_proj, "bias", nn.Parameter(random(WIDTH))),
    "new data": lambda layer: setattr(layer.input_layernorm.weight, "data", random(WIDTH)),
    "a write to a norm": lambda layer: layer.input_layernorm.weight.data.mul_(2),
    "a write to a weight": lambda layer: layer.mlp.up_proj.weight.data[3:40].zero_(),
    "pruning": lambda layer: pruned(layer.mlp.up_proj),
    "a parametrisation": lambda layer: nn.utils.parametrize.register_parametrization(
        layer.mlp.up_proj, "weight", nn.ReLU()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("comes_first", [True, False])
def test_a_change_to_a_block_is_followed(change, comes_first):
    original, fast = tiny("llama"), tiny("llama")
    if not comes_first:
        assert_alike((original, accelerate(fast)), forward())
    for model in original, fast:
        CHANGES[change](model.model.layers[1])
    accelerate(fast)
    assert_alike((original, fast), forward())
    with torch.no_grad():
        assert error(forward()(fast), forward()(tiny("llama"))) > 0.01


def test_a_block_is_fused_again_once_a_hook_is_gone():
    model = accelerate(tiny("bert"))
    hook = model.encoder.layer[0].output.register_forward_hook(lambda *_: None)
    assert not is_fused(model)
    hook.remove()
    assert is_fused(model)


def test_a_global_hook_sees_every_layer():
    pair, seen = twins(tiny("bert")), []

    def run(model):
        seen.clear()
        with nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(y)):
            forward()(model)
        return list(seen)

    assert_alike(pair, run)


def test_a_patch_to_a_class_is_followed(monkeypatch):
    pair = twins(tiny("llama"))
    assert_alike(pair, forward())
    monkeypatch.setattr(type(pair[0].model.layers[0].mlp), "forward", lambda self, x: x)
    assert_alike(pair, forward())


def test_the_probe_refuses_a_block_that_computes_something_else(monkeypatch):
    monkeypatch.setattr(transformers.models.llama.modeling_llama, "rotate_half", lambda x: x)
    pair = twins(tiny("llama"))
    assert not is_fused(pair[1])
    assert_alike(pair, forward())


def test_dropout_applies_in_training():
    def run(model):
        torch.manual_seed(0)
        return forward()(model.train())

    assert_alike(twins(tiny("bert")), run)
