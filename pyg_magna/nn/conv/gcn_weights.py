"""GCN's edge weights with one row per slot, so that their shape does not depend on the data.

PyG's ``gcn_norm`` lists the edges anew, which the kernels would have to sort at every call.
"""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from pyg_magna._compat import coo_values


def edge_weights(adj: Adj, weight: OptTensor, x: Tensor) -> Tensor:
    """One per edge, by default 1. A sparse matrix has its own."""
    if isinstance(adj, SparseTensor):
        weight = adj.storage.value()
        return x.new_ones(adj.nnz()) if weight is None else weight
    if adj.layout != torch.strided:
        if not torch.jit.is_scripting():
            return _stored_values(adj)
        return adj.values()
    return x.new_ones(adj.size(1)) if weight is None else weight


@torch.compiler.disable  # It takes neither a sparse matrix nor a view of one.
def _stored_values(matrix: Tensor) -> Tensor:
    return (coo_values(matrix) if matrix.is_sparse else matrix.values()).clone()


def symmetric_weights(
    edge_index: Tensor, weight: Tensor, num_nodes: int, loops: str, keep_loop_weights: bool
) -> Tensor:
    """Each slot's weight, divided by the root of the weighted in-degrees of its two ends.

    An added loop weighs 1, or with ``keep_loop_weights`` as much as the last loop that it replaces.
    """
    source, target = edge_index[0], edge_index[1]
    loop_weight = weight.new_full([num_nodes], 0.0 if loops == "none" else 1.0)
    if loops == "replace":
        is_loop = source == target
        if keep_loop_weights:
            position = torch.arange(1, weight.size(0) + 1, device=weight.device) * is_loop
            last = position.new_zeros(num_nodes).scatter_reduce(0, target, position, "amax")
            loop_weight = torch.cat([weight.new_ones(1), weight]).index_select(0, last)
        weight = weight.masked_fill(is_loop, 0.0)
    degree = loop_weight.scatter_add(0, target, weight)
    scale = degree.masked_fill(degree == 0, 1.0).rsqrt().masked_fill(degree == 0, 0.0)
    weight = scale.index_select(0, source) * weight * scale.index_select(0, target)
    return weight if loops == "none" else torch.cat([weight, loop_weight * scale * scale])
