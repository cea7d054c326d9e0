"""Models from the hub, through the calls that people use. The larger ones are marked slow."""

import copy
import functools
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from model_support import EXACT, accelerate, error, is_fused, random, torch
from tiny_models import transformers

MINILM, MPNET = (f"sentence-transformers/all-{name}-v2" for name in ("MiniLM-L6", "mpnet-base"))
GPT2, SMOLLM = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = [
    "The cat sat on the mat.",
    "Shares fell sharply after the bank raised its rates for the third time this year.",
    "How do I boil an egg?",
    "Rain is expected over the hills by evening, with strong winds along the coast.",
    "hello",
]
slow = pytest.mark.slow
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def downloaded(load, *arguments, **keywords):
    try:
        return load(*arguments, **keywords)
    except OSError as failure:
        pytest.skip(f"the model could not be downloaded: {failure}")


def pretrained(class_name, name, **keywords):
    return downloaded(getattr(transformers, class_name).from_pretrained, name, **keywords)


@both_types
@pytest.mark.parametrize("name", [MINILM, pytest.param(MPNET, marks=slow)])
def test_sentence_transformer(name, dtype):
    library = pytest.importorskip("sentence_transformers")
    original = downloaded(library.SentenceTransformer, name, device="cpu")
    exact = original.encode(SENTENCES)
    for format in None, "q8_0":
        fast = accelerate(copy.deepcopy(original).to(dtype), format)
        with torch.profiler.profile() as profile:
            embeddings = fast.encode(SENTENCES)
        assert not {"aten::gelu", "aten::softmax"} & {event.name for event in profile.events()}
        if format is None and dtype is torch.float32:
            assert np.abs(embeddings - exact).max() <= EXACT * np.abs(exact).max()
        assert ((embeddings * exact).sum(1) / np.linalg.norm(embeddings, axis=1)).min() >= 0.999
        together = fast.encode(SENTENCES, output_value="token_embeddings")
        assert torch.equal(fast.encode(SENTENCES[0], output_value="token_embeddings"), together[0])


@slow
@both_types
def test_cross_encoder(dtype):
    library = pytest.importorskip("sentence_transformers")
    model = downloaded(library.CrossEncoder, "cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    pairs = [("what will the weather be?", sentence) for sentence in SENTENCES]
    exact = model.predict(pairs)
    scores = accelerate(model.to(dtype)).predict(pairs)
    assert is_fused(model)
    tolerance = EXACT if dtype is torch.float32 else 0.02
    assert np.abs(scores - exact).max() <= tolerance * np.abs(exact).max()


def picture():
    image = pytest.importorskip("PIL.Image")
    return image.effect_mandelbrot((224, 224), (-2, -1.5, 1, 1.5), 50).convert("RGB")


def hum():
    return np.sin(np.arange(32_000, dtype=np.float32) ** 1.2 / 100) / 4


GREEDY = {"max_new_tokens": 8, "do_sample": False}
PIPELINES = {
    "distilbert/distilbert-base-uncased": (
        "fill-mask",
        lambda run: run("Paris is the [MASK] of France.")[0]["token_str"],
    ),
    "google/vit-base-patch16-224": ("image-classification", lambda run: run(picture())[0]["label"]),
    "openai/whisper-tiny": (
        "automatic-speech-recognition",
        lambda run: run(hum(), generate_kwargs={"max_new_tokens": 3, "language": "en"}),
    ),
    GPT2: ("text-generation", lambda run: run("One, two, three, four,", **GREEDY)),
    SMOLLM: (
        "text-generation",
        lambda run: run([{"role": "user", "content": "What is the capital of France?"}], **GREEDY),
    ),
}


@slow
@both_types
@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name, dtype):
    task, ask = PIPELINES[name]
    run = downloaded(transformers.pipeline, task, name, dtype=torch.float32, device="cpu")
    expected = ask(run)
    model = accelerate(run.model.to(dtype))
    assert is_fused(model) or transformers.__version__.startswith("5.0.")
    parts = ("tokenizer", "image_processor", "feature_extractor")
    again = transformers.pipeline(task, model, **{part: getattr(run, part) for part in parts})
    assert ask(again) == expected


