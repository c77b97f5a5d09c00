"""The paths that carry most of one node's weight to another."""

import heapq
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.analysis.attention import read_attention
from pyg_magna.analysis.checks import count_nodes, whole_number


class WeightedPath(NamedTuple):
    nodes: tuple[int, ...]  # From the source to the target.
    weight: float


def heaviest_paths(
    conv: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    source: int,
    target: int,
    *,
    top: int = 5,
    head: int = 0,
    channel: int = 0,
    **inputs: Any,
) -> list[WeightedPath]:
    """The ``top`` paths from ``source`` to ``target`` with the largest absolute weight in a head.

    A path of k edges weighs ``theta_k`` times the product of their attention. It may repeat nodes
    and follow self-loops, and parallel edges are one step, so that the weights of all paths sum to
    the entry of :func:`multi_hop_attention`. Paths without weight are left out. With
    ``theta="gate"``, the weights are those of the head's ``channel``.
    """
    size, top = count_nodes(x), whole_number("top", top, 1)
    source = whole_number("source", source, 0, size)
    target = whole_number("target", target, 0, size)
    attention = read_attention(conv, x, edge_index, **inputs).of_head(head)
    matrix, theta = attention.matrix(), attention.decay(channel)
    best = _heaviest_from(matrix, source, len(theta) - 1)

    # Paths grow backwards from the target. An entry holds the size of its best completion, which
    # `best` gives exactly, so every entry that leaves the heap yields the next path.
    heap: list[tuple[float, int, tuple[int, ...], float]] = [
        (-bound, length, (target,), gain)
        for length, gain in enumerate(theta)
        if (bound := abs(gain) * best[length][target]) > 0
    ]
    heapq.heapify(heap)
    paths: list[WeightedPath] = []
    while heap and len(paths) < top:
        _, missing, nodes, weight = heapq.heappop(heap)
        for left in reversed(range(missing)):
            row = slice(*matrix.indptr[nodes[0] : nodes[0] + 2])
            before, weights = matrix.indices[row], weight * matrix.data[row]
            bounds = abs(weights) * best[left][before]
            first, *others = np.argsort(-bounds, kind="stable")[: top - len(paths)]
            for k in others:
                if bounds[k] > 0:
                    heapq.heappush(heap, (-bounds[k], left, (int(before[k]), *nodes), weights[k]))
            nodes, weight = (int(before[first]), *nodes), weights[first]
        paths.append(WeightedPath(nodes, float(weight)))
    return sorted(paths, key=lambda path: -abs(path.weight))  # Rounding may have swapped ties.


def _heaviest_from(matrix: csr_matrix, source: int, hops: int) -> np.ndarray:
    """The largest product along exactly k edges from ``source`` to each node, ``[hops + 1, N]``."""
    best = np.zeros((hops + 1, matrix.shape[0]))
    best[0, source] = 1
    entered = np.flatnonzero(np.diff(matrix.indptr))
    for k in range(hops):
        products = matrix.data * best[k, matrix.indices]
        best[k + 1, entered] = np.maximum.reduceat(products, matrix.indptr[entered])
    return best
