"""tensorkit.pyg: PyTorch Geometric's own layer, against itself on plain PyTorch."""

import contextlib
import copy
import pickle
import subprocess
import sys

import pytest

import tensorkit as tk
import tensorkit.pyg

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")

import plain_torch  # noqa: E402
from torch_geometric.nn import SplineConv, graclus, voxel_grid  # noqa: E402
from torch_geometric.nn.conv import spline_conv as module  # noqa: E402

from tensorkit._torch.splines import geometric  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
    pytest.mark.filterwarnings("error:We do not recommend using the non-optimized CPU"),
]
OWN_FORWARD = SplineConv.forward


@pytest.fixture(autouse=True, scope="module")
def enabled():
    """Other files compare with PyG's layer, so they get it back as it was."""
    before = {owner: dict(vars(owner)) for owner in (SplineConv, module, pyg.typing)}
    tensorkit.pyg.enable()
    yield
    for owner, names in before.items():
        for name, value in list(vars(owner).items()):
            if name not in names:
                delattr(owner, name)
            elif value is not names[name]:
                setattr(owner, name, names[name])


@pytest.fixture
def fused(monkeypatch):
    """A list that grows with each fused convolution."""
    calls, convolve = [], geometric.convolve_into
    monkeypatch.setattr(geometric, "convolve_into", lambda *a: calls.append(1) or convolve(*a))
    return calls


@contextlib.contextmanager
def without_tensorkit():
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="non-optimized"):  # noqa: PT031
        patch.setattr(module, "spline_basis", plain_torch.spline_basis)
        patch.setattr(module, "spline_weighting", plain_torch.spline_weighting)
        patch.setattr(SplineConv, "forward", OWN_FORWARD)
        patch.setattr(geometric, "_fused", lambda *_: None)
        yield


@pytest.fixture
def graph():
    torch.manual_seed(0)
    pairs = torch.randperm(20)[:12]
    edge_index = torch.stack([pairs // 4, pairs % 4])
    return torch.randn(5, 3, requires_grad=True), edge_index, torch.rand(12, 2, requires_grad=True)


def assert_is_pygs_result(network, *inputs, **options):
    def outcome():
        results = torch.utils._pytree.tree_leaves(network(*inputs, **options))
        given = [*torch.utils._pytree.tree_leaves(inputs), *network.parameters()]
        leaves = [t for t in given if t is not None and t.requires_grad]
        loss = sum(result.square().sum() for result in results)
        return results, torch.autograd.grad(loss, leaves, materialize_grads=True)

    found = outcome()
    with without_tensorkit():
        torch.testing.assert_close(found, outcome())


@pytest.mark.parametrize(
    ("options", "fuses"),
    [
        ({}, True),
        ({"aggr": "add", "degree": 2, "is_open_spline": False}, True),
        ({"aggr": "max", "root_weight": False, "bias": False}, True),
        ({"aggr": pyg.nn.aggr.SumAggregation(), "node_dim": 0}, True),
        ({"flow": "target_to_source"}, True),
        ({"aggr": "min"}, False),
        ({"aggr": "softmax", "aggr_kwargs": {"learn": True}}, False),
        ({"aggr": ["mean", "max"], "root_weight": False, "bias": False}, False),
    ],
    ids=str,
)
def test_layers(graph, fused, options, fuses):
    layer = SplineConv(3, 4, 2, [4, 3], **options)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    assert_is_pygs_result(layer, *graph)
    assert len(fused) == fuses


@pytest.mark.parametrize(("targets", "size"), [(4, None), (4, (5, 4)), (0, (5, 7)), (0, None)])
@pytest.mark.parametrize("root_weight", [True, False])
@pytest.mark.parametrize("in_channels", [(3, 6), (-1, -1)], ids=str)
def test_bipartite_graphs(graph, fused, targets, size, root_weight, in_channels):
    layer = SplineConv(in_channels, 4, 2, 3, root_weight=root_weight)
    pair = (graph[0], torch.randn(targets, 6, requires_grad=True) if targets else None)
    if in_channels[0] < 0:
        layer((graph[0], torch.randn(4, 6)), *graph[1:])
    assert_is_pygs_result(layer, pair, *graph[1:], size=size)
    assert len(fused) == 1 + (in_channels[0] < 0)


def test_a_pair_with_reversed_flow(graph):
    layer = SplineConv(3, 4, 2, 3, flow="target_to_source")
    assert_is_pygs_result(layer, (graph[0], torch.randn(5, 3, requires_grad=True)), *graph[1:])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_other_forms_of_a_graph(graph, fused):
    layer, (x, edge_index, edge_attr) = SplineConv(3, 4, 2, 3), graph
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), edge_attr.detach(), (4, 5, 2)).coalesce()
    wrapped = pyg.EdgeIndex(edge_index, sparse_size=(5, 4))
    assert_is_pygs_result(layer, (x, None), matrix)
    assert_is_pygs_result(layer, (x, None), matrix, edge_attr)
    torch.testing.assert_close(layer((x, None), wrapped, edge_attr), layer((x, None), matrix))
    assert len(fused) == 4


