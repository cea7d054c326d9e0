"""tensorkit.torch.SplineConv, against PyTorch Geometric's where that is installed."""

import copy
import io
import pickle

import pytest

import tensorkit as tk

torch = pytest.importorskip("torch")

import plain_torch  # noqa: E402

from tensorkit.torch import SplineConv  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:We do not recommend using the non-optimized CPU"),
]


@pytest.fixture
def geometric(monkeypatch):
    """PyTorch Geometric's layer, on plain PyTorch in place of pyg-lib's kernels."""
    module = pytest.importorskip("torch_geometric.nn.conv.spline_conv")
    monkeypatch.setattr(module, "spline_basis", plain_torch.spline_basis)
    monkeypatch.setattr(module, "spline_weighting", plain_torch.spline_weighting)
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


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    "wrap",
    [
        torch.nn.utils.spectral_norm,
        torch.nn.utils.weight_norm,
        torch.nn.utils.parametrizations.spectral_norm,
        lambda lin: torch.nn.Sequential(lin, torch.nn.Tanh()),
        lambda lin: torch.nn.Linear(3, 4),
    ],
)
def test_a_wrapped_or_replaced_lin_is_called(graph, wrap):
    layer, rootless = SplineConv(3, 4, 2, 3), SplineConv(3, 4, 2, 3, root_weight=False)
    rootless.weight = layer.weight
    layer.lin = wrap(layer.lin)
    result = layer.eval()(*graph)
    torch.testing.assert_close(result, rootless(*graph) + layer.lin(graph[0]))
    result.square().sum().backward()
    assert all(parameter.grad.any() for parameter in layer.lin.parameters())


def test_a_replaced_lin_is_called_in_torchscript(graph):
    layer = SplineConv(3, 4, 2, 3)
    layer.lin = torch.nn.Sequential(layer.lin, torch.nn.Tanh())
    assert torch.equal(torch.jit.script(layer)(*graph), layer(*graph))


@pytest.mark.parametrize(
    "register",
    [
        torch.nn.Module.register_forward_hook,
        torch.nn.Module.register_forward_pre_hook,
        torch.nn.Module.register_full_backward_hook,
        lambda _, hook: torch.nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_the_hooks_of_a_lazy_lin_run(graph, register):
    layer, called = SplineConv(-1, 4, 2, 3), []
    with register(layer.lin, lambda module, *_: called.append(module)):
        layer(*graph).sum().backward()
    assert layer.lin in called


@pytest.mark.parametrize("in_channels", [3, -1])
def test_lin_describes_itself_as_in_geometric(geometric, graph, in_channels):
    layers = [kind(in_channels, 4, 2, 3) for kind in (SplineConv, geometric)]
    for _ in ("before a call", "after it"):
        ours, theirs = ((m.lin.in_channels, m.lin.out_channels, m.lin.bias) for m in layers)
        assert ours == theirs
        for layer in layers:
            layer(*graph)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("root_weight", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x, *edges: layer(x, *edges),
        lambda layer, x, *edges: layer((x, x[1:]), *edges),
        lambda layer, x, *edges: layer((x, None), *edges, size=(None, x.size(0) - 1)),
    ],
    ids=["one x", "a pair", "a size"],
)
def test_a_trace_follows_the_number_of_nodes(root_weight, call):
    layer = SplineConv(3, 4, 2, 3, root_weight=root_weight).requires_grad_(False)

    def inputs(nodes):
        edges = 2 * nodes
        return torch.randn(nodes, 3), torch.randint(nodes - 1, (2, edges)), torch.rand(edges, 2)

    traced = torch.jit.trace(lambda *given: call(layer, *given), inputs(6))
    for given in map(inputs, (4, 9)):
        assert torch.equal(traced(*given), call(layer, *given))


@pytest.mark.parametrize("edge_types", [1, 2])
def test_to_hetero_warns(edge_types):
    to_hetero = pytest.importorskip("torch_geometric.nn").to_hetero

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SplineConv(3, 4, 2, 3)

        def forward(self, x, edge_index, edge_attr):
            return self.conv(x, edge_index, edge_attr)

    with pytest.warns(UserWarning, match=r"tensorkit\.pyg"):
        to_hetero(Network(), (["a"], [("a", f"to{i}", "a") for i in range(edge_types)]))


@pytest.mark.filterwarnings("error")
def test_a_plain_copy_does_not_warn(graph):
    layer = SplineConv(3, 4, 2, 3)
    assert torch.equal(copy.deepcopy(layer)(*graph), layer(*graph))


@pytest.mark.parametrize("in_channels", [3, -1])
def test_a_layer_built_on_the_meta_device(graph, in_channels):
    options = 4, 2, [3, 4], [True, False]
    saved = SplineConv(3, *options)
    with torch.device("meta"):
        assigned, emptied = SplineConv(in_channels, *options), SplineConv(3, *options)
    assigned.load_state_dict(saved.state_dict(), assign=True)
    assert torch.equal(assigned(*graph), saved(*graph))
    emptied.to_empty(device="cpu").reset_parameters()
    torch.testing.assert_close(dict(emptied.named_buffers()), dict(saved.named_buffers()))


@pytest.mark.parametrize("channels", [(1, 32), (32, 8), (5, 7)])
def test_on_a_pixel_grid_the_layer_is_conv2d(isa, channels):
    torch.manual_seed(0)
    height, width, (inputs, outputs) = 9, 11, channels
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    offsets = pixels[:, None] - pixels  # of each source from each target
    sources, targets = (offsets.abs().amax(2) <= 2).nonzero().t()
    pseudo = offsets[sources, targets].flip(1) / 4 + 0.5
    layer = SplineConv(inputs, outputs, 2, 5, aggr="add", root_weight=False).double()
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(height * width, inputs, dtype=torch.float64, requires_grad=True)

    picture = x.t().reshape(1, inputs, height, width)
    kernel = layer.weight.reshape(5, 5, inputs, outputs).permute(3, 2, 0, 1)
    expected = torch.nn.functional.conv2d(picture, kernel, layer.bias, padding=2)[0].flatten(1).t()
    found = layer(x, torch.stack([sources, targets]), pseudo)
    grad, leaves = torch.randn_like(found), (x, layer.weight, layer.bias)
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y, leaves, grad)) for y in (found, expected))
    )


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
    with pytest.raises(tk.ShapeError, match=r"size\[1\] must not be negative"):
        layer((x, None), edge_index, edge_attr, size=(5, -1))
    with pytest.raises(tk.ShapeError, match="x must be two-dimensional"):
        layer(x[None], edge_index, edge_attr)
    with pytest.raises(tk.ArgumentError, match="edge_index must be a tensor, got list"):
        layer(x, edge_index.tolist(), edge_attr)
    with pytest.raises(tk.ArgumentError, match="must be on the CPU"):
        layer.to("meta")(x, edge_index, edge_attr)
