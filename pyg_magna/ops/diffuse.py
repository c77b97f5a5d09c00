"""Diffusion with the caller's own edge weights."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.graph import check_edges, endpoints, num_edges, prepare
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.ops.dispatch import check_reference_edges, use_fused
from pyg_magna.ops.propagate import propagate
from pyg_magna.ops.propagate.arguments import Operands, Settings
from pyg_magna.ops.propagate.reference import reference_hop


def diffuse(x: Tensor, edge_index: Adj, weight: Tensor, K: int = 6, alpha: float = 0.15) -> Tensor:
    r"""Runs :math:`Z_{k+1} = (1 - \alpha) A Z_k + \alpha X` from :math:`Z_0 = X`.

    The weights are used as given: nothing is normalised and no loop is added.

    Args:
        x: Node features ``[N, H, C]``.
        edge_index: The edges ``[2, E]``, from row 0 to row 1, or a sparse matrix as in PyG.
        weight: The entries of :math:`A`, ``[E, H]``.
        K: The number of hops.
        alpha: The restart probability.

    Returns:
        :math:`Z_K`, of shape ``[N, H, C]``.
    """
    if not isinstance(K, int) or K < 0:
        raise ValueError(f"'K' must be a non-negative integer (got {K!r})")
    if not 0 <= alpha <= 1:
        raise ValueError(f"'alpha' must lie in [0, 1] (got {alpha})")
    if x.dim() != 3 or not x.is_floating_point():
        raise ValueError(f"'x' must be floats of shape [N, H, C] (got {x.dtype} {list(x.shape)})")
    check_edges(edge_index, x.device)
    shape = num_edges(edge_index), x.size(1)
    if weight.shape != shape or weight.device != x.device or not weight.is_floating_point():
        raise ValueError(
            f"'weight' must be floats of shape {list(shape)} on {x.device} "
            f"(got {weight.dtype} {list(weight.shape)} on {weight.device})"
        )

    size, dtype = x.size(0), torch.promote_types(x.dtype, weight.dtype)
    if x.size(1) * x.size(2) > 0 and use_fused(x):
        settings = Settings(
            x.size(1), dtype, [1.0] + [float(alpha)] * K, 1.0 - alpha, softmax=False
        )
        graph = prepare(edge_index, size, size)
        return propagate(graph, Operands(x.flatten(1), edge_score=weight), settings).view(x.shape)

    check_reference_edges(edge_index, size, size)
    source, target = (index.long() for index in endpoints(edge_index))
    value = x.to(compute_dtype(dtype))
    state = value + weight[:0].sum()  # The weights get a gradient even when K is 0.
    for _ in range(K):
        state = (1 - alpha) * reference_hop(state, source, target, weight, size) + alpha * value
    return state.to(dtype)
