"""Runs the programs in examples/ as a user would."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments, needs=(), status=0):
    for package in needs:
        pytest.importorskip(package)
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    assert done.returncode == status, done.stderr
    return done


def last_percentage(text):
    return float(re.findall(r"([\d.]+)%", text)[-1])


def test_quickstart():
    printed = run("quickstart.py").stdout
    assert f"instruction set {tk.runtime_info()['isa']}" in printed
    timed = re.findall(r"^(\w+):.* ms .* ms .*x$", printed, re.MULTILINE)
    assert timed == ["gemm", "spline_basis", "broadcast_to", "pack"]


def test_train_mlp_reaches_95_percent():
    done = run("train_mlp.py", needs=["sklearn", "tqdm"])
    assert last_percentage(done.stdout) >= 95
    assert "30/30" in done.stderr


def test_cora_learns_and_draws_its_loss(cora, tmp_path):
    data, picture = tmp_path / "cora.npz", tmp_path / "the loss.png"
    np.savez(data, **cora)
    done = run("cora.py", data, "--epochs", 30, "--plot", picture, needs=["tqdm", "matplotlib"])
    assert last_percentage(done.stdout) >= 85
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_cora_reads_the_linqs_files(tmp_path):
    """Only papers 0 and 1 have words, so the topics of the others must come along citations."""
    names = [7 * paper + 31 for paper in range(1100)]
    with (tmp_path / "cora.content").open("w") as content:
        for paper, name in enumerate(names):
            topic = ["Theory", "Rule_Learning"][paper % 2]
            print(name, int(paper == 0), int(paper == 1), topic, sep="\t", file=content)
    cites = [(names[paper % 2], names[paper]) for paper in range(2, len(names))]
    np.savetxt(tmp_path / "cora.cites", cites, "%d", "\t")
    assert last_percentage(run("cora.py", tmp_path, "--epochs", 100, needs=["tqdm"]).stdout) == 100


PAPERS = {"x": np.ones((1001, 2)), "y": np.zeros(1001, int), "edge_index": [[0], [1]]}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "cora.content"),
        (lambda path: path.write_text("x,y"), "not an .npz file"),
        (lambda path: np.savez(path, x=[1]), "no array named y or edge_index"),
        (lambda path: np.savez(path, **PAPERS | {"x": [[1]]}), "x must be papers x words"),
        (lambda path: np.savez(path, **PAPERS | {"y": [0]}), "y must hold a topic"),
        (lambda path: np.savez(path, **PAPERS | {"edge_index": [0, 1]}), "must be 2 x edges"),
        (lambda path: np.savez(path, **PAPERS | {"edge_index": [[0], [-1]]}), "in [0, 1001)"),
    ],
)
def test_cora_explains_a_wrong_file(tmp_path, write, message):
    write(tmp_path / "cora.npz")
    assert message in run("cora.py", tmp_path / "cora.npz", needs=["tqdm"], status=2).stderr


def test_minilm_ranks_a_paraphrase_first():
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in ("model.safetensors", "tokenizer.json"):
            hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")
    sentences = ["A man is eating food.", "A man is having a meal.", "The stock market fell."]
    printed = run("minilm.py", *sentences, needs=["safetensors", "tokenizers"]).stdout
    itself, paraphrase, unrelated = map(float, printed.split()[:3])
    assert itself == 1
    assert paraphrase > 0.6 > 0.3 > unrelated
