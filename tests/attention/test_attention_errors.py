"""What attention refuses, before it writes anything."""

import numpy as np
import pytest
from layouts import read_only
from support import random, refused

import tensorkit as tk
from tensorkit import ArgumentError, DTypeError, ShapeError

MISTAKES = [
    ({"q": random(8)}, ShapeError, "q must have at least two axes"),
    ({"v": random(())}, ShapeError, "v must have at least two axes"),
    ({"q": random((2, 4, 3, 9))}, ShapeError, "q and k must have the same last axis"),
    ({"v": random((2, 2, 6, 8))}, ShapeError, "k and v must have the same heads and keys"),
    ({"v": random((2, 1, 5, 8))}, ShapeError, "k and v must have the same heads and keys"),
    ({"q": random((2, 3, 3, 8))}, ShapeError, "q's 3 heads must be a multiple of k's 2"),
    (dict.fromkeys("kv", random((2, 0, 5, 8))), ShapeError, "multiple of k's 0"),
    ({"k": random((3, 2, 5, 8))}, ShapeError, "batch axes of q, k and v"),
    ({"k": np.ones((2, 2, 5, 8), int)}, DTypeError, "k must be float32"),
    ({"mask": np.ones((5, 3), bool)}, ShapeError, r"mask must broadcast to .* \(2, 4, 3, 5\)"),
    ({"mask": np.ones((2, 3, 5), bool)}, ShapeError, "mask must broadcast"),
    ({"mask": np.ones((1, 2, 4, 3, 5))}, ShapeError, "mask must broadcast"),
    ({"mask": np.ones(5, int)}, DTypeError, r"mask must be bool.*astype\(bool\)"),
    ({"mask": [1, 1, 1, 0, 0]}, DTypeError, "mask must be bool"),
    ({"mask": np.ma.ones(5)}, DTypeError, "mask is a masked array"),
    ({"causal": "no"}, ArgumentError, "causal must be True or False"),
    ({"window": 2}, ArgumentError, "needs causal=True"),
    ({"window": 0, "causal": True}, ArgumentError, "window must be at least 1"),
    ({"window": 2.0, "causal": True}, ArgumentError, "window must be an integer"),
    *[({"scale": x}, ArgumentError, "scale must be") for x in (np.nan, np.inf, 1e300, "1")],
    *[({"softcap": x}, ArgumentError, "softcap must be") for x in (0.0, -1.0, np.nan, np.inf)],
    ({"out": random((2, 4, 3, 7))}, ShapeError, "out must have the result's shape"),
    ({"out": random((4, 3, 8))}, ShapeError, "out must have the result's shape"),
    ({"out": read_only(random((2, 4, 3, 8)))}, ArgumentError, "out must be writable"),
    ({"dtype": "float64"}, DTypeError, "dtype and out must agree"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes(mistake, error, message):
    out = random((2, 4, 3, 8))
    k = random((2, 2, 5, 8))
    with refused(error, message, out):
        tk.attention(**{"q": out.copy(), "k": k, "v": k, "out": out, **mistake})


def test_a_window_longer_than_any_array_hides_nothing():
    x = random((5, 4))
    got = tk.attention(x, x, x, causal=True, window=10**30)
    assert got.tolist() == tk.attention(x, x, x, causal=True).tolist()


def test_a_result_too_large_for_numpy():
    q, v = np.broadcast_to(np.float32(0), (2**40, 1)), np.broadcast_to(np.float32(0), (1, 2**40))
    with pytest.raises(ArgumentError, match="cannot hold"):
        tk.attention(q, q[:1], v)
