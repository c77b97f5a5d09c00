"""Features [B, N, F] on one graph give the stack of the B results."""

import pytest
import torch
from torch_geometric.utils import coalesce

from pyg_magna import backend, nn
from pyg_magna.kernels import cpu
from tests.nn.test_pyg_inputs import FORMS
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    leaves,
    randomise,
)

# Three samples of one head, so that the kernels are those of the other tests' three heads.
LAYERS = {
    "gat": lambda: nn.GATConv(4, 5, edge_dim=2, residual=True),
    "gatv2": lambda: nn.GATv2Conv(4, 5, concat=False),
    "gatv2 with edge features": lambda: nn.GATv2Conv(4, 5, edge_dim=2),
    "transformer": lambda: nn.TransformerConv(4, 5, edge_dim=2, beta=True),
    "magna": lambda: nn.MAGNAConv(4, 5, K=2, edge_dim=2, theta="gate", top_k=3),
    "cosine": lambda: nn.MAGNAConv(4, 5, K=2, score="cosine", theta="learn"),
    "two heads": lambda: nn.MAGNAConv(4, 5, 2, K=2, theta="gate", concat=False),
    "rmagna": lambda: nn.RMAGNAConv(4, 5, 3, K=2, add_self_loops=False),
}
ONE_NODE_SET = {
    "agnn": nn.AGNNConv,
    "model": lambda: nn.MAGNA(4, 5, 2, 3, heads=1, K=2, jk="lstm"),
    "batch norm": lambda: nn.MAGNA(4, 5, 1, heads=1, K=2, norm="batch_norm"),
}


def further_inputs(conv, edges):
    device = edges.device
    if isinstance(conv, nn.RMAGNAConv):
        return {"edge_type": edges[0] % 3, "edge_weight": torch.rand(46, device=device)}
    return {"edge_attr": features(46, 2, device=device)} if getattr(conv, "edge_dim", None) else {}


@pytest.mark.parametrize("build", (LAYERS | ONE_NODE_SET).values(), ids=LAYERS | ONE_NODE_SET)
def test_the_stack_of_the_results(build, device, path):
    conv, x = randomise(build()).to(device).double(), features(3, 12, 4, device=device)
    edges = awkward_graph(device=device)
    inputs = further_inputs(conv, edges)
    out = conv(x, edges, **inputs)
    assert out.is_contiguous()
    with backend("reference"):
        expected = torch.stack([conv(sample, edges, **inputs) for sample in x])
    assert_same_function(out, expected, leaves(conv, x=x, attr=inputs.get("edge_attr")))


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"rmagna"}))
def test_two_node_sets(name, path):
    conv, edges = randomise(LAYERS[name]()).double(), awkward_graph(12, 7)
    x, inputs = (features(3, 12, 4), features(3, 7, 4)), further_inputs(conv, edges)
    with backend("reference"):
        expected = torch.stack([conv(pair, edges, **inputs) for pair in zip(*x, strict=True)])
    assert_close(conv(x, edges, **inputs), expected)
    with pytest.raises(ValueError, match="as many samples"):
        conv((x[0], x[1][:2]), edges, **inputs)


@pytest.mark.parametrize("name", LAYERS)
def test_attention_has_a_row_per_sample(name, path):
    conv, x, edges = randomise(LAYERS[name]()).double(), features(3, 12, 4), awkward_graph()
    inputs = further_inputs(conv, edges) | {"return_attention_weights": True}
    out, (listed, alpha) = conv(x, edges, **inputs)
    with backend("reference"):
        single, (expected, weights) = conv(x[1], edges, **inputs)
    assert torch.equal(listed, expected)
    assert_close(out[1], single)
    assert_close(alpha[1], weights)
    if (name, path) != ("transformer", "reference"):  # There, PyG's `message` finds the weights.
        (grad,) = torch.autograd.grad(out.square().sum(), alpha)
        assert_close(grad[1], torch.autograd.grad(single.square().sum(), weights)[0])


def test_a_sparse_matrix_holds_every_samples_attention():
    conv, x = nn.GATConv(4, 5).double(), features(3, 12, 4)
    adj = FORMS["COO"](coalesce(awkward_graph()), (12, 12))
    _, (matrix, alpha) = conv(x, adj, return_attention_weights=True)
    assert_close(matrix.values(), alpha.transpose(0, 1))


def test_samples_draw_their_own_dropout(path):
    conv, x = nn.GATConv(4, 5, dropout=0.5).double(), features(1, 12, 4).expand(3, -1, -1)
    out = conv(x, awkward_graph())
    assert not torch.equal(out[0], out[1])


def test_one_pass_serves_all_samples(monkeypatch):
    hops, hop = [], cpu.hop
    monkeypatch.setattr(cpu, "hop", lambda **named: hops.append(hop(**named)))
    nn.MAGNAConv(4, 5, K=2).double()(features(3, 12, 4), awkward_graph())
    assert len(hops) == 2


def test_a_batch_compiles_whole():
    torch.compiler.reset()
    conv, x, edges = nn.GATConv(4, 5).double(), features(3, 12, 4), awkward_graph()
    with backend("fused"):
        out = torch.compile(conv, backend="aot_eager", fullgraph=True)(x, edges)
    assert_same_function(out, conv(x, edges), leaves(conv, x=x))
