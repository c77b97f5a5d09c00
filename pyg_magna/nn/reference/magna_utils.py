import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import index2ptr
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index


class Hop(MessagePassing):
    r"""Stands for one more hop of its parent, and is never called.

    Explainers and :func:`~torch_geometric.utils.get_num_hops` find a model's receptive field by
    counting its :class:`MessagePassing` modules.
    """

    def __init__(self, flow: str) -> None:
        super().__init__(aggr=None, flow=flow)


def widen(x: Tensor) -> Tensor:
    r"""Scores and sums are never narrower than :obj:`torch.float32`."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_length(x: Tensor) -> Tensor:
    r"""Normalises the last dimension. Zeros stay zeros, and their gradient fits :obj:`x`'s type."""
    wide = widen(x)
    length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    scale = length.clamp(min=1e-12).reciprocal()
    return wide * (scale * (length != 0) if x.dtype == torch.float16 else scale)


def check_features(
    name: str, x: Any, lin: Any, device: torch.device, rows: int | None = None
) -> None:
    r"""Raises an error that names the argument unless :obj:`lin` can take :obj:`x`."""
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise ValueError(f"'{name}' must be a float tensor (got {getattr(x, 'dtype', type(x))})")
    width = getattr(lin, "in_channels", -1)
    if (
        x.dim() != 2
        or (width > 0 and x.size(1) != width)
        or (rows is not None and x.size(0) != rows)
    ):
        shape = f"[{'*' if rows is None else rows}, {width if width > 0 else '*'}]"
        raise ValueError(f"'{name}' must have shape {shape} (got {list(x.shape)})")
    if x.device != device:
        raise ValueError(f"'{name}' is on {x.device}, but the layer is on {device}")


def decay_weights(theta: Sequence[float] | str | None, K: int, alpha: float) -> list[float] | None:
    r"""The weight of the paths of each length. A named decay gives its tail to the last."""
    if theta is None:
        return None
    if not isinstance(theta, str):
        weights = [float(weight) for weight in theta]
        if len(weights) != K + 1 or not all(map(math.isfinite, weights)):
            raise ValueError(f"'theta' must hold K + 1 = {K + 1} finite weights (got {weights})")
        return weights
    if theta not in ("heat", "learn", "gate"):
        raise ValueError(f"'theta' must be a sequence, 'heat', 'learn' or 'gate' (got {theta!r})")
    weights = [alpha * (1 - alpha) ** k for k in range(K)]
    if theta == "heat" and 0 < alpha < 1:  # At 0 and 1 the two decays agree.
        time = (1 - alpha) / alpha
        weights = [math.exp(k * math.log(time) - time - math.lgamma(k + 1)) for k in range(K)]
    return [*weights, max(0.0, 1 - sum(weights))]


def kth_largest(score: Tensor, index: Tensor, num_nodes: int, k: int) -> Tensor:
    r"""The :math:`k`-th largest score per node and head, or :math:`-\infty` if there are fewer."""
    score, order = score.sort(dim=0, descending=True)
    score = score.gather(0, index[order].argsort(dim=0, stable=True))
    score = torch.cat([score, score.new_full((1, score.size(1)), -math.inf)])
    count = index.new_zeros(num_nodes).index_add(0, index, torch.ones_like(index))
    return score[torch.where(count >= k, count.cumsum(0) - count + k - 1, index.size(0))]


def to_edge_list(adj: Adj) -> Tensor:
    r"""A plain :obj:`edge_index`, from any form of graph."""
    if isinstance(adj, EdgeIndex):  # Its metadata is not checked, and goes stale on edits.
        return adj.as_tensor().long()
    if not is_sparse(adj):
        return adj.long()
    if isinstance(adj, Tensor) and adj.layout == torch.sparse_coo:
        return adj._indices().flip(0)  # `to_edge_index` would mark it as coalesced.
    return to_edge_index(adj)[0].flip(0)


def sparse_edge_attr(adj: Adj) -> OptTensor:
    r"""The edge features that a sparse matrix carries, by the rule of :class:`MessagePassing`."""
    if isinstance(adj, SparseTensor):
        return adj.storage.value()
    if not is_sparse(adj) or adj.dense_dim() == 0:
        return None
    if adj.layout == torch.sparse_coo and not adj.is_coalesced():
        return adj._values()
    return adj.values()


def attention_like(adj: Adj, edge_index: Tensor, alpha: Tensor) -> Any:
    r"""Attention weights in the form that PyG returns for a graph like :obj:`adj`."""
    if not is_sparse(adj):
        return edge_index.to(adj.dtype), alpha
    (col, row), size = edge_index, (adj.size(0), adj.size(1))
    by_column = isinstance(adj, Tensor) and adj.layout == torch.sparse_csc
    order = (col * size[0] + row if by_column else row * size[1] + col).argsort(stable=True)
    row, col, alpha, shape = row[order], col[order], alpha[order], (*size, alpha.size(1))
    if isinstance(adj, SparseTensor):
        return SparseTensor(row=row, col=col, value=alpha, sparse_sizes=size, is_sorted=True)
    if adj.layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(torch.stack([row, col]), alpha, shape).coalesce(), alpha
    if by_column:
        return torch.sparse_csc_tensor(index2ptr(col, size[1]), row, alpha, shape), alpha
    return torch.sparse_csr_tensor(index2ptr(row, size[0]), col, alpha, shape), alpha
