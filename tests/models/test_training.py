"""Autograd through an accelerated model, and PEFT's LoRA on it."""

import copy

import pytest
from model_support import EXACT, accelerate, error, format_of, is_fused, random, tokens, torch
from tiny_models import WIDTH, tiny

from tensorkit._torch.models.store import Store

nn = torch.nn
pytestmark = pytest.mark.filterwarnings(r"ignore:`\w+` is deprecated")


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


def with_lora(peft, model, **options):
    torch.manual_seed(0)
    options = {"target_modules": "all-linear", "init_lora_weights": False} | options
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options)).train()


def loss_of(model, padding=None):
    inputs = tokens(padding=padding)
    return model(**inputs, labels=inputs["input_ids"], use_cache=False).loss


def lora_gradients(model, padding=None):
    torch.manual_seed(0)
    loss_of(model, padding).backward()
    return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]


def quantised_twins(kind, format="q4_0"):
    """The original gets the dequantised weights."""
    original = tiny(kind)
    fast = accelerate(copy.deepcopy(original), format, compute="float32")
    original.load_state_dict(fast.state_dict())
    return original, fast


def adapted_twins(peft, kind="llama", **options):
    """A second call finds the adapters, and fuses them with their layers."""
    original, fast = (with_lora(peft, model, **options) for model in quantised_twins(kind))
    return original, accelerate(fast, "q4_0", compute="float32")


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "phi3", "mistral", "gpt2"])
@pytest.mark.parametrize("padding", [None, "left"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_gradients_are_those_of_float64(peft, kind, padding, monkeypatch):
    original, fast = (model.eval() for model in adapted_twins(peft, kind))
    expected = [x.float() for x in lora_gradients(original.double(), padding)]
    monkeypatch.delattr(Store, "unpacked")
    assert error(lora_gradients(fast, padding), expected) <= EXACT


@pytest.mark.parametrize("kind", ["llama", "bert", "gpt_oss"])
def test_the_way_back_runs_on_the_kernels(kind):
    def operators(model):
        x = random(2, 5, WIDTH).requires_grad_()
        with torch.profiler.profile() as profile:
            model.requires_grad_(False)(inputs_embeds=x)[0].square().sum().backward()
        words = "scaled_dot_product", "layer_norm", "rsqrt", "aten::dropout"
        words = words if kind == "gpt_oss" else words[:3]
        return {event.name for event in profile.events() if any(w in event.name for w in words)}

    assert operators(tiny(kind))
    assert not operators(accelerate(tiny(kind), "q8_0"))


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_gradient_checkpointing_gives_the_same_gradients(peft, is_reentrant):
    plain, saving = (accelerate(tiny("llama"), "q8_0") for _ in range(2))
    saving.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    calls = []
    saving.model.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    plain, saving = (with_lora(peft, model, lora_dropout=0.1) for model in (plain, saving))
    accelerate(saving, "q8_0")
    assert error(lora_gradients(saving), lora_gradients(plain)) <= 0.02
    assert len(calls) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_adapter_is_trained_saved_and_merged(peft, dtype, tmp_path):
    def base():
        return accelerate(tiny("llama", tie_word_embeddings=True).to(dtype), "q8_0")

    model = accelerate(with_lora(peft, base(), init_lora_weights=True), "q8_0")
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.01)
    first = float(loss_of(model).detach())
    for _ in range(8):
        loss_of(model).backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(tmp_path, save_embedding_layers=False)
    with torch.no_grad():
        trained = float(loss_of(model.eval()))
        assert trained < first / 2
        again = accelerate(peft.PeftModel.from_pretrained(base(), tmp_path), "q8_0")
        assert float(loss_of(again)) == trained
        merged = model.merge_and_unload()
        assert is_fused(merged)
        assert format_of(merged, "model.layers.*.mlp.up_proj") == "q8_0 in int8"
        assert float(loss_of(merged)) == pytest.approx(trained, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"lora_dropout": 0.3},
        {"lora_bias": True},
        {"use_rslora": True},
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_kinds_of_adapter(peft, options):
    original, fast = adapted_twins(peft, **options)
    assert error(lora_gradients(fast), lora_gradients(original)) <= EXACT


def test_a_fused_adapter_runs_no_product_in_torch(peft):
    model = adapted_twins(peft)[1]
    with torch.profiler.profile() as profile:
        lora_gradients(model)
    assert not {"aten::mm", "aten::_log_softmax"} & {event.name for event in profile.events()}


def layer_of(model):
    return model.base_model.model.model.layers[0].mlp.up_proj


def second_adapter(model):
    torch.manual_seed(1)
    model.add_adapter("other", copy.deepcopy(model.peft_config["default"]))
    return model


SWITCHES = {
    "off": lambda model: model.base_model.disable_adapter_layers(),
    "scaled": lambda model: layer_of(model).scale_layer(3),
    "another": lambda model: second_adapter(model).set_adapter("other"),
    "two": lambda model: second_adapter(model).base_model.set_adapter(["default", "other"]),
    "hook": lambda model: layer_of(model).lora_A.default.register_forward_hook(lambda *a: 2 * a[2]),
}


@pytest.mark.parametrize("switch", SWITCHES)
@torch.no_grad()
def test_a_switch_of_adapters_is_followed(peft, switch):
    pair = adapted_twins(peft)
    before = pair[1](**tokens()).logits
    for model in pair:
        SWITCHES[switch](model)
    theirs, ours = (model(**tokens()).logits for model in pair)
    assert error(ours, theirs) <= EXACT < 0.01 < error(ours, before)


def test_a_second_derivative_through_an_adapter(peft):
    x = random(3, WIDTH).requires_grad_()
    theirs, ours = (second_derivative(layer_of(model), x) for model in adapted_twins(peft))
    assert error(ours, theirs) <= EXACT


LABELS = tokens()["input_ids"].masked_fill(random(2, 9) > 0.5, -100)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"num_items_in_batch": torch.tensor(40)},
        {"shift_labels": LABELS.flip(1)},
        {"ignore_index": 7, "labels": LABELS.masked_fill(LABELS < 0, 7)},
        {"labels": torch.full((2, 9), -100)},
    ],
    ids=["plain", "a count", "shifted", "another to ignore", "all ignored"],
)
def test_the_loss_and_its_gradient(keywords):
    def loss_and_gradient(model):
        logits = random(2, 9, 128).requires_grad_()
        loss = model.loss_function(logits, vocab_size=128, **{"labels": LABELS} | keywords)
        return loss, torch.autograd.grad(3 * loss, logits)

    assert (
        error(loss_and_gradient(accelerate(tiny("llama"))), loss_and_gradient(tiny("llama")))
        <= 1e-6
    )


