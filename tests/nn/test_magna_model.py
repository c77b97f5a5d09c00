import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_magna import backend
from pyg_magna.nn import GAM, MAGNA, MAGNABlock, MAGNAConv, RMAGNAConv
from tests import oracle
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    leaves,
    randomise,
)


@pytest.mark.parametrize("norm", [True, False])
@pytest.mark.parametrize("feed_forward", [True, False])
def test_block_equation(norm, feed_forward, path):
    block = randomise(MAGNABlock(15, 3, norm=norm, feed_forward=feed_forward, K=2).double())
    x, edges = features(12, 15), awkward_graph()

    def normed(x, layer):
        return F.layer_norm(x, [15], layer.weight, layer.bias) if norm else x

    h = x + oracle.magna(block.conv, normed(x, block.norm_conv), edges)[0] @ block.lin_out.weight.T
    if feed_forward:
        h = h + block.lin_ff2(block.lin_ff1(normed(h, block.norm_ff)).relu())
    assert_same_function(block(x, edges), h, leaves(block, x=x))
    assert_close(block(x, edges, return_attention_weights=True)[0], h)


def test_a_relational_block_on_a_heterogeneous_graph(device):
    data = HeteroData()
    data["a"].x, data["b"].x = features(12, 15), features(7, 15)
    data["a", "to", "b"].edge_index, data["b", "to", "b"].edge_index = (
        awkward_graph(12, 7),
        awkward_graph(7, 7),
    )
    joined = data.to_homogeneous().to(device)
    block = MAGNABlock(15, 3, num_relations=2).to(device).double()
    outs = []
    for name in "fused", "reference":
        with backend(name):
            outs.append(block(joined.x, joined.edge_index, joined.edge_type))
    assert_same_function(*outs, leaves(block))


@pytest.mark.parametrize("jk", [None, "cat", "max", "lstm"])
@pytest.mark.parametrize("out_channels", [None, 3])
def test_every_parameter_trains_and_resets(jk, out_channels):
    model = MAGNA(-1, 15, 2, out_channels, dropout=0.2, jk=jk, heads=3)
    out = model(torch.randn(12, 4), awkward_graph(), batch=torch.zeros(12).long())
    assert out.shape == (12, out_channels or 15)
    out.square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    for parameter in model.parameters():
        parameter.data.fill_(7)
    model.reset_parameters()
    assert not any((parameter == 7).any() for parameter in model.parameters())


