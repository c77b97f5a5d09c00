"""Reading a layer's one-hop attention, and its weight on the paths of each length."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.nn import AGNNConv, GATConv, GATv2Conv, MessagePassing
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import add_self_loops, is_sparse, remove_self_loops

from pyg_magna.analysis.checks import count_nodes, whole_number
from pyg_magna.graph import check_edges, endpoints
from pyg_magna.nn import MAGNAConv, RMAGNAConv
from pyg_magna.nn.conv.edges import AttentionWeights, by_flow
from pyg_magna.nn.precision import widen
from pyg_magna.nn.reference._magna_utils import to_edge_list
from pyg_magna.ops.dispatch import check_reference_edges

LAYERS = MAGNAConv, GATConv, GATv2Conv, AGNNConv  # The fused layers are their subclasses.


class Attention(NamedTuple):
    """The layer multiplies its values by ``sum_k theta[k] A^k``."""

    source: Tensor  # [E], added loops included
    target: Tensor
    weight: Tensor  # [E, H], the entries of A
    theta: Tensor  # [K + 1, H, C] if each channel has its own, and otherwise [K + 1, H, 1]
    num_nodes: int
    gated: bool  # Whether each channel has its own theta.

    def of_head(self, head: int) -> "Attention":
        head = whole_number("head", head, 0, self.weight.size(1))
        only = slice(head, head + 1)
        return self._replace(weight=self.weight[:, only], theta=self.theta[:, only])

    def decay(self, channel: int) -> list[float]:
        """The first head's ``theta`` in one channel. Without a gate, all channels have the same."""
        channel = whole_number(
            "channel", channel, 0, self.theta.size(2) if self.gated else math.inf
        )
        return self.theta[:, 0, channel if self.gated else 0].tolist()

    def matrix(self) -> csr_matrix:
        """``A`` in fp64, averaged over the heads, with a row per target."""
        if not self.weight.isfinite().all():
            raise ValueError("The attention is not finite: 'x' or 'conv' holds NaN or inf")
        weight = self.weight.cpu().double().mean(1).numpy()
        index = self.target.cpu().numpy(), self.source.cpu().numpy()
        return csr_matrix((weight, index), shape=(self.num_nodes, self.num_nodes))


@torch.no_grad()
def read_attention(conv: MessagePassing, x: Tensor, edge_index: Adj, **inputs: Any) -> Attention:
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
    masks = [inputs[k] for k in ("edge_mask", "edge_weight") if inputs.get(k) is not None]
    by_column = getattr(edge_index, "layout", None) == torch.sparse_csc
    # Only a list comes back in the order of the mask, and PyG cannot add loops to a CSC matrix.
    if masks or (by_column and edge_index.dense_dim() == 0):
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

    if masks:
        kept = _visible(conv, edge_index, masks)
        kept = F.pad(kept, (0, len(weight) - len(kept)), value=True)
        adj, weight = adj[:, kept], weight[kept]
    weight, diffuses = widen(weight), isinstance(conv, MAGNAConv)
    theta = conv.hop_weights() if diffuses else weight.new_tensor([0.0, 1.0]).view(2, 1, 1)
    theta = theta.to(weight).expand(-1, weight.size(1), -1)
    gated = diffuses and conv.theta_gate is not None
    return Attention(*_ends(conv, adj), weight, theta, size, gated)


def _visible(conv: MAGNAConv, edge_index: Tensor, masks: list[Tensor]) -> Tensor:
    """Which of the caller's edges that the layer returns are neither masked nor of weight 0."""
    visible = torch.stack([mask != 0 for mask in masks]).all(0)
    if conv.add_self_loops and not isinstance(conv, RMAGNAConv):
        return visible[edge_index[0] != edge_index[1]]  # It has replaced the self-loops.
    return visible


def _ends(conv: MessagePassing, adj: Adj) -> tuple[Tensor, Tensor]:
    first, second = endpoints(adj)
    return by_flow(conv.flow, first.long(), second.long())


def _entries(returned: AttentionWeights) -> tuple[Adj, Tensor]:
    """The graph and its weights, from any form in which a layer returns them."""
    if isinstance(returned, SparseTensor):
        return returned, returned.storage.value()
    adj, weight = returned
    if is_sparse(adj):  # A COO matrix may have merged its duplicates, unlike `weight`.
        weight = adj.values()
    return adj, weight


def _cosine_attention(conv: MessagePassing, x: Tensor, edge_index: Adj) -> tuple[Adj, Tensor]:
    """AGNNConv returns no attention, but its messages from values of one are the weights."""
    adj = edge_index if isinstance(edge_index, Tensor) else to_edge_list(edge_index)
    if conv.add_self_loops:
        adj = add_self_loops(remove_self_loops(adj)[0], num_nodes=len(x))[0]
    source, target = _ends(conv, adj)
    unit = F.normalize(widen(x.to_dense()))
    ones = unit.new_ones(len(source), 1)
    return adj, AGNNConv.message(conv, ones, unit[target], unit[source], target, None, len(x))
