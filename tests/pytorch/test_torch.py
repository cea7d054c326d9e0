"""tensorkit.torch's functions: values, derivatives, tracing and errors."""

import gc
import subprocess
import sys
import weakref

import pytest

import tensorkit as tk

torch = pytest.importorskip("torch")

from tensorkit._torch.splines import conv as _torch_conv  # noqa: E402
from tensorkit._torch.splines import graph_cache  # noqa: E402
from tensorkit.torch import spline_basis, spline_conv, spline_weighting  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")

NODES, EDGES, IN, OUT = 6, 14, 3, 2
FLOATS = ("x", "pseudo", "weight", "root_weight", "bias")
OPS = torch.ops.tensorkit


def layer(dtype=torch.float64, degree=2, norm=True, wrt=FLOATS):
    """The arguments of spline_conv, in order. The last node has no edges."""
    torch.manual_seed(degree)
    arguments = {
        "x": torch.randn(NODES, IN),
        "edge_index": torch.randint(NODES - 1, (2, EDGES)),
        "pseudo": torch.rand(EDGES, 2),
        "weight": torch.randn(12, IN, OUT),
        "kernel_size": torch.tensor([4, 3]),
        "is_open_spline": torch.tensor([1, 0], dtype=torch.uint8),
        "degree": degree,
        "norm": norm,
        "root_weight": torch.randn(IN, OUT),
        "bias": torch.randn(OUT),
    }
    for name in FLOATS:
        arguments[name] = arguments[name].to(dtype).requires_grad_(name in wrt)
    return arguments


def basis_arguments(given):
    return given["pseudo"], given["kernel_size"], given["is_open_spline"], given["degree"]


def weighting_arguments(given):
    basis, index = spline_basis(*basis_arguments(given))
    rows = given["x"][given["edge_index"][1]]
    return rows.detach().requires_grad_(), given["weight"], basis.detach().requires_grad_(), index


def in_steps(
    x, edge_index, pseudo, weight, kernel_size, is_open_spline, degree: int, norm: bool,
    root_weight, bias,
):  # fmt: skip
    """The convolution from the other two functions, with torch aggregating."""
    basis, index = spline_basis(pseudo, kernel_size, is_open_spline, degree)
    messages = spline_weighting(x[edge_index[1]], weight, basis, index)
    sums = messages.new_zeros(x.size(0), weight.size(2))
    reduction = "mean" if norm else "sum"
    targets = edge_index[0].unsqueeze(1).expand_as(messages)
    sums = sums.scatter_reduce(0, targets, messages, reduction, include_self=False)
    return sums + x @ root_weight + bias


def with_gradients(function, given):
    result = function(**given)
    grad = torch.linspace(-1, 2, result.numel()).reshape(result.shape).to(result.dtype)
    inputs = [given[name] for name in FLOATS if given[name].requires_grad]
    return [result, *torch.autograd.grad(result, inputs, grad)]


def test_importing_tensorkit_does_not_import_torch():
    code = "import sys, tensorkit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("norm", [True, False])
def test_agrees_with_torch_spline_conv(degree, norm):
    peer = pytest.importorskip("torch_spline_conv")
    given = layer(degree=degree, norm=norm)
    expected = with_gradients(peer.spline_conv, given)
    torch.testing.assert_close(with_gradients(spline_conv, given), expected)
    torch.testing.assert_close(with_gradients(in_steps, given), expected)
    arguments = basis_arguments(given)
    torch.testing.assert_close(spline_basis(*arguments), peer.spline_basis(*arguments))


def test_messages_go_to_row_0_and_vectors_are_one_column():
    x, weight = torch.tensor([1.0, 2.0]), torch.tensor([10.0, 20.0]).reshape(2, 1, 1)
    kernel = torch.tensor([2]), torch.tensor([True])
    result = spline_conv(x, torch.tensor([[0], [1]]), torch.tensor([0.5]), weight, *kernel)
    assert result.tolist() == [[30], [0]]


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_gradcheck(degree):
    given = layer(degree=degree, norm=degree != 2)
    assert torch.autograd.gradcheck(spline_conv, tuple(given.values()))
    assert torch.autograd.gradcheck(spline_basis, basis_arguments(given))
    assert torch.autograd.gradcheck(spline_weighting, weighting_arguments(given))


