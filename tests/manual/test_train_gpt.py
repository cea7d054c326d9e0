"""examples/train_gpt.py."""

import runpy

import numpy as np
import pytest
from test_examples import EXAMPLES, run

pytest.importorskip("tqdm")

TEXT = "Le cœur a ses raisons, que la raison ne connaît point. " * 40


def test_it_learns_with_the_same_bits_on_one_and_two_threads(tmp_path, monkeypatch):
    text = tmp_path / "a text.txt"
    text.write_text(TEXT, encoding="utf-8")
    for threads in "12":
        monkeypatch.setenv("TENSORKIT_NUM_THREADS", threads)
        options = ["--steps", 100, "--layers", 1, "--length", 32, "--rate", 0.004]
        done = run("train_gpt.py", text, *options, "--losses", tmp_path / threads)
    assert (tmp_path / "1").read_text() == (tmp_path / "2").read_text()
    losses = np.loadtxt(tmp_path / "1")
    assert losses[-1] < losses[0] / 4
    assert "100/100" in done.stderr
    assert "raison" in done.stdout


def test_its_gradients_are_the_slopes_of_its_loss():
    model = runpy.run_path(str(EXAMPLES / "train_gpt.py"))["GPT"](11, 9, 64, 2, seed=1)
    random = np.random.default_rng(0)
    model.all_weights += random.normal(0, 0.1, model.all_weights.shape)
    ids, next_ids = random.integers(11, size=(2, 3, 9))
    model.find_gradients(ids, next_ids)
    for name, grad in {name: grad.copy() for name, grad in model.grads.items()}.items():
        weight, before, size = model.weights[name], model.weights[name].copy(), np.linalg.norm(grad)
        losses = []
        for step in 0.01, -0.01, 0:
            weight[...] = before + step * grad / size
            losses.append(model.find_gradients(ids, next_ids))
        assert (losses[0] - losses[1]) / 0.02 == pytest.approx(size, rel=0.01, abs=1e-4), name


@pytest.mark.parametrize(
    ("content", "message"), [(None, "No such file"), (b"\xff" * 99, "not UTF-8"), (b"ab", "has 2")]
)
def test_it_explains_a_wrong_file(tmp_path, content, message):
    if content:
        (tmp_path / "text").write_bytes(content)
    assert message in run("train_gpt.py", tmp_path / "text", status=2).stderr
