"""The arithmetic behind :class:`MAGNAConv`'s ``theta`` and ``top_k``."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def decay_weights(theta: Sequence[float] | str | None, K: int, alpha: float) -> list[float] | None:
    """The weight of the paths of each length. A named decay gives its tail to the last."""
    if theta is None:
        return None
    if not isinstance(theta, str):
        weights = [float(weight) for weight in theta]
        if len(weights) != K + 1 or not all(map(math.isfinite, weights)):
            raise ValueError(f"'theta' must hold K + 1 = {K + 1} finite weights (got {weights})")
        return weights
    if theta not in ("heat", "learn", "gate"):
        raise ValueError(f"'theta' must be a sequence, 'heat', 'learn' or 'gate' (got {theta!r})")
    weights = [alpha * (1 - alpha) ** k for k in range(K)]
    if theta == "heat" and 0 < alpha < 1:  # At 0 and 1 the two decays agree.
        time = (1 - alpha) / alpha
        weights = [math.exp(k * math.log(time) - time - math.lgamma(k + 1)) for k in range(K)]
    return [*weights, max(0.0, 1 - sum(weights))]


def kth_largest(score: Tensor, index: Tensor, num_nodes: int, k: int) -> Tensor:
    """The k-th largest score per node and head, or -inf if there are fewer."""
    score, order = score.sort(dim=0, descending=True)
    score = score.gather(0, index[order].argsort(dim=0, stable=True))
    score = torch.cat([score, score.new_full((1, score.size(1)), -math.inf)])
    count = index.new_zeros(num_nodes).index_add(0, index, torch.ones_like(index))
    return score[torch.where(count >= k, count.cumsum(0) - count + k - 1, index.size(0))]
