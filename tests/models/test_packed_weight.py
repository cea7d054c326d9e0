"""A packed weight acts as the tensor that it replaced, or raises."""

import copy
import io

import numpy as np
import pytest
from model_support import EXACT, accelerate, error, random, summary, torch

import tensorkit as tk
from tensorkit._torch.models.store import Store

nn = torch.nn


def layer(format=None):
    torch.manual_seed(0)
    return accelerate(nn.Linear(64, 96), format, compute=format and "float32")


PRODUCTS = {
    "linear": lambda w: nn.functional.linear(random(2, 3, 64), w, random(96)),
    "transposed": lambda w: random(3, 64) @ w.T,
    "strided batch": lambda w: random(3, 2, 64).transpose(0, 1) @ w.t(),
    "on the left": lambda w: w @ random(2, 64, 3),
    "other side": lambda w: random(3, 96) @ w,
    "embedding": lambda w: nn.functional.embedding(torch.tensor([[95, 0], [3, 3]]), w),
}
READS = PRODUCTS | {
    "scaled addmm": lambda w: torch.addmm(random(3, 96), random(3, 64), w.T, alpha=2, beta=3),
    "vector": lambda w: w @ random(64),
    "itself": lambda w: w @ w.T,
    "part": lambda w: random(3, 64) @ w[32:].T,
    "regrouped": lambda w: random(3, 96) @ w.view(64, 96).T,
    "einsum": lambda w: torch.einsum("hdk,bk->bhd", w.view(3, 32, 64), random(2, 64)),
    "pieces": lambda w: [piece + 1 for piece in w.chunk(3, 1)],
    "index": lambda w: w[[5, 1]],
    "cat": lambda w: torch.cat([w, w.flip(0)]),
    "type": lambda w: w.double(),
    "reshape": lambda w: w.T.reshape(-1) * 1,
    "item": lambda w: torch.tensor(w[3, 4].item()),
    "list": lambda w: torch.tensor(w.tolist()),
    "array": lambda w: torch.tensor(np.asarray(w.detach())),
    "copy of a view": lambda w: copy.deepcopy(w.data[3:5]),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("format", [None, "q4_0"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_reading(read, format, mode):
    model = layer(format)
    floats = model.state_dict()["weight"]
    with mode():
        assert error(READS[read](model.weight), READS[read](floats)) <= EXACT


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_product_makes_no_float_copy(product, mode, monkeypatch):
    weight = layer("q8_0").weight
    monkeypatch.delattr(Store, "unpacked")
    with mode():
        assert type(PRODUCTS[product](weight)) is torch.Tensor


def assigned(w):
    w.data = random(96, 64)


def added(w):
    w.data += random(96, 64)


def restored(w):
    old = w.data
    w.data = random(96, 64)
    w.data = old


WRITES = {
    "copy": lambda w: w.copy_(random(96, 64)),
    "scale": lambda w: w.mul_(2).add_(1),
    "row": lambda w: w.__setitem__(3, 1.0),
    "rows": lambda w: w.__setitem__([3, 9], random(2, 64)),
    "mask": lambda w: w.__setitem__(random(96, 64) > 0, 0),
    "view of a view": lambda w: w.data.T[5:9].unbind()[1].fill_(1),
    "flat": lambda w: w.view(-1)[::7].zero_(),
    "from itself": lambda w: w[:4].copy_(w[8:12]),
    "out": lambda w: torch.neg(random(96, 64), out=w),
    "foreach": lambda w: torch._foreach_mul_([w], 3.0),
    "init": lambda w: nn.init.eye_(w),
    "data": assigned,
    "data +=": added,
    "old data": restored,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("format", [None, "q8_0"])
@torch.no_grad()
def test_writing(write, format):
    model, x = layer(format), random(3, 64)
    model(x)
    floats = model.state_dict()["weight"]
    for weight in model.weight, floats:
        WRITES[write](weight)
    tolerance = 0.02 if format else EXACT
    assert error(model.weight, floats) <= tolerance
    assert error(model(x), nn.functional.linear(x, floats, model.bias)) <= tolerance
    assert f"tensorkit  {format or 'float32'}" in summary(model)


@pytest.mark.parametrize("format", ["q8_0", "q4_k"])
@torch.no_grad()
def test_a_write_does_not_round_the_other_rows_again(format):
    model = accelerate(nn.Linear(256, 64), format)
    before = model.state_dict()
    model.load_state_dict(before)
    model.weight[0] = 1
    assert torch.equal(model.weight[1:], before["weight"][1:])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda w: w.numpy().fill(0), "read-only"),
        (lambda w: w.view(torch.int32), "no memory"),
        (lambda w: w.t_(), "no memory"),
        (lambda w: w.resize_(3), "no memory"),
        (lambda w: nn.Parameter(w.data), "frozen"),
        (lambda w: w.fill_(torch.nan), "finite"),
    ],
)
def test_what_cannot_work_raises_and_changes_nothing(write, message):
    model = layer("q8_0")
    before = model.state_dict()
    with pytest.raises(ValueError, match=message):
        write(model.weight)
    assert error(model.state_dict(), before) == 0


def test_no_pointer_is_handed_out():
    weight = layer().weight
    with pytest.raises(BufferError, match="clone"):
        np.from_dlpack(weight)
    assert weight.data_ptr() == weight.detach().data_ptr() != layer().weight.data_ptr()


def given_to_a_plain_layer(w):
    nn.Linear(64, 96).weight.data = w.data


@pytest.mark.parametrize(
    "reach",
    [
        torch.utils.dlpack.to_dlpack,
        lambda w: torch.empty(0).set_(w),
        lambda w: w.untyped_storage(),
        lambda w: w.apply_(abs),
        given_to_a_plain_layer,
    ],
)
def test_a_reach_for_the_memory_raises(reach):
    with pytest.raises((RuntimeError, tk.ArgumentError), match=r"data pointer|use a|assign a"):
        reach(layer().weight)


def test_moving_to_another_device():
    model = layer("q8_0").to("meta")
    assert model(torch.empty(3, 64, device="meta")).shape == (3, 96)
    assert model.weight.is_meta
    model = layer("q8_0")
    model.weight.data = torch.empty(96, 64, device="meta")  # as `to` does for a GPU
    assert model.weight.is_meta
    assert type(model.weight) is nn.Parameter


def test_a_state_dict_loads_without_tensorkit():
    model, file = layer("q4_0"), io.BytesIO()
    torch.save(model.state_dict(), file)
    assert b"tensorkit" not in file.getvalue()
    file.seek(0)
    assert torch.equal(torch.load(file)["weight"], model.weight)
    assert model.state_dict(keep_vars=True)["weight"] is model.weight


def test_asking_for_gradients_unpacks_a_weight():
    model, x = layer("q8_0"), random(3, 64)
    with torch.no_grad():
        before = model(x)
    assert not model.weight.requires_grad
    y = model.requires_grad_()(x)
    y.sum().backward()
    assert error(y, before) <= EXACT
    assert error(model.weight.grad, x.sum(0).expand(96, 64)) <= EXACT
    assert "tensorkit" not in summary(model)


def test_a_change_of_type_while_a_graph_holds_the_weight():
    model = layer()
    y = model(random(3, 64).requires_grad_())
    assert error(model.double()(random(3, 64).double()).float(), y) <= EXACT
    assert "tensorkit  float64" in summary(model)


def test_a_second_derivative():
    def curvature(model):
        x = random(3, 64).requires_grad_()
        (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    fast, original = layer("q8_0"), nn.Linear(64, 96)
    original.load_state_dict(fast.state_dict())
    assert error(curvature(fast), curvature(original)) <= EXACT
