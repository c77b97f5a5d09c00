"""Looking up a row per slot, and its adjoint, the sum by group, with no atomics either way."""

from typing import NamedTuple

from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.library import Differentiable


def take_groups(table: Tensor, groups: Graph) -> Tensor:
    """Each slot's row of ``table``, for a graph from ``prepare_types``."""
    return _take.output(GroupedRows(table, groups))


class GroupedRows(NamedTuple):
    x: Tensor
    graph: Graph


def sum_by_target(rows: GroupedRows) -> Tensor:
    """Sum ``x [slots, D]`` over each target's slots, without autograd."""
    index, kernels, x = rows.graph.unpack(), kernels_for(rows.x), rows.x.contiguous()
    slots = index.incoming._replace(neighbour=index.edge)
    out = kernels.empty((slots.size, x.size(1)), x.dtype, x)
    kernels.hop(rows=slots, slot=index.slot, weights=None, state=x, value=x, out=out)
    return out


def _take_rows(rows: GroupedRows) -> Tensor:
    # All slots share one source, so sorting by it left their groups in the caller's order.
    group, table, kernels = rows.graph.unpack().outgoing.neighbour, rows.x, kernels_for(rows.x)
    out = kernels.scratch((group.size(0), table.size(1)), table.dtype, table)
    kernels.move_rows(x=table.contiguous(), x_row=group, out=out)
    return out


_sum: Differentiable[GroupedRows, Tensor] = Differentiable(
    "sum_groups",
    run=sum_by_target,
    fake=lambda rows: rows.x.new_empty(rows.graph.num_targets, rows.x.size(1)),
    backward=lambda rows, grad, _: [take_groups(grad, rows.graph)],
)
_take: Differentiable[GroupedRows, Tensor] = Differentiable(
    "take_groups",
    run=_take_rows,
    fake=lambda rows: rows.x.new_empty(rows.graph.num_slots, rows.x.size(1)),
    backward=lambda rows, grad, _: [_sum.output(GroupedRows(grad, rows.graph))],
)
