"""The reference implementation is right where PyG's layers are wrong, and takes what they take."""

import io

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_magna import backend, nn
from pyg_magna.nn import reference
from tests.layers import PAIRS, each_gat_like_pair, twins
from tests.support import assert_close, assert_same_function, awkward_graph, features, leaves

each_version = pytest.mark.parametrize("pair", [PAIRS["gat"], PAIRS["gatv2"]], ids=["gat", "gatv2"])


@pytest.mark.parametrize(
    "build", [*(pair[0] for pair in PAIRS.values()), lambda *_, **k: nn.AGNNConv(**k)]
)
@pytest.mark.parametrize("loops", [True, False])
def test_int32_edges(build, loops):
    conv, x, edges = build(4, 5, 3, add_self_loops=loops).double(), features(12, 4), awkward_graph()
    with backend("reference"):
        assert_same_function(conv(x, edges.int()), conv(x, edges), leaves(conv, x=x))


def loops_by_hand(edges, attr, count):
    kept = edges[0] != edges[1]
    into = ((edges[1] == torch.arange(count).unsqueeze(1)) & kept).to(attr)
    means = into @ attr / into.sum(1, keepdim=True).clamp(min=1)
    loops = torch.arange(count).expand(2, -1)
    return torch.cat([edges[:, kept], loops], 1), torch.cat([attr[kept], means])


@each_version
@pytest.mark.parametrize("sizes", [(7, 12), (12, 7), (12, 12), (12,)], ids=str)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("explained", [False, True])
def test_loops_and_edge_features_under_either_flow(pair, sizes, flow, explained):
    ours, pygs = twins(pair, lambda layer: layer((4, 4), 5, 3, edge_dim=2, residual=True))
    ours.flow, pygs.add_self_loops = flow, False
    x, edges, attr = (
        [features(n, 4) for n in sizes],
        awkward_graph(sizes[0], sizes[-1]),
        features(46, 2),
    )
    expected = pygs((x[0], x[-1]), *loops_by_hand(edges, attr, min(sizes)))
    inputs = {"x_src": x[0], "x_dst": x[-1], "edge_attr": attr}
    if flow == "target_to_source":
        x, edges = x[::-1], edges.flip(0)
    if explained:
        set_masks(ours, torch.ones(46), edges, apply_sigmoid=False)
    with backend("reference"):
        out = ours(tuple(x) if len(x) == 2 else x[0], edges, attr)
    assert_same_function(out, expected, leaves(ours, **inputs), leaves(pygs, **inputs))


@each_gat_like_pair
@pytest.mark.parametrize("fill_value", ["mean", "max", None, torch.ones(12, 2).cumsum(0)], ids=type)
def test_edge_features_that_pyg_takes(pair, fill_value, path):
    ours, other = twins(pair, lambda layer: layer(4, 5, 3, edge_dim=2, fill_value=fill_value))
    x, edges, attr = features(12, 4), awkward_graph(), torch.randint(4, (46, 2))
    expected = other(x, edges, attr.double())
    assert_close(ours(x, edges, attr), expected)
    assert_close(ours(x, edges, attr.double().unsqueeze(1)), expected)


@pytest.mark.parametrize("loops", [True, False])
def test_a_scripted_agnn(loops):
    ours, pygs = twins((nn.AGNNConv, pyg.AGNNConv), lambda layer: layer(add_self_loops=loops))
    x, edges = features(12, 5), awkward_graph()
    torch.jit.save(torch.jit.script(ours), saved := io.BytesIO())
    scripted = torch.jit.load(io.BytesIO(saved.getvalue()))
    assert_same_function(scripted(x, edges), pygs(x, edges), {"x": x})


WITHOUT_LOOPS = {
    "gat": lambda: nn.GATConv(4, 5, 3, add_self_loops=False),
    "gatv2": lambda: nn.GATv2Conv(4, 5, 3, add_self_loops=False),
    "transformer": lambda: nn.TransformerConv(4, 5, 3),
    "appnp": lambda: nn.APPNP(2, 0.2, add_self_loops=False),
    "agnn": lambda: nn.AGNNConv(add_self_loops=False),
    "magna": lambda: nn.MAGNA(4, 15, 1, heads=3, top_k=2, add_self_loops=False),
}


@pytest.mark.parametrize("build", WITHOUT_LOOPS.values(), ids=WITHOUT_LOOPS)
def test_without_loops_no_value_is_read(build):
    args = torch.randn(12, 4), awkward_graph()
    assert build().to("meta")(*(x.to("meta") for x in args)).shape == build()(*args).shape


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gat, self.gatv2 = nn.GATConv(4, 2, 2, edge_dim=2), nn.GATv2Conv(4, 2, 2)
        self.agnn, self.block = nn.AGNNConv(), nn.MAGNABlock(4, 2, K=2)
        self.dot, self.appnp = nn.TransformerConv(4, 2, 2, edge_dim=2), nn.APPNP(2, 0.2)
        self.typed = nn.RMAGNAConv(4, 2, 3, heads=2, K=1, add_self_loops=False)

    def forward(self, x, edge_index, edge_attr):
        x = self.agnn(self.gatv2(self.gat(x, edge_index, edge_attr), edge_index), edge_index)
        x = self.appnp(self.dot(x, edge_index, edge_attr), edge_index)
        x = self.block(x, edge_index, edge_weight=edge_attr[:, 0].relu())
        return self.typed(x, edge_index, edge_index[0] % 3)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_takes_other_sizes(dynamo, tmp_path):
    onnxruntime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
    net, file, free = Net().eval(), str(tmp_path / "net.onnx"), torch.export.Dim.DYNAMIC
    axes = {"x": 0, "edge_index": 1, "edge_attr": 0}
    sizes = {"dynamic_shapes": [{axis: free} for axis in axes.values()]}
    if not dynamo:
        sizes = {"dynamic_axes": {name: [axis] for name, axis in axes.items()}, "opset_version": 18}
    sample = torch.randn(12, 4), awkward_graph(), torch.randn(46, 2)
    torch.onnx.export(net, sample, file, input_names=list(axes), dynamo=dynamo, **sizes)
    args = torch.randn(30, 4), awkward_graph(30, 30, 70), torch.randn(76, 2)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    (out,) = session.run(None, {name: x.numpy() for name, x in zip(axes, args, strict=True)})
    with backend("reference"):
        assert_close(torch.from_numpy(out), net(*args), 1e-4)


@pytest.mark.parametrize("name", reference.__all__)
@pytest.mark.parametrize("loops", [True, False])
def test_the_upstream_copy_is_our_layer(name, loops):
    edges = awkward_graph()
    sizes, options, inputs = {
        "MAGNAConv": ((4, 5), {"edge_dim": 2}, {"edge_attr": features(46, 2)}),
        "RMAGNAConv": ((4, 5, 3), {}, {"edge_type": edges[0] % 3}),
        "MAGNABlock": ((15,), {}, {}),
    }[name]
    pair = getattr(nn, name), getattr(reference, name)
    ours, paper = twins(pair, lambda cls: cls(*sizes, heads=3, add_self_loops=loops, **options))
    x = features(12, sizes[0])
    outs = [module(x, edges, **inputs) for module in (ours, paper)]
    assert_same_function(*outs, leaves(ours, x=x), leaves(paper, x=x))