def test_a_largest_message_of_0_gets_the_whole_gradient_and_half_in_pyg():
    layer = SplineConv(1, 1, 1, 2, aggr="max", root_weight=False)
    torch.nn.init.ones_(layer.weight)
    x = torch.zeros(2, 1, requires_grad=True)

    def slope():
        result = layer(x, torch.tensor([[0], [1]]), torch.zeros(1, 1))
        return torch.autograd.grad(result.sum(), x)[0][0].item()

    assert slope() == 1
    with without_tensorkit():
        assert slope() == 0.5


class OwnForward(SplineConv):
    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr, size=None).tanh()


class OwnPropagate(SplineConv):
    def propagate(self, edge_index, size=None, **kwargs):
        return 2 * super().propagate(edge_index, size=size, **kwargs)


class OwnMessage(SplineConv):
    def message(self, x_j, edge_attr):
        return super().message(x_j, edge_attr).relu()


class OwnAggregate(SplineConv):
    def aggregate(self, inputs, index, dim_size):
        return super().aggregate(inputs.square(), index, dim_size=dim_size)


class OwnUpdate(SplineConv):
    def update(self, inputs):
        return inputs + 1


@pytest.mark.parametrize("kind", [OwnForward, OwnPropagate, OwnMessage, OwnAggregate, OwnUpdate])
def test_subclasses(graph, fused, kind):
    layer = kind(3, 4, 2, 3)
    whole = torch.nn.Module()
    whole.layer, whole.plain = layer, SplineConv(3, 4, 2, 3, aggr="min")
    whole.forward = lambda *given: layer(*given) + whole.plain(*given)
    assert_is_pygs_result(whole, *graph)
    assert len(fused) == (kind in (OwnForward, OwnPropagate))


@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.register_message_forward_hook,
        lambda layer: layer.register_aggregate_forward_hook,
        lambda layer: layer.register_propagate_forward_hook,
        lambda layer: layer.aggr_module.register_forward_hook,
        lambda layer: layer.lin.register_forward_hook,
    ],
)
def test_hooks_run_until_they_are_removed(graph, fused, register):
    layer = SplineConv(3, 4, 2, 3)
    plain = layer(*graph)
    with register(layer)(lambda _module, _inputs, output: 2 * output):
        assert not torch.allclose(layer(*graph), plain)
        assert_is_pygs_result(layer, *graph)
    fused.clear()
    assert torch.equal(layer(*graph), plain)
    assert len(fused) == 1


def test_a_method_replaced_on_one_layer(graph):
    layer = SplineConv(3, 4, 2, 3)
    layer.update = lambda inputs: inputs + 1
    assert_is_pygs_result(layer, *graph)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = SplineConv(-1, 4, 2, 3), SplineConv(4, 2, 2, 3, aggr="add")

    def forward(self, x, edge_index, edge_attr):
        return self.second(self.first(x, edge_index, edge_attr).tanh(), edge_index, edge_attr)


def test_to_hetero_and_hetero_conv(graph, fused):
    x, edge_index, edge_attr = graph
    kinds = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    edges = dict(zip(kinds, (edge_index, edge_index.flip(0), edge_index), strict=True))
    inputs = {"a": x, "b": torch.randn(4, 6)}, edges, dict.fromkeys(kinds, edge_attr)
    assert_is_pygs_result(pyg.nn.to_hetero(Network(), (["a", "b"], kinds)), *inputs)
    layers = {kind: SplineConv(-1, 4, 2, 3) for kind in kinds}
    assert_is_pygs_result(pyg.nn.HeteroConv(layers), *inputs)
    assert len(fused) == 9


