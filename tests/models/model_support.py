"""What the tests of accelerate share. Importing it skips a test module where torch is absent."""

import copy
from collections.abc import Mapping

import pytest

torch = pytest.importorskip("torch")

from tensorkit.torch import accelerate, summary  # noqa: E402

EXACT = 2e-5


def enlivened(model, seed=0):
    """New models have biases of 0, norms of 1 and tiny weights, all of which hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point():
                noise = torch.randn(parameter.shape, generator=generator)
                if parameter.ndim == 2:
                    parameter.copy_(noise / max(parameter.shape[1], 16) ** 0.5)
                else:
                    parameter.add_(noise / (10 if parameter.ndim < 2 else 50))
    return model.eval()


def twins(model, *arguments, **keywords):
    """The model as it is, and an accelerated copy."""
    return model, accelerate(copy.deepcopy(model), *arguments, **keywords)


def tensors_in(result):
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, Mapping):
        result = list(result.values())
    is_sequence = isinstance(result, (list, tuple))
    return [tensor for part in result for tensor in tensors_in(part)] if is_sequence else []


def error(ours, theirs):
    """The worst difference between two results, relative to each tensor's largest value."""
    pairs = list(zip(tensors_in(ours), tensors_in(theirs), strict=True))
    assert pairs
    worst = 0.0
    for a, b in pairs:
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = a.detach().double(), b.detach().double()
        is_usual = b.abs() < 1e30
        torch.testing.assert_close(a[~is_usual], b[~is_usual], equal_nan=True)
        if is_usual.any():
            difference = (a - b)[is_usual].abs().nan_to_num(torch.inf).max()
            worst = max(worst, float(difference / b[is_usual].abs().max().clamp(min=1e-30)))
    return worst


def assert_alike(pair, call, tolerance=EXACT):
    original, fast = pair
    with torch.no_grad():
        assert error(call(fast), call(original)) <= tolerance


def is_fused(model):
    text = summary(model)
    return "tensorkit, fused" in text and "not fused" not in text


def format_of(model, name):
    (row,) = [line for line in summary(model).splitlines()[1:] if line.split()[0] == name]
    return " ".join(row.split()[3:-1])


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def tokens(batch=2, length=9, padding=None):
    ids = torch.randint(4, 90, (batch, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    if padding:
        mask[-1, slice(None, 3) if padding == "left" else slice(-3, None)] = 0
    return {"input_ids": ids, "attention_mask": mask}


def cache_of(result):
    """Its name changed within transformers 5."""
    return result["cache" if "cache" in result else "past_key_values"]


def operators_of(call):
    """The names of the torch operators that a call runs. The profiler does not disturb it."""
    with torch.no_grad(), torch.profiler.profile() as profile:
        call()
    return {event.name.removeprefix("aten::") for event in profile.events()}
