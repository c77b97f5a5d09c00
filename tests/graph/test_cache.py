import gc
import pickle
import weakref

import pytest
import torch
from torch_geometric import EdgeIndex

from pyg_magna.graph import build, cache, endpoints, prepare, prepared
from pyg_magna.nn import GATConv, MAGNAConv
from tests.support import assert_close, awkward_graph, features


def test_an_unchanged_graph_is_prepared_once(device):
    edge_index = awkward_graph(device=device)
    assert prepare(edge_index, 12, 12) is prepare(edge_index[:], 12, 12)
    assert prepare(edge_index, 12, 12) is not prepare(edge_index, 12, 12, "add")
    assert prepare(edge_index, 12, 12) is not prepare(edge_index[:, 1:], 12, 12)


@pytest.mark.parametrize("layer", [GATConv, MAGNAConv])
@pytest.mark.parametrize("kind", ["torch", "numpy", "inference", "EdgeIndex"])
def test_an_edited_graph_is_used(layer, kind, device, path):
    if kind == "numpy" and device.type != "cpu":
        pytest.skip("NumPy sees only CPU memory")
    conv, x = (
        layer(4, 5, 3, add_self_loops=False).to(device).double(),
        features(12, 4, device=device),
    )
    with torch.inference_mode(kind == "inference"):
        plain = edge_index = awkward_graph(device=device)
        if kind == "EdgeIndex":
            edge_index = EdgeIndex(plain, sparse_size=(12, 12)).sort_by("col").values.fill_cache_()
            plain = edge_index.as_tensor()
        before = conv(x, edge_index)
        (plain.numpy() if kind == "numpy" else plain)[1, :9] = 11
        after = conv(x, edge_index)
        assert_close(after, conv(x, plain.clone()))
    assert not torch.allclose(before, after)


def test_backward_uses_the_graph_that_forward_saw(device):
    conv, x = MAGNAConv(4, 5, 3).to(device).double(), features(12, 4, device=device)
    edge_index = awkward_graph(device=device)
    expected = torch.autograd.grad(conv(x, edge_index).square().sum(), x)
    out = conv(x, edge_index)
    conv(x, edge_index.fill_(2))
    assert torch.equal(torch.autograd.grad(out.square().sum(), x)[0], expected[0])


def test_a_graph_first_seen_in_inference_mode_trains_later(device):
    conv, x = MAGNAConv(4, 5, 3).to(device).double(), features(12, 4, device=device)
    edge_index = awkward_graph(device=device)
    with torch.inference_mode():
        expected = conv(x, edge_index)
    out = conv(x, edge_index)
    out.sum().backward()
    assert_close(out, expected)


def test_the_cache_keeps_nothing_alive(device):
    edge_index = awkward_graph(device=device)
    alive = weakref.ref(prepare(edge_index, 12, 12).data), weakref.ref(edge_index.untyped_storage())
    del edge_index
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 5)
    graphs = [awkward_graph() for _ in range(20)]
    for edge_index in graphs:
        prepare(edge_index, 12, 12)
    assert len(cache._entries) == 5


def test_growing_windows_of_one_tensor_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(cache, "LEAST_BYTES", 0)
    monkeypatch.setattr(cache, "_entries", {})
    edge_index = awkward_graph(edges=2000)
    graphs = [weakref.ref(prepare(edge_index[:, :end], 12, 12).data) for end in range(1900, 2000)]
    alive = [ref().nbytes for ref in graphs if ref() is not None]
    assert graphs[-1]() is not None and sum(alive) <= cache.BYTES_PER_EDGE * 2000


def test_few_edges_among_many_nodes_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(cache, "LEAST_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_entries", {})
    snapshots = [awkward_graph() for _ in range(20)]
    graphs = [weakref.ref(prepare(edges, 10_000, 10_000, "add").data) for edges in snapshots]
    assert [ref() is not None for ref in graphs] == [False] * 16 + [True] * 4


def sharing_memory(edge_index):
    """Each form of graph, over this very memory."""
    rows = torch.arange(13, device=edge_index.device)
    ones = torch.ones(12, device=edge_index.device)
    yield edge_index
    yield EdgeIndex(edge_index, sparse_size=(12, 12))
    yield torch.sparse_coo_tensor(edge_index, ones, (12, 12), check_invariants=False)
    yield torch.sparse_csr_tensor(rows, edge_index[0], ones, (12, 12), check_invariants=False)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_a_write_that_torch_does_not_count_is_noticed(as_on_a_gpu, device, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(prepared, "is_scheduled", lambda tensor: True)
    edge_index = torch.randint(11, (2, 12), device=device)
    for adj in sharing_memory(edge_index):
        before = prepare(adj, 12, 12)
        assert prepare(adj, 12, 12) is before
        edge_index.data.add_(1).remainder_(12)
        expected = prepare(torch.stack(endpoints(adj)), 12, 12).data
        assert torch.equal(prepare(adj, 12, 12).data, expected)
        assert not torch.equal(before.data, expected)


def test_a_captured_step_checks_its_edges(monkeypatch):
    monkeypatch.setattr(prepared, "is_scheduled", lambda tensor: True)
    graph = prepare(edge_index := awkward_graph(), 12, 12)
    monkeypatch.setattr(cache, "is_capturing", lambda tensor: True)
    assert prepare(edge_index, 12, 12) is graph
    with pytest.raises(RuntimeError, match="before capturing"):
        prepare(edge_index.clone(), 12, 12)
    with pytest.raises(RuntimeError, match="changed after"):
        prepare(edge_index.fill_(0), 12, 12)


def test_the_cache_is_not_pickled():
    conv, edge_index = MAGNAConv(4, 5), awkward_graph(edges=5000)
    size = len(pickle.dumps(conv))
    conv(torch.randn(12, 4), edge_index)
    assert len(pickle.dumps(conv)) == size


def test_a_graph_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="limit"):
        prepare(awkward_graph(), build.LIMIT + 1, 12)
