"""The loss and the metrics of node classification. ``y`` holds classes, or rows of 0 and 1.

scikit-learn takes a second to import, so each function imports it when it is first needed.
"""

import torch.nn.functional as F
from torch import Tensor


def summed_loss(logits: Tensor, y: Tensor) -> Tensor:
    if y.dim() == 2:
        return F.binary_cross_entropy_with_logits(logits, y.to(logits), reduction="sum")
    return F.cross_entropy(logits, y.to(logits.device).long(), reduction="sum")


def accuracy(logits: Tensor, y: Tensor) -> float:
    from sklearn.metrics import accuracy_score

    return float(accuracy_score(y.long().numpy(), logits.argmax(1).numpy()))


def macro_f1(logits: Tensor, y: Tensor) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(y.long().numpy(), logits.argmax(1).numpy(), average="macro"))


def micro_f1(logits: Tensor, y: Tensor) -> float:
    from sklearn.metrics import f1_score

    true, found = (y > 0).flatten().numpy(), (logits > 0).flatten().numpy()
    return float(f1_score(true, found, zero_division=0))


def roc_auc(logits: Tensor, y: Tensor) -> float:
    from sklearn.metrics import roc_auc_score

    margin = (logits[:, 1] - logits[:, 0]).nan_to_num()  # The loop reports a run that diverged.
    return float(roc_auc_score(y.long().numpy(), margin.numpy()))


def brier(logits: Tensor, y: Tensor) -> float:
    """One minus the Brier score at the best temperature. It is steadier than accuracy on a few
    hundred nodes, and unlike the loss it does not punish a model for being underconfident."""
    truth = F.one_hot(y.long(), logits.size(1)).T
    probabilities = ((logits.T * 2 ** (step / 3)).softmax(0) for step in range(-6, 13))
    return 1 - min(float((each - truth).square().sum()) for each in probabilities) / len(y)


def log_likelihood(logits: Tensor, y: Tensor) -> float:
    return -float(summed_loss(logits, y)) / y.numel()


# Each takes tensors on the CPU. Higher is better.
METRICS = {
    metric.__name__: metric
    for metric in (accuracy, macro_f1, micro_f1, roc_auc, brier, log_likelihood)
}


def reported_metrics(y: Tensor, *, classes: int) -> list[str]:
    """What a result shows for a split with these labels."""
    if y.dim() == 2:
        return ["micro_f1"]
    if classes != 2:
        return ["accuracy", "macro_f1"]
    return ["accuracy", "roc_auc"] if len(y.unique()) == 2 else ["accuracy"]


def balanced_metric(*, train: Tensor, val: Tensor, classes: int) -> str:
    """The metric to choose a model by, given the labels of these two splits."""
    metric = reported_metrics(val, classes=classes)[-1]
    if metric == "macro_f1" and 2 * train.long().bincount().max() <= len(train):
        return "brier"  # No class dominates, and macro-F1 swings with a few nodes of rare ones.
    return metric


def majority_logits(y: Tensor, *, classes: int) -> Tensor:
    """One row that predicts the commonest class, or each label that most nodes have."""
    if y.dim() == 2:
        return y.float().mean(0) - 0.5
    return y.long().bincount(minlength=classes).float()
