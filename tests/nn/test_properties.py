"""Seeded random graphs and settings against the dense equations."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyg_magna import backend
from pyg_magna.nn import MAGNAConv
from tests import oracle
from tests.support import assert_close, assert_same_function, features, leaves

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def problems(draw):
    nodes = draw(st.integers(1, 9))
    edges = draw(st.lists(st.tuples(*[st.integers(0, nodes - 1)] * 2), max_size=30))
    options = {
        "K": st.integers(0, 5),
        "alpha": st.sampled_from([0.0, 0.15, 1.0]),
        "top_k": st.sampled_from([None, 1, 3]),
        "theta": st.sampled_from([None, "heat", "learn"]),
        "edge_dim": st.sampled_from([None, 2]),
        # Under "mean", a lone edge ties with the loop, and rounding decides what top-k keeps.
        "fill_value": st.just(0.5),
        **dict.fromkeys(["add_self_loops", "concat", "share_weights", "residual"], st.booleans()),
    }
    torch.manual_seed(draw(st.integers(0, 1000)))
    conv = MAGNAConv(4, 5, 3, **draw(st.fixed_dictionaries(options))).double()
    attr = conv.edge_dim and features(len(edges), 2)
    return conv, features(nodes, 4), torch.tensor(edges).long().view(-1, 2).T, attr


@seeded
@given(problem=problems())
def test_the_equations_hold(problem, device):
    conv, x, edges, attr = (part if part is None else part.to(device) for part in problem)
    with backend("fused"):
        out = conv(x, edges, attr)
    assert_same_function(out, oracle.magna(conv, x, edges, attr)[0], leaves(conv, x=x))


@seeded
@given(problem=problems())
def test_the_order_of_nodes_and_edges_is_irrelevant(problem):
    conv, x, edges, attr = problem
    nodes, order = torch.randperm(len(x)), torch.randperm(edges.size(1))
    shuffled = conv(
        x[nodes], nodes.argsort()[edges[:, order]], attr if attr is None else attr[order]
    )
    assert_close(shuffled, conv(x, edges, attr)[nodes])


def test_diffusion_nears_personalised_pagerank_within_its_bound():
    x, edges = features(12, 4), torch.randint(12, (2, 30))
    for K in 2, 10, 40:
        conv = MAGNAConv(4, 5, 3, K=K, alpha=0.2, bias=False).double()
        value, matrix = conv.lin(x).view(12, 3, 5), oracle.magna(conv, x, edges)[1]
        limit = 0.2 * torch.linalg.solve(torch.eye(12) - 0.8 * matrix, value.transpose(0, 1))
        error = (conv(x, edges) - limit.transpose(0, 1).flatten(1)).abs().max()
        assert 0 < error <= 2 * 0.8 ** (K + 1) * value.abs().max()