def test_an_explainer_masks_the_edges_and_the_layer_fuses_again_after_it(graph, fused):
    network, (x, edge_index, edge_attr) = Network(), (t.detach() for t in graph)
    network(x, edge_index, edge_attr)

    def edge_mask():
        torch.manual_seed(0)
        explainer = pyg.explain.Explainer(
            network,
            pyg.explain.GNNExplainer(epochs=3),
            "model",
            {"mode": "regression", "task_level": "node", "return_type": "raw"},
            edge_mask_type="object",
        )
        return explainer(x, edge_index, edge_attr=edge_attr, index=1).edge_mask

    found = edge_mask()
    assert found.any()
    with without_tensorkit():
        torch.testing.assert_close(found, edge_mask())
    fused.clear()
    network(x, edge_index, edge_attr)
    assert len(fused) == 2


@pytest.mark.parametrize(
    "transform",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        torch.jit.script,
        lambda layer: torch.compile(layer, backend="aot_eager", fullgraph=True),
    ],
    ids=["copy", "pickle", "script", "compile"],
)
@pytest.mark.parametrize("root_weight", [True, False])
def test_copies_and_compilers(graph, fused, transform, root_weight):
    layer = SplineConv(3, 4, 2, 3, root_weight=root_weight, bias=root_weight)
    found = transform(layer)(*graph)
    assert len(fused) == (transform is not torch.jit.script)
    torch.testing.assert_close(found, layer(*graph))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_data_loader_workers_run_a_layer():
    layer = SplineConv(16, 16, 2, 3).requires_grad_(False)
    given = torch.randn(2000, 16), torch.randint(2000, (2, 20_000)), torch.rand(20_000, 2)
    expected = layer(*given)
    loader = torch.utils.data.DataLoader(
        range(3),
        num_workers=2,
        collate_fn=lambda _: layer(*given),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [torch.equal(found, expected) for found in loader] == [True] * 3


def test_bad_input_gets_an_error(graph):
    layer, (x, edge_index, edge_attr) = SplineConv(3, 4, 2, 3), graph
    with pytest.raises(ValueError, match="expected size 4"):
        layer(x, edge_index, edge_attr, size=(5, 4))
    with pytest.raises(IndexError, match="edge_index"):
        layer(x, edge_index + 1, edge_attr)
    for aggr in "mean", "min":  # fused, and not
        with pytest.raises(tk.ArgumentError, match="edge_attr must hold the pseudo-coordinates"):
            SplineConv(3, 4, 2, 3, aggr=aggr)(x, edge_index)


def test_another_device_goes_to_what_pyg_had_or_is_named(graph, monkeypatch):
    layer, given = SplineConv(3, 4, 2, 3).to("meta"), [t.to("meta") for t in graph]
    monkeypatch.setattr(geometric, "_other_basis", None)
    with pytest.raises(tk.ArgumentError, match="must be on the CPU"):
        layer(*given)
    monkeypatch.setattr(geometric, "_other_basis", lambda pseudo, *_: (pseudo, pseudo))
    monkeypatch.setattr(geometric, "_other_weighting", lambda x, weight, *_: x @ weight[0])
    assert layer(*given).shape == (5, 4)


@pytest.mark.parametrize("weighted", [False, True])
def test_graclus_pairs_neighbours_until_none_are_left(weighted):
    torch.manual_seed(0)
    edge_index = pyg.utils.to_undirected(torch.randint(200, (2, 400)))
    edge_index = edge_index[:, torch.randperm(edge_index.size(1))]
    weight = torch.rand(edge_index.size(1), requires_grad=True) if weighted else None
    clusters = graclus(edge_index, weight, 203)
    assert (clusters.dtype, clusters.shape) == (torch.long, (203,))
    sizes, edges = clusters.bincount(minlength=203), set(map(tuple, edge_index.T.tolist()))
    assert sizes.max() == 2
    for node, cluster in enumerate(clusters.tolist()):
        assert cluster == node or (cluster < node and (cluster, node) in edges)
    assert not any(a != b and sizes[a] == sizes[b] == 1 for a, b in edges)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_graclus_takes_the_heaviest_edge_in_any_order_of_visits(dtype):
    """On a ring whose edges are light and heavy in turn."""
    ring = torch.stack([torch.arange(40), torch.arange(40).roll(-1)])
    weight = torch.tensor([1, 5], dtype=dtype).repeat(40)
    clusters = graclus(torch.cat([ring, ring.flip(0)], 1), weight)
    assert clusters.tolist() == [0, *(node for node in range(1, 39, 2) for _ in "ab"), 0]


def test_graclus_follows_the_seed_and_skips_edges_that_weigh_nan_or_less_than_nothing():
    edge_index, found = torch.ones(30, 30).nonzero().T, []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        found.append(graclus(edge_index).tolist())
    assert found[0] == found[1] != found[2]
    for value in -1.0, torch.nan:
        assert graclus(edge_index, torch.full((900,), value)).tolist() == list(range(30))
    assert graclus(edge_index[:, :0], num_nodes=2).tolist() == [0, 1]


def test_voxel_grid_numbers_the_boxes_of_each_graph():
    pos = torch.tensor([[0, 0], [4.9, 1], [5, 1], [11, 9], [0, 5], [0, 0]]) + 1
    batch = torch.tensor([0, 0, 0, 0, 0, 1])
    assert voxel_grid(pos, 5, batch).tolist() == [0, 0, 1, 5, 3, 6]
    assert voxel_grid(pos, [5, 10], batch, start=0, end=19).tolist() == [0, 1, 1, 6, 0, 8]
    assert voxel_grid(pos[:, 0].long(), 5).tolist() == [0, 0, 1, 2, 0, 0]
    assert voxel_grid(pos.requires_grad_(), 100).tolist() == [0] * 6
    assert voxel_grid(pos[:0], 5).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e, _: graclus(e, num_nodes=3), tk.BoundsError, r"edge_index .* \[0, 3\)"),
        (lambda e, _: graclus(e.flip(0), num_nodes=3), tk.BoundsError, "edge_index"),
        (lambda e, pos: graclus(e, pos), tk.ShapeError, "weight must have shape"),
        (lambda _, pos: voxel_grid(pos, [1, 0]), tk.ArgumentError, "size must be positive"),
        (lambda _, pos: voxel_grid(pos, 1e-20), tk.ArgumentError, "size is too small"),
        (lambda _, pos: voxel_grid(pos / 0, 1), tk.ArgumentError, "pos must be finite"),
        (lambda _, pos: voxel_grid(pos, 1, None, 9, 0), tk.ArgumentError, "end must not lie"),
    ],
)
def test_bad_input_to_a_clustering_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.tensor([[0, 1], [1, 3]]), torch.eye(2))


