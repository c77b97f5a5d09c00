"""Summing rows by group and its adjoint, the look-up, with no atomics in either direction."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.library import Operator
from pyg_magna.ops.masks import KEEP_ALL

_SCHEMA = (
    "(Tensor x, Tensor group, Tensor graph, Tensor counts, "
    "SymInt num_sources, SymInt num_targets, SymInt num_slots) -> Tensor"
)


def sum_groups(x: Tensor, group: Tensor, graph: Graph) -> Tensor:
    """Sum ``x [slots, D]`` over each target's slots. ``group`` holds each slot's target."""
    return _call_sum(x, group, *graph)


def take_groups(table: Tensor, group: Tensor, graph: Graph) -> Tensor:
    """``table[group]``, where the targets of ``graph`` are the groups."""
    return _call_take(table, group, *graph)


def _sum(x: Tensor, group: Tensor, *fields: Any) -> Tensor:
    graph, kernels = Graph(*fields), kernels_for(x)
    index = graph.unpack()
    out = kernels.empty((graph.num_targets, x.size(1)), x.dtype, x)
    state = x.contiguous()
    rows = index.incoming._replace(neighbour=index.edge)
    kernels.hop(rows, index.slot, None, state, state, out, 1.0, 0.0, None, KEEP_ALL)
    return out


def _take(table: Tensor, group: Tensor, *fields: Any) -> Tensor:
    return table.index_select(0, group)


def _sum_fake(x: Tensor, group: Tensor, *fields: Any) -> Tensor:
    return x.new_empty(Graph(*fields).num_targets, x.size(1))


_call_sum: Callable = Operator("sum_groups", _SCHEMA, 1, _sum, _sum_fake).differentiable(
    lambda ctx, grad: [_call_take(grad, *ctx.rest)]
)
_call_take: Callable = Operator("take_groups", _SCHEMA, 1, _take, _take).differentiable(
    lambda ctx, grad: [_call_sum(grad, *ctx.rest)]
)
