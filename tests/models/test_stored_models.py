"""Pickles of accelerated models: what they name, and that those of earlier versions still open.

`data/format_1.pt` holds an `nn.TransformerEncoderLayer` of width 32 in q8_0, its `state_dict`, an
input and the result. It is never written again.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from model_support import accelerate, error, format_of, is_fused, random, summary, tokens, torch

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


MATRICES = {
    "float32": {},
    "float64": {"dtype": "float64"},
    "float16": {"dtype": "float16"},
    "bfloat16": {"dtype": "bfloat16"},
    "q4_0": {"format": "q4_0"},
    "iq4_nl": {"format": "iq4_nl", "compute": "float32"},
}


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize("kept", MATRICES)
@pytest.mark.parametrize("shape", [(40, 5), (3, 40, 5)])
def test_a_prepacked_matrix_loads_with_torchs_defaults(kept, shape):
    matrix = tk.prepack(random(*shape), **MATRICES[kept])
    with torch.serialization.safe_globals([np.ndarray, np.dtype]):  # as transformers' Trainer does
        pass
    loaded = saved_and_loaded({"weights": matrix})["weights"]
    assert repr(loaded) == repr(matrix)
    assert loaded.to_numpy().tobytes() == matrix.to_numpy().tobytes()


class MadeByCalling:
    def __reduce__(self):
        return np.ndarray, ((1,), "float32")


@pytest.mark.parametrize("value", [np.array([None]), MadeByCalling()], ids=["objects", "a call"])
def test_torch_load_still_refuses_other_arrays(value):
    with pytest.raises(pickle.UnpicklingError):
        saved_and_loaded(value)
