"""Checks that every rank runs: what only a call can show is refused by all ranks together."""

import random

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.utils import add_self_loops, degree, dropout_edge

from pyg_magna import backend, nn
from pyg_magna.distributed import ShardingError, shard
from tests.distributed.compare import NODES, Net, graph, own
from tests.distributed.exactness import small

ACROSS_NODES = {
    "x.mean(0)": lambda self, x, e: self.conv(x - self.gate * x.mean(0), e),
    "x.max()": lambda self, x, e: self.conv(x / x.max(), e),
    "softmax(0)": lambda self, x, e: self.conv(x, e).softmax(0),
    "cumsum": lambda self, x, e: self.conv((self.gate * x).cumsum(0), e),
    "roll": lambda self, x, e: self.conv(x.roll(1, 0), e),
    "x.T": lambda self, x, e: self.conv(x @ x.T @ x, e),
    "len(x)": lambda self, x, e: self.conv(x / len(x), e),
    "1e-9 * len(x)": lambda self, x, e: self.conv(x + 1e-9 * len(x), e),
    "arange": lambda self, x, e: self.conv(x + torch.arange(len(x)).unsqueeze(1), e),
    "F.batch_norm": lambda self, x, e: F.batch_norm(x, None, None, training=True),
    "global_mean_pool": lambda self, x, e: pyg.global_mean_pool(self.conv(x, e), None),
    "x[e[0]]": lambda self, x, e: x[e[0]] * x[e[1]],
    "degree": lambda self, x, e: x * degree(e[1], len(x)).unsqueeze(1),
    "add_self_loops": lambda self, x, e: self.conv(x, add_self_loops(e, num_nodes=len(x))[0]),
    "dropout_edge": lambda self, x, e: self.conv(x, dropout_edge(e)[0]),
    "self.table": lambda self, x, e: self.conv(self.table, e),
    "numpy": lambda self, x, e: torch.from_numpy(x.numpy() - x.numpy().mean(0)),
    "generator": lambda self, x, e: x if random.random() < 2 else self.conv(x, e),
    "return_attention_weights": lambda self, x, e: self.conv(x, e, return_attention_weights=True),
    "MultiheadAttention": lambda self, x, e: self.attention(x, x, x)[0],
    "'softmax' (Softmax)": lambda self, x, e: self.softmax(x),
}


def _net(forward):
    return Net(
        forward,
        conv=small(),
        gate=torch.nn.Parameter(torch.zeros(())),
        table=torch.nn.Parameter(torch.randn(NODES, 6)),
        attention=torch.nn.MultiheadAttention(6, 2),
        softmax=torch.nn.Softmax(0),
    ).double()


def code_across_nodes():
    x, edges = own(torch.ones(NODES, 6).double()), graph()  # Equal rows hide nothing.
    for name, forward in ACROSS_NODES.items():
        with pytest.raises(ShardingError, match="Cannot shard") as refused:
            shard(_net(forward))(x, edges)
        assert name in str(refused.value), refused.value

    model = shard(_net(lambda self, x, e: x.softmax(0) if self.training else x)).eval()
    model(x, edges)
    with pytest.raises(ShardingError, match=r"the model \(Net\).*softmax"):
        model.train()(x, edges)


def wrong_calls():
    x, edges, rank = torch.randn(NODES, 6).double(), graph(), dist.get_rank()
    model = shard(nn.MAGNA(6, 6, 1, heads=3, K=2).double())
    for message, call in {
        "same node features": lambda: model(x, edges),
        "different edges": lambda: model(own(x), edges.roll(rank, 0)),
        "whole of 'edge_weight'": lambda: model(own(x), edges, torch.ones(5 + rank)),
        "only in the number of rows": lambda: model(own(x)[:, rank:].float(), edges),
        "outside the 'forward'": lambda: model.blocks[0](own(x), edges),
        "DistributedDataParallel": lambda: DistributedDataParallel(model)(own(x), edges),
        "already sharded": lambda: shard(torch.nn.Sequential(model)),
        "differ in 'weight'": lambda: shard(torch.nn.Linear(1 + rank, 1)),
    }.items():
        with pytest.raises(ShardingError, match=message):
            call()
    with backend("reference"), pytest.raises(ShardingError, match="'blocks.0.conv'.*'reference'"):
        model(own(x), edges)
