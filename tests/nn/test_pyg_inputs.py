"""Every form in which PyG passes a graph stays on the fused path."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.loader import GraphSAINTRandomWalkSampler, NeighborLoader
from torch_geometric.transforms import AddRemainingSelfLoops
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce, to_edge_index

from pyg_magna import backend
from pyg_magna.nn import MAGNA, MAGNAConv
from tests.layers import each_attention_pair, each_gat_like_pair, each_pair, twins
from tests.support import assert_close, assert_same_function, awkward_graph, features, leaves

needs_torch_sparse = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch_sparse")


@pytest.fixture(autouse=True)
def fused():
    with backend("fused"):
        yield


def coo(edges, size, values=None):
    values = torch.ones(edges.size(1), device=edges.device) if values is None else values
    return torch.sparse_coo_tensor(edges.flip(0), values, (*size[::-1], *values.shape[1:]))


FORMS = {
    "int32": lambda edges, size: edges.int(),
    "EdgeIndex": lambda edges, size: EdgeIndex(edges, sparse_size=size),
    "sorted EdgeIndex": lambda edges, size: (
        EdgeIndex(edges, sparse_size=size).sort_by("col").values
    ),
    "COO": lambda edges, size: coo(edges, size).coalesce(),
    "CSR": lambda edges, size: coo(edges, size).coalesce().to_sparse_csr(),
    "SparseTensor": pytest.param(
        lambda edges, size: SparseTensor.from_edge_index(edges, sparse_sizes=size).t(),
        marks=needs_torch_sparse,
    ),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def unpack(attention):
    """Its type, its edges from source to target, and its weights."""
    adj = attention[0] if isinstance(attention, tuple) else attention
    if isinstance(adj, torch.Tensor) and adj.layout == torch.strided:
        return (type(adj), adj.dtype), torch.stack([adj[0], adj[1]]).long(), attention[1]
    edges, weights = to_edge_index(adj)
    assert not isinstance(attention, tuple) or torch.equal(weights, attention[1])
    return getattr(adj, "layout", type(adj)), edges.flip(0), weights


@each_gat_like_pair
@each_form
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("targets", [12, 7])
def test_graph_forms(pair, form, loops, targets, device):
    ours, theirs = twins(pair, lambda layer: layer(4, 5, 3, add_self_loops=loops), device)
    edges = coalesce(awkward_graph(12, targets, device=device))
    x = source = features(12, 4, device=device)
    if targets != 12:
        x = source, features(targets, 4, device=device)
    adj, expected = form(edges, (12, targets)), theirs(x, edges)
    assert_same_function(ours(x, adj), expected, leaves(ours, x=source), leaves(theirs, x=source))

    out, attention = ours(x, adj, return_attention_weights=True)
    found = unpack(attention)
    their_adj = adj.long() if form is FORMS["int32"] else adj
    wanted = unpack(theirs(x, their_adj, return_attention_weights=True)[1])
    assert_close(out, expected)
    assert form is FORMS["int32"] or found[0] == wanted[0]
    assert torch.equal(found[1], wanted[1])
    assert_close(found[2], wanted[2])
    listed = unpack(theirs(x, edges, return_attention_weights=True)[1])
    assert_close(
        coo(*found[1:2], (12, targets), found[2]).to_dense(),
        coo(listed[1], (12, targets), listed[2]).to_dense(),
    )


@each_attention_pair
@pytest.mark.parametrize("loops", [True, False])
def test_edge_features_inside_a_sparse_matrix(pair, loops):
    ours, theirs = twins(pair, lambda layer: layer(4, 5, 3, add_self_loops=loops, edge_dim=2))
    edges, x = coalesce(awkward_graph()), features(12, 4)
    attr = features(edges.size(1), 2)
    out = ours(x, coo(edges, (12, 12), attr).coalesce())
    assert_same_function(out, theirs(x, edges, attr), {"attr": attr})


@each_gat_like_pair
def test_uncoalesced_coo(pair):
    ours, theirs = twins(pair)
    edges, x = awkward_graph(), features(12, 4)
    adj, expected = coo(edges, (12, 12)), theirs(x, coo(edges, (12, 12)))
    assert_close(ours(x, adj), expected)
    assert_close(ours(x, adj), expected)


@each_pair
@pytest.mark.parametrize("name", ["fused", "reference"])
def test_a_false_sort_order_is_not_believed(pair, name):
    ours, theirs = twins(pair, lambda layer: layer(4, 5, 3, add_self_loops=False))
    edges, x = awkward_graph(), features(12, 4)
    with backend(name):
        assert_close(
            ours(x, EdgeIndex(edges, sparse_size=(12, 12), sort_order="col")), theirs(x, edges)
        )


@each_attention_pair
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_features(pair, layout, device):
    ours, theirs = twins(pair, lambda layer: layer(4, 5, 3, residual=True), device)
    x, edges = features(12, 4, device=device).detach().relu(), awkward_graph(device=device)
    out = ours(x.to_sparse(layout=layout), edges)
    assert_same_function(out, theirs(x, edges), leaves(ours), leaves(theirs))


@each_pair
def test_a_batch_equals_its_graphs(pair, device):
    ours, theirs = twins(pair, device=device)
    graphs = [Data(features(n, 4), awkward_graph(n, n, 2 * n)).to(device) for n in (5, 9, 30)]
    batch = Batch.from_data_list(graphs)
    expected = torch.cat([theirs(graph.x, graph.edge_index) for graph in graphs])
    assert_close(ours(batch.x, batch.edge_index), expected)


def sparse_data():
    return Data(features(200, 4).detach(), coalesce(awkward_graph(200, 200, 300)))


@needs_torch_sparse
@each_pair
@pytest.mark.parametrize("sampler", ["neighbours", "saint"])
def test_sampled_batches(pair, sampler):
    ours, theirs = twins(pair)
    if sampler == "saint":
        # torch_sparse's random walk reads out of bounds at a last node that has no edge.
        data = AddRemainingSelfLoops()(sparse_data())
        loader = GraphSAINTRandomWalkSampler(data, 20, walk_length=2, num_steps=4, log=False)
    else:
        loader = NeighborLoader(sparse_data(), [3, 3], batch_size=50)
    for batch in loader:
        assert_close(ours(batch.x, batch.edge_index), theirs(batch.x, batch.edge_index))


@needs_torch_sparse
def test_sampling_is_exact_at_the_receptive_field():
    data, model = sparse_data(), MAGNA(4, 6, 2, heads=2, K=2).double()
    expected = model(data.x, data.edge_index)[:20]

    def sampled(hops):
        batch = next(iter(NeighborLoader(data, [-1] * hops, batch_size=20)))
        return model(batch.x, batch.edge_index)[:20]

    assert_close(sampled(model.receptive_field), expected)
    assert not torch.allclose(sampled(model.receptive_field - 1), expected)


@each_pair
def test_a_compiled_layer_takes_a_sparse_matrix(pair):
    torch.compiler.reset()
    ours, theirs = twins(pair)
    edges, x = coalesce(awkward_graph()), features(12, 4)
    edges = edges[:, edges[0] != edges[1]]  # PyG's APPNP reads a matrix's loops in another way.
    out = torch.compile(ours, backend="aot_eager")(x, FORMS["CSR"](edges, (12, 12)))
    assert_same_function(out, theirs(x, edges), {"x": x})


def test_magna_counts_duplicates_in_coo():
    conv, edges, x = MAGNAConv(4, 5).double(), awkward_graph(), features(12, 4)
    assert_close(conv(x, coo(edges, (12, 12))), conv(x, edges))
