"""Giving each added loop the sum or the mean of the rows of the edges that enter its node."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.groups import sum_by_target
from pyg_magna.ops.library import Operator
from pyg_magna.ops.propagate.arguments import GRAPH_SCHEMA


def append_loop_sums(x: Tensor, target: Tensor, mean: bool, graph: Graph) -> Tensor:
    """``[slots, D]`` from ``x [edges, D]``. A replaced loop's ``target`` is past the last, and its
    row becomes zero."""
    return _call(x, target, mean, *graph)


def _divided(sums: Tensor, mean: bool, graph: Graph) -> Tensor:
    if not mean:
        return sums
    return sums / (graph.in_degree()[: sums.size(0)] - 1).clamp(min=1).unsqueeze(1)


def _forward(x: Tensor, target: Tensor, mean: bool, *fields: Any) -> Tensor:
    graph = Graph(*fields)
    out = kernels_for(x).empty((graph.num_slots, x.size(1)), x.dtype, x)
    edges, loops = out[: x.size(0)].copy_(x), out[x.size(0) :].zero_()
    if graph.may_have_unused_slots():
        edges.masked_fill_((target == graph.num_targets).unsqueeze(1), 0)
    loops.copy_(_divided(sum_by_target(out, *graph)[: loops.size(0)], mean, graph))
    return out


def _differentiate(ctx: Any, grad: Tensor) -> list[Tensor]:
    target, mean, *fields = ctx.rest
    graph, edges = Graph(*fields), target.size(0)
    shares = _divided(grad[edges:], mean, graph)
    shares = F.pad(shares, (0, 0, 0, graph.num_targets + 1 - shares.size(0)))
    # A replaced loop's row reaches nothing, so `grad` is zero there already.
    return [shares.index_select(0, target).add_(grad[:edges])]


_call: Callable = Operator(
    "append_loop_sums",
    f"(Tensor x, Tensor target, bool mean, {GRAPH_SCHEMA}) -> Tensor",
    1,
    _forward,
    lambda x, target, mean, *graph: x.new_empty(Graph(*graph).num_slots, x.size(1)),
).differentiable(_differentiate)
