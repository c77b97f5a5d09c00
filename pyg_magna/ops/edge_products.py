"""Edge features that enter keys and values linearly, with no tensor of edges x channels.

Both functions are derivatives of one sum, ``sum weights[e, h] * features[e, d] * nodes[i, h, d]``
over the edges e that enter each node i. It is linear in each factor, so one operator gives the
derivative in whichever factor is left out, and its gradients are that operator again.
Weights and nodes may start with a dimension of samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.pair_terms import PRODUCT
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.batches import fold, unfold
from pyg_magna.ops.library import Differentiable, Gradients, replaced


def dot_with_targets(features: Tensor, nodes: Tensor, graph: Graph) -> Tensor:
    """``[E, H]``: each edge's ``features [E, D]`` times its target's ``nodes [N, H, D]``.

    The graph has no added loops, and both tensors are fp32 or both fp64.
    """
    if nodes.dim() == 4:
        return unfold(dot_with_targets(features, fold(nodes), graph), nodes.size(0))
    return _product.output(_Arguments(_Factors(features=features, nodes=nodes), graph))


def sum_into_targets(features: Tensor, weights: Tensor, graph: Graph) -> Tensor:
    """``[N, H, D]``: the ``features [E, D]`` that enter each node, under ``weights [E, H]``."""
    if weights.dim() == 3:
        return unfold(sum_into_targets(features, fold(weights), graph), weights.size(0))
    return _product.output(_Arguments(_Factors(features=features, weights=weights), graph))


class _Factors(NamedTuple):
    """Exactly one is None."""

    weights: Tensor | None = None
    features: Tensor | None = None
    nodes: Tensor | None = None


class _Arguments(NamedTuple):
    factors: _Factors
    graph: Graph


def _missing_factor(arguments: _Arguments) -> Tensor:
    """An empty tensor of its shape. Kernels trust the others' shapes, so they are checked."""
    factors, graph = arguments
    given = {name: x for name, x in factors._asdict().items() if x is not None}
    heads = given["weights" if "weights" in given else "nodes"].size(1)
    width = given["features" if "features" in given else "nodes"].size(-1)
    shapes = {
        "weights": (graph.num_slots, heads),
        "features": (graph.num_slots, width),
        "nodes": (graph.num_targets, heads, width),
    }
    for name, x in given.items():
        if x.shape != (shape := shapes.pop(name)) or x.device != graph.data.device:
            raise ValueError(f"'{name}' must have shape {list(shape)} (got {list(x.shape)})")
    return x.new_empty(*shapes.values())


def _forward(arguments: _Arguments) -> Tensor:
    (weights, features, nodes), out = arguments.factors, _missing_factor(arguments)
    index, kernels = arguments.graph.unpack(), kernels_for(out)
    if any(x is not None and x.numel() == 0 for x in (weights, features, nodes, out)):
        return out.zero_()
    if features is None:
        assert weights is not None and nodes is not None
        heads, target = weights.size(1), torch.empty_like(index.edge)
        target[index.edge] = index.outgoing.neighbour[index.slot]
        rows = target.long().unsqueeze(1) * heads + torch.arange(heads, device=out.device)
        return F.embedding_bag(rows, nodes.flatten(0, 1), mode="sum", per_sample_weights=weights)

    # All heads read the same features, so each is a pass of one head over the edges as sources.
    rows_of_edges, features = index.incoming._replace(neighbour=index.edge), features.contiguous()
    if weights is not None:
        by_target = kernels.scratch(weights.shape, weights.dtype, weights)
        kernels.move_rows(x=weights.contiguous(), x_row=index.edge, out=by_target)
        sums = kernels.scratch((out.size(1), out.size(0), out.size(2)), out.dtype, out)
        for head, head_sums in zip(by_target.T.contiguous(), sums, strict=True):
            kernels.hop(
                rows=rows_of_edges,
                slot=index.slot,
                weights=head.unsqueeze(1),
                state=features,
                value=features,
                out=head_sums,
            )
        return out.copy_(sums.transpose(0, 1))
    assert nodes is not None
    ones, dots = out.new_ones(1, 1, features.size(1)), kernels.scratch(out.T.shape, out.dtype, out)
    for head, head_dots in zip(nodes.transpose(0, 1).contiguous(), dots, strict=True):
        kernels.pair_scores(
            rows=rows_of_edges,
            key=features,
            query=head,
            att=ones,
            kind=PRODUCT,
            negative_slope=0.0,
            out=head_dots.unsqueeze(1),
        )
    by_target, position = dots.T.contiguous(), torch.arange(len(out), device=out.device).int()
    kernels.move_rows(x=by_target, x_row=position, out=out, out_row=index.edge)
    return out


def _backward(arguments: _Arguments, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    whole = _Factors(*[grad if x is None else x for x in arguments.factors])
    return [
        _product.output(_Arguments(replaced(whole, **{name: None}), arguments.graph))
        if need
        else None
        for name, need in zip(_Factors._fields, needs, strict=True)
    ]


_product: Differentiable[_Arguments, Tensor] = Differentiable(
    "edge_product", run=_forward, fake=_missing_factor, backward=_backward
)
