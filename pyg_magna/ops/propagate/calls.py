"""The ways in which layers call the operator.

Here the value, key and query may also be ``[B, nodes, H * C]``, and the edge score
``[B, slots, H]``. The results then start with ``B`` too.
"""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import draw_seeds
from pyg_magna.ops.batches import fold, repeat_heads, unfold
from pyg_magna.ops.library import replaced
from pyg_magna.ops.propagate.arguments import Arguments, Operands, Settings
from pyg_magna.ops.propagate.operator import operator


def propagate(
    graph: Graph, operands: Operands, settings: Settings, seeds: OptTensor = None
) -> Tensor:
    """The output ``[targets, H * C]``. The ``seeds`` of dropout are drawn unless they are given."""
    return _run(operands, settings, graph, _seeds(operands, settings) if seeds is None else seeds)


def propagate_with_attention(
    graph: Graph,
    operands: Operands,
    settings: Settings,
    *,
    slots: Tensor | None = None,
    after_dropout: bool = False,
) -> tuple[Tensor, Tensor]:
    """The output, and the attention weights that it was computed from.

    Args:
        slots: The slots whose weights to return, in this order. They must include all that have a
            weight. The default is every slot.
        after_dropout: Return the weights after dropout, as PyG does. All hops then share one mask.
    """
    seeds, dropout = _seeds(operands, settings), settings.dropout if after_dropout else 0.0
    used = attention = _weights(operands, replaced(settings, dropout=dropout), graph, seeds)
    if slots is not None:
        attention = used.index_select(-2, slots)
        used = torch.zeros_like(used).index_copy(-2, slots, attention)
    weighted = Operands(
        operands.value, edge_score=used, learned_gains=operands.learned_gains, bias=operands.bias
    )
    hops = replaced(settings, softmax=False, pair="", dropout=settings.dropout - dropout)
    return _run(weighted, hops, graph, seeds), attention


def edge_softmax(graph: Graph, operands: Operands, settings: Settings) -> Tensor:
    """Only the attention weights ``[slots, H]``."""
    return _weights(operands, settings, graph, _seeds(operands, settings))


def _weights(operands: Operands, settings: Settings, graph: Graph, seeds: Tensor | None) -> Tensor:
    scored = replaced(operands, learned_gains=None, bias=None)
    if operands.key is not None:  # The value is not needed, so the key takes its place.
        query = operands.value if operands.query is None else operands.query
        scored = replaced(scored, value=operands.key, key=None, query=query)
    return _run(scored, replaced(settings, weights_only=True), graph, seeds)


def _seeds(operands: Operands, settings: Settings) -> Tensor | None:
    if settings.dropout == 0 and settings.hop_dropout == 0:
        return None
    return draw_seeds(2 * len(settings.gains), operands.value.device)


def _run(operands: Operands, settings: Settings, graph: Graph, seeds: Tensor | None) -> Tensor:
    if operands.value.dim() == 3:
        samples = operands.value.size(0)
        settings = replaced(settings, heads=samples * settings.heads)
        return unfold(_run(_folded(operands, samples), settings, graph, seeds), samples)
    trains = torch.is_grad_enabled() and any([x is not None and x.requires_grad for x in operands])
    weights = operands.edge_score
    learns_weights = settings.softmax or (weights is not None and weights.requires_grad)
    return operator.output(
        Arguments(
            operands,
            settings,
            graph,
            seeds,
            needs_backward=trains,
            needs_states=trains and learns_weights,
        )
    )


def _folded(operands: Operands, samples: int) -> Operands:
    """With the samples as further heads."""

    def per_node(x: OptTensor) -> OptTensor:
        return None if x is None else fold(x)

    def shared(x: OptTensor, dim: int = 1) -> OptTensor:
        return None if x is None else repeat_heads(x, samples, dim)

    score = operands.edge_score
    return Operands(
        value=fold(operands.value),
        key=per_node(operands.key),
        query=per_node(operands.query),
        att_src=shared(operands.att_src),
        att_dst=shared(operands.att_dst),
        edge_score=fold(score) if score is not None and score.dim() == 3 else shared(score),
        learned_gains=shared(operands.learned_gains),
        log_weight=operands.log_weight,
        bias=shared(operands.bias, dim=0),
    )
