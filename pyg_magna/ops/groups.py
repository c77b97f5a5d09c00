"""Looking up a row per slot, and its adjoint, the sum by group, with no atomics either way."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import KEEP_ALL
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.library import Operator
from pyg_magna.ops.propagate.arguments import GRAPH_SCHEMA


def take_groups(table: Tensor, groups: Graph) -> Tensor:
    """Each slot's row of ``table``, for a graph from ``prepare_types``."""
    return _call_take(table, *groups)


def sum_by_target(x: Tensor, *graph: Any) -> Tensor:
    """Sum ``x [slots, D]`` over each target's slots, inside an operator."""
    index, kernels, x = Graph(*graph).unpack(), kernels_for(x), x.contiguous()
    rows = index.incoming._replace(neighbour=index.edge)
    out = kernels.empty((rows.size, x.size(1)), x.dtype, x)
    kernels.hop(rows, index.slot, None, x, x, out, 1.0, 0.0, None, KEEP_ALL)
    return out


def _take(table: Tensor, *graph: Any) -> Tensor:
    # All slots share one source, so sorting by it left their groups in the caller's order.
    group, kernels = Graph(*graph).unpack().outgoing.neighbour, kernels_for(table)
    out = kernels.empty((group.size(0), table.size(1)), table.dtype, table)
    kernels.move_rows(table.contiguous(), group, out, None)
    return out


_SCHEMA = f"(Tensor x, {GRAPH_SCHEMA}) -> Tensor"
_call_sum: Callable = Operator(
    "sum_groups",
    _SCHEMA,
    1,
    sum_by_target,
    lambda x, *graph: x.new_empty(Graph(*graph).num_targets, x.size(1)),
).differentiable(lambda ctx, grad: [_call_take(grad, *ctx.rest)])
_call_take: Callable = Operator(
    "take_groups",
    _SCHEMA,
    1,
    _take,
    lambda x, *graph: x.new_empty(Graph(*graph).num_slots, x.size(1)),
).differentiable(lambda ctx, grad: [_call_sum(grad, *ctx.rest)])