@slow
@pytest.mark.parametrize("format", [None, "q8_0"])
@both_types
def test_t5_translates(dtype, format):
    name = "google-t5/t5-small"
    tokenizer = pretrained("AutoTokenizer", name)
    model = accelerate(pretrained("AutoModelForSeq2SeqLM", name, dtype=dtype), format)
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    answer = model.generate(**inputs, max_new_tokens=10, num_beams=2)[0]
    assert tokenizer.decode(answer, skip_special_tokens=True) == "Das Haus ist wunderbar."


def text_inputs(name, **more):
    tokenizer = pretrained("AutoTokenizer", name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return {**tokenizer(SENTENCES, padding=True, return_tensors="pt"), **more}


START = {"decoder_input_ids": torch.tensor([[0, 5, 9]] * len(SENTENCES))}
FORWARDS = {
    "distilbert/distilbert-base-uncased": ("AutoModelForMaskedLM", text_inputs),
    GPT2: ("AutoModelForCausalLM", text_inputs),
    SMOLLM: ("AutoModelForCausalLM", text_inputs),
    "google-t5/t5-small": (
        "AutoModelForSeq2SeqLM",
        functools.partial(text_inputs, **START),
    ),
    "google/vit-base-patch16-224": (
        "AutoModelForImageClassification",
        lambda _: {"pixel_values": random(1, 3, 224, 224)},
    ),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        # One input's error in bfloat16 varies threefold by chance, in torch too.
        lambda _: {"input_features": random(len(SENTENCES), 80, 3000) / 4, **START},
    ),
}


@slow
@pytest.mark.parametrize("name", FORWARDS)
@torch.no_grad()
def test_logits(name):
    """In bfloat16, we are about as close to float32 as torch is, or closer."""
    class_name, inputs_of = FORWARDS[name]
    model, inputs = pretrained(class_name, name, dtype=torch.float32), inputs_of(name)
    exact = model(**inputs).logits
    assert error(accelerate(model)(**inputs).logits, exact) <= EXACT
    model = pretrained(class_name, name, dtype=torch.bfloat16)
    inputs = {key: x.bfloat16() if x.is_floating_point() else x for key, x in inputs.items()}
    theirs, ours = model(**inputs).logits, accelerate(model)(**inputs).logits
    assert ours.dtype is torch.bfloat16
    assert (ours - exact).norm() <= 1.5 * (theirs - exact).norm()


@slow
@pytest.mark.parametrize("name", [GPT2, SMOLLM])
@torch.no_grad()
def test_q8_0_keeps_the_next_tokens_distribution(name):
    model = pretrained("AutoModelForCausalLM", name, dtype=torch.float32)
    text = " ".join(topics["objects"].split())
    ids = pretrained("AutoTokenizer", name)(text, return_tensors="pt").input_ids[:, :512]
    exact = model(ids).logits.log_softmax(-1)
    ours = accelerate(model, "q8_0")(ids).logits.log_softmax(-1)
    divergence = (exact.exp() * (exact - ours)).sum(-1).mean()
    assert 0 < divergence <= 0.005


def test_the_example_prints_speed_memory_and_error():
    pretrained("AutoModel", MINILM)
    example = Path(__file__).parents[2] / "examples" / "accelerate.py"
    command = [sys.executable, example, MINILM, "--format", "q8_0"]
    printed = subprocess.check_output(command, encoding="utf-8")
    before, after = (line.split() for line in printed.splitlines()[-3:-1])
    assert (before[0], after[0]) == ("before", "after")
    assert float(after[3]) < float(before[3])
    assert float(before[-1]) == 0 < float(after[-1]) < 0.2
