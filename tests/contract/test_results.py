"""Large results reuse freed memory, and are ordinary arrays all the same."""

import pickle

import numpy as np
from support import assert_same_bits, random

import tensorkit as tk


def test_memory_is_not_reused_while_a_view_of_it_lives():
    views = [tk.broadcast_to(i, 40_000 + 1000 * (i % 3))[::7] for i in range(40)]
    del views[::2]
    views += [tk.broadcast_to(i, 40_000)[::7] for i in range(41, 80, 2)]
    assert [np.unique(view).tolist() for view in views] == [[i] for i in range(1, 80, 2)]


def test_a_result_owns_its_memory_and_can_be_resized():
    x = random(100_000)
    result = tk.activation(x, None)
    assert result.flags.owndata
    assert_same_bits(pickle.loads(pickle.dumps(result)), x)
    result.resize(300_000, refcheck=False)
    assert_same_bits(result, np.pad(x, (0, 200_000)))
    result.resize(3, refcheck=False)
    assert_same_bits(result, x[:3])
