"""Edge features and edge weights: reading the caller's, and giving added loops theirs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor

from pyg_magna._compat import coo_values
from pyg_magna.graph import Graph, num_edges
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.nn.checks import check_features, check_per_edge
from pyg_magna.nn.conv.edges import Edges
from pyg_magna.nn.precision import widen
from pyg_magna.nn.reference._magna_utils import append_loop_attr
from pyg_magna.ops.dispatch import can_read_values
from pyg_magna.ops.loop_sums import append_loop_sums

LINEAR_FILLS = ("mean", "add", "sum")


def read_edge_attr(
    adj: Adj, attr: Tensor | None, lin: torch.nn.Module | None, parameter: Tensor
) -> Tensor | None:
    """The features ``[edges, D]`` for ``lin``: those given, or else a sparse matrix's values."""
    if lin is None:
        if attr is not None:
            raise ValueError("'edge_attr' was given, but the layer has no 'edge_dim'")
        return None
    attr = _stored_features(adj) if attr is None else attr
    if attr is None:
        return None
    if isinstance(attr, Tensor) and attr.dim() > 0:
        attr = attr.unsqueeze(1) if attr.dim() == 1 else attr.flatten(1)
        if not (attr.is_floating_point() or attr.is_complex()):
            attr = attr.to(parameter.dtype)
    check_features("edge_attr", attr, lin, parameter.device, num_edges(adj))
    return attr


def _stored_features(adj: Adj) -> Tensor | None:
    if isinstance(adj, SparseTensor):
        return adj.storage.value()
    if is_edge_list(adj) or adj.dense_dim() == 0:  # As in PyG, one number per edge is no feature.
        return None
    return coo_values(adj) if adj.is_sparse else adj.values()


def read_log_weight(
    adj: Adj, weight: Tensor | None, mask: Tensor | None, parameter: Tensor
) -> Tensor | None:
    """The log of each edge's weight, which is -inf where it is 0 or the edge is masked."""
    dtype = compute_dtype(parameter.dtype)
    if mask is not None:
        check_per_edge("edge_mask", mask, num_edges(adj), parameter.device, torch.bool)
    if weight is None:
        return None if mask is None else mask.to(dtype).log()
    check_per_edge("edge_weight", weight, num_edges(adj), parameter.device)
    if can_read_values(weight) and (weight < 0).any():
        raise ValueError(f"'edge_weight' must not be negative (got {weight.min().item():g})")
    weight = weight.to(torch.promote_types(weight.dtype, dtype))
    hidden = weight == 0 if mask is None else (weight == 0) | ~mask
    # The log of 0 is never taken, because its gradient would be 0 / 0.
    return weight.masked_fill(hidden, 1).log().masked_fill(hidden, -math.inf).to(dtype)


def slot_features(
    attr: Tensor, edges: Edges, fill_value: float | Tensor | str | None, graph: Graph | None = None
) -> Tensor:
    """``attr [edges, D]`` followed by the features of the loops. A ``graph`` allows kernels."""
    if edges.hidden is not None:
        attr = attr.masked_fill(edges.hidden.unsqueeze(1), 0)
    if edges.loops == "none":
        return attr
    if edges.loops == "isolated":  # A node's only edge gets all its attention, whatever it holds.
        return F.pad(attr, (0, 0, 0, edges.num_loops()))

    (source, target), attr = edges.ends(), widen(attr)
    if graph is None or not (isinstance(fill_value, str) and fill_value in LINEAR_FILLS):
        skip = source == target if edges.hidden is None else (source == target) | edges.hidden
        fill_value = 1.0 if fill_value is None else fill_value  # PyG's default
        return append_loop_attr(attr, target.long(), skip, edges.num_loops(), fill_value)

    index = target.to(torch.int32, copy=True)
    if graph.may_have_unused_slots():
        index.masked_fill_(source == target, graph.num_targets)
    if fill_value != "mean" or edges.hidden is None:
        return append_loop_sums(attr, index, fill_value == "mean", graph)
    # The graph's degrees count hidden edges, so one more column counts the visible ones.
    sums = append_loop_sums(torch.cat([attr, ~edges.hidden.unsqueeze(1)], 1), index, False, graph)
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)
