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


def looped(edge_index, nodes):
    edge_index = add_self_loops(edge_index, num_nodes=nodes)[0]
    return sort_edge_index(edge_index, num_nodes=nodes, sort_by_row=False)


class PlainMAGNA(torch_geometric.nn.MessagePassing):
    def __init__(self, conv):
        super().__init__(aggr="add", node_dim=0)
        self.conv = conv

    def forward(self, x, edge_index):
        conv = self.conv
        value, as_source, as_target = node_terms(conv, x)
        score = as_source.index_select(0, edge_index[0]) + as_target.index_select(0, edge_index[1])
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
    layer.lin, layer.att_src, layer.att_dst, layer.bias = (
        conv.lin,
        conv.att_src,
        conv.att_dst,
        conv.bias,
    )
    return layer


def ours(conv, edge_index, nodes):
    return lambda x: conv(x, edge_index)


def pyg(conv, edge_index, nodes):
    layer, edge_index = _pyg_layer(conv), looped(edge_index, nodes)
    return lambda x: layer(x, edge_index)


def pyg_compiled(conv, edge_index, nodes):
    torch.compiler.reset()
    layer, edge_index = torch.compile(_pyg_layer(conv), dynamic=False), looped(edge_index, nodes)
    return lambda x: layer(x, edge_index)


def csr(conv, edge_index, nodes):
    graph = BlockDiagonal(looped(edge_index, nodes), nodes, conv.heads)

    def forward(x):
        out = Diffusion.apply(*node_terms(conv, x), graph, conv.negative_slope, *recurrence(conv))
        return out.flatten(1) + conv.bias

    return forward


def dgl(conv, edge_index, nodes):
    import dgl
    from dgl import ops

    graph = dgl.graph(tuple(looped(edge_index, nodes).int()), num_nodes=nodes)
    graph.create_formats_()
    K, alpha = recurrence(conv)

    def forward(x):
        value, as_source, as_target = node_terms(conv, x)
        score = ops.u_add_v(graph, as_source.unsqueeze(-1), as_target.unsqueeze(-1))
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
