"""Torch files that a release wrote must open in every later one. Never rewrite those in data/."""

import pickle
import re

import numpy as np
import oracles
import pytest
from support import TESTS, assert_close, sixteenths

torch = pytest.importorskip("torch")
from tensorkit.torch import SplineConv  # noqa: E402

FILES = TESTS / "data" / "format_1"
EDGES = np.array([[0, 3, 1, 1, 2, 0, 3], [2, 0, 2, 1, 0, 2, 0]])
X, PSEUDO, WEIGHT = sixteenths(4, 2), sixteenths(7, 2), sixteenths(12, 2, 3)
SIZES, IS_OPEN = [3, 4], [True, False]
MESSAGES = oracles.messages(X, EDGES[0], WEIGHT, *oracles.spline_basis(PSEUDO, SIZES, IS_OPEN, 1))

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def single(array):
    return torch.tensor(array, dtype=torch.float32)


def assert_is_the_stored_layer(layer):
    got = layer(single(X), torch.tensor(EDGES), single(PSEUDO))
    want = oracles.aggregate(MESSAGES, EDGES[1], 4, "mean") + X @ sixteenths(3, 2).T + sixteenths(3)
    assert_close(got.detach().numpy(), want)
    got.sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in layer.parameters())


def test_a_checkpoint():
    layer = SplineConv(2, 3, dim=2, kernel_size=SIZES, is_open_spline=IS_OPEN)
    layer.load_state_dict(torch.load(FILES / "checkpoint.pt"))
    assert_is_the_stored_layer(layer)


def test_a_whole_layer():
    layer = torch.load(FILES / "layer.pt", weights_only=False)
    assert type(layer) is SplineConv
    assert_is_the_stored_layer(layer)


def test_a_layer_that_was_still_lazy():
    layer = torch.load(FILES / "lazy_layer.pt", weights_only=False)
    layer.load_state_dict(torch.load(FILES / "checkpoint.pt"))
    assert_is_the_stored_layer(layer)


@pytest.mark.parametrize("name", ["scripted_layer", "traced_layer"])
def test_a_torchscript_layer(name):
    assert_is_the_stored_layer(torch.jit.load(FILES / f"{name}.pt"))


def test_a_torchscript_function():
    messages = torch.jit.load(FILES / "scripted_messages.pt")
    floats = map(single, (X[EDGES[0]], PSEUDO, WEIGHT))
    assert_close(messages(*floats, torch.tensor(SIZES), torch.tensor(IS_OPEN)).numpy(), MESSAGES)


def test_a_new_file_names_only_the_public_module():
    stored = pickle.dumps(SplineConv(2, 3, dim=1, kernel_size=2), 2)
    assert set(re.findall(rb"tensorkit[.\w]*", stored)) == {b"tensorkit.torch"}
