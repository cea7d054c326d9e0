"""accelerate and summary on models made of torch's own layers."""

import copy
import gc
import inspect
import subprocess
import sys
import weakref

import pytest
from model_support import (
    EXACT,
    accelerate,
    assert_alike,
    enlivened,
    error,
    format_of,
    is_fused,
    operators_of,
    random,
    summary,
    torch,
    twins,
)

import tensorkit as tk

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")
IS_PADDING = torch.arange(7) >= torch.tensor([[7], [4], [1]])
LATER = torch.ones(7, 7, dtype=torch.bool).triu(1)


def mlp():
    layers = nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 64), nn.RMSNorm(64)
    return enlivened(nn.Sequential(*layers))


def encoder(**options):
    layer = nn.TransformerEncoderLayer(64, 4, 96, **{"batch_first": True} | options)
    return enlivened(nn.TransformerEncoder(layer, 2, nn.LayerNorm(64)))


ENCODER_CALLS = {
    "plain": {},
    "padding": {"src_key_padding_mask": IS_PADDING},
    "left padding": {"src_key_padding_mask": IS_PADDING.flip(1)},
    "causal": {"mask": LATER},
    "causal floats": {"mask": nn.Transformer.generate_square_subsequent_mask(7), "is_causal": True},
    "both masks": {"mask": LATER, "src_key_padding_mask": IS_PADDING},
    "a mask for each head": {"mask": (random(12, 7, 7) > 0) & ~torch.eye(7, dtype=torch.bool)},
}


@pytest.mark.parametrize("call", ENCODER_CALLS)
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": False}, {"norm_first": True, "activation": "gelu"}, {"bias": False}],
    ids=str,
)
def test_transformer_encoder(options, call):
    x = random(3, 7, 64) if options.get("batch_first", True) else random(7, 3, 64)
    original, fast = pair = twins(encoder(**options))
    keywords = ENCODER_CALLS[call]
    assert_alike(pair, lambda model: model(x, **keywords))
    used = operators_of(lambda: fast(x, **keywords))
    assert not used & {"linear", "_transformer_encoder_layer_fwd"}
    assert error(fast(x, **keywords), original(x, **keywords)) <= EXACT  # with gradients


