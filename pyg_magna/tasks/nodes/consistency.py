"""A loss that needs no labels: random passes over a graph should agree with each other.

After GRAND (Feng et al. 2020), with the confidence threshold of GRAND+ (Feng et al. 2022).
"""

from collections.abc import Callable

import torch
from torch import Tensor


def disagreement(
    passes: list[Tensor],
    *,
    temperature: float,
    confidence: float,
    total: Callable[[Tensor], Tensor] = lambda count: count,
) -> Tensor:
    """The mean squared distance from each pass's class probabilities to their sharpened average,
    over the nodes whose likeliest class has a probability above ``confidence``.

    Where processes hold parts of the nodes, ``total`` sums over them, and each gets its part.
    """
    # The softmax is quicker with the classes before the nodes.
    probabilities = torch.stack([logits.T for logits in passes]).softmax(1)
    average = probabilities.detach().mean(0)
    sharpened = (average.log() / temperature).softmax(0)
    counted = average.amax(0) > confidence
    distance = (probabilities - sharpened).square().sum((0, 1))
    return (distance * counted).sum() / (len(passes) * total(counted.sum()).clamp(min=1))
