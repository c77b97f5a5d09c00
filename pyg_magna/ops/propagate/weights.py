"""Edge attention on any device's kernels: from keys and edge scores to weights, and back."""

from typing import Any

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.precision import cast_to, compute_dtype
from pyg_magna.kernels.protocol import Kernels
from pyg_magna.ops.propagate.arguments import Problem
from pyg_magna.ops.propagate.pair_scores import score_pairs, score_pairs_backward


def slot_buffer(kernels: Kernels, problem: Problem, index: Index) -> Tensor:
    """One number per slot and head, zero in the slots that no kernel visits."""
    value, slots = problem.operands.value, problem.graph.num_slots
    out = kernels.empty(
        (slots, problem.settings.heads), compute_dtype(problem.settings.dtype), value
    )
    if index.num_live < slots:
        out[index.num_live :].zero_()
    return out


def _readers(problem: Problem) -> list[tuple[Tensor | None, list[int]]]:
    """Each key with the sides that read it (0: source, 1: target). None stands for the value."""
    keys, atts = problem.operands[1:3], problem.operands[3:5]
    sides = [side for side in (0, 1) if atts[side] is not None and not problem.settings.pair]
    if keys[0] is None and keys[1] is None and sides:
        return [(None, sides)]
    return [(keys[side], [side]) for side in sides]


def weigh(
    kernels: Kernels, problem: Problem, index: Index, keep: bool
) -> tuple[Tensor, Tensor | None]:
    """The weights by target for the hops, and with ``keep`` by source for backward."""
    value, edge_score = problem.operands.value, problem.operands.edge_score
    atts: Any = problem.operands[3:5]
    settings = problem.settings
    dtype = compute_dtype(settings.dtype)
    by_source = slot_buffer(kernels, problem, index) if keep else None

    if not settings.softmax:
        assert edge_score is not None
        if by_source is not None:
            kernels.move_rows(edge_score, index.edge, by_source, index.slot)
        by_target = slot_buffer(kernels, problem, index)
        kernels.move_rows(edge_score, index.edge, by_target, None)
        return by_target, by_source

    node_scores: list[Any] = [None, None]
    for key, sides in _readers(problem):
        key = value if key is None else key
        for side in sides:
            node_scores[side] = kernels.empty((key.size(0), settings.heads), dtype, key)
        outs = [node_scores[side] for side in sides]
        kernels.scores(key, [atts[side] for side in sides], settings.use_tanh, outs)

    pair_score = None
    if settings.pair:
        pair_score = slot_buffer(kernels, problem, index)
        score_pairs(kernels, problem, index, pair_score)

    by_target = slot_buffer(kernels, problem, index)
    kernels.softmax(
        index, node_scores[0], node_scores[1], pair_score, edge_score,
        problem.operands.log_weight, problem.outer_slope, settings.top_k, by_target, by_source,
    )  # fmt: skip
    return by_target, by_source


def to_caller_order(
    kernels: Kernels, index: Index, by_source: Tensor, dtype: torch.dtype
) -> Tensor:
    out = kernels.empty(by_source.shape, dtype, by_source)
    kernels.move_rows(by_source, index.slot, out, index.edge)
    return out


def returned_weights(kernels: Kernels, problem: Problem, index: Index, by_source: Tensor) -> Tensor:
    if problem.settings.dropout > 0:
        signed, by_source = by_source, slot_buffer(kernels, problem, index)
        kernels.drop(signed, by_source, problem.weight_mask(0))
    return to_caller_order(kernels, index, by_source, problem.settings.dtype).abs_()


def returned_weights_backward(
    kernels: Kernels, problem: Problem, index: Index, grad: Tensor, grad_weights: Tensor
) -> None:
    kernels.move_rows(grad, index.edge, grad_weights, index.slot)
    grad_weights[index.num_live :].zero_()
    if problem.settings.dropout > 0:
        kernels.drop(grad_weights, grad_weights, problem.weight_mask(0))


def weigh_backward(
    kernels: Kernels, problem: Problem, index: Index, by_source: Tensor, grad_weights: Tensor,
    grad_value: Tensor, edge_needs_grad: bool, grad_log_weight: Tensor | None,
) -> list[Tensor | None]:  # fmt: skip
    """Gradients of both keys, both attention vectors and the edge score.

    Where the value served as a key, that gradient is added to ``grad_value``.
    """
    value, edge_score = problem.operands.value, problem.operands.edge_score
    atts: Any = problem.operands[3:5]
    settings = problem.settings
    grads: list[Tensor | None] = [None] * 5
    if settings.softmax:
        grad_source, grad_target = (
            kernels.empty((rows.size, settings.heads), by_source.dtype, value)
            for rows in (index.outgoing, index.incoming)
        )
        kernels.softmax_backward(
            index, by_source, grad_weights, problem.outer_slope, grad_source, grad_target,
            edge_needs_grad or bool(settings.pair), grad_log_weight,
        )  # fmt: skip
        if settings.pair:
            grads[:3] = score_pairs_backward(kernels, problem, index, grad_weights, grad_value)
        for key, sides in _readers(problem):
            grad_key = grad_value
            if key is not None:
                grad_key = grads[sides[0]] = kernels.empty(key.shape, key.dtype, key)
            grad_atts = kernels.scores_backward(
                value if key is None else key, [atts[side] for side in sides], settings.use_tanh,
                [(grad_source, grad_target)[side] for side in sides], grad_key, key is None,
            )  # fmt: skip
            for side, grad in zip(sides, grad_atts, strict=True):
                grads[2 + side] = cast_to(grad, atts[side].dtype)
    if edge_score is not None and edge_needs_grad:
        grads[4] = to_caller_order(kernels, index, grad_weights, edge_score.dtype)
    return grads
