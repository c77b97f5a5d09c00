"""No tensor of edges x channels is made, inside our operators or around them."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from pyg_magna import nn
from pyg_magna.kernels.cpu.runtime import memory
from tests.support import features

EDGES, HEADS, CHANNELS = 20_000, 3, 40
LAYERS = {
    "gat": lambda: nn.GATConv(4, CHANNELS, HEADS, edge_dim=2, dropout=0.1),
    "gatv2": lambda: nn.GATv2Conv(4, CHANNELS, HEADS, edge_dim=2, dropout=0.1),
    "transformer": lambda: nn.TransformerConv(4, CHANNELS, HEADS, edge_dim=2, dropout=0.1),
    "magna": lambda: nn.MAGNAConv(4, CHANNELS, HEADS, K=2, edge_dim=2, dropout=0.1),
    "dot": lambda: nn.MAGNAConv(4, CHANNELS, HEADS, K=2, edge_dim=2, dropout=0.1, score="dot"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_no_tensor_of_edges_by_channels(name, path, monkeypatch):
    # The profiler sees every allocation. A dispatch mode would not see into an operator.
    monkeypatch.setattr(memory.pool, "buffers", {})
    conv, x, attr = LAYERS[name](), torch.randn(12, 4), features(EDGES, 2, dtype=torch.float)
    edges = torch.randint(12, (2, EDGES))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        conv(x, edges, attr, return_attention_weights=True)[0].sum().backward()
    largest = max(
        event.self_cpu_memory_usage for event in recorded.events() if "aten::" in event.name
    )
    assert (largest < EDGES * CHANNELS * 4 / 2) == (path == "fused")
