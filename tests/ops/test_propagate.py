"""The fused operators themselves. Also runs under Triton's interpreter."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.utils import softmax

from pyg_magna import backend, ops
from pyg_magna.graph import prepare
from pyg_magna.kernels.pair_terms import PAIR_TERMS
from pyg_magna.nn import MAGNA, MAGNAConv, RMAGNAConv, TransformerConv
from pyg_magna.ops.feature_scores import feature_scores
from pyg_magna.ops.propagate import propagate, propagate_with_attention
from pyg_magna.ops.propagate.arguments import Arguments, Operands, Settings
from pyg_magna.ops.propagate.operator import operator
from pyg_magna.ops.propagate.reference import reference_propagate
from tests import oracle
from tests.support import assert_same_function, awkward_graph, features, hub_graph

EVERYTHING = Settings(
    3,
    torch.double,
    [0.9, 0.3, 0.0, 0.1],
    0.8,
    use_tanh=True,
    negative_slope=0.2,
    top_k=3,
    dropout=0.3,
    hop_dropout=0.2,
)


each_score = pytest.mark.parametrize("pair", ["", "sum", "product"])


def operands_for(graph, device, pair):
    shapes = (
        [(12, 15)] * 3
        + [(1, 3, 5)] * 2
        + [(graph.num_slots, 3), (4, 15), (graph.num_slots,), (15,)]
    )
    operands = Operands(*(features(*shape, device=device) for shape in shapes))
    return operands._replace(att_dst=None) if pair else operands


@each_score
def test_first_and_second_derivatives(pair, device):
    graph = prepare(awkward_graph(device=device), 12, 12, "replace")

    def function(*operands):
        torch.manual_seed(1)
        return propagate_with_attention(graph, Operands(*operands), EVERYTHING._replace(pair=pair))

    operands = tuple(operands_for(graph, device, pair))
    assert gradcheck(function, operands, fast_mode=True)
    assert gradgradcheck(function, operands, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("make_graph", [awkward_graph, hub_graph])
@each_score
def test_kernels_and_torch_share_their_masks(pair, make_graph, device):
    graph = prepare(make_graph(device=device), 12, 12, "replace")
    operands = operands_for(graph, device, pair)
    seeds = torch.randint(-(2**31), 2**31 - 1, (8, 2), dtype=torch.int32, device=device)
    arguments = Arguments(operands, EVERYTHING._replace(pair=pair), graph, seeds, True, True)
    out = operator.output(arguments)
    with torch.no_grad():
        by_source = operator(arguments).by_source
    expected = reference_propagate(arguments, by_source)
    named = {name: x for name, x in operands._asdict().items() if x is not None}
    assert_same_function(out, expected, named)


@pytest.mark.parametrize("pair", PAIR_TERMS)
def test_a_pair_term_needs_no_degree(pair, device, monkeypatch):
    graph = prepare(awkward_graph(device=device), 12, 12, "replace")
    operands, settings = operands_for(graph, device, pair), EVERYTHING._replace(pair=pair)

    def gradient():
        torch.manual_seed(1)
        return torch.autograd.grad(
            propagate(graph, operands, settings).sin().sum(), operands.att_src
        )

    expected = gradient()
    monkeypatch.setitem(PAIR_TERMS, pair, PAIR_TERMS[pair]._replace(degree=None))
    torch.testing.assert_close(gradient(), expected)


@pytest.mark.parametrize("K, alpha", [(0, 0.2), (1, 0.0), (4, 0.15)])
def test_attention(K, alpha, device, path):
    edge_index = awkward_graph(device=device)
    value, score = features(12, 3, 5, device=device), features(46, 3, device=device)
    matrix = oracle.attention_matrix(edge_index.T.tolist(), score.cpu(), 12, 12)
    expected = oracle.power_series(matrix, value.cpu(), oracle.pagerank_theta(K, alpha))
    out = ops.attention(value, edge_index, score, K=K, alpha=alpha)
    assert_same_function(out, expected, {"value": value, "score": score})


def test_attention_returns_the_weights_that_it_used(device, path):
    edge_index = awkward_graph(device=device)
    value, score = features(12, 3, 5, device=device), features(46, 3, device=device)
    out, weights = ops.attention(value, edge_index, score, return_attention_weights=True)
    torch.testing.assert_close(weights, softmax(score, edge_index[1]))
    torch.testing.assert_close(
        torch.autograd.grad(out.sum(), weights)[0], value.sum(2)[edge_index[0]]
    )


def test_the_functions_compile_whole():
    def both(value, edge_index, score):
        out, weights = ops.attention(value, edge_index, score, return_attention_weights=True)
        return ops.diffuse(out, edge_index, weights, K=2)

    inputs = features(12, 3, 5), awkward_graph(), features(46, 3)
    out = torch.compile(both, backend="aot_eager", fullgraph=True)(*inputs)
    assert_same_function(out, both(*inputs), {"value": inputs[0], "score": inputs[2]})


def test_attention_dropout_keeps_the_mean(device, path):
    loops = torch.arange(400, device=device).expand(2, -1)
    value = torch.ones(400, 3, 5, dtype=torch.double, device=device)
    out = ops.attention(value, loops, value[..., 0], dropout=0.5)
    assert out.unique().tolist() == [0, 2] and out.mean().item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "name, value",
    [("K", 10**6), ("dropout", 2), ("value", torch.ones(12, 2)), ("score", torch.ones(46))],
)
def test_attention_names_bad_input(name, value):
    given = {
        "value": torch.ones(12, 2, 3),
        "edge_index": awkward_graph(),
        "score": torch.ones(46, 2),
    }
    with pytest.raises(ValueError, match=f"'{name}'"):
        ops.attention(**given | {name: value})


@pytest.mark.parametrize("K, alpha", [(0, 0.2), (1, 0.0), (4, 0.15), (2, 1.0)])
def test_diffuse(K, alpha, device, path):
    edge_index = awkward_graph(device=device)
    x, weight = features(12, 3, 5, device=device), features(46, 3, device=device)
    matrix = torch.zeros(12, 12, 3, dtype=torch.double)
    matrix = matrix.index_put(tuple(edge_index.flip(0).cpu()), weight.cpu(), accumulate=True)
    expected = oracle.power_series(
        matrix.permute(2, 0, 1), x.cpu(), oracle.pagerank_theta(K, alpha)
    )
    out = ops.diffuse(x, edge_index, weight, K, alpha)
    assert_same_function(out, expected, {"x": x, "weight": weight})


def test_diffuse_takes_strided_tensors(device):
    edge_index = awkward_graph(device=device).T.contiguous().T
    x, weight = features(5, 3, 12, device=device), features(46, 1, device=device)
    args = x.permute(2, 1, 0), edge_index, weight.expand(-1, 3), 2
    out = ops.diffuse(*args)
    with backend("reference"):
        assert_same_function(out, ops.diffuse(*args), {"x": x, "weight": weight})


@pytest.mark.parametrize("theta", [None, "learn"])
def test_a_retained_graph_keeps_its_states(theta, device):
    conv = MAGNAConv(4, 5, 3, K=4, theta=theta, hop_dropout=0.2).to(device).double()
    x = features(12, 4, device=device)
    loss = conv(x, hub_graph(device=device)).square().sum()
    grads = [torch.autograd.grad(loss, x, retain_graph=keep)[0] for keep in (True, True, False)]
    assert torch.equal(grads[0], grads[1]) and torch.equal(grads[0], grads[2])


@pytest.mark.parametrize("width, heads, channels", [(3, 2, 512), (13, 7, 5), (70, 2, 512)])
def test_feature_scores_span_several_slabs(width, heads, channels, device):
    shapes = {"x": (600, width), "weight": (heads * channels, width), "att": (1, heads, channels)}
    x, weight, att = inputs = [features(*shape, device=device) for shape in shapes.values()]
    expected = ((x @ weight.T).view(-1, heads, channels).tanh() * att).sum(-1)
    assert_same_function(feature_scores(*inputs), expected, dict(zip(shapes, inputs, strict=True)))
    assert gradgradcheck(feature_scores, (x[:4], weight[: 3 * heads], att[..., :3]), fast_mode=True)


def test_opcheck_every_operator(device):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "pyg_magna":
                calls.setdefault(op, args)
            return op(*args, **kwargs or {})

    x, edge_index = features(12, 4, device=device), awkward_graph(device=device)
    conv = MAGNAConv(4, 5, 3, K=2, edge_dim=2, dropout=0.2, theta="learn").to(device).double()
    relational = RMAGNAConv(4, 5, 3, heads=3, K=1).to(device).double()
    with Recorder():
        conv(x, edge_index, features(46, 2, device=device)).sum().backward()
        relational(x, edge_index, edge_index[0] % 3).sum().backward()
        dot = TransformerConv(4, 5, 3, edge_dim=2).to(device).double()
        dot(x, edge_index, features(46, 2, device=device))
        MAGNA(4, 15, 1, heads=3, K=1, dropout=0.5).to(device).double()(x, edge_index)
    assert len(calls) >= 10
    for op, args in calls.items():
        trains = "backward" not in op.name()
        args = [
            arg.detach().requires_grad_(trains and arg.is_floating_point())
            if torch.is_tensor(arg)
            else arg
            for arg in args
        ]
        torch.library.opcheck(op, args)
        # A CUDA graph must not replay an operator that reads a prepared graph's counts on the host.
        assert (torch.Tag.cudagraph_unsafe in op.tags) == ("dropout" not in op.name())
