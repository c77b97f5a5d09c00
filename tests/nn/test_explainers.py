"""PyG's explainers work, and their masks and scores stay on the caller's edges."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain import Explainer, algorithm
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import get_num_hops

from pyg_magna import nn
from tests.layers import twins
from tests.support import assert_close, awkward_graph


class Typed(nn.RMAGNAConv):
    def forward(self, x, edge_index, **kwargs):
        return super().forward(x, edge_index, edge_index[0] % 3, **kwargs)


LAYERS = {
    "gat": lambda: nn.GATConv(4, 5, 3),
    "gatv2": lambda: nn.GATv2Conv(4, 5, 3),
    "agnn": nn.AGNNConv,
    "transformer": lambda: nn.TransformerConv(4, 5, 3),
    "appnp": lambda: nn.APPNP(3, 0.2),
    "magna": lambda: nn.MAGNAConv(4, 5, 3, K=3),
    "reversed": lambda: nn.GATv2Conv(4, 5, 3, flow="target_to_source"),
    "model": lambda: nn.MAGNA(4, 15, 2, heads=3, K=2),
}
each_layer = pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)


def graph():
    """Features, edges without loops, and the same edges after one loop per node."""
    edges = torch.cat([awkward_graph(), torch.tensor([[2, 3], [3, 2]])], 1)
    edges = edges[:, edges[0] != edges[1]]
    return torch.randn(12, 4), edges, torch.cat([torch.arange(12).expand(2, -1), edges], 1)


def explainer(model, method, kind="model", **options):
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    return Explainer(model, method, kind, config, edge_mask_type="object", **options)


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "transformer"])  # No loops.
@pytest.mark.parametrize("loops", [12, 5])
def test_masks_with_existing_loops(name, loops):
    conv, (x, edges, looped) = LAYERS[name](), graph()
    mask, looped, unmasked = torch.rand(edges.size(1)), looped[:, 12 - loops :], conv(x, edges)
    set_masks(conv, torch.ones_like(mask), edges, apply_sigmoid=False)
    assert_close(conv(x, edges), unmasked)
    set_masks(conv, mask, edges, apply_sigmoid=False)
    expected = conv(x, edges)
    set_masks(conv, torch.cat([torch.rand(loops), mask]), looped, apply_sigmoid=False)
    assert_close(conv(x, looped), expected)
    assert not torch.allclose(expected, unmasked)


def test_a_model_that_adds_loops_itself_is_masked_as_in_pyg():
    convs, (x, _, looped) = twins((nn.GATConv, pyg.GATConv)), graph()
    mask = torch.randn(looped.size(1) - 7)
    for conv in convs:
        set_masks(conv, mask, looped[:, 7:])
    assert_close(
        *(conv(x.double(), torch.cat([looped[:, 7:], looped[:, :12]], 1)) for conv in convs)
    )


@pytest.mark.parametrize(
    "build",
    [*(LAYERS[k] for k in ("gat", "gatv2", "magna", "reversed")), lambda: Typed(4, 5, 3, heads=3)],
)
def test_attention_explainer(build):
    conv, (x, _, looped) = build(), graph()
    looped = looped[:, 4:]
    _, (listed, alpha) = conv(x, looped, return_attention_weights=True)
    first = (looped.unsqueeze(2) == listed.unsqueeze(1)).all(0).int().argmax(1)
    found = explainer(conv, algorithm.AttentionExplainer("sum"))(x, looped).edge_mask
    assert_close(found, alpha[first].sum(1))


def test_attention_explainer_on_cosines():
    x, edges, looped = graph()
    weight = torch.cosine_similarity(x[looped[0]], x[looped[1]]).exp()
    expected = weight / torch.zeros(12).index_add(0, looped[1], weight)[looped[1]]
    found = explainer(nn.AGNNConv(), algorithm.AttentionExplainer())(x, looped).edge_mask
    assert_close(found, expected)


def test_other_message_hooks_see_what_pygs_see():
    seen, (x, _, looped) = [], graph()
    for conv in twins((nn.GATConv, pyg.GATConv)):
        conv.register_message_forward_hook(lambda _, args, out: seen.append(args[0]["alpha"]))
        conv(x.double(), looped)
    assert_close(*seen)


@pytest.mark.parametrize("name", LAYERS)
def test_graph_mask_follows_the_edges(name, monkeypatch):
    # Without its noise, which is drawn by position, its result depends on the edges alone.
    gate = algorithm.GraphMaskExplainer._hard_concrete
    monkeypatch.setattr(
        algorithm.GraphMaskExplainer,
        "_hard_concrete",
        lambda self, x, **_: (x.sigmoid(), gate(self, x, training=False)[1].sum()),
    )
    model, (x, _, looped), masks = LAYERS[name](), graph(), []
    order = torch.randperm(looped.size(1))
    for edges in looped, looped[:, order]:
        torch.manual_seed(1)
        method = algorithm.GraphMaskExplainer(get_num_hops(model), epochs=1, log=False)
        explain = explainer(copy.deepcopy(model), method, node_mask_type="object")
        masks.append(explain(x, edges, index=3).edge_mask)
    assert masks[0].std() > 0
    assert_close(masks[1], masks[0][order], 1e-4)


def captum():
    pytest.importorskip("captum")
    return algorithm.CaptumExplainer("Saliency")


METHODS = {
    "gnn": lambda: algorithm.GNNExplainer(epochs=2),
    "pg": lambda: algorithm.PGExplainer(epochs=1),
    "attention": algorithm.AttentionExplainer,
    "captum": captum,
    "dummy": algorithm.DummyExplainer,
}


class Scalar(torch.nn.Module):
    def __init__(self, model, node_type=None):
        super().__init__()
        self.model, self.node_type = model, node_type

    def forward(self, x, edge_index):
        out = self.model(x, edge_index)
        return (out if self.node_type is None else out[self.node_type])[:, :1]


def explain_node(model, name, x, edges):
    method, target = METHODS[name](), model(x, edges).detach()
    if name != "pg":
        return explainer(model, method)(x, edges, index=3)
    explain = explainer(model, method, "phenomenon")
    method.train(0, model, x, edges, target=target + 1, index=3)
    return explain(x, edges, target=target, index=3)


@each_layer
@pytest.mark.parametrize("name", METHODS)
def test_every_explainer(build, name):
    model, (x, edges, looped) = Scalar(build()), graph()
    if name == "attention" and isinstance(model.model, nn.APPNP):
        pytest.skip("it has no attention")
    before, mask = model(x, looped), explain_node(model, name, x, looped).edge_mask
    assert mask.shape == looped[0].shape and mask.isfinite().all() and mask.count_nonzero() > 0
    assert torch.equal(model(x, looped), before)
    if name == "captum" and not isinstance(model.model, nn.TransformerConv):
        assert_close(mask[12:], explain_node(model, name, x, edges).edge_mask)


@pytest.mark.parametrize("name", METHODS)
def test_every_explainer_on_a_heterogeneous_model(name):
    x = {"user": torch.randn(12, 4), "item": torch.randn(7, 4)}
    kinds = [("user", "knows", "user"), ("user", "buys", "item"), ("item", "suits", "user")]
    edges = {kind: awkward_graph(len(x[kind[0]]), len(x[kind[2]])) for kind in kinds}
    model = nn.MAGNA(4, 15, 2, heads=3, K=2, add_self_loops=False)
    masks = explain_node(Scalar(pyg.to_hetero(model, (list(x), kinds)), "user"), name, x, edges)
    for kind in kinds:
        mask = masks[kind].edge_mask
        assert mask.shape == (46,) and mask.isfinite().all() and mask.count_nonzero() > 0
