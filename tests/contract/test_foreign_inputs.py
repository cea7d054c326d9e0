"""torch's tensors are inputs, and what is no input gets an error with the real remedy."""

import numpy as np
import pytest
from calls import each_call, each_call_with
from support import BF16, F32, assert_same_bits, each_float, output_of, random, refused

import tensorkit as tk

X, W = random((2, 3)), random((3, 3))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@each_call()
@each_float
def test_tensors_give_the_bits_of_arrays(torch, call, dtype):
    function, operands = call.at_size(5), call.operands(5, dtype)
    tensors = {
        name: torch.tensor(values.T.astype(float), dtype=getattr(torch, dtype.name)).permute(
            *reversed(range(values.ndim))
        )
        for name, values in operands.items()
    }
    assert_same_bits(function(**tensors), function(**operands))


@each_call()
def test_a_tensor_that_requires_grad(torch, call):
    function, operands = call.at_size(3), call.operands(3)
    for name, values in operands.items():
        given = {**operands, name: torch.nn.Parameter(torch.tensor(values))}
        with refused(tk.ArgumentError, r"^\S+ requires grad.*\.detach\(\)"):
            function(**given)
        with torch.no_grad():
            assert_same_bits(function(**given), function(**operands))


def test_a_lazily_negated_tensor(torch):
    negated = torch.tensor([1 + 2j]).conj().imag
    assert negated.is_neg()
    assert tk.activation(negated, None).tolist() == [-2]


def test_a_bfloat16_parameter(torch):
    weight = torch.nn.Parameter(torch.tensor([1.5], dtype=torch.bfloat16))
    with torch.no_grad():
        assert_same_bits(tk.activation(weight, None), np.array([1.5], BF16))


def test_tensors_that_numpy_cannot_view(torch):
    tensor = torch.ones(3, 3)
    for value, error, message in [
        (tensor.to("meta"), tk.ArgumentError, r"^b .* on meta: use \.cpu"),
        (tensor.to_sparse(), tk.DTypeError, r"^b .*\.to_dense"),
        (tensor.to(torch.float8_e5m2), tk.DTypeError, "^b is a torch.float8_e5m2 tensor"),
        (list(tensor.clone().requires_grad_()), tk.DTypeError, "^b .*requires grad"),
    ]:
        with refused(error, message):
            tk.gemm(X, value)
    nested = torch.nested.nested_tensor([tensor, tensor[1:]], layout=torch.jagged)
    with refused(tk.DTypeError, r"^a .* nested .*\.unbind\(\).*\.to_padded_tensor\(0\)"):
        tk.gemm(nested, W)
    assert tk.gemm(nested.to_padded_tensor(0), W).shape == (2, 3, 3)
    assert [len(tk.gemm(part, W)) for part in nested.unbind()] == [3, 2]


@each_call_with("out")
@each_float
def test_out_may_be_a_tensor_and_dtype_one_of_torchs(torch, call, dtype):
    function, kind = call.ready(5, dtype), getattr(torch, dtype.name)
    want = function(dtype=kind) if call.takes("dtype") else function()
    out = torch.zeros(want.shape[::-1], dtype=kind).permute(*reversed(range(want.ndim)))
    assert function(out=out) is out
    assert want.dtype == dtype
    assert_same_bits(out.double().numpy(), want.astype(float))


def test_a_tensor_may_be_its_own_out_and_autograd_is_told(torch):
    weight, x = torch.ones(3, requires_grad=True), torch.tensor([-1.0, 2, 3])
    loss = (weight * x).sum()
    assert tk.activation(x, "relu", out=x).tolist() == [0, 2, 3]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_that_cannot_be_out(torch):
    for out, message in [
        (torch.zeros(3, requires_grad=True), "^out requires grad"),
        (torch.zeros(1).expand(3), "^out .*itself"),
        (torch.zeros(3, dtype=torch.complex64).conj().imag, "^out .*negated"),
    ]:
        with refused(tk.ArgumentError, message):
            tk.activation(X[0], "relu", out=out)
        assert not out.any()


def test_a_tensor_stays_resizable(torch):
    x, out = torch.ones(2, 3), torch.ones(2, 3)
    tk.gemm(x, W, out=out)
    assert x.resize_(100, 100).shape == out.resize_(100, 100).shape


@pytest.mark.usefixtures("torch")
def test_a_bfloat16_tensor_says_that_it_needs_ml_dtypes():
    code = """
        import sys; sys.modules["ml_dtypes"] = None
        import pytest, torch, tensorkit as tk
        print(pytest.raises(tk.DTypeError, tk.softmax, torch.ones(1).bfloat16()).value)
    """
    assert output_of(code) == "x is bfloat16, which needs the ml_dtypes package"


@pytest.mark.parametrize("dtype", ["u2", "i2", "V2"])
def test_bfloat16_bits_are_to_be_viewed(dtype):
    with refused(tk.DTypeError, r"^b .*\.view\(ml_dtypes\.bfloat16\)"):
        tk.gemm(X, np.zeros(W.shape, dtype))
    with refused(tk.DTypeError, r"\.view\(ml_dtypes\.bfloat16\)"):
        tk.transpose(np.zeros(3, dtype), dtype=F32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, W, "relu"), "^bias .* activation='relu'$"),
        ((X, W, ("elu", 2)), r"^bias .* activation=\('elu', 2\)$"),
        ((tk.prepack(X), W), r"^a .* PrepackedMatrix, which can only be gemm's b: use \.to_numpy"),
        ((X, W.astype("u1")), "^b .* prepack_blocks"),
        ((X, W.astype("c8")), r"^b .*\.real"),
        ((X, {"weight": W}), "^b .* got a dict$"),
        ((X, None), "^b .* got None$"),
    ],
)
def test_each_slip_is_told_its_own_remedy(arguments, message):
    with refused(tk.DTypeError, message):
        tk.gemm(*arguments)


def test_a_sparse_matrix():
    sparse = pytest.importorskip("scipy.sparse")
    with refused(tk.DTypeError, r"^b .* csr_array: use \.toarray"):
        tk.gemm(X, sparse.csr_array(W, dtype=F32))
