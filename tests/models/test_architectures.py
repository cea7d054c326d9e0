"""Every architecture of transformers that builds at a tiny size, against itself in torch."""

import copy

import pytest
from model_support import EXACT, accelerate, error, torch
from tiny_models import CLASSES, SIZINGS, generated, inputs_for, tiny

QUICK = [
    *(
        "bert",
        "roberta",
        "xlm-roberta",
        "camembert",
        "electra",
        "mpnet",
        "distilbert",
        "deberta-v2",
    ),
    *("modernbert", "gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3"),
    *("bloom", "falcon", "mixtral", "gpt_oss", "mamba", "t5", "bart", "vit", "deit", "clip"),
    "deepseek_v32",  # its attention hands its config to a function that builds masks
]
pytestmark = pytest.mark.filterwarnings("ignore")


def calls_of(model):
    def forward(padding):
        return lambda model: model(**inputs_for(model, padding))

    def generate(padding, **options):
        return lambda model: generated(model, inputs_for(model, padding), **options)

    calls = {"plain": forward(None)}
    if model.main_input_name == "input_ids":
        calls |= {"left padding": forward("left"), "right padding": forward("right")}
    if model.can_generate():
        calls["generate"] = generate("left")
        calls["static cache"] = generate(None, cache_implementation="static")
    calls["gradients on"] = torch.enable_grad()(forward(None))
    calls["inference mode"] = torch.inference_mode()(forward(None))
    return calls


def seeded(call, model):
    torch.manual_seed(0)  # a few models draw masks or noise
    return call(model)


def noise_of(call, model, expected):
    """How far rounding alone moves the result. A few models magnify it."""
    nudged = copy.deepcopy(model)
    for parameter in nudged.parameters():
        parameter.mul_(1 + 2**-23 * torch.randn(parameter.shape).sign())
    return error(seeded(call, nudged), expected)


def smallest_that_runs(kind):
    for sizes in SIZINGS:
        try:
            model = tiny(kind, sizes=sizes)
            plain = calls_of(model)["plain"]
            assert error(seeded(plain, copy.deepcopy(model)), seeded(plain, model)) == 0
            return model
        except Exception as failure:
            if kind in QUICK:
                raise
            reason = repr(failure)
    pytest.skip(f"it does not run from a tiny config: {reason:.100}")


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[] if k in QUICK else [pytest.mark.slow]) for k in sorted(CLASSES)],
)
@torch.no_grad()
def test_an_architecture_keeps_its_results(kind):
    original = smallest_that_runs(kind)
    fast, quantised = accelerate(copy.deepcopy(original)), copy.deepcopy(original)
    calls = calls_of(original)
    for name, call in calls.items():
        try:
            expected = seeded(call, original)
        except Exception:  # the model itself does not take this call
            continue
        difference = error(seeded(call, fast), expected)
        assert difference <= EXACT or difference <= 4 * noise_of(call, original, expected), name

    state = fast.state_dict()
    assert list(state) == list(original.state_dict())
    assert all(type(value) is torch.Tensor for value in state.values())
    assert error(state, original.state_dict()) == 0

    # With exact arithmetic, a quantised model is the original with the dequantised weights.
    accelerate(quantised, "q8_0", compute="float32")
    original.load_state_dict(quantised.state_dict())
    expected = seeded(calls["plain"], original)
    difference = error(seeded(calls["plain"], quantised), expected)
    assert difference <= EXACT or difference <= 4 * noise_of(calls["plain"], original, expected)
