"""The ``propagate`` operator: edge attention, then diffusion, as one differentiable call."""

from typing import Any

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.ops import attention, diffusion
from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.library import define, differentiable, differentiable_gradients
from pyg_magna.ops.masks import draw_keys
from pyg_magna.ops.plain import plain_propagate
from pyg_magna.ops.precision import compute_dtype
from pyg_magna.ops.problem import (
    NUM_OPERANDS,
    NUM_TENSORS,
    SCHEMA,
    Operands,
    Problem,
    Settings,
    unflatten,
)

_EDGE_SCORE = Operands._fields.index("edge_score")


def propagate(
    graph: Graph, operands: Operands, settings: Settings, edge_mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The output ``[targets, H, C]``, and if asked for the weights ``[slots, H]``."""
    keys = None
    if settings.dropout > 0 or settings.hop_dropout > 0:
        keys = draw_keys(2 * len(settings.gains), operands.value.device)
    keep = torch.is_grad_enabled() and any([x is not None and x.requires_grad for x in operands])
    outputs = _call(*Problem(operands, settings, graph, edge_mask, keys).flatten(), keep)
    return outputs[0], outputs[1]


def _contiguous(args: tuple) -> Problem:
    tensors = [None if x is None else x.contiguous() for x in args[:NUM_TENSORS]]
    return unflatten((*tensors, *args[NUM_TENSORS:]))


def _checked(problem: Problem) -> Problem:
    """The kernels trust these shapes, and a parameter may have been replaced by any tensor."""
    value, source_key, target_key, att_src, att_dst, edge_score, learned = problem.operands
    _, _, sources, targets, slots = problem.graph
    _, heads, channels = value.shape
    square = problem.hops != 1 or problem.settings.gains[1] != 0 or learned is not None
    square = square or (att_dst is not None and target_key is None)
    for name, tensor, shape in (
        ("x", value, (sources, heads, channels)),
        ("x", value if square else None, (targets, heads, channels)),
        ("x", source_key, (sources, heads, channels)),
        ("x", target_key, (targets, heads, channels)),
        ("att_src", att_src, (1, heads, channels)),
        ("att_dst", att_dst, (1, heads, channels)),
        ("edge_attr", edge_score, (slots, heads)),
        ("edge_mask", problem.edge_mask, (slots,)),
        ("theta", learned, (problem.hops + 1,)),
    ):
        if tensor is not None and (tensor.shape != shape or tensor.device != value.device):
            raise ValueError(
                f"'{name}' should give shape {list(shape)} on {value.device} "
                f"(got {list(tensor.shape)} on {tensor.device})"
            )
    return problem


def _forward(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    problem, keep = _checked(_contiguous(args[:-1])), args[-1]
    value, returns = problem.operands.value, problem.settings.return_weights
    kernels, index = kernels_for(value), problem.graph.unpack()
    by_target, by_source = attention.weigh(kernels, problem, index, keep or returns)
    out, states = diffusion.spread(kernels, problem, index, by_target, keep)
    del by_target
    if by_source is None:
        by_source = value.new_empty(0)
    weights = (
        attention.returned_weights(kernels, problem, index, by_source)
        if returns
        else value.new_empty(0)
    )
    return out, weights, by_source, states


def _forward_fake(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    problem, keep = unflatten(args[:-1]), args[-1]
    value, dtype, returns = problem.operands.value, problem.settings.dtype, problem.settings.return_weights
    nodes = problem.graph.num_targets, *value.shape[1:]
    slots = problem.graph.num_slots, value.size(1)
    return (
        value.new_empty(nodes, dtype=dtype),
        value.new_empty(slots, dtype=dtype) if returns else value.new_empty(0),
        value.new_empty(slots, dtype=compute_dtype(dtype)) if keep or returns else value.new_empty(0),
        value.new_empty((max(problem.hops - 1, 0) if keep else 0, *nodes), dtype=dtype),
    )


def _backward(
    grad: Tensor, grad_returned: Tensor | None, by_source: Tensor, states: Tensor, *args: Any
) -> tuple[Tensor, ...]:
    problem, edge_needs_grad = _contiguous(args[:-1]), args[-1]
    value = problem.operands.value
    kernels, index = kernels_for(value), problem.graph.unpack()
    grad_weights = None
    if problem.settings.normalise or edge_needs_grad:
        grad_weights = attention.slot_buffer(kernels, problem, index)
        if grad_returned is not None:
            attention.returned_weights_backward(
                kernels, problem, index, grad_returned.contiguous(), grad_weights
            )
    if not grad.is_contiguous():
        grad = kernels.empty(grad.shape, grad.dtype, grad).copy_(grad)
    grad_value, grad_gains = diffusion.spread_backward(
        kernels, problem, index, by_source, states, grad, grad_weights, grad_returned is not None
    )
    grads: list[Tensor | None] = [None] * 5
    if grad_weights is not None:
        grads = attention.weigh_backward(
            kernels, problem, index, by_source, grad_weights, grad_value, edge_needs_grad
        )
    grads = [grad_value.to(value.dtype), *grads, grad_gains]
    return tuple(value.new_empty(0) if x is None else x for x in grads)


def _backward_fake(
    grad: Tensor, grad_returned: Tensor | None, by_source: Tensor, states: Tensor, *args: Any
) -> tuple[Tensor, ...]:
    operands = list(args[:NUM_OPERANDS])
    if not args[-1]:
        operands[_EDGE_SCORE] = None
    return tuple(args[0].new_empty(0) if x is None else x.new_empty(x.shape) for x in operands)


_forward_op = define(
    "propagate",
    f"({SCHEMA}, bool keep) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _forward_fake,
)
_backward_op = define(
    "propagate_backward",
    f"(Tensor grad, Tensor? grad_returned, Tensor by_source, Tensor states, {SCHEMA}, "
    f"bool edge_needs_grad) -> ({', '.join(['Tensor'] * NUM_OPERANDS)})",
    _backward,
    _backward_fake,
)


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    _, weights, by_source, states = output
    ctx.scalars, ctx.kept = inputs[NUM_TENSORS:-1], inputs[-1]
    ctx.save_for_backward(by_source, states, *inputs[:NUM_TENSORS])
    returns = Settings(*inputs[-1 - len(Settings._fields) : -1]).return_weights
    ctx.mark_non_differentiable(by_source, states, *([] if returns else [weights]))
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, grad_returned: Tensor | None, *_: Any) -> tuple:
    by_source, states, *tensors = ctx.saved_tensors
    if not ctx.kept:
        raise RuntimeError("The forward pass was run without 'keep'")
    args, needs = (*tensors, *ctx.scalars), ctx.needs_input_grad
    if grad is None:
        problem = unflatten(args)
        grad = states.new_zeros(problem.graph.num_targets, *problem.operands.value.shape[1:])
    if torch.is_grad_enabled():
        grads = differentiable_gradients(
            lambda *xs: plain_propagate(unflatten((*xs, *args[NUM_OPERANDS:])), by_source),
            tensors[:NUM_OPERANDS],
            (grad, grad_returned),
        )
    else:
        grads = _backward_op(grad, grad_returned, by_source, states, *args, needs[_EDGE_SCORE])
    wanted = [x if need else None for x, need in zip(grads, needs, strict=False)]
    return *wanted, *[None] * (len(needs) - NUM_OPERANDS)


_call = differentiable(_forward_op, _save, _differentiate)
