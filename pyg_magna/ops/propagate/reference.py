"""``propagate`` in differentiable torch operations, with the very masks that the kernels use.

A backward pass that is itself differentiated goes through here.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.index import ptr2index
from torch_geometric.utils import scatter

from pyg_magna.kernels.masks import apply_mask
from pyg_magna.kernels.pair_terms import PAIR_TERMS
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.ops.propagate.arguments import Arguments


def reference_hop(
    state: Tensor, source: Tensor, target: Tensor, weight: Tensor, size: int
) -> Tensor:
    return scatter(state.index_select(0, source) * weight.unsqueeze(-1), target, 0, size, "sum")


def reference_propagate(arguments: Arguments, by_source: Tensor) -> Tensor:
    """The output. ``by_source`` is zero at the edges that are hidden or outside the top k."""
    operands, settings, index = arguments.operands, arguments.settings, arguments.graph.unpack()
    size, live = arguments.graph.num_targets, index.num_live
    source = ptr2index(index.outgoing.ptr, output_size=live).long()
    target = index.outgoing.neighbour[:live].long()
    edge = index.edge_by_source()[:live].long()

    weight = _scores(arguments, source, target, edge)
    if settings.softmax:
        score = F.leaky_relu(weight, arguments.outer_slope)
        if operands.log_weight is not None:
            score = score + operands.log_weight[edge].unsqueeze(1)
        score = score.masked_fill(by_source[:live] == 0, -torch.inf)
        peak = scatter(score.detach(), target, 0, size, "max").nan_to_num(neginf=0.0)
        weight = (score - peak[target]).exp()
        weight = weight / scatter(weight, target, 0, size, "sum").clamp(min=0.5)[target]
    if settings.weights_only:
        weight = apply_mask(weight, arguments.weight_mask(0))
        return weight.new_zeros(by_source.shape).index_copy(0, edge, weight).to(settings.dtype)

    def restart(k: int) -> Tensor:
        gain = 1 if operands.learned_gains is None else operands.learned_gains[k]
        return _by_head(arguments, operands.value.to(weight.dtype) * gain * settings.gains[k])

    state = restart(0)
    for hop in range(arguments.hops):
        dropped = apply_mask(weight, arguments.weight_mask(hop))
        state = settings.carry * reference_hop(state, source, target, dropped, size)
        if settings.gains[hop + 1] != 0:
            state = state + restart(hop + 1)
        state = apply_mask(state, arguments.feature_mask(hop))
    out = state.flatten(1).to(settings.dtype)
    return out if operands.bias is None else out + operands.bias


def _by_head(arguments: Arguments, x: Tensor) -> Tensor:
    return x.to(compute_dtype(arguments.settings.dtype)).unflatten(
        1, (arguments.settings.heads, -1)
    )


def _scores(arguments: Arguments, source: Tensor, target: Tensor, edge: Tensor) -> Tensor:
    """What enters the LeakyReLU."""
    operands, settings = arguments.operands, arguments.settings
    key, query = (
        _by_head(arguments, operands.value if x is None else x)
        for x in (operands.key, operands.query)
    )
    score = key.new_zeros(len(edge), settings.heads)
    if operands.edge_score is not None:
        score = score + operands.edge_score[edge]
    if settings.pair and operands.att_src is not None:
        terms = PAIR_TERMS[settings.pair].reference(
            key[source], query[target], settings.negative_slope
        )
        return score + (terms * operands.att_src).sum(-1)
    for x, att, node in (key, operands.att_src, source), (query, operands.att_dst, target):
        if att is not None:
            score = score + (att * (x.tanh() if settings.use_tanh else x)).sum(-1)[node]
    return score