def test_an_encoder_that_cannot_be_fused():
    pair = twins(encoder())
    assert_alike(pair, lambda model: model(random(7, 64)))
    for model in pair:
        model.layers[1].linear1.register_forward_hook(lambda m, x, y: 2 * y)
    for keywords in ENCODER_CALLS.values():
        assert_alike(pair, lambda model, keywords=keywords: model(random(3, 7, 64), **keywords))
    with torch.inference_mode():
        assert_alike(pair, lambda model: model(random(3, 7, 64), **ENCODER_CALLS["padding"]))
    pair = twins(encoder(batch_first=False))
    assert_alike(pair, lambda model: model(random(7, 3, 64), mask=random(7, 7)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_quantised_encoder(dtype):
    pair = twins(encoder().to(dtype), "q8_0")
    assert is_fused(pair[1])
    x = random(3, 7, 64).to(dtype)
    assert_alike(pair, lambda model: model(x, src_key_padding_mask=IS_PADDING), 0.04)


def test_a_whole_transformer_and_its_attention_weights():
    pair = twins(enlivened(nn.Transformer(64, 4, 1, 1, 96, batch_first=True)))
    x, y = random(3, 7, 64), random(3, 5, 64, seed=1)
    assert_alike(pair, lambda model: model(x, y, src_key_padding_mask=IS_PADDING))
    for keys in x, y:
        assert_alike(pair, lambda m, keys=keys: m.encoder.layers[0].self_attn(x, keys, keys))


@pytest.mark.parametrize(
    "x",
    [random(64), random(0, 64), random(2, 3, 4, 64), random(64, 5).T, random(1, 64).expand(3, 64)],
    ids=lambda x: f"{tuple(x.shape)} {x.stride()}",
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_inputs_of_any_layout(x, mode):
    original, fast = twins(mlp())
    with mode():
        assert error(fast(x), original(x)) <= EXACT


def test_an_input_stays_as_it_was_and_resizable():
    x = random(3, 7, 64)
    with torch.no_grad():
        accelerate(encoder())(x)
    assert torch.equal(x, random(3, 7, 64))
    x.resize_(10_000)


@pytest.mark.parametrize("x", [random(3, 63), torch.ones(3, 64, dtype=torch.int64)])
def test_a_wrong_input_gets_torchs_error(x):
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"shapes|dtype"):
        accelerate(mlp())(x)


TRANSFORMS = {
    "vmap": lambda model, x: torch.vmap(model)(x),
    "jacrev": lambda model, x: torch.func.jacrev(model)(x[0]),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x.flip(0),)),
    "trace": lambda model, x: torch.jit.trace(model, x.flip(0) / 2, check_trace=False)(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "compile": lambda model, x: torch.compile(model, backend="aot_eager")(x),
    "functional_call": lambda model, x: torch.func.functional_call(
        model, {"0.weight": random(128, 64), "3.bias": random(64)}, x
    ),
    "keyword": lambda model, x: model[0](input=x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchs_transforms(transform):
    assert_alike(twins(mlp()), lambda model: TRANSFORMS[transform](model, random(3, 64)))


@pytest.mark.parametrize(
    "export",
    [torch.jit.script, lambda model: torch.export.export(model, (random(3, 64),)).module()],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_export_is_right_or_raises(export):
    original, fast = twins(mlp())
    try:
        exported = export(fast)
    except Exception:
        exported = fast  # which must have come to no harm
    assert_alike((original, exported), lambda model: model(random(3, 64, seed=1)))


def test_forward_mode_tangents_are_kept():
    def tangent(model):
        with torch.autograd.forward_ad.dual_level():
            x = torch.autograd.forward_ad.make_dual(random(3, 64), random(3, 64, seed=1))
            return torch.autograd.forward_ad.unpack_dual(model(x)).tangent

    assert_alike(twins(mlp()), tangent)


def test_a_subclass_with_its_own_forward_is_left_alone():
    class Signs(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight.sign())

    pair = twins(nn.Sequential(Signs(64, 64), nn.Linear(64, 8)), "q4_0")
    assert_alike(pair, lambda model: model(random(3, 64)))


def test_parameters_that_share_memory_go_on_sharing_it():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 64))
    model[1].weight = nn.Parameter(model[0].weight.T)
    accelerate(model)
    model[0].weight.data.zero_()
    assert not model[1].weight.any()


def test_the_floats_are_freed():
    model = mlp()
    floats = weakref.ref(model[0].weight)
    gc.disable()
    try:
        accelerate(model, "q4_0")
        assert floats() is None
    finally:
        gc.enable()


def test_forward_keeps_its_signature():
    original, fast = twins(encoder())
    assert inspect.signature(fast.layers[0].forward) == inspect.signature(
        original.layers[0].forward
    )


@pytest.mark.parametrize(
    ("name", "k", "n", "format", "kept"),
    [
        ("layer", 256, 64, "q4_k", "q4_k in int8"),
        ("layer", 96, 64, "Q4_0", "q4_0 in int8"),
        ("layer", 96, 64, "q4_k", "q5_0 in int8"),
        ("layer", 96, 64, "q6_k", "q8_0 in int8"),
        ("layer", 100, 64, "q8_0", "float32"),
        ("layer", 64, 10, "q8_0", "float32"),
        ("classifier", 64, 1000, "q4_0", "float32"),
        ("router", 256, 128, "q4_0", "float32"),
        ("gate", 256, 128, "q4_0", "float32"),
        ("gate", 64, 256, "q4_0", "q4_0 in int8"),
        ("lm_head", 64, 1000, "q4_0", "q8_0 in 2 x int8"),
    ],
)
def test_the_format_that_a_layer_gets(name, k, n, format, kept):
    assert format_of(accelerate(nn.ModuleDict({name: nn.Linear(k, n)}), format), name) == kept


@pytest.mark.parametrize("rows", [1, 70])
def test_a_huge_feature_does_not_drown_the_rest_of_a_heads_input(rows):
    original, fast = twins(nn.ModuleDict({"lm_head": nn.Linear(64, 200)}), "q8_0")
    fast["lm_head"].weight.data[:, 3] = 0
    original.load_state_dict(fast.state_dict())
    x = random(rows, 64)
    x[:, 3], x[0, 32:] = 300, 0
    assert_alike((original, fast), lambda model: model["lm_head"](x), 0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e12, torch.nan])
def test_weights_that_no_block_can_hold_stay_floats(scale):
    model = nn.Sequential(nn.Linear(64, 64, bias=False))
    model[0].weight.data *= scale
    assert_alike(twins(model, "q8_0"), lambda model: model(random(3, 64)))


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"format": "q9"}, tk.ArgumentError, "format.*q9"),
        ({"format": "q8_0", "compute": "int3"}, tk.ArgumentError, "compute.*int3"),
        ({"compute": "int8"}, tk.ArgumentError, "compute"),
        ({"skip": ["norm", "nothing"]}, tk.ArgumentError, "skip has 'nothing'"),
        ({"skip": "linear1"}, tk.ArgumentError, r"'\*linear1' would match 'layers.0.linear1'"),
        ({"skip": [nn.Linear]}, tk.DTypeError, "skip must hold names"),
        ({"skip": 3}, tk.DTypeError, "skip must hold names"),
    ],
)
def test_a_wrong_argument_changes_nothing(keywords, kind, message):
    model = encoder()
    with pytest.raises(kind, match=message):
        accelerate(model, **keywords)
    assert "tensorkit" not in summary(model)


