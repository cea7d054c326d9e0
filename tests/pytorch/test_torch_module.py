"""tensorkit.torch.SplineConv, against PyTorch Geometric's where that is installed."""

import copy
import io
import pickle

import pytest

import tensorkit as tk

torch = pytest.importorskip("torch")

from tensorkit.torch import SplineConv  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:We do not recommend using the non-optimized CPU"),
]


@pytest.fixture
def geometric(monkeypatch):
    """PyTorch Geometric's layer. Without pyg-lib, it is given torch-spline-conv's kernels."""
    module = pytest.importorskip("torch_geometric.nn.conv.spline_conv")
    if module.spline_basis is None:
        kernels = pytest.importorskip("torch_spline_conv")
        monkeypatch.setattr(module, "spline_basis", kernels.spline_basis)
        monkeypatch.setattr(module, "spline_weighting", kernels.spline_weighting)
    return module.SplineConv


@pytest.fixture
def graph():
    """Five nodes of three channels, with distinct edges that end among the first four."""
    torch.manual_seed(0)
    pairs = torch.randperm(20)[:12]
    edge_index = torch.stack([pairs // 4, pairs % 4])
    return torch.randn(5, 3, requires_grad=True), edge_index, torch.rand(12, 2, requires_grad=True)


def outcome(layer, x, edge_index, edge_attr, **options):
    result = layer(x, edge_index, edge_attr, **options)
    inputs = [t for t in (x if isinstance(x, tuple) else [x]) if t is not None]
    parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
    wrt = [*inputs, edge_attr, *parameters]
    return result, torch.autograd.grad(result.square().sum(), wrt, materialize_grads=True)


def twins(geometric, *arguments, **options):
    theirs, ours = geometric(*arguments, **options), SplineConv(*arguments, **options)
    if theirs.bias is not None:
        torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "add", "degree": 2, "is_open_spline": [True, False]},
        {"aggr": "max", "degree": 3, "is_open_spline": False},
        {"aggr": "sum", "root_weight": False, "bias": False},
        {"flow": "target_to_source"},
    ],
    ids=str,
)
def test_a_geometric_state_dict_gives_the_same_values_and_gradients(geometric, graph, options):
    ours, theirs = twins(geometric, 3, 4, 2, [4, 3], **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(outcome(ours, *graph), outcome(theirs, *graph))


@pytest.mark.parametrize(("targets", "size"), [(4, None), (4, (5, 4)), (0, (5, 7)), (0, None)])
@pytest.mark.parametrize("root_weight", [True, False])
def test_bipartite_graphs(geometric, graph, targets, size, root_weight):
    ours, theirs = twins(geometric, (3, 6), 4, 2, 3, root_weight=root_weight)
    x, *edges = graph
    pair = (x, torch.randn(targets, 6, requires_grad=True) if targets else None)
    found, expected = (outcome(layer, pair, *edges, size=size) for layer in (ours, theirs))
    torch.testing.assert_close(found, expected)


def test_a_pair_with_reversed_flow(geometric, graph):
    ours, theirs = twins(geometric, 3, 4, 2, 3, flow="target_to_source")
    pair = (graph[0], torch.randn(5, 3, requires_grad=True))
    torch.testing.assert_close(outcome(ours, pair, *graph[1:]), outcome(theirs, pair, *graph[1:]))


@pytest.mark.parametrize("kernel_size", [3, [3], [3, 4, 5]])
def test_one_seed_gives_the_same_initial_state(geometric, kernel_size):
    states = []
    for kind in (SplineConv, geometric):
        torch.manual_seed(1)
        states.append(kind((3, 5), 4, 2, kernel_size).state_dict())
    torch.testing.assert_close(*states)


def test_the_edge_index_class(graph):
    wrap = pytest.importorskip("torch_geometric").EdgeIndex
    layer, (x, edge_index, edge_attr) = SplineConv(3, 4, 2, 3), graph
    found = outcome(layer, (x, None), wrap(edge_index, sparse_size=(5, 4)), edge_attr)
    torch.testing.assert_close(found, outcome(layer, (x, None), *graph[1:], size=(5, 4)))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_sparse_matrix_as_the_graph(graph, layout):
    layer, (x, edge_index, edge_attr) = SplineConv(3, 4, 2, 3), graph
    expected = layer((x, None), edge_index, edge_attr, size=(5, 4))
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), edge_attr.detach(), (4, 5, 2))
    matrix = matrix.to_dense().to_sparse(layout=layout, dense_dim=1)
    torch.testing.assert_close(layer((x, None), matrix), expected)
    torch.testing.assert_close(layer((x, None), matrix, matrix.values()), expected)


