import copy
import random

import numpy
import pytest
import torch
import torch_geometric.nn as pyg

from pyg_magna import accelerate, backend, nn, report
from tests.support import awkward_graph


class Mine(pyg.GATConv):
    pass


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lazy, self.norm = nn.MAGNAConv(-1, 5, 3, dropout=0.5), torch.nn.BatchNorm1d(15)
        self.mean, self.cached = nn.GATConv(15, 5, 3, aggr="mean"), nn.APPNP(2, 0.2, cached=True)
        self.pygs, self.mine, self.gcn = pyg.GATConv(15, 15), Mine(15, 15), pyg.GCNConv(15, 15)
        self.idle = nn.AGNNConv()

    def forward(self, x, edge_index):
        x = self.norm(self.lazy(x, edge_index)) * random.random() * numpy.random.rand()
        for conv in self.mean, self.cached, self.pygs, self.mine, self.gcn:
            x = conv(x, edge_index)
        return x


@pytest.fixture
def inputs():
    return torch.randn(12, 4), awkward_graph()


@pytest.mark.parametrize("name", ["auto", "fused"])
def test_each_layer_is_listed_with_its_reason(name, inputs):
    with backend(name):
        found = report(Net(), inputs[0], edge_index=inputs[1])
    assert [row[:3] for row in found] == [
        ("lazy", "MAGNAConv", "fused"),
        ("mean", "GATConv", "not fused"),
        ("cached", "APPNP", "fused"),
        ("pygs", "GATConv", "not fused"),
        ("mine", "Mine", "not fused"),
        ("gcn", "GCNConv", "not supported"),
        ("idle", "AGNNConv", "not called"),
    ]
    lines = str(found).splitlines()
    assert lines[:3] == [
        "Name    Layer      Status         Reason",
        "lazy    MAGNAConv  fused",
        "mean    GATConv    not fused      'aggr' is 'mean'",
    ]
    assert "accelerate(model)" in lines[4] and "subclass" in lines[5]


def test_the_reference_backend_is_a_reason(inputs):
    with backend("reference"):
        (row,) = report(accelerate(pyg.TransformerConv(4, 5, 3)), *inputs)
    assert row.status == "not fused" and "backend" in row.reason


def test_nothing_is_changed(inputs):
    def random_state():
        return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1:3][1]

    net = Net()
    before, buffers = random_state(), copy.deepcopy(net.norm.state_dict())
    report(net, *inputs)
    assert random_state() == before and net.training
    torch.testing.assert_close(net.norm.state_dict(), buffers)
    assert torch.nn.parameter.is_lazy(net.lazy.lin.weight) and net.cached._cached_edge_index is None
    assert net(*inputs).shape == (12, 15)


def test_a_model_that_keeps_a_computed_tensor(inputs):
    conv = nn.APPNP(2, 0.2, cached=True)
    conv(*inputs, torch.rand(46, requires_grad=True))
    assert report(conv, *inputs)[0].status == "fused"


def test_a_model_without_layers():
    assert "no message-passing layer" in str(report(torch.nn.Linear(2, 2), torch.ones(2)))
