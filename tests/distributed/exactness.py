"""Checks that every rank runs. Those of the default suite share few kernel shapes."""

import copy
import pickle

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from pyg_magna import _compat, accelerate, backend, nn
from pyg_magna.distributed import shard
from tests.distributed.compare import NODES, Net, assert_exact, graph, own
from tests.support import assert_close, features


def small(**options):
    return nn.MAGNAConv(6, 2, heads=3, K=2, **options)


def models():
    assert_exact(nn.MAGNA(6, 6, 2, 4, heads=3, K=2, norm="batch_norm", degree=True, jk="cat"))
    assert_exact(nn.MAGNA(6, 4, 1, heads=1, K=2))


def own_model():
    def forward(self, x, edge_index, side):
        h = self.conv(x * side.unsqueeze(1).sigmoid(), edge_index).view(len(x), 3, 2)
        h = self.norm(h.softmax(1).reshape(-1, 6)) + x.new_zeros(len(x), 6)
        return F.log_softmax(self.conv(F.normalize(h), edge_index) + self.lin(x), dim=1)

    parts = {"conv": small(), "norm": torch.nn.BatchNorm1d(6), "lin": torch.nn.Linear(6, 6)}
    model = Net(forward, unused=torch.nn.Linear(2, 2), **parts)
    _, sharded = assert_exact(model, rows={"side": features(NODES).detach()})
    assert sharded.unused.weight.grad is None


def gradients():
    """They accumulate, include what only one rank's loss reads, and reach ``autograd.grad``."""
    x, edges, rank = features(NODES, 6).detach(), graph(), dist.get_rank()
    model = Net(lambda self, *inputs: self.conv(*inputs), conv=small(), extra=pyg.Linear(1, 1))
    model, sharded = assert_exact(model)
    with backend("reference"):
        loss = model(x, edges).square().sum() + model.extra.weight.sum() + model.conv.bias.sum()
        expected = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    for _ in range(2):
        loss = sharded.extra.weight.sum() + sharded.conv.bias.sum() if rank == 1 else 0
        (loss + sharded(own(x), edges).square().sum()).backward()
    for parameter, grad in list(zip(sharded.parameters(), expected, strict=True))[:-1]:
        assert_close(parameter.grad, 2 * grad)
    (grad,) = torch.autograd.grad(sharded(own(x), edges).square().sum(), sharded.conv.att_src)
    assert_close(grad, sharded.conv.att_src.grad / 2)


def copies():
    """Ranks start from the first one's weights. A copy is sharded too, and a pickle is not."""
    x, edges = features(NODES, 6).detach(), graph()
    torch.manual_seed(dist.get_rank())
    sharded = shard(nn.MAGNA(-1, 6, 1, heads=3, K=2).double())
    out = sharded(own(x), edges)
    assert shard(sharded) is sharded

    alone, twin = _alone(sharded), copy.deepcopy(sharded)
    with backend("reference"):
        expected = alone(x, edges)
    assert_close(out, own(expected))
    for loss in expected, out, twin(own(x), edges):
        loss.square().sum().backward()
    for first, *others in zip(*[each.parameters() for each in (alone, sharded, twin)], strict=True):
        for other in others:
            assert_close(other.grad, first.grad)


def _whole(x):
    parts = [None] * dist.get_world_size()
    dist.all_gather_object(parts, x.detach())
    return torch.cat(parts)


