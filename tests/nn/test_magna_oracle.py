"""MAGNAConv and RMAGNAConv against the dense equations. Also runs under Triton's interpreter."""

import pytest
import torch

from pyg_magna import backend
from pyg_magna.nn import MAGNAConv, RMAGNAConv
from tests import oracle
from tests.support import (
    INTERPRETED,
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    hub_graph,
    leaves,
    randomise,
)

PAIR_SCORES = "gatv2", "cosine", "dot"
OPTIONS = [
    {},
    {"K": 0},
    {"K": 1, "alpha": 0.0},
    {"alpha": 1.0},
    {"concat": False, "residual": True, "bias": False},
    {"add_self_loops": False},
    {"share_weights": True, "negative_slope": -0.3},
    {"negative_slope": 0.0},
    {"top_k": 1},
    {"top_k": 3, "add_self_loops": False},
    {"theta": [0.5, 0.0, -0.2, 0.7]},
    {"theta": "heat"},
    {"theta": "learn"},
    {"theta": "gate"},
    {"theta": "gate", "concat": False, "residual": True},
    {"theta": "gate", "K": 0},
    {"theta": "learn", "K": 0},
    {"edge_dim": 2},
    {"edge_dim": 2, "fill_value": "add", "top_k": 2},
    {"edge_dim": 2, "fill_value": "max"},
    {"edge_dim": 2, "fill_value": 0.5},
    {"edge_dim": 2, "fill_value": torch.tensor([1.0, -2.0])},
    {"edge_dim": 2, "add_self_loops": False},
    *({"score": score} for score in ("gat", *PAIR_SCORES)),
    {"score": "gatv2", "share_weights": True, "top_k": 2, "negative_slope": -0.3},
    {"score": "cosine", "edge_dim": 2, "add_self_loops": False},
    {"score": "dot", "share_weights": True, "K": 0},
]


def check(conv, x, edge_index, tolerance=None):
    like = {"device": edge_index.device, "dtype": conv.lin.weight.dtype}
    attr = conv.edge_dim and features(edge_index.size(1), conv.edge_dim, **like)
    out, (edges, weights) = conv(x, edge_index, attr, return_attention_weights=True)
    expected, matrix = oracle.magna(conv, x, edge_index, attr)
    nodes = {"x": x} if torch.is_tensor(x) else {"x_src": x[0], "x_dst": x[1]}
    assert_same_function(out, expected, leaves(conv, edge_attr=attr, **nodes), tolerance=tolerance)
    found = torch.zeros_like(matrix).permute(1, 2, 0)
    found = found.index_put(tuple(edges.flip(0).cpu()), weights.double().cpu(), accumulate=True)
    assert_close(found.to(out.dtype), matrix.permute(1, 2, 0), tolerance, "attention")
    with torch.no_grad():
        assert_close(conv(x, edge_index, attr), expected, tolerance)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options(options, device, path):
    conv = randomise(MAGNAConv(4, 5, heads=3, **{"K": 3} | options).to(device).double())
    check(conv, features(12, 4, device=device), awkward_graph(device=device))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_two_node_sets(options, device, path):
    widths = 4 if options.get("share_weights") else (4, 6)
    conv = randomise(MAGNAConv(widths, 5, heads=3, **{"K": 3} | options).to(device).double())
    x = features(12, 4, device=device), features(7, 4 if widths == 4 else 6, device=device)
    check(conv, x, awkward_graph(12, 7, device=device))


@pytest.mark.parametrize(
    "options",
    [{}, {"top_k": 4, "edge_dim": 2}, {"top_k": 300}, {"score": "gatv2"}, {"score": "dot"}],
    ids=str,
)
def test_hubs(options, device):
    conv = randomise(MAGNAConv(4, 5, heads=3, K=2, **options).to(device).double())
    with backend("fused"):
        check(conv, features(12, 4, device=device), hub_graph(device=device))


@pytest.mark.parametrize("heads, channels", [(1, 1), (1, 7), (8, 8), (11, 16), (2, 300), (40, 2)])
@pytest.mark.parametrize("score", ["magna", "gatv2"])
def test_widths(heads, channels, score, device):
    conv = randomise(MAGNAConv(4, channels, heads, K=2, score=score).to(device))
    with backend("fused"):
        check(conv, features(12, 4, device=device, dtype=torch.float), awkward_graph(device=device))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "score, theta", [("magna", "gate"), ("gatv2", "learn"), ("cosine", "gate")]
)
def test_half_precision(dtype, score, theta, device, path):
    # A slope of 1 keeps a score that rounds across zero from changing the gradient.
    options = {"edge_dim": 2, "theta": theta, "negative_slope": 1.0, "score": score}
    conv = randomise(MAGNAConv(4, 5, 3, K=3, **options)).to(device, dtype)
    check(conv, features(12, 4, device=device, dtype=dtype), awkward_graph(device=device))


@pytest.mark.skipif(INTERPRETED, reason="runs no kernel, and the interpreter's bound is wider")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wrong", ["output", "gradient"])
def test_the_half_precision_bound_catches_a_small_error(dtype, wrong):
    """3% in the output or 4% in a gradient for bf16, and an eighth of that for fp16."""
    conv = randomise(MAGNAConv(4, 5, 3, K=3, negative_slope=1.0)).to(dtype)
    x, edges, eps = features(12, 4, dtype=dtype), awkward_graph(), torch.finfo(dtype).eps
    with backend("reference"):
        out = conv(x, edges)
    if wrong == "output":
        out = out * (1 + 4 * eps)
    else:
        out.register_hook(lambda grad: grad * (1 + 5 * eps))
    with pytest.raises(AssertionError, match=wrong):
        assert_same_function(out, oracle.magna(conv, x, edges)[0], leaves(conv, x=x))


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"add_self_loops": False}, {"top_k": 2}, {"top_k": 2, "score": "dot"}], ids=str
)
def test_relations(owned, masked, options, device, path):
    conv = RMAGNAConv(4, 5, 3 if owned else None, 6, heads=3, K=2, **options)
    conv = randomise(conv.to(device).double())
    x, edge_index = features(12, 4, device=device), awkward_graph(device=device)
    edge_type = torch.randint(3, edge_index.shape[1:], device=device)
    table = None if owned else features(3, 6, device=device)
    mask = (edge_index[1] != 2) & (torch.rand(46, device=device) < 0.6) if masked else None
    out = conv(x, edge_index, edge_type, table, edge_mask=mask)
    expected, _ = oracle.magna(conv, x, edge_index, None, edge_type, table, mask)
    assert_same_function(out, expected, leaves(conv, x=x, rel_emb=table))