def test_gradients_keep_the_shapes_of_vectors_and_of_a_row_bias():
    torch.manual_seed(0)
    x, pseudo, weight, root, bias = (
        torch.rand(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(3,), (2,), (4, 1, 2), (1, 2), (1, 2)]
    )
    edges, kernel = torch.tensor([[0, 1], [1, 2]]), (torch.tensor([4]), torch.tensor([True]))
    arguments = (x, edges, pseudo, weight, *kernel, 2, True, root, bias)
    assert torch.autograd.gradcheck(spline_conv, arguments)


@pytest.mark.parametrize("name", FLOATS)
def test_only_the_needed_gradient_is_computed(name, monkeypatch):
    expected = with_gradients(spline_conv, layer())[1 + FLOATS.index(name)]
    asked = []

    def recording(*arguments, wrt):
        asked.extend(wrt)
        return tk.spline_conv_backward(*arguments, wrt=wrt)

    monkeypatch.setattr(_torch_conv, "spline_conv_backward", recording)
    torch.testing.assert_close(with_gradients(spline_conv, layer(wrt=[name]))[1], expected)
    assert asked == [name]


@pytest.mark.parametrize("function", [spline_conv, in_steps])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_narrow_types_agree_with_float64(function, dtype):
    given = layer(dtype)
    wide = given | {name: given[name].detach().double().requires_grad_() for name in FLOATS}
    results = with_gradients(function, given)
    for found, expected in zip(results, with_gradients(function, wide), strict=True):
        assert found.dtype == dtype
        assert (found - expected).abs().max() <= 8 * torch.finfo(dtype).eps * expected.abs().max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_results_may_be_changed_in_place(dtype):
    given = layer(dtype)
    expected = with_gradients(lambda **given: spline_conv(**given).relu(), given)
    found = with_gradients(lambda **given: spline_conv(**given).relu_(), given)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_mixed_types_promote_and_each_gradient_has_its_inputs_type():
    given = layer(torch.float32)
    given["x"] = given["x"].detach().bfloat16().requires_grad_()
    result, of_x, *others = with_gradients(spline_conv, given)
    assert of_x.dtype == torch.bfloat16
    assert {tensor.dtype for tensor in [result, *others]} == {torch.float32}


def test_inputs_are_not_copied_and_stay_resizable(monkeypatch):
    given, addresses = layer(wrt=()), []

    def recording(x, graph, weight, *others):
        result = tk.spline_conv(x, graph, weight, *others)
        addresses.extend(array.ctypes.data for array in (x, weight, result))
        return result

    monkeypatch.setattr(_torch_conv, "spline_conv", recording)
    result = spline_conv(**given)
    assert addresses == [tensor.data_ptr() for tensor in (given["x"], given["weight"], result)]
    assert given["x"].resize_(1000).shape == (1000,)


def test_strided_and_lazily_negated_tensors_act_as_clean_copies():
    given = layer()
    expected = with_gradients(spline_conv, given)
    for name in (*FLOATS, "edge_index", "kernel_size", "is_open_spline"):
        given[name] = torch.stack([given[name], given[name]], -1)[..., 0]
    torch.testing.assert_close(with_gradients(spline_conv, given), expected)
    given["x"] = torch.complex(given["x"], -given["x"]).conj().imag
    assert given["x"].is_neg()
    torch.testing.assert_close(with_gradients(spline_conv, given), expected)


def test_a_gradient_of_zeros_that_has_no_memory():
    given = layer()
    spline_conv(**given).sgn().sum().backward()
    assert not given["weight"].grad.any()


def test_a_graph_with_no_edges():
    given = layer()
    given["edge_index"], given["pseudo"] = given["edge_index"][:, :0], given["pseudo"][:0]
    expected = with_gradients(in_steps, given)
    torch.testing.assert_close(with_gradients(spline_conv, given), expected)
    torch.testing.assert_close(expected[0], given["x"] @ given["root_weight"] + given["bias"])


