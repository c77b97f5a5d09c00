"""``propagate`` in differentiable torch operations, with the very masks that the kernels use.

A backward pass that is itself differentiated goes through here.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.index import ptr2index
from torch_geometric.utils import scatter

from pyg_magna.kernels.masks import apply_mask
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.ops.propagate.arguments import Problem


def reference_hop(
    state: Tensor, source: Tensor, target: Tensor, weight: Tensor, size: int
) -> Tensor:
    return scatter(state.index_select(0, source) * weight.unsqueeze(-1), target, 0, size, "sum")


def reference_propagate(problem: Problem, by_source: Tensor) -> Tensor:
    """The output. ``by_source`` is zero at masked and pruned edges."""
    settings, index, size = problem.settings, problem.graph.unpack(), problem.graph.num_targets
    dtype, live = compute_dtype(settings.dtype), index.num_live
    value, key, query, att_src, att_dst, edge_score, learned, log_weight, bias = problem.operands
    value = value.to(dtype).unflatten(1, (settings.heads, -1))
    source = ptr2index(index.outgoing.ptr, output_size=live).long()
    target = index.outgoing.neighbour[:live].long()
    edge = index.edge_by_source()[:live].long()

    weight = value.new_zeros(live, value.size(1))
    if edge_score is not None:
        weight = weight + edge_score[edge]
    key, query = (
        value if x is None else x.to(dtype).unflatten(1, value.shape[1:]) for x in (key, query)
    )
    if settings.pair and att_src is not None:
        ends = key[source], query[target]
        terms = (
            F.leaky_relu(ends[0] + ends[1], settings.negative_slope)
            if settings.pair == "sum"
            else ends[0] * ends[1]
        )
        weight = weight + (att_src * terms).sum(-1)
    for x, att, node in (key, att_src, source), (query, att_dst, target):
        if att is not None and not settings.pair:
            weight = weight + (att * (x.tanh() if settings.use_tanh else x)).sum(-1)[node]
    if settings.softmax:
        score = F.leaky_relu(weight, problem.outer_slope)
        if log_weight is not None:
            score = score + log_weight[edge].unsqueeze(1)
        score = score.masked_fill(by_source[:live] == 0, -torch.inf)
        peak = scatter(score.detach(), target, 0, size, "max").nan_to_num(neginf=0.0)
        weight = (score - peak[target]).exp()
        weight = weight / scatter(weight, target, 0, size, "sum").clamp(min=0.5)[target]

    if settings.weights_only:
        weight = apply_mask(weight, problem.weight_mask(0))
        return weight.new_zeros(by_source.shape).index_copy(0, edge, weight).to(settings.dtype)

    gains = [
        gain * (1 if learned is None else learned[k].view(value.shape[1:]))
        for k, gain in enumerate(settings.gains)
    ]
    state = value * gains[0]
    for hop in range(problem.hops):
        dropped = apply_mask(weight, problem.weight_mask(hop))
        state = settings.carry * reference_hop(state, source, target, dropped, size)
        if settings.gains[hop + 1] != 0:
            state = state + gains[hop + 1] * value
        state = apply_mask(state, problem.feature_mask(hop))

    out = state.flatten(1).to(settings.dtype)
    return out if bias is None else out + bias