@pytest.mark.parametrize("aggr", ["mean", "add", "max"])
def test_gradcheck(graph, aggr):
    layer, (x, edge_index, edge_attr) = SplineConv((3, 2), 2, 2, 3, aggr=aggr).double(), graph
    names = [name for name, _ in layer.named_parameters()]

    def run(x_source, x_target, pseudo, *parameters):
        state = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(layer, state, ((x_source, x_target), edge_index, pseudo))

    inputs = [t.double().requires_grad_() for t in (x, torch.randn(4, 2), edge_attr)]
    assert torch.autograd.gradcheck(run, (*inputs, *layer.parameters()))


@pytest.mark.parametrize("in_channels", [3, -1])
def test_an_old_checkpoint_loads(graph, in_channels):
    saved = torch.nn.ModuleDict({"conv": SplineConv(3, 4, 2, 3)})
    state = saved.state_dict()
    state["conv.root"] = state.pop("conv.lin.weight").t().contiguous()
    loaded = torch.nn.ModuleDict({"conv": SplineConv(in_channels, 4, 2, 3)})
    loaded.load_state_dict(state)
    assert torch.equal(loaded["conv"](*graph), saved["conv"](*graph))
    assert "conv.root" in state


def test_lazy_channels_come_from_the_first_input(graph):
    layer = SplineConv(-1, 4, 2, 3)
    layer.load_state_dict(copy.deepcopy(layer).state_dict())
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    layer((graph[0], torch.randn(4, 6)), *graph[1:]).sum().backward()
    assert (layer.weight.shape, layer.lin.weight.shape) == ((9, 3, 4), (4, 6))
    assert 0.9 < layer.weight.abs().max() * 27**0.5 <= 1
    before = layer.weight.clone()
    optimizer.step()
    assert not torch.equal(layer.weight, before)


@pytest.mark.parametrize("options", [{}, {"root_weight": False, "bias": False, "aggr": "max"}])
def test_script_save_and_load(graph, options):
    layer, file = SplineConv(3, 4, 2, 3, **options), io.BytesIO()
    torch.jit.save(torch.jit.script(layer), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    torch.testing.assert_close(outcome(loaded, *graph), outcome(layer, *graph))
    pair = (graph[0], None)
    assert torch.equal(loaded(pair, *graph[1:], (5, 4)), layer(pair, *graph[1:], (5, 4)))


def test_compile_and_export(graph):
    layer = SplineConv(3, 4, 2, 3)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(outcome(compiled, *graph), outcome(layer, *graph))
    assert torch.equal(torch.export.export(layer, graph).module()(*graph), layer(*graph))


def test_compile_with_lazy_channels(graph):
    layer = SplineConv(-1, 4, 2, 3)
    assert torch.equal(torch.compile(layer, backend="aot_eager")(*graph), layer(*graph))


def test_pickle(graph):
    layer = SplineConv(3, 4, 2, 3)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(*graph), layer(*graph))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_other_types(graph, dtype):
    layer, (x, *edges) = SplineConv(3, 4, 2, 3), graph
    expected = layer(x, *edges).to(dtype)
    tolerance = 8 * max(torch.finfo(dtype).eps, 2**-23)
    found = layer.to(dtype)(x.to(dtype), *edges)
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"aggr": "min"},
        {"flow": "sideways"},
        {"degree": 4},
        {"kernel_size": 0},
        {"kernel_size": []},
        {"node_dim": 1},
        {"aggr_kwargs": {"learn": True}},
        {"dim": 0},
        {"in_channels": 2.5},
        {"in_channels": (1, 2, 3)},
    ],
    ids=str,
)
def test_a_bad_constructor_argument_is_named(options):
    with pytest.raises(tk.ArgumentError, match=next(iter(options))):
        SplineConv(**{"in_channels": 3, "out_channels": 4, "dim": 2, "kernel_size": 3} | options)


def test_a_bad_call_is_explained(graph):
    layer, (x, edge_index, edge_attr) = SplineConv(3, 4, 2, 3), graph
    with pytest.raises(tk.ArgumentError, match="edge_attr must hold"):
        layer(x, edge_index)
    with pytest.raises(tk.ShapeError, match=r"size\[1\] must be the 5 rows of x, got 4"):
        layer(x, edge_index, edge_attr, size=(5, 4))
    with pytest.raises(tk.ShapeError, match="x must be two-dimensional"):
        layer(x[None], edge_index, edge_attr)
    with pytest.raises(tk.ArgumentError, match="edge_index must be a tensor, got list"):
        layer(x, edge_index.tolist(), edge_attr)
    with pytest.raises(tk.ArgumentError, match="must be on the CPU"):
        layer.to("meta")(x, edge_index, edge_attr)
