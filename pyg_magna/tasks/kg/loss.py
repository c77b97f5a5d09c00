"""The softmax over all entities, without ever holding queries x entities scores at once."""

from typing import Any

import torch
from torch import Tensor

from pyg_magna.ops.linear import matmul

_SCORES_AT_ONCE = 1 << 26


class WeightedLogSumExp(torch.autograd.Function):
    """``sum_q weight_q * logsumexp_e(query_q . entity_e)``, leaving out the pairs in ``skipped``.

    The result is one number, so the gradient of each chunk of queries is taken while the chunk's
    scores are at hand.
    """

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, entities: Tensor, weight: Tensor, skipped: Tensor
    ) -> Tensor:
        step = max(1, _SCORES_AT_ONCE // len(entities))
        total, grad_queries, grad_entities = queries.new_zeros(()), [], None
        for begin in range(0, len(queries), step):
            part, share, left_out = (
                queries[begin : begin + step],
                weight[begin : begin + step],
                skipped,
            )
            if step < len(queries):
                left_out = skipped[:, (skipped[0] >= begin) & (skipped[0] < begin + step)]
            scores = matmul(entities, part.T)
            scores.view(-1).index_fill_(
                0, left_out[1] * len(part) + left_out[0] - begin, -torch.inf
            )
            peak = scores.amax(0)
            sums = scores.sub_(peak).exp_().sum(0)
            total += (peak + sums.log()) @ share
            factor = (share / sums).unsqueeze(1)
            grad_queries.append(matmul(scores.T, entities) * factor)
            pulled = matmul(scores, part * factor)
            grad_entities = pulled if grad_entities is None else grad_entities.add_(pulled)
        ctx.save_for_backward(torch.cat(grad_queries), grad_entities)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return *(grad * saved for saved in ctx.saved_tensors), None, None


def smoothed_loss(
    queries: Tensor,
    entities: Tensor,
    *,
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

    per_entity = weight / (len(entities) - counts(skipped))
    everywhere = (queries @ entities.sum(0)) @ per_entity - pair_scores(skipped) @ per_entity[
        skipped[0]
    ]
    answered = pair_scores(asked) @ (weight / counts(asked))[asked[0]]
    normaliser = WeightedLogSumExp.apply(queries, entities, weight, skipped)
    return normaliser - (1 - smoothing) * answered - smoothing * everywhere
