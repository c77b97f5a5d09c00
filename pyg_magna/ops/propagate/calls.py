"""The two ways in which layers call the operator."""

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import draw_seeds
from pyg_magna.ops.library import replaced
from pyg_magna.ops.propagate.arguments import Arguments, Operands, Settings
from pyg_magna.ops.propagate.operator import operator


def propagate(graph: Graph, operands: Operands, settings: Settings) -> Tensor:
    """The output ``[targets, H * C]``."""
    return _run(operands, settings, graph, _seeds(operands, settings))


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
    seeds, value = _seeds(operands, settings), operands.value
    scored = replaced(operands, learned_gains=None, bias=None)
    if operands.key is not None:
        query = value if operands.query is None else operands.query
        scored = replaced(scored, value=operands.key, key=None, query=query)
    dropout = settings.dropout if after_dropout else 0.0
    first = replaced(settings, weights_only=True, dropout=dropout)
    used = attention = _run(scored, first, graph, seeds)
    if slots is not None:
        attention = used.index_select(0, slots)
        used = torch.zeros_like(used).index_copy(0, slots, attention)
    weighted = Operands(
        value, edge_score=used, learned_gains=operands.learned_gains, bias=operands.bias
    )
    second = replaced(settings, softmax=False, pair="", dropout=settings.dropout - dropout)
    return _run(weighted, second, graph, seeds), attention


def _seeds(operands: Operands, settings: Settings) -> Tensor | None:
    if settings.dropout == 0 and settings.hop_dropout == 0:
        return None
    return draw_seeds(2 * len(settings.gains), operands.value.device)


def _run(operands: Operands, settings: Settings, graph: Graph, seeds: Tensor | None) -> Tensor:
    trains = torch.is_grad_enabled() and any([x is not None and x.requires_grad for x in operands])
    return operator.output(Arguments(operands, settings, graph, seeds, needs_backward=trains))
