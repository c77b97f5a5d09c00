from typing import Tuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.typing import WITH_TORCH_SPARSE, Adj, SparseTensor
from torch_geometric.utils import (
    get_num_hops,
    to_torch_coo_tensor,
    to_torch_csr_tensor,
)

from pyg_magna.nn.reference import MAGNABlock, MAGNAConv, RMAGNAConv

# A duplicate, a self-loop, and node 4, which no edge enters.
EDGE_INDEX = torch.tensor([[0, 0, 1, 2, 3, 4, 4, 2], [1, 1, 1, 1, 0, 0, 3, 3]])
EDGE_TYPE = torch.arange(8) % 3


def dense(conv, x, edges, features=None, mask=None):
    """The layer's equations with dense matrices, for edges with loops."""
    def term(lin, att, x):
        return (lin(x).view(-1, 2, conv.out_channels).tanh() * att).sum(-1)

    score = term(conv.lin_src, conv.att_src, x)[edges[0]]
    score = score + term(conv.lin_dst, conv.att_dst, x)[edges[1]]
    if features is not None:
        score = score + term(conv.lin_rel, conv.att_rel, features)
    weight = F.leaky_relu(score, 0.2).exp()
    source, target = F.one_hot(edges, 5).float()
    weight = weight / (target @ target.T @ weight)
    if mask is not None:
        weight = weight * mask.view(-1, 1)
    matrix = torch.einsum('ei,ej,eh->hij', target, source, weight)

    out = value = conv.lin(x).view(5, 2, -1).transpose(0, 1)
    for _ in range(conv.K):
        out = (1 - conv.alpha) * matrix @ out + conv.alpha * value
    out = out.transpose(0, 1)
    return (out.flatten(1) if conv.concat else out.mean(1)) + conv.bias


def with_loops(edges, nodes):
    return torch.cat([edges, torch.tensor([nodes, nodes])], dim=1)


def build(layer, *args, **kwargs):
    torch.manual_seed(0)
    conv = layer(6, 4, *args, heads=2, K=3, **kwargs)
    torch.nn.init.normal_(conv.bias)
    return conv, torch.randn(5, 6)


@pytest.mark.parametrize('concat', [True, False])
@pytest.mark.parametrize('loops', [True, False])
def test_magna_conv(concat, loops):
    conv, x = build(MAGNAConv, concat=concat, add_self_loops=loops)
    assert str(conv) == 'MAGNAConv(6, 4, heads=2, K=3, alpha=0.15)'
    assert get_num_hops(conv) == 3

    edges = with_loops(EDGE_INDEX, [2, 4])
    if loops:
        given = EDGE_INDEX[:, EDGE_INDEX[0] != EDGE_INDEX[1]]
        edges = with_loops(given, range(5))
    out = conv(x, EDGE_INDEX, return_attention_weights=False)
    assert torch.allclose(out, dense(conv, x, edges), atol=1e-5)

    out, (found, alpha) = conv(x, EDGE_INDEX, return_attention_weights=True)
    assert torch.equal(found, edges)
    assert torch.allclose(alpha.sum(dim=0), torch.tensor(5.0))
    assert torch.autograd.grad(out.sum(), alpha)[0].abs().sum() > 0

    conv.flow = 'target_to_source'
    assert torch.allclose(conv(x, EDGE_INDEX.flip(0)), out)


@pytest.mark.parametrize('fill_value', ['mean', 2, torch.tensor([2.0])])
def test_magna_conv_with_edge_features(fill_value):
    conv, x = build(MAGNAConv, edge_dim=1, fill_value=fill_value)
    edge_attr = torch.arange(8.0)
    fill = torch.tensor([4.5, 4 / 3, 0, 6.5, 0])
    fill = fill if isinstance(fill_value, str) else torch.full((5, ), 2.0)

    kept = EDGE_INDEX[0] != EDGE_INDEX[1]
    edges = with_loops(EDGE_INDEX[:, kept], range(5))
    features = torch.cat([edge_attr[kept], fill]).view(-1, 1)
    expected = dense(conv, x, edges, features)
    assert torch.allclose(conv(x, EDGE_INDEX, edge_attr), expected, atol=1e-5)