def binary_tree(depth):
    """Edges towards the root in sampling order, and the nodes and edges of each hop."""
    child = torch.arange(1, 2 ** (depth + 1) - 1)
    counts = [2**hop for hop in range(depth + 1)]
    return torch.stack([child, (child - 1) // 2]), counts, counts[1:]


@pytest.mark.parametrize("depth", [6, 7])
def test_trimming_cuts_k_hops_a_block(depth):
    model = MAGNA(4, 15, 3, heads=3, K=2, edge_dim=2).double()
    edges, *counts = binary_tree(depth)
    x, attr = features(edges.size(1) + 1, 4), features(edges.size(1), 2)
    weight = torch.rand(edges.size(1))
    trimmed = model(x, edges, weight, attr, torch.zeros(len(x)).long(), 1, *counts)
    assert model.receptive_field == 6 and len(trimmed) == 2 ** (depth - 3) - 1
    assert_close(trimmed[:1], model(x, edges, weight, attr)[:1])


def test_trimming_a_shallow_sample_is_refused():
    edges, *counts = binary_tree(3)
    with pytest.raises(ValueError, match="receptive field of 6"):
        MAGNA(4, 8, 3, K=2)(torch.randn(15, 4), edges, None, None, None, None, *counts)


@pytest.mark.parametrize(
    "norm, kwargs, kind",
    [
        ("batch_norm", {"eps": 0.5}, pyg.BatchNorm),
        ("graph_norm", {"eps": 0.5}, pyg.GraphNorm),
        ("layer_norm", {"eps": 0.5}, pyg.LayerNorm),
        (pyg.InstanceNorm(15, eps=0.5), None, pyg.InstanceNorm),
    ],
)
@pytest.mark.parametrize("jk", [None, "cat"])
def test_pygs_norms(norm, kwargs, kind, jk):
    model = MAGNA(4, 15, 2, 3, heads=3, norm=norm, norm_kwargs=kwargs, jk=jk).double().eval()
    norms = [module for module in model.modules() if isinstance(module, kind)]
    assert len(norms) == (4 if jk and not kwargs else 5)
    assert all(getattr(norm, "module", norm).eps == 0.5 for norm in norms)
    (x, y), edges = features(2, 12, 4), awkward_graph()
    both = model(torch.cat([x, y]), torch.cat([edges, edges + 12], 1), batch=torch.arange(24) // 12)
    assert_close(both, torch.cat([model(one, edges, batch=torch.arange(12) * 0) for one in (x, y)]))


def test_the_keywords_of_pygs_gat():
    options = {"act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}, "act_first": True}
    model = MAGNA((-1, -1), 15, 2, heads=3, v2=True, norm=None, jk="last", **options)
    assert model(torch.randn(12, 4), awkward_graph()).shape == (12, 15)
    assert model.act.negative_slope == 0.3 and model.blocks[1].conv.score == "gatv2"
    assert MAGNA(4, 8, 1, act=torch.tanh).act is torch.tanh
    for name, value in ("norm", "no_norm"), ("norm", 2.5), ("score", "dot"):
        with pytest.raises(ValueError, match=f"'{name}'"):
            MAGNA(4, 8, 1, v2=True, **{name: value})


@pytest.mark.parametrize("options", [{}, {"norm": "graph_norm", "jk": "cat"}], ids=str)
def test_to_hetero_on_one_type_is_the_model(options):
    model = MAGNA(4, 15, 2, 3, dropout=0.5, heads=3, edge_dim=2, **options).double()
    kind, x = ("a", "to", "a"), features(12, 4)
    inputs = {
        "edge_index": awkward_graph(),
        "edge_weight": torch.rand(46),
        "edge_attr": features(46, 2),
    }
    hetero = pyg.to_hetero(model, (["a"], [kind]))
    for training in True, False:
        torch.manual_seed(1)
        with backend("reference"):  # Whose dropout draws as torch's does.
            out = hetero.train(training)({"a": x}, **{k: {kind: v} for k, v in inputs.items()})
            torch.manual_seed(1)
            assert_close(out["a"], model.train(training)(x, **inputs))


def test_to_hetero_copies_blocks_in_a_model_of_ones_own():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.block = MAGNABlock(15, 3, feed_forward=False, norm=False, add_self_loops=False)

        def forward(self, x, edge_index):
            return self.block(x, edge_index)

    x = {"a": features(12, 15), "b": features(7, 15)}
    edges = {("a", "to", "b"): awkward_graph(12, 7), ("b", "to", "a"): awkward_graph(7, 12)}
    model = pyg.to_hetero(Net(), (list(x), list(edges))).double()
    diffused, _ = oracle.magna(model.block.conv.a__to__b, (x["a"], x["b"]), edges["a", "to", "b"])
    with backend("fused"):
        assert_close(model(x, edges)["b"], x["b"] + model.block.lin_out.b(diffused))


class OneHop(NeighborLoader):
    """Like ``num_neighbors=[-1]``, but needs neither pyg-lib nor torch_sparse."""

    def __iter__(self):
        edges = self.data.edge_index
        for seeds in torch.randperm(12).split(5):
            into = torch.isin(edges[1], seeds)
            others = edges[0, into].unique()
            nodes = torch.cat([seeds, others[~torch.isin(others, seeds)]])
            place = torch.zeros(12).long().index_copy(0, nodes, torch.arange(len(nodes)))
            inputs = {
                key: value[into] for key, value in self.data if key not in ("x", "edge_index")
            }
            yield Data(
                edge_index=place[edges[:, into]], n_id=nodes, batch_size=len(seeds), **inputs
            )


@pytest.mark.parametrize("loader", [OneHop, *[NeighborLoader] * WITH_TORCH_SPARSE])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"K": 0, "degree": True},
        {"theta": "gate", "concat": False, "residual": True, "jk": "cat", "norm": "graph_norm"},
        {"edge_dim": 2, "top_k": 2, "add_self_loops": False},
        {"num_relations": 3},
    ],
    ids=str,
)
def test_inference_from_one_hop_batches_is_exact(loader, options, monkeypatch):
    monkeypatch.setattr("pyg_magna.nn.models.inference.ROWS", 5)
    model = randomise(MAGNA(4, 15, 2, 3, **{"heads": 3, "K": 3} | options)).double().eval()
    x, edges, inputs = features(12, 4).detach(), awkward_graph(), {"edge_weight": torch.rand(46)}
    if "edge_dim" in options:
        inputs["edge_attr"] = features(46, 2).detach()
    if "num_relations" in options:
        inputs["edge_type"] = edges[0] % 3
    batches = loader(Data(x, edges, **inputs), [-1], batch_size=5)
    for cache in False, True:
        assert_close(model.inference(batches, cache=cache), model(x, edges, **inputs))


def test_inference_refuses_what_it_cannot_reproduce():
    loader = OneHop(Data(torch.randn(13, 4), awkward_graph()), [-1])
    for model, reason in [
        (MAGNA(4, 15, 1, heads=3), "evaluation mode"),
        (MAGNA(4, 15, 1, heads=3, aggr="max").eval(), "'aggr'"),
        (MAGNA(4, 15, 1, heads=3).eval(), "every node"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.inference(loader)


@pytest.mark.parametrize(
    "name, build",
    [
        ("K", lambda n: MAGNAConv(4, 5, K=1001)),
        ("K", lambda n: MAGNA(4, 8, 2, K=n)),
        ("heads", lambda n: MAGNAConv(4, 5, n)),
        ("out_channels", lambda n: MAGNAConv(4, 10_000, 10_000)),
        ("top_k", lambda n: MAGNAConv(4, 5, top_k=n)),
        ("num_relations", lambda n: RMAGNAConv(4, 5, n)),
        ("ff_channels", lambda n: MAGNABlock(8, ff_channels=n)),
        ("hidden_channels", lambda n: MAGNA(4, n, 2)),
        ("num_layers", lambda n: MAGNA(4, 8, n)),
        ("num_layers . K", lambda n: MAGNA(4, 8, 1000, K=1000)),
        ("num_steps", lambda n: GAM(4, 8, 2, num_steps=n)),
        ("num_agents", lambda n: GAM(4, 8, 2, num_agents=n)),
    ],
)
def test_absurd_sizes_are_refused(name, build):
    with pytest.raises(ValueError, match=f"'{name}' .* the limit of"):
        build(10**9)
