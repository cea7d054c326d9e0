"""examples/minilm.py against ONNX Runtime, on the real model."""

import runpy
from pathlib import Path

import numpy as np
import pytest

SENTENCES = ["A man is eating food.", "Someone has a meal, and then a long nap.", "", "Größe 東京"]


def test_embeddings_match_onnx_runtime():
    onnxruntime, hub, *_ = map(
        pytest.importorskip, ["onnxruntime", "huggingface_hub", "safetensors", "tokenizers"]
    )
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "minilm.py"))
    try:
        onnx_file = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        model = example["MiniLM"]()
        ids, mask = example["tokenize"](SENTENCES)
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = onnxruntime.InferenceSession(onnx_file).run(None, inputs)[0].astype(np.float64)
    expected = (states * mask[..., None]).sum(axis=1)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    assert not mask.all()
    np.testing.assert_allclose(model.embed(ids, mask), expected, rtol=0, atol=1e-5)