def test_magna_conv_with_every_form_of_graph():
    (conv, x), edges = build(MAGNAConv), EDGE_INDEX[:, 1:]
    forms = [
        edges.int(),
        EdgeIndex(edges),
        to_torch_coo_tensor(edges.flip(0), size=5),
        to_torch_csr_tensor(edges.flip(0), size=5),
    ]
    if WITH_TORCH_SPARSE:  # pragma: no cover
        forms.append(SparseTensor.from_edge_index(edges, None, (5, 5)).t())
    for adj in forms:
        assert torch.allclose(conv(x, adj), conv(x, edges), atol=1e-6)


@pytest.mark.parametrize('owns', [True, False])
def test_rmagna_conv(owns):
    conv, x = build(RMAGNAConv, 3 if owns else None)
    rel_emb = conv.rel_emb if owns else torch.randn(3, 6)
    features = torch.cat([rel_emb[EDGE_TYPE], conv.loop_emb.expand(5, -1)])
    expected = dense(conv, x, with_loops(EDGE_INDEX, range(5)), features)

    args = x, EDGE_INDEX, EDGE_TYPE, None if owns else rel_emb
    assert torch.allclose(conv(*args), expected, atol=1e-5)
    assert conv(*args, return_attention_weights=True)[1][1].size() == (13, 2)
    with pytest.raises(ValueError, match="'rel_emb'"):
        conv(x, EDGE_INDEX, EDGE_TYPE, rel_emb if owns else None)


def test_magna_explainer_masks():
    (conv, x), mask = build(MAGNAConv), torch.rand(8)
    kept = EDGE_INDEX[0] != EDGE_INDEX[1]
    edges = with_loops(EDGE_INDEX[:, kept], range(5))
    set_masks(conv, mask, EDGE_INDEX, apply_sigmoid=False)
    expected = dense(conv, x, edges, mask=F.pad(mask[kept], (0, 5), value=1))
    assert torch.allclose(conv(x, EDGE_INDEX), expected, atol=1e-5)

    conv, x = build(RMAGNAConv, 3)
    before = conv(x, EDGE_INDEX, EDGE_TYPE)
    set_masks(conv, mask, EDGE_INDEX)
    assert not torch.allclose(conv(x, EDGE_INDEX, EDGE_TYPE), before)


@pytest.mark.parametrize('relational', [False, True])
def test_magna_block(relational):
    kwargs = {'num_relations': 3} if relational else {}
    inputs = {'edge_type': EDGE_TYPE} if relational else {}
    block, x = MAGNABlock(6, heads=2, **kwargs), torch.randn(5, 6)
    block.reset_parameters()

    h = x + block.lin_out(block.conv(block.norm_conv(x), EDGE_INDEX, **inputs))
    expected = h + block.lin_ff2(block.lin_ff1(block.norm_ff(h)).relu())
    for module in block, torch.jit.script(block):
        out = module(x, EDGE_INDEX, **inputs)
        assert torch.allclose(out, expected, atol=1e-6)
    with pytest.raises(ValueError, match='takes'):
        block(x, EDGE_INDEX, edge_type=None if relational else EDGE_TYPE)


class Features(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, adj: Adj, attr: Tensor) -> Tensor:
        return self.conv(x, adj, attr)


class Attention(Features):
    def forward(
        self,
        x: Tensor,
        adj: Adj,
        attr: Tensor,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        return self.conv(x, adj, attr, return_attention_weights=True)


@pytest.mark.parametrize('wrapper', [Features, Attention])
@pytest.mark.parametrize('relational', [False, True])
def test_magna_torchscript(wrapper, relational):
    conv, x = build(MAGNAConv, edge_dim=2, add_self_loops=wrapper is Features)
    args = x, EDGE_INDEX, torch.randn(8, 2)
    if relational:
        conv, args = build(RMAGNAConv, 3)[0], (x, EDGE_INDEX, EDGE_TYPE)
    module = wrapper(conv)
    torch.testing.assert_close(torch.jit.script(module)(*args), module(*args))


def test_magna_names_bad_arguments():
    for name, value in ('K', 10**6), ('heads', 0), ('alpha', 1.5):
        with pytest.raises(ValueError, match=f"'{name}'"):
            MAGNAConv(6, 4, **{name: value})
    for name, value in ('heads', 4), ('norm', 'batch_norm'):
        with pytest.raises(ValueError, match=f"'{name}'"):
            MAGNABlock(6, **{'heads': 2, name: value})
    with pytest.raises(ValueError, match="'edge_dim'"):
        MAGNAConv(6, 4)(torch.randn(5, 6), EDGE_INDEX, torch.randn(8, 2))
