"""The ``propagate`` operator: edge attention, then diffusion, as one differentiable call."""

from typing import Any

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import draw_keys
from pyg_magna.kernels.precision import cast_to, compute_dtype
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.library import Operator, differentiable_gradients
from pyg_magna.ops.propagate import hops as diffusion
from pyg_magna.ops.propagate import weights as attention
from pyg_magna.ops.propagate.arguments import (
    NUM_OPERANDS,
    NUM_TENSORS,
    SCHEMA,
    Operands,
    Problem,
    Settings,
    unflatten,
)
from pyg_magna.ops.propagate.reference import reference_propagate

_EDGE_SCORE = Operands._fields.index("edge_score")


def propagate(graph: Graph, operands: Operands, settings: Settings) -> Tensor:
    """The output ``[targets, H * C]``."""
    return _run(Problem(operands, settings, graph, _keys(operands, settings)))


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
    keys, value = _keys(operands, settings), operands.value
    scored = operands._replace(learned_gains=None, bias=None)
    if operands.key is not None:
        query = value if operands.query is None else operands.query
        scored = scored._replace(value=operands.key, key=None, query=query)
    dropout = settings.dropout if after_dropout else 0.0
    first = settings._replace(weights_only=True, dropout=dropout)
    used = attention = _run(Problem(scored, first, graph, keys))
    if slots is not None:
        attention = used.index_select(0, slots)
        used = torch.zeros_like(used).index_copy(0, slots, attention)
    spread = Operands(
        value, edge_score=used, learned_gains=operands.learned_gains, bias=operands.bias
    )
    second = settings._replace(softmax=False, pair="", dropout=settings.dropout - dropout)
    return _run(Problem(spread, second, graph, keys)), attention


def _keys(operands: Operands, settings: Settings) -> Tensor | None:
    if settings.dropout == 0 and settings.hop_dropout == 0:
        return None
    return draw_keys(2 * len(settings.gains), operands.value.device)


def _run(problem: Problem) -> Tensor:
    wanted = [x is not None and x.requires_grad for x in problem.operands]
    return _call(*problem.flatten(), torch.is_grad_enabled() and any(wanted))[0]


def _contiguous(args: tuple) -> Problem:
    return unflatten(
        [x if x is None else x.contiguous() for x in args[:NUM_TENSORS]] + [*args[NUM_TENSORS:]]
    )


def _checked(problem: Problem) -> Problem:
    """The kernels trust these shapes, and a parameter may have been replaced by any tensor."""
    (value, _, query, _, att_dst, _, learned, _, _), settings, graph, _ = problem
    _, _, sources, targets, slots = graph
    heads, device = settings.heads, value.device
    channels = value.size(1) // heads
    nodes, vector = (sources, heads * channels), (1, heads, channels)
    shapes = (
        nodes,
        nodes,
        (targets, nodes[1]),
        vector,
        vector,
        (slots, heads),
        (len(settings.gains), nodes[1]),
        (slots,),
        nodes[1:],
    )
    for k, tensor in enumerate(problem.operands):
        if tensor is not None and (tensor.shape != shapes[k] or tensor.device != device):
            raise ValueError(
                f"'{Operands._fields[k]}' must have shape {list(shapes[k])} on "
                f"{device} (got {list(tensor.shape)} on {tensor.device})"
            )
    if settings.pair and (problem.operands.att_src is None or att_dst is not None):
        raise ValueError("A pair score takes its one vector as 'att_src'")
    if sources != targets and (
        list(settings.gains[1:]) != [0]
        or learned is not None
        or ((att_dst is not None or settings.pair) and query is None)
    ):
        raise ValueError(
            "Between two node sets there is one hop, and the targets need their own key"
        )
    return problem


def _forward(*args: Any) -> tuple[Tensor | None, ...]:
    problem, keep = _checked(_contiguous(args[:-1])), args[-1]
    returns = problem.settings.weights_only
    kernels, index = kernels_for(problem.operands.value), problem.graph.unpack()
    by_target, by_source = attention.weigh(kernels, problem, index, keep or returns)
    if returns and by_source is not None:
        return attention.returned_weights(kernels, problem, index, by_source), by_source, None
    out, states = diffusion.spread(kernels, problem, index, by_target, keep)
    if problem.operands.bias is not None:
        out += problem.operands.bias
    return out, by_source, states