PROGRAM = """
import sys, warnings
import tensorkit.pyg
assert "torch" not in sys.modules
{before}
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data
from torch_geometric.nn import SplineConv
from torch_geometric import typing
{after}
assert WITH_SPLINE and typing.WITH_SPLINE
forward = SplineConv.forward
tensorkit.pyg.enable()
assert SplineConv.forward is forward

warnings.simplefilter("error", UserWarning)
torch.manual_seed(0)
data = T.TargetIndegree()(Data(x=torch.randn(30, 8), edge_index=torch.randint(30, (2, 200))))
layer, labels = SplineConv(8, 3, dim=1, kernel_size=2), data.x[:, :3].argmax(1)
optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
for epoch in range(30):
    optimizer.zero_grad()
    scores = layer(data.x, data.edge_index, data.edge_attr)
    torch.nn.functional.cross_entropy(scores, labels).backward()
    optimizer.step()
assert torch.equal(scores.argmax(1), labels)
"""
ENABLE = "tensorkit.pyg.enable()\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ENABLE, "WITH_SPLINE = typing.WITH_SPLINE"),
        ("", "WITH_SPLINE = getattr(typing, 'WITH_SPLINE', False)\n" + ENABLE),
    ],
    ids=["before the imports", "after them"],
)
def test_a_program_trains_with_two_more_lines(before, after):
    subprocess.run([sys.executable, "-c", PROGRAM.format(before=before, after=after)], check=True)
