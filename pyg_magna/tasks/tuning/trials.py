"""Training the variations of a preset that a search asks for."""

from collections.abc import Iterable
from copy import copy

import torch

from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.settings.changes import recipes_of, with_changes
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.setup import Setup
from pyg_magna.tasks.training.loop import validation_score
from pyg_magna.tasks.training.memory import check_model


class Trials:
    """Scores changes to ``setup.settings`` on validation data."""

    def __init__(self, setup: Setup, *, objective: str | None, device: torch.device) -> None:
        self.setup, self.task = setup, setup.task(device)
        self.objective = objective or self.task.metric
        if self.objective not in self.task.objectives():
            raise unknown("objective", self.objective, self.task.objectives())

    def settings(self, changes: Values) -> Settings:
        """Only the preset itself races. Its variations train one model each."""
        changes = {"recipes": None} | changes if changes else {}
        return with_changes(self.setup.task_class, self.setup.settings, changes)

    def check(self, candidates: Iterable[Values]) -> None:
        """Refuse a bad value now, and not hours into the search."""
        probe = copy(self.task)  # Only its settings change, which saves preparing the data again.
        for changes in candidates:
            probe.settings = self.settings(changes)
            check_model(probe)

    def score(self, changes: Values, *, seed: int) -> float:
        settings = self.settings(changes)
        recipes = recipes_of(self.setup.task_class, settings).values() or [settings]
        return max(self._score(recipe, seed=seed) for recipe in recipes)

    def _score(self, settings: Settings, *, seed: int) -> float:
        if self.task.settings != settings:
            self.task = self.setup._replace(settings=settings).task(self.task.device)
            check_model(self.task)  # Sizes that passed one by one may not fit together.
        self.task.objective = self.objective
        return validation_score(self.task, seed)