def dropout_masks():
    """Each node has one edge and values of 1, so the output is the mask itself."""
    nodes = 1200
    x, loops = torch.ones(nodes, 1).double(), torch.arange(nodes).expand(2, -1)

    def masks(heads, channels, **options):
        conv = nn.MAGNAConv(1, channels, heads, K=1, alpha=0.0, **options).double()
        torch.nn.init.ones_(conv.lin.weight)
        sharded = shard(conv)
        return [_whole(sharded(own(x), loops)).view(nodes, heads, -1) > 0 for _ in range(2)]

    def assert_independent(*columns):
        agreement = torch.corrcoef(torch.stack(columns).double()) - torch.eye(len(columns))
        assert agreement.abs().max() < 0.25 and all(
            0.35 < c.double().mean() < 0.65 for c in columns
        )

    for heads, channels in (4, 2), (1, 4), (2, 2):
        first, second = masks(heads, channels, dropout=0.5)
        assert (first == first[..., :1]).all()
        assert_independent(*first[..., 0].T, *second[..., 0].T)
    assert_independent(*masks(1, 4, hop_dropout=0.5)[0].flatten(1).T)
    # The ranks were seeded alike, and still drop other features.
    model = shard(Net(lambda self, x, _: F.dropout(x, 0.5)))
    assert_independent(*(_whole(model(own(x), loops)) > 0).view(dist.get_world_size(), -1))


def layers():
    edges = graph()
    attr, weight = features(edges.size(1), 3), features(edges.size(1)).detach().abs()
    weight[::5] = 0
    for heads in 3, 1:
        for score in "gat", "gatv2", "cosine", "dot":
            assert_exact(nn.MAGNAConv(6, 2, heads, K=2, score=score))
        conv = nn.MAGNAConv(6, 2, heads, concat=False, edge_dim=3, theta="gate", top_k=2, K=2)
        assert_exact(conv, edges=edges, edge_attr=attr, edge_weight=weight.requires_grad_())
        conv = nn.RMAGNAConv(6, 2, 4, heads=heads, K=2, theta="learn", add_self_loops=False)
        assert_exact(conv, edges=edges, edge_type=torch.randint(4, weight.shape))
        for layer in nn.GATConv, nn.GATv2Conv, nn.TransformerConv:
            assert_exact(layer(6, 2, heads))
            assert_exact(layer(6, 2, heads, edge_dim=3), edges=edges, edge_attr=attr)
    assert_exact(nn.GATv2Conv(6, 2, 3, share_weights=True, residual=True))
    assert_exact(nn.AGNNConv())
    assert_exact(nn.APPNP(3, 0.1), edges=edges, edge_weight=(weight + 1).detach().requires_grad_())
    assert_exact(nn.APPNP(3, 0.1, cached=True))


def shapes():
    edges = graph()
    assert_exact(nn.MAGNAConv(6, 1, 1, K=2, theta="gate"))  # Some ranks get no channel,
    few = nn.MAGNA(6, 6, 1, heads=3, K=2, norm="batch_norm", degree=True)
    for nodes in 2, dist.get_world_size() + 1:  # no row, or one.
        assert_exact(copy.deepcopy(few), features(nodes, 6), torch.tensor([[0, 1], [1, 1]]))
    assert_exact(small(), edges=edges[:, :0])
    assert_exact(small(), edges=to_torch_csr_tensor(edges, size=NODES))
    assert_exact(nn.MAGNAConv(6, 2, 3, K=0))
    for model in few, nn.APPNP(2, 0.1):
        assert_exact(model, features(2, NODES, 6))
    assert_exact(Net(lambda self, x, edges: self.conv((x, 2 * x), edges), conv=small()))
    assert_exact(small(), features(NODES, 6, dtype=torch.float))

    x, model = features(NODES, 6, dtype=torch.float), nn.MAGNA(6, 6, 1, heads=3, K=2)
    with torch.autocast("cpu", torch.bfloat16):
        with backend("reference"):
            expected = model(x, edges)
        assert_close(shard(model)(own(x), edges), own(expected), tolerance=0.05)


