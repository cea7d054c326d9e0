"""Pickles round-trip, and a damaged one is a clear error."""

import copy
import pickle
import re

import numpy as np
import pytest
from calls import GRADIENTS, SPLINE, indices, uniform
from hypothesis import given, settings
from hypothesis import strategies as st
from support import F32, assert_same_bits, each_float, leaves, random, refused

import tensorkit as tk
from tensorkit._stored import FORMAT_VERSION


def graph(dtype=F32, **options):
    pseudo = uniform((30, 2), dtype)
    return tk.SplineGraph(indices((2, 30), 5), pseudo, **SPLINE, num_nodes=(5, 5), **options)


def state_of(thing):
    return thing.__reduce__()[1]


def behaviour(thing):
    """All that a user can get from it."""
    if isinstance(thing, tk.Dims):
        return np.array([thing.sizes, thing.strides])
    if isinstance(thing, tk.PrepackedMatrix):
        experts = [0] * 3 if len(thing.shape) == 3 else None
        return thing.to_numpy(), tk.gemm(random((3, thing.shape[-2])), thing, experts=experts)
    fields = state_of(thing)[2]
    (sources, targets), weights = fields["num_nodes"], np.prod(fields["kernel_size"], dtype=int)
    x, weight = (random((sources, 3), float), None), random((weights, 3, 2))
    grads = tk.spline_conv_backward(random((targets, 2)), x, thing, weight, wrt=GRADIENTS)
    return tk.spline_conv(x, thing, weight), grads


THINGS = {
    "Dims": lambda: tk.Dims((3, 4), (2, 9)),
    "PrepackedMatrix": lambda: tk.prepack(random((5, 19))),
    "SplineGraph": graph,
}
each_class = pytest.mark.parametrize("name", THINGS)


class Stored:
    """Pickles as a tensorkit object would, with any state."""

    def __init__(self, *state):
        self.state = state

    def __reduce__(self):
        return tk.Dims(()).__reduce__()[0], self.state


def reopened(thing, protocol=None):
    return pickle.loads(pickle.dumps(thing, protocol))


@each_class
def test_every_protocol_and_copy(name):
    thing = THINGS[name]()
    copies = [reopened(thing, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for other in (*copies, copy.copy(thing), copy.deepcopy(thing)):
        assert type(other) is type(thing)
        assert_same_bits(behaviour(other), behaviour(thing))


@each_float
def test_types_and_options_survive(isa, dtype):
    for thing in [
        tk.prepack(random((19, 5)), trans_b=True, dtype=dtype),
        tk.prepack(random((0, 5), dtype)),
        *[graph(dtype, aggr=aggr, flow="target_to_source") for aggr in ("mean", "Sum", "max")],
        tk.SplineGraph([[0], [6]], np.array([7.3], dtype), 4, False, 3, num_nodes=(1, 7)),
        tk.SplineGraph([[], []], np.zeros(0, dtype), 2, num_nodes=3),
    ]:
        assert_same_bits(behaviour(reopened(thing)), behaviour(thing))


def test_the_state_is_the_arguments_and_no_layout(isa):
    b = random((5, 19))
    assert_same_bits(list(state_of(tk.prepack(b))[2].values()), b)
    fields = state_of(graph())[2]
    assert fields["edge_index"].tolist() == indices((2, 30), 5).tolist()
    assert_same_bits(fields["pseudo"], uniform((30, 2)))


@each_class
def test_a_truncated_pickle(name):
    stored = pickle.dumps(THINGS[name]())
    for length in range(len(stored)):
        with pytest.raises((pickle.UnpicklingError, EOFError)):
            pickle.loads(stored[:length])


@each_class
def test_a_newer_or_malformed_state(name):
    _, version, fields = state_of(THINGS[name]())
    with refused(tk.ArgumentError, f"version {FORMAT_VERSION + 1}.*upgrade"):
        reopened(Stored(name, FORMAT_VERSION + 1, "whatever a later format holds", 0))
    with refused(tk.ArgumentError, "damaged: there is no format version 0"):
        reopened(Stored(name, 0, fields))
    for state in [
        (),
        (name,),
        (name, version),
        (name, 0, fields),
        (name, "1", fields),
        (name, version, list(fields)),
        (name, version, fields, fields),
        (name, version, {**fields, "extra": 1}),
        *[(name, version, {k: v for k, v in fields.items() if k != lost}) for lost in fields],
        ("set_num_threads", version, {"n": 1}),
    ]:
        with refused(tk.ArgumentError, "pickle"):
            reopened(Stored(*state))


numbers = st.sampled_from([0, 1, 2, 3, 4, 5, 40, -1, 2**31, 2**32 + 1, 2**63, -(2**70)])
atoms = numbers | st.sampled_from([None, True, 0.5, np.nan, 1j, "max", "", b"\0", {}])
junk = st.recursive(atoms, lambda inner: st.lists(inner, max_size=3), max_leaves=6)


@st.composite
def damaged(draw, value):
    if draw(st.integers(0, 3)) == 0 or not isinstance(value, (np.ndarray, list, tuple)):
        return draw(junk)
    if not isinstance(value, np.ndarray):
        at = draw(st.integers(0, len(value)))
        return [*value[:at], *draw(st.lists(numbers, max_size=2)), *value[at + 1 :]]
    flipped = value.copy()
    place = draw(st.integers(0, value.nbytes - 1))
    flipped.reshape(-1).view(np.uint8)[place] ^= draw(st.sampled_from([1, 2, 4, 64, 128]))
    retyped = value.view(draw(st.sampled_from(["i4", "u4", "f4", "f2", "i1", ">i4", "S4", "V4"])))
    reshaped = [value[1:], value[:, 1:], value[:0], value.T, value.ravel(), value[None]]
    return draw(st.just(flipped) | st.just(retyped) | st.sampled_from(reshaped))


@each_class
@settings(max_examples=max(250, settings().max_examples))
@given(st.data())
def test_a_damaged_state_is_refused_or_works(name, data):
    _, version, fields = state_of(THINGS[name]())
    for key in data.draw(
        st.lists(st.sampled_from(sorted(fields)), min_size=1, max_size=2, unique=True)
    ):
        fields[key] = data.draw(damaged(fields[key]))
    try:
        thing = reopened(Stored(name, version, fields))
    except tk.TensorkitError:
        return
    results = behaviour(thing)
    assert_same_bits(behaviour(reopened(thing)), results)
    if name == "SplineGraph":  # a stray index would read something other than small numbers
        assert all((abs(result) < 1e6).all() for result in leaves(results))


def test_new_pickles_name_no_module_that_may_move():
    objects = tk.PackEnumerator((2,), (2, 2), 0), tk.SplineConvGrads(*range(5)), tk.Dims((2,))
    assert set(re.findall(rb"tensorkit[.\w]*", pickle.dumps(objects, 2))) == {
        b"tensorkit",
        b"tensorkit._stored",
    }
