"""What every function promises about its inputs."""

import array

import numpy as np
import pytest
from calls import each_call, each_call_with
from layouts import LAYOUTS, clean, read_only
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support import (
    F32,
    F64,
    assert_is_fresh,
    assert_same_bits,
    each_float,
    leaves,
    output_of,
    random,
    refused,
)

import tensorkit as tk


class Subclass(np.ndarray):
    pass


class Wrapper:
    """Stands for a data frame, a tensor or a variable in a file."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def repeated(values, axis):
    """A stride of 0 along one axis."""
    return np.broadcast_to(np.take(values, [0], axis), values.shape)


def overlapping_rows(values):
    return as_strided(values, strides=(values.itemsize,) * values.ndim)


def cleaned(result):
    return list(map(clean, leaves(result)))


@each_call()
@each_float
def test_any_layout_gives_the_bits_of_a_clean_copy(isa, call, dtype):
    function, operands = call.at_size(19), call.operands(19, dtype)
    want = function(**operands)
    for result in leaves(want):
        assert_is_fresh(result)
    for layout in LAYOUTS.values():
        moved = {name: layout(values) for name, values in operands.items()}
        assert_same_bits(cleaned(function(**moved)), want)
        assert_same_bits(cleaned(list(moved.values())), list(operands.values()))


@each_call()
def test_views_whose_elements_coincide(isa, call):
    function, operands = call.at_size(19), call.operands(19)
    for name, values in operands.items():
        for view in (repeated(values, 0), repeated(values, -1), overlapping_rows(values)):
            want = function(**{**operands, name: view.copy()})
            assert_same_bits(function(**{**operands, name: view}), want)


@each_call()
def test_the_stride_of_an_axis_of_one_means_nothing(isa, call):
    """NumPy calls an array contiguous and aligned whatever that stride is."""
    function, operands = call.at_size(1), call.operands(1)
    for stride in (0, 1, -3, 2**62 + 1):
        moved = {
            name: as_strided(a, strides=np.where(np.equal(a.shape, 1), stride, a.strides))
            for name, a in operands.items()
        }
        assert_same_bits(function(**moved), function(**operands))


@each_call()
def test_empty_arrays(isa, call):
    function, operands = call.at_size(0), call.operands(0)
    want = function(**operands)
    assert [result.size for result in leaves(want)] == [0] * len(leaves(want))
    for layout in LAYOUTS.values():
        moved = {name: layout(values) for name, values in operands.items()}
        assert_same_bits(cleaned(function(**moved)), want)


@each_call()
@pytest.mark.parametrize("wrap", [read_only, memoryview, Wrapper, lambda a: a.view(Subclass)])
def test_whatever_asarray_takes(call, wrap):
    function, operands = call.at_size(5), call.operands(5)
    for name, values in operands.items():
        got = function(**{**operands, name: wrap(values)})
        assert_same_bits(got, function(**operands))
        assert_is_fresh(leaves(got)[0])


def test_other_sources_of_memory(tmp_path):
    values = random(40)
    (tmp_path / "values").write_bytes(b"odd" + values.tobytes())
    for source in (np.memmap(tmp_path / "values", F32, "r", offset=3), array.array("f", values)):
        assert_same_bits(tk.activation(source, None), values)
    windows = sliding_window_view(values, 9)
    assert_same_bits(tk.gemm(windows, values[:9]), tk.gemm(windows.copy(), values[:9]))


@each_call()
@pytest.mark.parametrize("wrap", [lambda a: a, list, Wrapper], ids=["itself", "list", "wrapper"])
def test_masked_arrays_are_refused(call, wrap):
    function, operands = call.at_size(3), call.operands(3)
    for name, values in operands.items():
        with refused(tk.DTypeError, "masked"):
            function(**{**operands, name: wrap(np.ma.array(values, mask=True))})


@each_call(lambda call: call.is_arithmetic)
@pytest.mark.parametrize(
    ("dtype", "remedy"),
    [
        ("i4", "astype"),
        ("u1", "astype"),
        ("?", "astype"),
        ("O", "astype"),
        ("c8", r"\.real"),
        ("V2", "view"),
        ("u2", r"view\(ml_dtypes\.bfloat16\)"),
    ],
)
def test_arithmetic_refuses_other_types(call, dtype, remedy):
    function, operands = call.at_size(3), call.operands(3)
    for name, values in operands.items():
        with refused(tk.DTypeError, f"^{name} must be .*{remedy}"):
            function(**{**operands, name: np.zeros(values.shape, dtype)})


@each_call(lambda call: call.is_arithmetic)
def test_lists_that_are_not_arrays_of_reals(call):
    function, operands = call.at_size(3), call.operands(3)
    for name, values in operands.items():
        with refused(tk.ShapeError, f"^{name}.* rectangular"):
            function(**{**operands, name: [[1.0], [1.0, 2.0], []]})
        for item in ("1", 1j, None):
            with refused(tk.DTypeError, f"^{name} "):
                function(**{**operands, name: np.full(values.shape, item).tolist()})


@each_call_with("beta")
@pytest.mark.parametrize("value", ["2", 1j, np.complex64(1), None, [1.0], np.ones(1)], ids=repr)
def test_scales_must_be_real_numbers(call, value):
    out = call.ready(3)()
    for name in filter(call.takes, ["alpha", "alpha0", "alpha1", "beta"]):
        with refused(tk.ArgumentError, f"^{name} must be a real number", out):
            call.ready(3)(out=out, **{name: value})


def test_scales_may_be_any_real_number_and_are_not_promoted():
    for two in (2, np.float64(2), np.float16(2), np.int8(2), np.array(2.0)):
        assert_same_bits(tk.activation(np.ones(1, F32), None, alpha=two), np.full(1, 2, F32))


@each_call_with("dtype")
@pytest.mark.parametrize("dtype", [np.int32, complex, "no such type", 3, np.ones(2)], ids=repr)
def test_a_bad_dtype(call, dtype):
    with refused(tk.DTypeError, "dtype"):
        call.ready(3)(dtype=dtype)


@pytest.mark.parametrize("dtype", ["S0", "U0", "V0", []], ids=str)
def test_elements_of_no_bytes(dtype):
    """NumPy gives a new string array one character, which the input does not have."""
    x = np.ndarray((2, 3), dtype, b"\x01\0\0\0" * 8)
    assert tk.transpose(x).tolist() == x.T.tolist()
    assert tk.broadcast_to(x, (1, 2, 3)).tolist() == tk.pack([x]).tolist() == [x.tolist()]
    assert [row.tolist() for row in tk.unpack(x)] == x.tolist()


def test_dtype_wins_over_the_byte_order_of_the_input():
    for code in ("i4", "f4", "c8"):
        x = np.arange(6).astype(np.dtype(code).newbyteorder())
        assert_same_bits(tk.transpose(x, dtype=code), np.arange(6).astype(code))


def test_a_set_is_no_sequence_of_axes():
    with refused(tk.ArgumentError, "^axes"):
        tk.transpose(random((2, 3)), {1, 0})


def test_zero_dimensional_arrays_and_scalars():
    for x in (np.array(-2, F32), np.float32(-2), LAYOUTS["byte_swapped"](np.array(-2, F32))):
        for got in (tk.activation(x, None), tk.elementwise(x, 1, "mul"), clean(tk.transpose(x))):
            assert_is_fresh(got)
            assert_same_bits(got, np.array(-2, F32))
    assert tk.activation(np.float64(1), None).dtype == F64


def test_each_error_is_also_a_builtin_one():
    for error, builtin in [
        (tk.ShapeError, ValueError),
        (tk.DTypeError, TypeError),
        (tk.ArgumentError, ValueError),
        (tk.BoundsError, IndexError),
    ]:
        assert issubclass(error, tk.TensorkitError)
        assert issubclass(error, builtin)


def test_optional_packages_are_not_imported():
    code = """
        import sys, tensorkit as tk
        tk.gemm([[1]], [[2]])
        print(sorted({"ml_dtypes", "torch", "dask", "scipy"} & sys.modules.keys()))
    """
    assert output_of(code) == "[]"
