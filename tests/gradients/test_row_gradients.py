"""The gradients of the norms, softmax and the gate, and the cross entropy."""

import numpy as np
import pytest
from support import (
    F32,
    F64,
    assert_close,
    assert_same_bits,
    each_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

SHAPES = [(1,), (7,), (3, 16), (2, 5, 65), (700, 130), (20_000, 3), (3, 5000)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def autograd(torch, function, dy, *arrays):
    leaves = [torch.tensor(array.astype(F64), requires_grad=True) for array in arrays]
    return [
        g.numpy()
        for g in torch.autograd.grad(function(*leaves), leaves, torch.tensor(dy.astype(F64)))
    ]


@each_shape
@each_float
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_the_norms_keep_their_bounds(isa, torch, name, shape, dtype):
    dy, x, weight = random(shape, dtype), random(shape, dtype, 1), random(shape[-1], dtype, 2)
    norm, backward = getattr(torch.nn.functional, name), getattr(tk, f"{name}_backward")
    grads = on_any_thread_count(lambda: backward(dy, x, weight, eps=1e-3))
    dx, dweight = autograd(torch, lambda x, w: norm(x, shape[-1:], w, eps=1e-3), dy, x, weight)
    rows = tuple(range(len(shape) - 1))
    dy, x = dy.astype(F64), x.astype(F64)
    x -= x.mean(-1, keepdims=True) * (name == "layer_norm")
    deviation = np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)
    g, z = np.abs(dy * weight), 1 + np.abs(x) / deviation
    assert_close(grads.dx, dx, (g + z * (g * z).mean(-1, keepdims=True)) / deviation)
    assert_close(grads.dweight, dweight, (np.abs(dy) * z).sum(rows))
    if name == "layer_norm":
        assert_close(grads.dbias, dy.sum(rows), np.abs(dy).sum(rows))


@pytest.mark.parametrize("backward", [tk.layer_norm_backward, tk.rms_norm_backward])
def test_a_norm_without_a_weight_or_without_rows(backward):
    dy, x = random((40, 9)), random((40, 9), seed=1)
    bare, weighted = backward(dy, x), backward(dy, x, np.ones(9, F32))
    assert bare.dweight is None
    assert_same_bits(bare.dx, weighted.dx)
    assert backward(dy[:0], x[:0], x[0]).dweight.tolist() == [0] * 9
    assert backward(dy[:, :0], x[:, :0]).dx.shape == (40, 0)
    with refused(tk.ShapeError, r"^dy must have shape \(40, 9\)"):
        backward(dy[0], x)
    with refused(tk.ArgumentError, "^eps"):
        backward(dy, x, eps=-1)


@pytest.mark.parametrize("backward", [tk.layer_norm_backward, tk.rms_norm_backward])
@pytest.mark.parametrize("scale", [2.0**-90, 2.0**100])
def test_squares_beyond_float32_change_nothing(isa, backward, scale):
    dy, x = random((3, 70)), random((3, 70), seed=1)
    want = backward(dy.astype(F64), x, eps=0).dx / scale
    assert_close(backward(dy, x * F32.type(scale), eps=0).dx, want, np.abs(want).max())


def test_a_mean_that_dwarfs_the_spread(isa):
    dy, x = random((3, 70)), random((3, 70), seed=1) + F32.type(1e5)
    want = tk.layer_norm_backward(dy, x.astype(F64) - 1e5).dx
    assert_close(tk.layer_norm_backward(dy, x).dx, want, np.abs(want).max())


@each_shape
@each_float
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(isa, shape, dtype, axis):
    dy, y = random(shape, dtype), tk.softmax(random(shape, dtype, 1), axis)
    got = on_any_thread_count(lambda: tk.softmax_backward(dy, y, axis))
    dy, y = dy.astype(F64), y.astype(F64)
    want = y * (dy - (dy * y).sum(axis, keepdims=True))
    assert_close(got, want, y * (np.abs(dy) + np.abs(dy * y).sum(axis, keepdims=True)))


def test_softmax_and_the_gate_against_autograd(torch):
    dy, x, gate = (random((5, 40), F64, seed) for seed in range(3))
    (dx,) = autograd(torch, lambda x: x.softmax(0), dy, x)
    assert_close(tk.softmax_backward(dy, tk.softmax(x, 0), 0), dx, 1)
    dx, dgate = autograd(torch, lambda x, g: 3 * torch.nn.functional.silu(x) * g, dy, x, gate)
    assert_close(tk.activation_backward(dy, "silu", x=x, gate=gate, alpha=3), dx, 10)
    assert_close(tk.activation(x, "silu", gate=dy, alpha=3), dgate, 10)
    with refused(tk.ShapeError, "^gate must have shape"):
        tk.activation_backward(dy, "silu", x=x, gate=gate[0])


@each_shape
@each_float
def test_cross_entropy(isa, torch, shape, dtype):
    logits = random(shape, dtype, scale=3)
    labels = np.random.default_rng(0).integers(shape[-1], size=shape[:-1])
    labels.flat[1::5] = -100

    def in_place():
        grad = logits.copy()
        return tk.cross_entropy(grad, labels, grad=grad, alpha=0.25), grad

    def losses_of(x):
        flat = x.reshape(-1, shape[-1]), torch.tensor(labels).reshape(-1)
        return torch.nn.functional.cross_entropy(*flat, reduction="none").reshape(shape[:-1])

    losses, grad = on_any_thread_count(in_place)
    want = losses_of(torch.tensor(logits.astype(F64))).numpy()
    assert_close(losses, want, 1 + want)
    assert_close(grad, autograd(torch, losses_of, np.full(shape[:-1], 0.25), logits)[0], 0.25)
    assert_same_bits(tk.cross_entropy(logits, labels), losses)


@pytest.mark.parametrize(
    ("logits", "label", "loss", "gradient"),
    [
        ([0, 110], 0, 110, [-1, 1]),
        ([0, -np.inf], 0, 0, [0, 0]),
        ([0, -np.inf], 1, np.inf, [1, -1]),
        ([-np.inf, -np.inf], 1, np.inf, [0, -1]),
        ([0, -40], 0, np.exp(-40), [-np.exp(-40), np.exp(-40)]),
        ([3e38, 3e38], 1, np.log(2), [0.5, -0.5]),
        ([np.nan, 0], 1, np.nan, [np.nan, np.nan]),
        ([np.inf, 0], 1, np.nan, [np.nan, np.nan]),
        ([np.nan, 0], -100, 0, [0, 0]),
    ],
)
def test_cross_entropy_at_the_ends(isa, logits, label, loss, gradient):
    grad = np.full(2, 7, F32)
    np.testing.assert_allclose(
        tk.cross_entropy(np.array(logits, F32), label, grad=grad), loss, rtol=1e-6
    )
    np.testing.assert_allclose(grad, gradient, rtol=1e-6)


def test_cross_entropy_refuses_before_it_writes():
    logits = random((3, 4))
    for labels, error, message in [
        ([0, 4, -100], tk.BoundsError, r"^labels must be -100 or in \[0, 4\).* got 4 at \[1\]"),
        ([-100, 0, -1], tk.BoundsError, r"got -1 at \[2\]"),
        (np.uint64([0, 0, 2**64 - 100]), tk.BoundsError, r"at \[2\]"),
        ([0, 1], tk.ShapeError, r"^labels must have shape \(3,\)"),
        ([0.0, 1.0, 2.0], tk.DTypeError, "^labels .*integer"),
    ]:
        with refused(error, message, logits):
            tk.cross_entropy(logits, labels, grad=logits)
    with refused(tk.ShapeError, "^grad must have the result's shape"):
        tk.cross_entropy(logits, [0, 1, 2], grad=logits[1:])
    with refused(tk.DTypeError, "^grad must be float32"):
        tk.cross_entropy(logits, [0, 1, 2], grad=np.zeros((3, 4), int))
