"""What only a GPU can show."""

import pytest
import torch

from pyg_magna import backend, ops
from pyg_magna.graph import cache
from pyg_magna.nn import GATConv, MAGNAConv, RMAGNAConv, TransformerConv
from tests.layers import OurAPPNP
from tests.support import assert_close, hub_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def training_step(kind, dropout=0.0, device="cuda"):
    edge_index, x = hub_graph(device=device), torch.randn(12, 4, device=device)
    extra = torch.randn(1800, 2, device=device)
    if kind == "gat":
        conv = GATConv(4, 8, 8, dropout=dropout, edge_dim=2)
    elif kind == "magna":
        conv = MAGNAConv(4, 8, 8, dropout=dropout, edge_dim=2, top_k=5, theta="learn")
    elif kind == "transformer":
        conv = TransformerConv(4, 8, 8, dropout=dropout, edge_dim=2)
    elif kind == "appnp":
        conv, extra = OurAPPNP(dropout=dropout), None
    else:
        conv, extra = RMAGNAConv(4, 8, 3, heads=8, dropout=dropout), edge_index[0] % 3
    conv.to(device)

    def step():
        out = conv(x, edge_index, extra)
        return out.detach(), *torch.autograd.grad(out.square().sum(), conv.parameters())

    return step, x


def capture(step):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    return graph, results


@pytest.mark.parametrize("kind", ["gat", "magna", "rmagna", "transformer", "appnp"])
def test_only_the_check_of_the_edges_waits(kind, monkeypatch):
    step, _ = training_step(kind, dropout=0.2)
    step()
    monkeypatch.setattr(cache, "_is_unchanged", lambda part, stored: True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = step()[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert out.isfinite().all()


def test_reduce_overhead_follows_a_new_graph_of_the_same_size():
    conv, x = GATConv(4, 8, 8).cuda(), torch.randn(12, 4, device="cuda")
    compiled = torch.compile(conv, mode="reduce-overhead")
    for edges in [hub_graph(device="cuda")] * 3 + [torch.randint(12, (2, 1800), device="cuda")]:
        assert_close(compiled(x, edges), conv(x, edges))


@pytest.mark.parametrize("kind", ["gat", "magna", "rmagna", "transformer", "appnp"])
def test_a_captured_step_replays_even_after_the_cache_drops_its_graph(kind):
    step, x = training_step(kind)
    graph, results = capture(step)
    cache._entries.clear()
    torch.cuda.empty_cache()
    litter = [torch.full((2**n,), -1, device="cuda") for n in range(16) for _ in range(8)]
    x.normal_()
    graph.replay()
    del litter
    for found, expected in zip(results, step(), strict=True):
        assert_close(found, expected)


def test_each_replay_draws_new_masks():
    graph, results = capture(training_step("magna", dropout=0.5)[0])
    graph.replay()
    first = results[0].clone()
    graph.replay()
    assert not torch.equal(first, results[0])


def test_kernels_run_on_the_current_stream():
    step, x = training_step("magna")
    step()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on another stream would overtake the edit.
        x.normal_()
        results = step()
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, step()))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_the_tensors_device():
    step, _ = training_step("gat", device="cuda:1")
    found = step()
    with backend("reference"):
        assert_close(found[0], step()[0])


def test_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 45 << 30:
        pytest.skip("needs 45 GB of GPU memory")
    nodes, last = 2**23 + 64, slice(-12, None)
    local = hub_graph(device="cuda")
    conv = MAGNAConv(4, 64, 4, K=1, bias=False, share_weights=True).to("cuda", torch.bfloat16)
    x = torch.randn(nodes, 4, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    results = []
    for inputs, edge_index in (x, local + nodes - 12), (x[last], local):
        out = conv(inputs, edge_index)[last].clone()
        results.append((out, torch.autograd.grad(out.sum(), x)[0][last].clone()))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def test_edge_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[1] < 70 << 30:
        pytest.skip("needs 70 GB of GPU memory")
    torch.cuda.empty_cache()
    nodes, heads = 2**17, 64
    edge_index = torch.randint(nodes, (2, 2**25 + 2**20), device="cuda")
    conv = GATConv(4, 1, heads, add_self_loops=False).cuda()
    x = torch.randn(nodes, 4, device="cuda", requires_grad=True)
    results = []
    for edges in edge_index, edge_index[:, edge_index[1] == nodes - 1]:
        out = conv(x, edges)[-1]
        results.append((out.detach(), *torch.autograd.grad(out.sum(), x)))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def test_unaligned_tensors_get_their_own_variant():
    edge_index, weight = hub_graph(device="cuda"), torch.rand(1800, 2, device="cuda") / 300
    storage = torch.randn(12 * 16 + 1, device="cuda")
    for x in storage[:-1].view(12, 2, 8), storage[1:].view(12, 2, 8):
        assert_close(ops.diffuse(x, edge_index, weight), ops.diffuse(x.clone(), edge_index, weight))
