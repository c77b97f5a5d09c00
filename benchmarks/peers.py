"""Other implementations of our layers, on our layer's own parameters.

Each builder prepares the graph, self-loops included, and returns ``x -> output``. Only that
function is timed. Our layer gets the raw edges, and checks its cache on every call.
"""

import warnings
from importlib.util import find_spec

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import add_self_loops, softmax, sort_edge_index

from benchmarks.csr import BlockDiagonal, Diffusion
from pyg_magna.nn import AGNNConv, GATConv, MAGNAConv, RMAGNAConv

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


class PyGMAGNA(torch_geometric.nn.MessagePassing):
    def __init__(self, conv):
        super().__init__(aggr="add", node_dim=0)
        self.conv = conv

    def forward(self, x, edge_index, kinds=None):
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
    if isinstance(conv, (MAGNAConv, RMAGNAConv)):
        return PyGMAGNA(conv)
    sizes = () if isinstance(conv, AGNNConv) else (conv.in_channels, conv.out_channels, conv.heads)
    layer = getattr(torch_geometric.nn, type(conv).__name__)(*sizes, add_self_loops=False)
    for name, part in *conv.named_children(), *conv.named_parameters(recurse=False):
        setattr(layer, name, part)
    return layer


def ours(conv, edge_index, nodes, edge_type=None):
    graph = _given(edge_index, edge_type)
    return lambda x: conv(x, *graph)


def recomputed(conv, edge_index, nodes):
    """Not a peer: MAGNA as four checkpointed layers, each with a quarter of the heads."""
    sizes = conv.in_channels, conv.out_channels, conv.heads // 4
    parts = [MAGNAConv(*sizes, K=conv.K) for _ in range(4)]
    conv.parts = torch.nn.ModuleList(parts)  # So that a step asks for their gradients.
    return lambda x: torch.cat(
        [checkpoint(p, x, edge_index, use_reentrant=False) for p in parts], 1
    )


def _given(*args):
    return [arg for arg in args if arg is not None]


def pyg(conv, edge_index, nodes, edge_type=None):
    layer, graph = _pyg_layer(conv), _given(*looped(conv, edge_index, nodes, edge_type))
    return lambda x: layer(x, *graph)


def pyg_compiled(conv, edge_index, nodes, edge_type=None):
    torch.compiler.reset()
    layer = torch.compile(_pyg_layer(conv), dynamic=False)
    graph = _given(*looped(conv, edge_index, nodes, edge_type))
    return lambda x: layer(x, *graph)


def pyg_new_graph(conv, edge_index, nodes, edge_type=None):
    """PyG on raw edges, where adding the loops is all the preparation that it needs."""
    layer, loop = _pyg_layer(conv), None if edge_type is None else conv.num_relations
    return lambda x: layer(x, *_given(*add_self_loops(edge_index, edge_type, loop, nodes)))


def csr(conv, edge_index, nodes, edge_type=None):
    edge_index, kinds = looped(conv, edge_index, nodes, edge_type)
    graph = BlockDiagonal(edge_index, nodes, conv.heads)

    def forward(x):
        terms = *node_terms(conv, x), relation_term(conv, kinds)
        out = Diffusion.apply(*terms, graph, conv.negative_slope, *recurrence(conv))
        return out.flatten(1) + conv.bias

    return forward


def dgl_graph(edge_index, nodes):
    import dgl

    graph = dgl.graph(tuple(edge_index.int()), num_nodes=nodes)
    graph.create_formats_()
    return graph


def dgl(conv, edge_index, nodes, edge_type=None):
    from dgl import ops

    edge_index, kinds = looped(conv, edge_index, nodes, edge_type)
    graph, (K, alpha) = dgl_graph(edge_index, nodes), recurrence(conv)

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


def dgl_pairs(conv, edge_index, nodes):
    """GATv2 and AGNN from the operations of DGL's own layers."""
    from dgl import ops

    graph = dgl_graph(looped(conv, edge_index, nodes, None)[0], nodes)

    def forward(x):
        if isinstance(conv, AGNNConv):
            unit = F.normalize(x)
            weight = ops.edge_softmax(graph, conv.beta * ops.u_dot_v(graph, unit, unit))
            return ops.u_mul_e_sum(graph, x, weight)
        value, query = (lin(x).view(nodes, conv.heads, -1) for lin in (conv.lin_l, conv.lin_r))
        joint = F.leaky_relu(ops.u_add_v(graph, value, query), conv.negative_slope)
        weight = ops.edge_softmax(graph, (joint * conv.att).sum(-1, keepdim=True))
        return ops.u_mul_e_sum(graph, value, weight).flatten(1) + conv.bias

    return forward


def products(conv, edge_index, nodes, edge_type=None):
    """Not a peer: the layer's matrix products alone, by torch's default route."""
    lins = [conv.lin] if isinstance(conv, GATConv) else [conv.lin, conv.lin_src, conv.lin_dst]
    return lambda x: [lin(x) for lin in lins]


def available(device, layer="MAGNA"):
    pairs = layer in ("GATv2", "AGNN")
    peers = {"PyG": pyg, "PyG compiled": pyg_compiled} | ({} if pairs else {"CSR": csr})
    if device == "cpu" and find_spec("dgl"):
        peers["DGL"] = dgl_pairs if pairs else dgl
    return peers
