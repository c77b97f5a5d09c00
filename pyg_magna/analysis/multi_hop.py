"""Rows of the diffused attention matrix, and their weight at each distance."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.analysis.attention import Attention, read_attention
from pyg_magna.analysis.checks import target_nodes
from pyg_magna.ops import diffuse


def multi_hop_attention(
    conv: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    targets: Tensor | Sequence[int],
    **inputs: Any,
) -> Tensor:
    """Each target's weight on every node, ``[len(targets), N, H]``.

    These weights times the layer's values are each head's output in evaluation mode. With
    ``theta="gate"`` every channel has weights of its own, so the shape is
    ``[len(targets), N, H, C]``.

    Args:
        conv: A ``MAGNAConv``, ``RMAGNAConv``, ``GATConv``, ``GATv2Conv`` or ``AGNNConv``.
        x: The layer's input ``[N, F]``.
        edge_index: The graph, in any form that the layer takes.
        targets: Node numbers.
        **inputs: The layer's other inputs, such as ``edge_attr`` or ``edge_type``.
    """
    nodes = target_nodes(targets, x)
    attention = read_attention(conv, x, edge_index, **inputs)
    rows = diffused_rows(attention, nodes)
    return rows if attention.gated else rows.squeeze(3)


def attention_by_distance(
    conv: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    targets: Tensor | Sequence[int],
    **inputs: Any,
) -> Tensor:
    """Each target's weight on the nodes 0 to K hops away, ``[len(targets), K + 1, H]``.

    A node's distance is the length of the shortest path from it to the target. The arguments are
    those of :func:`multi_hop_attention`, and a gate adds the same last dimension.
    """
    nodes = target_nodes(targets, x)
    attention = read_attention(conv, x, edge_index, **inputs)
    rows, lengths = diffused_rows(attention, nodes), len(attention.theta)
    index = distances(attention, nodes, lengths - 1).to(rows.device)[:, :, None, None]
    totals = rows.new_zeros(len(nodes), lengths + 1, *rows.shape[2:])
    totals = totals.scatter_add_(1, index.expand_as(rows), rows)[:, :lengths]
    return totals if attention.gated else totals.squeeze(3)


def diffused_rows(attention: Attention, targets: Tensor) -> Tensor:
    """The targets' rows of ``sum_k theta[k] A^k``, ``[len(targets), N, H, C or 1]``."""
    # A row of a power of A is a column of that power of its transpose.
    transposed, weight = torch.stack([attention.target, attention.source]), attention.weight
    power = weight.new_zeros(attention.num_nodes, weight.size(1), len(targets))
    power[targets, :, torch.arange(len(targets), device=weight.device)] = 1
    rows = weight.new_zeros(len(targets), attention.num_nodes, *attention.theta.shape[1:])
    for length, theta in enumerate(attention.theta):
        if length > 0:
            power = diffuse(power, transposed, weight, K=1, alpha=0.0)
        rows.addcmul_(power.permute(2, 0, 1).unsqueeze(3), theta)
    return rows


def node_weights(attention: Attention, node: int, *, scale: Tensor | None = None) -> Tensor:
    """The one-hop and multi-hop weight of every node in ``node``'s output, ``[2, N]`` on the CPU.

    Both are means over the heads and channels. ``scale`` divides the inputs, and multiplies the
    output.
    """
    averaged = attention._replace(theta=attention.theta.mean(2, keepdim=True))
    target = torch.tensor([node], device=attention.weight.device)
    multi_hop = diffused_rows(averaged, target)[0].mean((1, 2)).cpu()
    weights = torch.stack([torch.from_numpy(attention.matrix()[node].toarray()[0]), multi_hop])
    return weights if scale is None else weights * (scale[node] / scale).detach().cpu()


def distances(attention: Attention, targets: Tensor, limit: int) -> Tensor:
    """Hops from every node to each target, ``[len(targets), N]``; ``limit + 1`` if further."""
    graph = attention._replace(weight=torch.ones(len(attention.source), 1)).matrix()
    found = dijkstra(graph, indices=targets.cpu().numpy(), unweighted=True, limit=limit)
    return torch.from_numpy(found).clamp(max=limit + 1).long()
