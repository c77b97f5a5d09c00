"""What is predicted of a node or graph: its loss, its metrics, and the answer that a user gets.

``out`` is a network's output. scikit-learn takes a second to import, so only metrics import it.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.data.checks import count_classes
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.scaling import AmountScaler


class Target(torch.nn.Module, ABC):
    """Each metric is a method of ``out`` and ``y`` on the CPU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = self.label_channels = channels

    def fit(self, y: Tensor) -> None:
        """Learn what is needed from the training labels."""

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """Summed over the entries of ``y``."""

    @abstractmethod
    def answer(self, out: Tensor) -> Tensor:
        """Probabilities, or amounts in the user's unit."""

    @abstractmethod
    def as_input(self, y: Tensor) -> Tensor:
        """Known labels as rows of ``label_channels``, none of which is all zeros if it can help."""

    @abstractmethod
    def reported(self, y: Tensor) -> list[str]:
        """The metrics that a result shows for a split with these labels."""

    def objectives(self, y: Tensor) -> list[str]:
        """What can choose an epoch, given the validation labels. Higher is better."""
        return [*self.reported(y), "log_likelihood"]

    def balanced_metric(self, *, train: Tensor, val: Tensor) -> str:
        """The objective that suits the labels of these two splits."""
        return self.reported(val)[-1]

    def scores(self, out: Tensor, y: Tensor, *, names: list[str] | None = None) -> Metrics:
        out, y = out.cpu(), y.cpu()
        return {name: getattr(self, name)(out, y) for name in names or self.reported(y)}

    @abstractmethod
    def trivial(self, known: Tensor) -> Tensor:
        """The one row of ``out`` that suits these labels best."""

    def log_likelihood(self, out: Tensor, y: Tensor) -> float:
        return -float(self.loss(out, y)) / y.numel()


class Classes(Target):
    """``y`` holds a class number."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y.to(out.device).long(), reduction="sum")

    def answer(self, out: Tensor) -> Tensor:
        return out.softmax(1)

    def as_input(self, y: Tensor) -> Tensor:
        return torch.zeros(len(y), self.channels, dtype=torch.bool).scatter(1, y.long()[:, None], 1)

    def reported(self, y: Tensor) -> list[str]:
        if self.channels != 2:
            return ["accuracy", "macro_f1"]
        return ["accuracy", "roc_auc"] if len(y.unique()) == 2 else ["accuracy"]

    def objectives(self, y: Tensor) -> list[str]:
        return [*super().objectives(y), "brier"]

    def balanced_metric(self, *, train: Tensor, val: Tensor) -> str:
        metric = self.reported(val)[-1]
        if metric == "macro_f1" and 2 * train.long().bincount().max() <= len(train):
            return "brier"  # No class dominates, and macro-F1 swings with a few nodes of rare ones.
        return metric

    def trivial(self, known: Tensor) -> Tensor:
        return known.long().bincount(minlength=self.channels).float()

    def accuracy(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y.long().numpy(), out.argmax(1).numpy()))

    def macro_f1(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import f1_score

        return float(f1_score(y.long().numpy(), out.argmax(1).numpy(), average="macro"))

    def roc_auc(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import roc_auc_score

        margin = (out[:, 1] - out[:, 0]).nan_to_num()  # The loop reports a run that diverged.
        return float(roc_auc_score(y.long().numpy(), margin.numpy()))

    def brier(self, out: Tensor, y: Tensor) -> float:
        """One minus the Brier score at the best temperature. It is steadier than accuracy on a few
        hundred nodes, and unlike the loss it does not punish a model for being underconfident."""
        truth = F.one_hot(y.long(), out.size(1)).T
        probabilities = ((out.T * 2 ** (step / 3)).softmax(0) for step in range(-6, 13))
        return 1 - min(float((each - truth).square().sum()) for each in probabilities) / len(y)


class Labels(Target):
    """``y`` holds a row of zeros and ones."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(out, y.to(out), reduction="sum")

    def answer(self, out: Tensor) -> Tensor:
        return out.sigmoid()

    def as_input(self, y: Tensor) -> Tensor:
        return y > 0

    def reported(self, y: Tensor) -> list[str]:
        return ["micro_f1"]

    def trivial(self, known: Tensor) -> Tensor:
        return known.float().mean(0) - 0.5

    def micro_f1(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import f1_score

        true, found = (y > 0).flatten().numpy(), (out > 0).flatten().numpy()
        return float(f1_score(true, found, zero_division=0))


class Amounts(Target):
    """``y`` holds an amount, or a row of them. A network predicts them standardised."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.scaler = AmountScaler(channels)
        self.label_channels = channels + 1  # The last tells an average amount from an unknown one.

    def fit(self, y: Tensor) -> None:
        self.scaler.fit(y.view(-1, self.channels))

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(out, self.scaler(y.view(-1, self.channels)).to(out), reduction="sum")

    def answer(self, out: Tensor) -> Tensor:
        return self.scaler.inverse(out).squeeze(1)

    def as_input(self, y: Tensor) -> Tensor:
        return F.pad(self.scaler(y.view(-1, self.channels)).cpu(), (0, 1), value=1)

    def reported(self, y: Tensor) -> list[str]:
        return ["r2", "mae"] if len(y) > 1 else ["mae"]

    def objectives(self, y: Tensor) -> list[str]:
        return [name for name in super().objectives(y) if name != "mae"]

    def balanced_metric(self, *, train: Tensor, val: Tensor) -> str:
        # With heavy tails, the few largest amounts would decide r2.
        return "log_likelihood" if self.scaler.heavy.any() else self.objectives(val)[0]

    def trivial(self, known: Tensor) -> Tensor:
        return self.scaler(known.double().view(-1, self.channels).mean(0)).cpu()

    def r2(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import r2_score

        return float(r2_score(y.double().numpy(), self.answer(out.nan_to_num()).numpy()))

    def mae(self, out: Tensor, y: Tensor) -> float:
        from sklearn.metrics import mean_absolute_error

        return float(mean_absolute_error(y.double().numpy(), self.answer(out.nan_to_num()).numpy()))


def target_for(form: Form, channels: int) -> Target:
    return (Amounts if form.regression else Labels if form.several else Classes)(channels)


def count_outputs(form: Form, y: Tensor) -> int:
    """The width of a network's output for these known labels."""
    if form.regression:
        return y.size(1) if form.several else 1
    return len(form.classes) if form.classes else count_classes(y)