def test_a_loss_of_the_users_own_stays():
    model = tiny("llama")
    model.loss_function = lambda **_: torch.tensor(5.0)
    assert loss_of(accelerate(model)) == 5


def test_a_label_outside_the_vocabulary():
    with pytest.raises(IndexError):
        accelerate(tiny("llama"))(**tokens(), labels=tokens()["input_ids"] + 100)


def second_derivative(f, x):
    (slope,) = torch.autograd.grad(f(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)


def batched(f, x):
    y = f(x)
    return torch.autograd.grad(y, x, random(3, *y.shape), is_grads_batched=True)


@pytest.mark.parametrize("kind", ["llama", "bert", "mixtral"])
@pytest.mark.parametrize("derive", [second_derivative, batched])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_what_the_kernels_cannot_derive_is_left_to_torch(kind, derive):
    x = random(1, 4, WIDTH).requires_grad_()
    original = tiny(kind)
    original.config._experts_implementation = "eager"
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        theirs, ours = (
            derive(lambda x, model=model: model(inputs_embeds=x)[0], x)
            for model in (original, accelerate(copy.deepcopy(original)))
        )
    assert error(ours, theirs) <= 5 * EXACT


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_results_may_be_changed_in_place(dtype):
    torch.manual_seed(0)
    layers = nn.Linear(64, 96), nn.ReLU(inplace=True), nn.LayerNorm(96), nn.ReLU(inplace=True)
    original, x = nn.Sequential(*layers).to(dtype), random(3, 64).to(dtype).requires_grad_()
    theirs, ours = (
        torch.autograd.grad(model(x).square().sum(), [x, model[0].bias, *model[2].parameters()])
        for model in (original, accelerate(copy.deepcopy(original)))
    )
    assert error(ours, theirs) <= (EXACT if dtype is torch.float32 else 0.05)


def test_the_way_back_uses_the_weights_of_the_way_forward():
    layer, x = accelerate(nn.Linear(64, 96)), random(64).requires_grad_()
    y, expected = layer(x), layer.weight.sum(0)
    layer.weight.data.zero_()
    assert error(torch.autograd.grad(y.sum(), x)[0], expected) <= EXACT
