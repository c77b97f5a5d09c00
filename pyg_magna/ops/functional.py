"""The layers' operator as public functions, for scores or weights of the caller's own."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import softmax

from pyg_magna.graph import check_edges, endpoints, num_edges, prepare
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.ops.dispatch import check_reference_edges, use_fused
from pyg_magna.ops.library import replaced
from pyg_magna.ops.propagate import Operands, Settings, propagate, propagate_with_attention
from pyg_magna.ops.propagate.reference import reference_hop

MAX_HOPS = 1000


def attention(
    value: Tensor,
    edge_index: Adj,
    score: Tensor,
    K: int = 1,
    alpha: float = 0.0,
    *,
    dropout: float = 0.0,
    return_attention_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    r"""Diffuses ``value`` with the attention that your own ``score`` gives.

    :math:`A` is the softmax of the scores over the edges that enter each node. The result is
    :math:`Z_K`, where :math:`Z_0 = V` and :math:`Z_{k+1} = (1 - \alpha) A Z_k + \alpha V`. The
    defaults give :math:`A V`. No loop is added, so a node that no edge enters gets
    :math:`\alpha V`.

    Args:
        value: Node features ``[N, H, C]``.
        edge_index: The edges ``[2, E]``, from row 0 to row 1, or a sparse matrix as in PyG.
        score: One number per edge and head, ``[E, H]``.
        K: The number of hops, at most 1,000.
        alpha: The restart probability.
        dropout: Dropout on the attention weights, drawn afresh at every hop. Pass 0 in evaluation.
        return_attention_weights: Also return the entries of :math:`A` before dropout, ``[E, H]``.

    Returns:
        :math:`Z_K`, of shape ``[N, H, C]``.
    """
    _check_inputs("value", value, edge_index, "score", score)
    settings = _settings(value, score, K=K, alpha=alpha, dropout=dropout)
    out, weights = _run(value, edge_index, score, settings, return_attention_weights)
    return (out, weights) if return_attention_weights else out


def diffuse(x: Tensor, edge_index: Adj, weight: Tensor, K: int = 6, alpha: float = 0.15) -> Tensor:
    r"""Runs :math:`Z_{k+1} = (1 - \alpha) A Z_k + \alpha X` from :math:`Z_0 = X`.

    The weights are used as given: nothing is normalised and no loop is added.

    Args:
        x: Node features ``[N, H, C]``.
        edge_index: The edges ``[2, E]``, from row 0 to row 1, or a sparse matrix as in PyG.
        weight: The entries of :math:`A`, ``[E, H]``.
        K: The number of hops, at most 1,000.
        alpha: The restart probability.

    Returns:
        :math:`Z_K`, of shape ``[N, H, C]``.
    """
    _check_inputs("x", x, edge_index, "weight", weight)
    settings = replaced(_settings(x, weight, K=K, alpha=alpha, dropout=0.0), softmax=False)
    return _run(x, edge_index, weight, settings, needs_weights=False)[0]


def _check_inputs(name: str, x: Tensor, adj: Adj, edge_name: str, per_edge: Tensor) -> None:
    if x.dim() != 3 or not x.is_floating_point():
        raise ValueError(
            f"'{name}' must be floats of shape [N, H, C] (got {x.dtype} {list(x.shape)})"
        )
    check_edges(adj, x.device)
    shape = num_edges(adj), x.size(1)
    if per_edge.shape != shape or per_edge.device != x.device or not per_edge.is_floating_point():
        raise ValueError(
            f"'{edge_name}' must be floats of shape {list(shape)} on {x.device} "
            f"(got {per_edge.dtype} {list(per_edge.shape)} on {per_edge.device})"
        )


def _settings(x: Tensor, per_edge: Tensor, *, K: int, alpha: float, dropout: float) -> Settings:
    if not isinstance(K, int) or not 0 <= K <= MAX_HOPS:
        raise ValueError(f"'K' must be an integer from 0 to {MAX_HOPS:,} (got {K!r})")
    for name, probability in ("alpha", alpha), ("dropout", dropout):
        if not 0 <= probability <= 1:
            raise ValueError(f"'{name}' must lie in [0, 1] (got {probability})")
    return Settings(
        heads=x.size(1),
        dtype=torch.promote_types(x.dtype, per_edge.dtype),
        gains=[1.0] + [float(alpha)] * K,
        carry=1.0 - alpha,
        dropout=float(dropout),
    )


def _run(
    x: Tensor, adj: Adj, per_edge: Tensor, settings: Settings, needs_weights: bool
) -> tuple[Tensor, Tensor]:
    """The output, and the weights if they are needed."""
    size = x.size(0)
    if x.size(1) * x.size(2) == 0 or not use_fused(x):
        return _reference(x, adj, per_edge, settings)
    graph, operands = prepare(adj, size, size), Operands(x.flatten(1), edge_score=per_edge)
    if needs_weights:
        out, weights = propagate_with_attention(graph, operands, settings)
        return out.view(x.shape), weights
    return propagate(graph, operands, settings).view(x.shape), per_edge


def _reference(x: Tensor, adj: Adj, weights: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    size, dtype = x.size(0), compute_dtype(settings.dtype)
    check_reference_edges(adj, size, size)
    source, target = (index.long() for index in endpoints(adj))
    if settings.softmax:
        weights = softmax(weights.to(dtype), target, num_nodes=size).to(settings.dtype)
    value = x.to(dtype)
    state = value + weights[:0].sum()  # The weights get a gradient even when K is 0.
    for restart in settings.gains[1:]:
        dropped = F.dropout(weights, settings.dropout)
        state = (
            settings.carry * reference_hop(state, source, target, dropped, size) + restart * value
        )
    return state.to(settings.dtype), weights
