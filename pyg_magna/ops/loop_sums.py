"""Giving each added loop the sum or the mean of the rows of the edges that enter its node."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.groups import GroupedRows, sum_by_target
from pyg_magna.ops.library import Differentiable, Gradients


def append_loop_sums(x: Tensor, target: Tensor, mean: bool, graph: Graph) -> Tensor:
    """``[slots, D]`` from ``x [edges, D]``. A replaced loop's ``target`` is past the last, and its
    row becomes zero."""
    return _append.output(_Arguments(x, target, mean, graph))


class _Arguments(NamedTuple):
    x: Tensor
    target: Tensor
    mean: bool
    graph: Graph


def _divided(sums: Tensor, mean: bool, graph: Graph) -> Tensor:
    if not mean:
        return sums
    return sums / (graph.in_degree()[: sums.size(0)] - 1).clamp(min=1).unsqueeze(1)


def _forward(arguments: _Arguments) -> Tensor:
    x, graph = arguments.x, arguments.graph
    out = kernels_for(x).scratch((graph.num_slots, x.size(1)), x.dtype, x)
    edges, loops = out[: x.size(0)].copy_(x), out[x.size(0) :].zero_()
    if graph.may_have_unused_slots():
        edges.masked_fill_((arguments.target == graph.num_targets).unsqueeze(1), 0)
    sums = sum_by_target(GroupedRows(out, graph))
    loops.copy_(_divided(sums[: loops.size(0)], arguments.mean, graph))
    return out


def _backward(arguments: _Arguments, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    graph, edges = arguments.graph, arguments.target.size(0)
    shares = _divided(grad[edges:], arguments.mean, graph)
    shares = F.pad(shares, (0, 0, 0, graph.num_targets + 1 - shares.size(0)))
    # A replaced loop's row reaches nothing, so `grad` is zero there already.
    return [grad[:edges] + shares.index_select(0, arguments.target)]


_append = Differentiable(
    "append_loop_sums",
    run=_forward,
    fake=lambda given: given.x.new_empty(given.graph.num_slots, given.x.size(1)),
    backward=_backward,
)
