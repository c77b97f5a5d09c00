"""The softmax over all entities, without ever holding queries x entities scores at once."""

from typing import Any

import torch
from torch import Tensor


def slab_rows(entities: Tensor) -> int:
    """Queries to score at a time. On the CPU their scores should stay in the allocator's hands."""
    return max(1, (1 << (27 if entities.is_cuda else 22)) // len(entities))


class WeightedLogSumExp(torch.autograd.Function):
    """``sum_q weight_q * logsumexp_e(query_q . entity_e)``, leaving out the pairs in ``skipped``.

    The result is one number, so each slab's gradient is taken while its scores are at hand.
    """

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, entities: Tensor, weight: Tensor, skipped: Tensor
    ) -> Tensor:
        total, step = queries.new_zeros(()), slab_rows(entities)
        grad_queries, grad_entities = torch.empty_like(queries), torch.zeros_like(entities)
        for begin in range(0, len(queries), step):
            rows = slice(begin, begin + step)
            scores, left_out = queries[rows] @ entities.T, skipped
            if step < len(queries):
                left_out = skipped[:, (skipped[0] >= begin) & (skipped[0] < begin + step)]
            scores.view(-1).index_fill_(
                0, (left_out[0] - begin) * len(entities) + left_out[1], -torch.inf
            )
            peak, chances = scores.amax(1), scores.softmax(1)
            total += (peak - chances.amax(1).log()) @ weight[rows]
            grad_queries[rows] = chances @ entities * weight[rows, None]
            grad_entities.addmm_(chances.T, queries[rows] * weight[rows, None])
        ctx.save_for_backward(grad_queries, grad_entities)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:  # type: ignore[override]
        return *(grad * saved for saved in ctx.saved_tensors), None, None


def smoothed_loss(
    queries: Tensor,
    entities: Tensor,
    weight: Tensor,
    asked: Tensor,
    skipped: Tensor,
    smoothing: float,
) -> Tensor:
    """The weighted sum of the queries' cross-entropies.

    A query's target spreads ``1 - smoothing`` over its answers in ``asked``, and the rest over all
    entities that are not ``skipped``. Both are ``[2, pairs]``: query, entity.
    """

    def pair_scores(pairs: Tensor) -> Tensor:
        return (queries.index_select(0, pairs[0]) * entities.index_select(0, pairs[1])).sum(1)

    def counts(pairs: Tensor) -> Tensor:
        return weight.new_zeros(len(queries)).index_add_(
            0, pairs[0], weight.new_ones(pairs.size(1))
        )

    spread = weight / (len(entities) - counts(skipped))
    everywhere = (queries @ entities.sum(0)) @ spread - pair_scores(skipped) @ spread[skipped[0]]
    answered = pair_scores(asked) @ (weight / counts(asked))[asked[0]]
    normaliser = WeightedLogSumExp.apply(queries, entities, weight, skipped)
    return normaliser - (1 - smoothing) * answered - smoothing * everywhere
