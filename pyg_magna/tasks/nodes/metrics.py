"""The loss and the metrics of node classification. ``y`` holds classes, or rows of 0 and 1."""

import torch.nn.functional as F
from torch import Tensor


def summed_loss(logits: Tensor, y: Tensor) -> Tensor:
    if y.dim() == 2:
        return F.binary_cross_entropy_with_logits(logits, y.to(logits), reduction="sum")
    return F.cross_entropy(logits, y.to(logits.device).long(), reduction="sum")


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def micro_f1(logits: Tensor, y: Tensor) -> float:
    found, true = logits > 0, y > 0
    return 2 * int((found & true).sum()) / max(int(found.sum() + true.sum()), 1)


def brier(logits: Tensor, y: Tensor) -> float:
    """One minus the Brier score at the best temperature. It is steadier than accuracy on a few
    hundred nodes, and unlike the loss it does not punish a model for being underconfident."""
    truth = F.one_hot(y.long(), logits.size(1)).T
    probabilities = ((logits.T * 2 ** (step / 3)).softmax(0) for step in range(-6, 13))
    return 1 - min(float((each - truth).square().sum()) for each in probabilities) / len(y)


METRICS = {"accuracy": accuracy, "micro_f1": micro_f1, "brier": brier}  # Higher is better.
