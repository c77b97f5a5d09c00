"""Reading a layer's one-hop attention, and its weight on the paths of each length."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.nn import AGNNConv, GATConv, GATv2Conv
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import add_self_loops, is_sparse, remove_self_loops

from pyg_magna.analysis.checks import count_nodes, whole_number
from pyg_magna.graph import check_edges, endpoints
from pyg_magna.nn.reference.magna_conv import MAGNAConv
from pyg_magna.nn.reference.magna_utils import to_edge_list, widen
from pyg_magna.ops.dispatch import check_reference_edges

LAYERS = MAGNAConv, GATConv, GATv2Conv, AGNNConv  # The fused layers are their subclasses.


class Attention(NamedTuple):
    """The layer multiplies its values by ``sum_k theta[k] A^k``."""

    source: Tensor  # [E], added loops included
    target: Tensor
    weight: Tensor  # [E, H], the entries of A
    theta: list[float]
    num_nodes: int

    def of_head(self, head: int) -> "Attention":
        head = whole_number("head", head, 0, self.weight.size(1))
        return self._replace(weight=self.weight[:, head : head + 1])

    def matrix(self) -> csr_matrix:
        """``A`` in fp64, averaged over the heads, with a row per target."""
        if not self.weight.isfinite().all():
            raise ValueError("The attention is not finite: 'x' or 'conv' holds NaN or inf")
        weight = self.weight.cpu().double().mean(1).numpy()
        index = self.target.cpu().numpy(), self.source.cpu().numpy()
        return csr_matrix((weight, index), shape=(self.num_nodes, self.num_nodes))


@torch.no_grad()
def read_attention(conv: Any, x: Tensor, edge_index: Adj, **inputs: Any) -> Attention:
    """Run ``conv`` once in evaluation mode, and leave its mode as it was."""
    if not isinstance(conv, LAYERS):
        raise ValueError(
            "'conv' must be a MAGNAConv, RMAGNAConv, GATConv, GATv2Conv or AGNNConv "
            f"(got {type(conv).__name__})"
        )
    if conv.aggr not in ("add", "sum") or conv.explain:
        raise ValueError("'conv' must sum its messages, with no other 'aggr' or explainer's mask")
    size = count_nodes(x)
    check_edges(edge_index, x.device)
    check_reference_edges(edge_index, size, size)
    mask = inputs.get("edge_mask")
    by_column = getattr(edge_index, "layout", None) == torch.sparse_csc
    # Only a list comes back in the order of the mask, and PyG cannot add loops to a CSC matrix.
    if mask is not None or (by_column and edge_index.dense_dim() == 0):
        edge_index = to_edge_list(edge_index)

    modes = [(module, module.training) for module in conv.modules()]
    try:
        conv.eval()
        if isinstance(conv, AGNNConv):
            adj, weight = _cosine_attention(conv, x, edge_index, **inputs)
        else:
            returned = conv(x, edge_index, **inputs | {"return_attention_weights": True})[1]
            adj, weight = _entries(returned)
    finally:
        for module, training in modes:
            module.training = training

    if mask is not None:
        kept = F.pad(mask, (0, len(weight) - len(mask)), value=True)
        adj, weight = adj[:, kept], weight[kept]
    return Attention(*_ends(conv, adj), widen(weight), _theta(conv), size)


def _ends(conv: Any, adj: Adj) -> tuple[Tensor, Tensor]:
    first, second = (index.long() for index in endpoints(adj))
    return (first, second) if conv.flow == "source_to_target" else (second, first)


def _entries(returned: Any) -> tuple[Adj, Tensor]:
    """The graph and its weights, from any form in which a layer returns them."""
    if isinstance(returned, SparseTensor):
        return returned, returned.storage.value()
    adj, weight = returned
    if is_sparse(adj):  # A COO matrix may have merged its duplicates, unlike `weight`.
        weight = adj._values() if adj.is_sparse else adj.values()
    return adj, weight


def _cosine_attention(conv: Any, x: Tensor, edge_index: Adj) -> tuple[Adj, Tensor]:
    """AGNNConv returns no attention, but its messages from values of one are the weights."""
    adj = edge_index if isinstance(edge_index, Tensor) else to_edge_list(edge_index)
    if conv.add_self_loops:
        adj = add_self_loops(remove_self_loops(adj)[0], num_nodes=len(x))[0]
    source, target = _ends(conv, adj)
    unit = F.normalize(widen(x.to_dense()))
    ones = unit.new_ones(len(source), 1)
    return adj, AGNNConv.message(conv, ones, unit[target], unit[source], target, None, len(x))


def _theta(conv: Any) -> list[float]:
    if not isinstance(conv, MAGNAConv):
        return [0.0, 1.0]
    carry, gains = conv._recurrence(bipartite=False)
    return [float(gain) * carry**k for k, gain in enumerate(reversed(gains))]