def further_models():
    edges = graph()
    attr = features(edges.size(1), 3)
    gated = nn.GatedMAGNA(6, 6, 2, 3, heads=3, K=2, feature_count=True, use_labels=True)
    model, sharded = assert_exact(gated, rows={"labels": torch.rand(NODES, 3) < 0.3})
    x = features(NODES, 6).detach().relu()
    with torch.no_grad(), backend("reference"):
        expected = own(model.eval()(x, edges))
    with torch.inference_mode():
        assert_close(sharded.eval()(own(x).to_sparse_csr(), edges), expected)

    assert_exact(nn.MAGNA(6, 6, 2, heads=3, K=2, jk="lstm"))
    assert_exact(accelerate(pyg.GAT(6, 6, 2, heads=3, norm="batch_norm", jk="max")))
    steps = [(small(), "x, edge_index -> x"), torch.nn.ReLU(inplace=True), pyg.Linear(6, 2)]
    assert_exact(pyg.Sequential("x, edge_index", steps))

    def encoded(self, x, edge_index, edge_attr):
        return self.conv(x, edge_index, self.norm(self.lin(edge_attr)))

    parts = {"norm": pyg.BatchNorm(3, allow_single_element=True), "lin": pyg.Linear(3, 3)}
    assert_exact(Net(encoded, conv=small(edge_dim=3), **parts), edges=edges, edge_attr=attr)

    class OfData(Net):
        def forward(self, data):
            return self.conv(self.embedding(data.x), data.edge_index)

    model = OfData(None, conv=small(), embedding=torch.nn.Embedding(NODES, 6)).double()
    ids = torch.arange(NODES)
    with backend("reference"):
        expected = own(model(Data(x=ids, edge_index=edges)))
    assert_close(shard(model)(Data(x=own(ids), edge_index=edges)), expected)


def lazy_layers():
    x, edges = features(NODES, 6).detach(), graph()
    attr = features(edges.size(1), 3).detach()
    model = Net(
        lambda self, x, edges, edge_attr: self.norm(self.conv(x, edges, edge_attr)),
        conv=nn.GATConv((-1, -1), 2, 3, edge_dim=-1),
        norm=torch.nn.LazyBatchNorm1d(),
    )
    out = shard(model.double())(own(x), edges, edge_attr=attr)
    with backend("reference"):
        assert_close(out, own(_alone(model.norm)(_alone(model.conv)(x, edges, attr))))


def _alone(model):
    return pickle.loads(pickle.dumps(model))


def recomputation():
    """A checkpoint draws the masks of its forward pass again."""
    x, edges, grads = own(features(NODES, 6)).detach().requires_grad_(), graph(), []
    block = nn.MAGNABlock(6, heads=1, K=2, dropout=0.3, norm="batch_norm").double()
    for forward in (
        lambda self, *inputs: self.block(*inputs),
        lambda self, *inputs: checkpoint(self.block, *inputs, use_reentrant=False),
        lambda self, *inputs: checkpoint(self.block, *inputs, use_reentrant=True),
    ):
        model = shard(Net(forward, block=copy.deepcopy(block)))
        torch.manual_seed(1)
        model(x, edges).square().sum().backward()
        grads.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    assert_close(grads[1], grads[0])
    assert_close(grads[2], grads[0])


def second_order():
    x, edges = features(NODES, 6), graph()
    model, sharded = assert_exact(nn.MAGNABlock(6, heads=3, K=2, norm="batch_norm"))
    for each, rows, name in (model, x, "reference"), (sharded, own(x), "auto"):
        with backend(name):
            (grad,) = torch.autograd.grad(each(rows, edges).sin().sum(), rows, create_graph=True)
        grad.square().sum().backward()
    assert_close(sharded.conv.lin_src.weight.grad, model.conv.lin_src.weight.grad)


def subgroup():
    last = dist.get_world_size() - 1
    group, x, edges, conv = dist.new_group([1, last]), features(NODES, 6), graph(), small().double()
    if dist.get_rank() in (1, last):
        with backend("reference"):
            expected = conv(x, edges).tensor_split(2)[dist.get_rank(group)]
        assert_close(shard(conv, group)(x.tensor_split(2)[dist.get_rank(group)], edges), expected)


def public_fallbacks():
    private = _compat._queue_callback, _compat._collective
    _compat._queue_callback, _compat._collective = None, lambda name: None
    try:
        assert_exact(nn.MAGNABlock(6, heads=3, K=2, norm="batch_norm"))
    finally:
        _compat._queue_callback, _compat._collective = private