def _forward_fake(*args: Any) -> tuple[Tensor | None, ...]:
    problem, keep = unflatten(args[:-1]), args[-1]
    value, settings = problem.operands.value, problem.settings
    nodes = problem.graph.num_targets, value.size(1)
    slots, dtype = (problem.graph.num_slots, settings.heads), settings.dtype
    return (
        value.new_empty(slots if settings.weights_only else nodes, dtype=dtype),
        value.new_empty(slots, dtype=compute_dtype(dtype))
        if keep or settings.weights_only
        else None,
        value.new_empty((problem.hops - 1, *nodes), dtype=dtype)
        if keep and problem.hops > 1 and not settings.weights_only
        else None,
    )


def _backward(
    grad: Tensor, by_source: Tensor, states: Tensor | None,
    *args: Any,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    problem, edge_needs_grad = _contiguous(args[:-1]), args[-1]
    value = problem.operands.value
    kernels, index = kernels_for(value), problem.graph.unpack()
    grad_weights = None
    if problem.settings.softmax or edge_needs_grad:
        grad_weights = attention.slot_buffer(kernels, problem, index)
    if not grad.is_contiguous():
        grad = kernels.empty(grad.shape, grad.dtype, grad).copy_(grad)
    by_source, states = by_source.contiguous(), states if states is None else states.contiguous()
    if problem.settings.weights_only and grad_weights is not None:
        attention.returned_weights_backward(kernels, problem, index, grad, grad_weights)
        grad_value, grad_gains = torch.zeros_like(value, dtype=by_source.dtype), None
    else:
        grad_value, grad_gains = diffusion.spread_backward(
            kernels, problem, index, by_source, states, grad, grad_weights
        )
    grads: list[Tensor | None] = [None] * 5
    grad_log = None
    if problem.operands.log_weight is not None:
        grad_log = attention.slot_buffer(kernels, problem, index)
    if grad_weights is not None:
        grads = attention.weigh_backward(
            kernels, problem, index, by_source, grad_weights, grad_value, edge_needs_grad, grad_log
        )
    if grad_log is not None:
        grad_log = attention.to_caller_order(kernels, index, grad_log, grad_log.dtype).sum(1)
    grad_bias = None if problem.operands.bias is None else grad.sum(0)
    return cast_to(grad_value, value.dtype), *grads, grad_gains, grad_log, grad_bias


def _backward_fake(
    grad: Tensor, by_source: Tensor, states: Tensor | None, *args: Any
) -> tuple[Tensor | None, ...]:
    operands = list(args[:NUM_OPERANDS])
    if not args[-1]:
        operands[_EDGE_SCORE] = None
    return tuple(None if x is None else x.new_empty(x.shape) for x in operands)


_backward_op = Operator(
    "propagate_backward",
    f"(Tensor grad, Tensor by_source, Tensor? states, {SCHEMA}, "
    f"bool edge_needs_grad) -> ({', '.join(['Tensor'] * NUM_OPERANDS)})",
    3 + NUM_OPERANDS,
    _backward,
    _backward_fake,
)


def _saved(ctx: Any, operands: list, outputs: tuple) -> tuple:
    ctx.mark_non_differentiable(*[x for x in outputs[1:] if x is not None])
    ctx.set_materialize_grads(False)
    return *outputs[1:], *operands


def _differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> list[Tensor | None]:
    by_source, states, *operands = ctx.saved_tensors
    *rest, kept = ctx.rest
    if not kept:
        raise RuntimeError("The forward pass was run without 'keep'")
    if grad is None:
        return [None] * NUM_OPERANDS
    if torch.is_grad_enabled():
        return differentiable_gradients(
            lambda *xs: [reference_propagate(unflatten((*xs, *rest)), by_source)], operands, [grad]
        )
    needs = ctx.needs_input_grad
    grads = _backward_op(grad, by_source, states, *operands, *rest, needs[_EDGE_SCORE])
    return [x if need else None for x, need in zip(grads, needs, strict=False)]


_call = Operator(
    "propagate",
    f"({SCHEMA}, bool keep) -> (Tensor, Tensor, Tensor)",
    NUM_OPERANDS,
    _forward,
    _forward_fake,
).differentiable(_differentiate, _saved)
