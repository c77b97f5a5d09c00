"""Summing rows by group and its adjoint, the look-up, with no atomics in either direction."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.library import define, differentiable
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
    state = x.contiguous().unsqueeze(1)
    rows = index.incoming._replace(neighbour=index.edge)
    kernels.hop(rows, index.slot, None, state, state, out.unsqueeze(1), 1.0, 0.0, None, KEEP_ALL)
    return out


def _take(table: Tensor, group: Tensor, *fields: Any) -> Tensor:
    return table.index_select(0, group)


_sum_op = define(
    "sum_groups", _SCHEMA, _sum, lambda x, _, *graph: x.new_empty(Graph(*graph).num_targets, x.size(1))
)
_take_op = define("take_groups", _SCHEMA, _take, _take)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:4])
    ctx.sizes = inputs[4:]


def _through(adjoint: Any) -> Callable:
    return lambda ctx, grad: (adjoint(grad, *ctx.saved_tensors, *ctx.sizes), *[None] * 6)


_call_sum = differentiable(_sum_op, _save, _through(_take_op))
_call_take = differentiable(_take_op, _save, _through(_sum_op))
