"""Mixtures of experts, and gpt-oss's sinks."""

import copy
import pickle

import pytest
from model_support import (
    EXACT,
    accelerate,
    assert_alike,
    error,
    format_of,
    operators_of,
    random,
    summary,
    tokens,
    torch,
    twins,
)
from tiny_models import HEADS, WIDTH, generated, tiny

from tensorkit._torch.models.store import Store

every_kind = pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe", "gpt_oss"])


def experts_of(model):
    return model.model.layers[0].mlp.experts


@every_kind
@pytest.mark.parametrize("format", [None, "q4_0"])
def test_experts_run_packed_and_routers_stay_exact(kind, format, monkeypatch):
    original, fast = twins(tiny(kind), format, compute=format and "float32")
    router = "model.layers.*.mlp." + ("router" if kind == "gpt_oss" else "gate")
    assert format_of(fast, router) == "float32"
    kept = "q4_0 in float32" if format else "float32"
    assert format_of(fast, "model.layers.*.mlp.experts") == kept
    original.load_state_dict(fast.state_dict())
    monkeypatch.delattr(Store, "unpacked")
    assert_alike((original, fast), lambda model: generated(model, tokens(padding="left")))
    assert_alike((original, fast), lambda model: model(**tokens(), output_router_logits=True))


@every_kind
def test_gradients_pass_through_packed_experts(kind, monkeypatch):
    original, fast = twins(tiny(kind))
    names = [name for name, parameter in fast.named_parameters() if parameter.requires_grad]
    monkeypatch.delattr(Store, "unpacked")

    def gradients(model):
        loss = model(**tokens(), labels=tokens()["input_ids"]).loss
        return torch.autograd.grad(loss, list(map(model.get_parameter, names)))

    assert error(gradients(fast), gradients(original)) <= EXACT


@every_kind
def test_a_stack_is_written_copied_and_pickled(kind):
    fast = accelerate(tiny(kind), "q8_0", compute="float32")
    original, stack = tiny(kind), experts_of(fast).down_proj
    before = stack.clone()
    with torch.no_grad():
        stack[1].zero_()
    before[1] = 0
    assert torch.equal(stack, before)
    original.load_state_dict(fast.state_dict())
    for model in fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert summary(model) == summary(fast)
        assert_alike((original, model), lambda model: model(**tokens()))


@every_kind
def test_experts_under_autocast_are_left_to_torch(kind):
    def run(model):
        with torch.autocast("cpu", torch.bfloat16):
            chosen = torch.tensor([[0, 3], [2, 0], [1, 3]])
            return experts_of(model)(random(3, WIDTH), chosen, random(3, 2))

    assert_alike(twins(tiny(kind)), run, 0.02)


def test_an_experts_function_of_the_users_own_is_called():
    from transformers.integrations.moe import ExpertsInterface

    ExpertsInterface.register("halved", lambda module, x, *_: x / 2)
    pair = twins(tiny("mixtral"))
    for model in pair:
        model.config._experts_implementation = "halved"
    assert_alike(pair, lambda model: model(**tokens()))


@pytest.mark.parametrize("padding", [None, "left"])
def test_sinks_run_on_our_attention(padding):
    original, fast = twins(tiny("gpt_oss"))
    for model in original, fast:
        used = operators_of(lambda model=model: generated(model, tokens(padding=padding)))
        assert ("dropout" in used) == (model is original)  # of the weights, in the eager function


def test_the_weights_of_attention_with_sinks_reach_whoever_asks():
    pair, seen = twins(tiny("gpt_oss")), []
    assert_alike(pair, lambda model: model(**tokens(), output_attentions=True))
    for model in pair:
        model.model.layers[1].self_attn.register_forward_hook(lambda m, x, y: seen.append(y[1]))
    assert_alike(pair, lambda model: model(**tokens()))
    assert seen[0].shape == (2, HEADS, 9, 9)
    assert error(seen[0], seen[1]) <= EXACT
