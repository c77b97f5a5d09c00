"""Extending the caller's edge features to a prepared graph's slots."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils.loop import compute_loop_attr

from pyg_magna.graph import Graph, endpoints
from pyg_magna.nn.reference.magna_utils import widen
from pyg_magna.ops.loop_sums import append_loop_sums

LINEAR_FILLS = ("mean", "add", "sum")


def with_loop_features(
    attr: Tensor, adj: Adj, graph: Graph, loops: str, fill_value: float | Tensor | str
) -> Tensor:
    """``attr [E, D]`` followed by the features of the added loops."""
    count, past = graph.num_slots - attr.size(0), graph.num_targets
    if loops == "none":
        return attr
    if loops == "isolated":  # A node's only edge gets weight 1 whatever its features.
        return F.pad(attr, (0, 0, 0, count))
    (source, target), attr = endpoints(adj), widen(attr)
    target = target.to(torch.int32, copy=True)
    if graph.may_have_unused_slots():
        target.masked_fill_(source == target, past)
    if isinstance(fill_value, str) and fill_value in LINEAR_FILLS:
        return append_loop_sums(attr, target, fill_value == "mean", graph)
    attr = attr.masked_fill((target == past).unsqueeze(1), 0)
    fill = compute_loop_attr(target.long().expand(2, -1), attr, past + 1, False, fill_value)
    return torch.cat([attr, fill[:count]])
