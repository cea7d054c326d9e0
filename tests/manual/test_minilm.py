"""examples/minilm.py on the real model."""

import runpy
from pathlib import Path

import numpy as np
import pytest

SENTENCES = ["A man is eating food.", "Someone has a meal, and then a long nap.", "", "Größe 東京"]
MORE_SENTENCES = [
    "The committee put off its decision until the budget for next year had been agreed.",
    "How do I reset the password of my router?",
    "Heavy rain is expected in the north on Tuesday, with floods likely near the coast.",
    "Mitochondria turn the energy of food into a form that the cell can use.",
]


def downloaded(fetch, *arguments):
    try:
        return fetch(*arguments)
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")


@pytest.fixture(scope="module")
def example():
    for package in "huggingface_hub", "safetensors", "tokenizers":
        pytest.importorskip(package)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "minilm.py"))


@pytest.fixture(scope="module")
def model(example):
    return downloaded(example["MiniLM"])


def test_q8_0_keeps_the_embeddings(example, model):
    tokens = downloaded(example["tokenize"], SENTENCES + MORE_SENTENCES)
    exact, quantised = model.embed(*tokens), example["MiniLM"]("q8_0").embed(*tokens)
    assert not np.array_equal(exact, quantised)
    cosines, empty = (exact * quantised).sum(axis=1), SENTENCES.index("")
    assert np.delete(cosines, empty).min() >= 0.999
    assert cosines[empty] >= 0.995  # no sentence: only the two tokens that mark its ends


def test_embeddings_match_onnx_runtime(example, model):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnx_file = downloaded(example["hf_hub_download"], "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids, mask = downloaded(example["tokenize"], SENTENCES)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = onnxruntime.InferenceSession(onnx_file).run(None, inputs)[0].astype(np.float64)
    expected = (states * mask[..., None]).sum(axis=1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    assert not mask.all()
    np.testing.assert_allclose(model.embed(ids, mask), expected, rtol=0, atol=1e-5)
