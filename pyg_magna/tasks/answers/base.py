"""What every trained run can be asked."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.restore import best_of
from pyg_magna.tasks.training.result import Result


class Answers(ABC):
    """The seeds of a run. The one that validated best predicts, and all are evaluated.

    ``Run`` has a method for each of these, and documents it.
    """

    def __init__(self, seeds: dict[int, Checkpoint], models: list[torch.nn.Module]) -> None:
        self.seeds, self.models = seeds, models
        self.best = best_of(seeds.values())
        self.model = next(
            m for m, seed in zip(models, seeds.values(), strict=True) if seed is self.best
        )

    @abstractmethod
    def predict(self, data: Any, **options: Any) -> Any: ...

    @abstractmethod
    def embed(self, data: Any, **options: Any) -> Tensor: ...

    @abstractmethod
    def evaluate(self, data: Any, **options: Any) -> Result: ...

    @abstractmethod
    def ids(self) -> list[str] | None: ...

    def classes(self) -> list[str] | None:
        return None
