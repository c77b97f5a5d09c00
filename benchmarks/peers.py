"""Other implementations of our layers, on our layer's own parameters.

Each builder prepares the graph, self-loops included, and returns ``x -> output``. Only that
function is timed. Our layer gets the raw edges, and checks its cache on every call.
"""

import warnings
from importlib.util import find_spec

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch_geometric.utils import add_self_loops, softmax, sort_edge_index

from benchmarks.csr import BlockDiagonal, Diffusion
from pyg_magna.nn import GATConv

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def recurrence(conv):
    return (1, 0.0) if isinstance(conv, GATConv) else (conv.K, conv.alpha)


def node_terms(conv, x):
    """The values, and each node's score as a source and as a target."""
    shape = -1, conv.heads, conv.out_channels
    value = key = query = conv.lin(x).view(shape)
    if not isinstance(conv, GATConv):
        key, query = conv.lin_src(x).view(shape).tanh(), conv.lin_dst(x).view(shape).tanh()
    return value, (key * conv.att_src).sum(-1), (query * conv.att_dst).sum(-1)


def relation_term(conv, kinds):
    """Each edge's term, [E, H], or None for a layer without relations."""
    if kinds is None:
        return None
    table = conv.lin_rel(torch.cat([conv.rel_emb, conv.loop_emb[None]]))
    table = (table.view(-1, conv.heads, conv.out_channels).tanh() * conv.att_rel).sum(-1)
    return table.gather(0, kinds[:, None].expand(-1, conv.heads))


def looped(conv, edge_index, nodes, edge_type):
    """The edges with loops, sorted by target, and their relations."""
    loop = None if edge_type is None else conv.num_relations
    edge_index, kinds = add_self_loops(edge_index, edge_type, loop, nodes)
    return sort_edge_index(edge_index, kinds, nodes, sort_by_row=False)


class PlainMAGNA(torch_geometric.nn.MessagePassing):
    def __init__(self, conv):
        super().__init__(aggr="add", node_dim=0)
        self.conv = conv

    def forward(self, x, edge_index, kinds):
        conv = self.conv
        value, as_source, as_target = node_terms(conv, x)
        score = as_source.index_select(0, edge_index[0]) + as_target.index_select(0, edge_index[1])
        if kinds is not None:
            score = score + relation_term(conv, kinds)
        weight = softmax(F.leaky_relu(score, conv.negative_slope), edge_index[1], num_nodes=len(x))
        state = value
        for _ in range(conv.K):
            state = self.propagate(edge_index, x=state, weight=weight).lerp(value, conv.alpha)
        return state.flatten(1) + conv.bias

    def message(self, x_j, weight):
        return weight.unsqueeze(-1) * x_j


def _pyg_layer(conv):
    if not isinstance(conv, GATConv):
        return PlainMAGNA(conv)
    layer = torch_geometric.nn.GATConv(
        conv.in_channels, conv.out_channels, conv.heads, add_self_loops=False
    )
    for name in "lin", "att_src", "att_dst", "bias":
        setattr(layer, name, getattr(conv, name))
    return layer


def ours(conv, edge_index, nodes):
    return lambda x: conv(x, edge_index)


def pyg(conv, edge_index, nodes, edge_type=None):
    layer, graph = _pyg_layer(conv), looped(conv, edge_index, nodes, edge_type)
    return lambda x: layer(x, *graph)


def pyg_compiled(conv, edge_index, nodes, edge_type=None):
    torch.compiler.reset()
    layer = torch.compile(_pyg_layer(conv), dynamic=False)
    graph = looped(conv, edge_index, nodes, edge_type)
    return lambda x: layer(x, *graph)


def csr(conv, edge_index, nodes, edge_type=None):
    edge_index, kinds = looped(conv, edge_index, nodes, edge_type)
    graph = BlockDiagonal(edge_index, nodes, conv.heads)

    def forward(x):
        terms = *node_terms(conv, x), relation_term(conv, kinds)
        out = Diffusion.apply(*terms, graph, conv.negative_slope, *recurrence(conv))
        return out.flatten(1) + conv.bias

    return forward


def dgl(conv, edge_index, nodes, edge_type=None):
    import dgl
    from dgl import ops

    edge_index, kinds = looped(conv, edge_index, nodes, edge_type)
    graph = dgl.graph(tuple(edge_index.int()), num_nodes=nodes)
    graph.create_formats_()
    K, alpha = recurrence(conv)

    def forward(x):
        value, as_source, as_target = node_terms(conv, x)
        score = ops.u_add_v(graph, as_source.unsqueeze(-1), as_target.unsqueeze(-1))
        if kinds is not None:
            score = score + relation_term(conv, kinds).unsqueeze(-1)
        weight, state = ops.edge_softmax(graph, F.leaky_relu(score, conv.negative_slope)), value
        for _ in range(K):
            state = ops.u_mul_e_sum(graph, state, weight)
            state = state.lerp(value, alpha) if alpha else state
        return state.flatten(1) + conv.bias

    return forward


def products(conv, edge_index, nodes):
    """Not a peer: the layer's matrix products alone, by torch's default route."""
    lins = [conv.lin] if isinstance(conv, GATConv) else [conv.lin, conv.lin_src, conv.lin_dst]
    return lambda x: [lin(x) for lin in lins]


def available(device):
    peers = {"PyG": pyg, "PyG compiled": pyg_compiled, "CSR": csr}
    return peers | ({"DGL": dgl} if device == "cpu" and find_spec("dgl") else {})
