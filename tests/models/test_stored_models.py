"""Pickles of accelerated models: what they name, and that those of earlier versions still open.

`data/format_1.pt` holds an `nn.TransformerEncoderLayer` of width 32 in q8_0, its `state_dict`, an
input and the result. It is never written again.
"""

import io
import pickle
from pathlib import Path

import pytest
from model_support import accelerate, error, format_of, is_fused, summary, tokens, torch

import tensorkit as tk
import tensorkit.torch


def test_a_stored_model_opens():
    file = Path(__file__).parent / "data" / "format_1.pt"
    model, state, x, y = torch.load(file, weights_only=False)
    assert is_fused(model)
    assert format_of(model, "linear1") == "q8_0 in int8"
    assert error(model.state_dict(), state) == 0
    with torch.no_grad():
        assert error(model(x), y) < 1e-3
    assert accelerate(model, "q8_0") is model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_pickle_names_two_functions(dtype):
    from tiny_models import tiny

    model, names = accelerate(tiny("gpt2").to(dtype), "q4_0"), set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    with torch.no_grad():
        logits = model(**tokens()).logits
        other = Recording(io.BytesIO(pickle.dumps(model))).load()
        assert torch.equal(other(**tokens()).logits, logits)
    ours = {name for name in names if name.startswith("tensorkit")}
    assert ours == {"tensorkit._stored.rebuild", "tensorkit.torch._rebuild"}
    assert summary(other) == summary(model)
    assert other.lm_head.weight is other.transformer.wte.weight


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ((2, "weight"), "upgrade tensorkit"),
        ((1, "wheel"), "damaged"),
        ((1, "weight", b"", True, False, torch.float32), "damaged"),
    ],
)
def test_a_pickle_that_cannot_be_read(state, message):
    with pytest.raises(tk.ArgumentError, match=message):
        tensorkit.torch._rebuild(*state)