def operator_arguments(given, x_target=None):
    operands = [given["x"], x_target, given["weight"], given["root_weight"], given["bias"]]
    pseudo, *kernel = basis_arguments(given)
    targets = NODES if x_target is None else len(x_target)
    return *operands, pseudo, given["edge_index"], *kernel, targets, "max", "source_to_target"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_opcheck(dtype):
    given = layer(dtype)
    x_target = torch.randn(NODES + 1, IN, requires_grad=True)  # mixes the types, too
    for operator, arguments in [
        (OPS.spline_basis, basis_arguments(given)),
        (OPS.spline_weighting, weighting_arguments(given)),
        (OPS.spline_conv, operator_arguments(given)),
        (OPS.spline_conv, operator_arguments(given, x_target)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def test_opcheck_of_the_backward_operators():
    given = layer(torch.float32, wrt=())
    forward = operator_arguments(given)
    result, ticket = OPS.spline_conv(*forward)
    saved = (*forward[:4], *forward[5:10], *forward[11:])
    weighting = [tensor.detach() for tensor in weighting_arguments(given)]
    for operator, arguments in [
        (OPS.spline_basis_backward, (weighting[2], *basis_arguments(given))),
        (OPS.spline_weighting_backward, (torch.ones(EDGES, OUT), *weighting, [True, False, True])),
        (OPS.spline_conv_backward, (result, [True, False, True, True, True, True], ticket, *saved)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


@pytest.mark.parametrize("function", [spline_conv, in_steps])
@pytest.mark.parametrize("transform", [torch.jit.script, compiled])
def test_script_and_compile(function, transform):
    given = layer()
    found = with_gradients(transform(function), given)
    torch.testing.assert_close(found, with_gradients(function, given))


def test_inductor():
    given = layer(torch.float32)
    found = with_gradients(torch.compile(spline_conv, fullgraph=True), given)
    torch.testing.assert_close(found, with_gradients(spline_conv, given), rtol=0, atol=0)


def test_a_trace_records_the_operator():
    given = layer(wrt=())
    traced = torch.jit.trace(lambda x: spline_conv(**given | {"x": x}), given["x"])
    assert "tensorkit::spline_conv" in str(traced.graph)


def test_a_trace_follows_the_number_of_nodes():
    given = layer(wrt=())
    traced = torch.jit.trace(lambda x: spline_conv(**given | {"x": x}), given["x"])
    for nodes in (NODES - 1, NODES + 3):
        x = torch.randn(nodes, IN, dtype=torch.float64)
        assert torch.equal(traced(x), spline_conv(**given | {"x": x}))


def test_the_default_degree_is_1():
    arguments = basis_arguments(layer(degree=1))
    torch.testing.assert_close(spline_basis(*arguments[:3]), spline_basis(*arguments))


@pytest.fixture
def graphs(monkeypatch):
    """Weak references to each graph that gets built, from an empty cache."""
    built = []

    def recording(*arguments, **options):
        graph = tk.SplineGraph(*arguments, **options)
        built.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(graph_cache, "SplineGraph", recording)
    monkeypatch.setattr(graph_cache, "_entries", ())
    gc.disable()  # the memory must go at once, not at the next collection
    yield built
    gc.enable()


@pytest.fixture
def no_room(monkeypatch):
    """Makes every graph too large for the cache."""
    monkeypatch.setattr(graph_cache, "MAX_BYTES", 0)


@pytest.mark.usefixtures("no_room")
@pytest.mark.parametrize("transform", [lambda function: function, torch.jit.script, compiled])
def test_a_large_graph_is_built_once_and_lives_as_long_as_autograd_needs_it(graphs, transform):
    loss = transform(spline_conv)(**layer()).sum()
    assert graphs[0]() is not None
    loss.backward()
    assert [graph() for graph in graphs] == [None]


@pytest.mark.usefixtures("no_room")
def test_no_large_graph_outlives_a_result_that_is_dropped_or_needs_no_gradient(graphs):
    spline_conv(**layer())
    with torch.no_grad():
        kept = spline_conv(**layer())
    with torch.inference_mode():
        assert torch.equal(spline_conv(**layer()), kept)
    assert [graph() for graph in graphs] == [None] * 3


@pytest.mark.usefixtures("no_room")
def test_a_large_graph_is_built_again_if_saved_tensors_are_copied(graphs):
    expected = with_gradients(spline_conv, layer())
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        found = with_gradients(spline_conv, layer())
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert len(graphs) == 3


def test_equal_tensors_share_one_graph(graphs):
    expected = with_gradients(spline_conv, layer())
    given = layer()
    for name in ("edge_index", "pseudo"):
        given[name] = given[name].t().contiguous().t()
    torch.testing.assert_close(with_gradients(spline_conv, given), expected, rtol=0, atol=0)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("edge_index", (0, -1), NODES - 1),
        ("edge_index", (1, 0), NODES - 1),
        ("pseudo", (-1, -1), 0.5),
        ("kernel_size", slice(None), [3, 4]),
        ("is_open_spline", 1, 1),
    ],
)
def test_a_change_through_numpy_is_never_stale(graphs, name, place, value):
    given = layer(wrt=())
    spline_conv(**given)
    given[name].numpy()[place] = value
    torch.testing.assert_close(spline_conv(**given), in_steps(**given))
    assert len(graphs) == 2


def test_every_edge_of_a_long_graph_is_compared(graphs):
    given = layer(wrt=()) | {"edge_index": torch.zeros(2, 40_000, dtype=torch.int64)}
    given["pseudo"] = torch.zeros(40_000, 2)
    spline_conv(**given)
    given["pseudo"][-1, -1] = 0.5
    spline_conv(**given)
    assert len(graphs) == 2
    given["edge_index"][1, -1] = 2**32  # the same in 32 bits
    with pytest.raises(tk.BoundsError):
        spline_conv(**given)


@pytest.mark.parametrize(
    "change",
    [{"degree": 1}, {"norm": False}, {"x": torch.ones(NODES + 1, IN).double()}],
    ids=["degree", "norm", "nodes"],
)
def test_other_settings_get_another_graph(graphs, change):
    spline_conv(**layer())
    given = layer() | change
    torch.testing.assert_close(spline_conv(**given), in_steps(**given))
    assert len(graphs) == 2


def test_the_cache_keeps_the_latest_graphs_within_its_bounds(graphs, monkeypatch):
    given = layer()
    for turn in range(20):
        spline_conv(**given)
        spline_conv(**given | {"pseudo": given["pseudo"] / (turn + 2)})
    assert [graph() is not None for graph in graphs] == [True] + [False] * 5 + [True] * 15
    monkeypatch.setattr(graph_cache, "MAX_BYTES", 3 * sys.getsizeof(graphs[0]()))
    spline_conv(**given).sum().backward()
    assert graphs[0]() is not None
    assert sum(sys.getsizeof(graph()) for graph in graphs if graph()) <= graph_cache.MAX_BYTES


@pytest.mark.parametrize("name", ["edge_index", "pseudo"])
def test_a_graph_changed_in_place_is_never_stale(name):
    given = layer(wrt=["x", "weight"])
    before = spline_conv(**given)
    given[name].copy_(given[name].flip(0))
    torch.testing.assert_close(with_gradients(spline_conv, given), with_gradients(in_steps, given))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        before.sum().backward()


def test_a_second_derivative_is_refused():
    given = layer()
    loss = spline_conv(**given).square().sum()
    (grad,) = torch.autograd.grad(loss, given["x"], create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        grad.sum().backward()


@pytest.mark.parametrize("function", [spline_conv, in_steps])
@pytest.mark.parametrize("name", ["x", "pseudo"])
def test_forward_mode_is_refused_rather_than_zero(function, name):
    given = layer(wrt=())
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jacfwd(lambda value: function(**given | {name: value}))(given[name])


@pytest.mark.parametrize("function", [spline_conv, in_steps])
@pytest.mark.parametrize("name", ["pseudo", "weight", "kernel_size"])
def test_another_device_is_named(function, name):
    given = layer()
    given[name] = given[name].to("meta")
    with pytest.raises(tk.ArgumentError, match=f"{name} must be on the CPU.* on meta"):
        function(**given)


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("edge_index", lambda t: t - 1, tk.BoundsError, r"edge_index\[.\] must be in \[0, 6\)"),
        ("edge_index", lambda t: t.float(), tk.DTypeError, "edge_index must be of an integer"),
        ("pseudo", lambda t: t + 1, tk.ArgumentError, "at row 0, column 0"),
        ("pseudo", lambda t: t[1:], tk.ShapeError, "a row for each of the 14 edges"),
        ("kernel_size", lambda t: t * 0, tk.ArgumentError, "at least 1"),
        ("weight", lambda t: t[1:], tk.ShapeError, "weight must have shape"),
        ("x", lambda t: t[None].expand(NODES, -1, -1), tk.ShapeError, "x must be two-dim"),
        ("x", lambda t: t.long(), tk.DTypeError, "x must be float32"),
        ("x", lambda t: t.to(torch.float8_e5m2), tk.DTypeError, "x must be .*float8_e5m2"),
        ("x", lambda t: t.to_sparse(), tk.DTypeError, "x must be a dense tensor"),
    ],
)
def test_bad_input(name, change, error, message):
    given = layer()
    given[name] = change(given[name])
    with pytest.raises(error, match=message):
        spline_conv(**given)