@pytest.mark.parametrize("function", [accelerate, summary])
def test_a_model_must_be_a_module(function):
    with pytest.raises(tk.DTypeError, match=r"model must be a torch\.nn\.Module, got str"):
        function("gpt2")


def test_a_second_call():
    model = accelerate(mlp(), "q8_0", skip="3")
    before = list(model.parameters())
    assert accelerate(model, "Q8_0", compute="int8", skip=["3"]) is model
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    with pytest.raises(tk.ArgumentError, match="was accelerated with format='q8_0'"):
        accelerate(copy.deepcopy(model), skip="3")
    with pytest.raises(tk.ArgumentError, match="was accelerated with skip"):
        accelerate(model, "q8_0")
    with pytest.raises(tk.ArgumentError, match="inner was accelerated"):
        accelerate(nn.ModuleDict({"inner": model}), "q4_0")


def test_parts_can_take_different_formats():
    model = nn.ModuleDict({"first": nn.Linear(64, 64), "second": nn.Linear(64, 64)})
    accelerate(model["first"], "q8_0")
    accelerate(model, "q4_0", skip="first")
    assert [format_of(model, name) for name in model] == ["q8_0 in int8", "q4_0 in int8"]


@pytest.mark.parametrize(
    "model", [nn.Conv2d(3, 3, 3), nn.Linear(8, 8, device="meta"), nn.LazyLinear(8)], ids=repr
)
def test_a_model_that_cannot_be_changed_gets_a_warning(model):
    with pytest.warns(UserWarning, match="changed nothing"):
        assert accelerate(model) is model
    assert "tensorkit" not in summary(model)


def test_summary_groups_layers_and_counts_a_tied_weight_once():
    model = nn.ModuleDict({"table": nn.Embedding(128, 64), "head": nn.Linear(64, 128, bias=False)})
    model["head"].weight = model["table"].weight
    model["layers"] = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(3)))
    assert summary(accelerate(model, "q4_0")).splitlines() == [
        "layer     count  runs in    format             bytes",
        "table         1  tensorkit  q8_0 in 2 x int8   8,704",
        "head          1  tensorkit  q8_0 in 2 x int8       0",
        "layers.*      3  tensorkit  q4_0 in int8       6,912",
        "total                                         15,616",
    ]


def test_transformers_is_not_imported():
    code = """if True:
        import sys, torch, tensorkit.torch
        tensorkit.torch.accelerate(torch.nn.Linear(4, 4))(torch.ones(4))
        assert "transformers" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
