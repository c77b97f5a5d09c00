"""From the arguments that training and tuning share to data, settings and a task."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import torch
from torch_geometric.data import Data, Dataset

from pyg_magna.tasks.base import Task
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.registry import task_for, task_of_kind
from pyg_magna.tasks.settings.changes import recipes_of
from pyg_magna.tasks.settings.presets import load_settings
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.training import distributed

Source: TypeAlias = (
    str | Path | Data | Mapping[str, Sequence[Data]] | Sequence[Data] | Dataset | KnowledgeGraph
)


class Setup(NamedTuple):
    label: str  # Names the data in the result.
    data: object
    task_class: type[Task]
    settings: Settings

    def task(self, device: torch.device) -> Task:
        return self.task_class(self.data, settings=self.settings, device=device)

    def recipes(self) -> dict[str, "Setup"]:
        """The same data with the settings of each recipe, if these settings call for a race."""
        recipes = recipes_of(self.task_class, self.settings)
        return {name: self._replace(settings=settings) for name, settings in recipes.items()}


def set_up(
    data: Source,
    *,
    model: str | None = None,
    preset: str | Path | None = None,
    changes: Values | None = None,
    root: str | Path | None = None,
    format_1_settings: Values | None = None,
) -> Setup:
    """Load the data, and find its task and settings. See ``train`` and ``load_settings``."""
    settings_for = partial(
        load_settings,
        model=model,
        preset=preset,
        changes=changes,
        format_1_settings=format_1_settings,
    )
    label, dataset, loaded = "data", None, data
    if isinstance(data, str | Path):
        source = datasets.resolve(data)
        label, dataset = datasets.label(source), source if isinstance(source, str) else None
        if kind := datasets.kind(source):  # Loading may take long, so bad settings fail first.
            settings_for(task_of_kind(kind), dataset=dataset)
        loaded = _load(source, root)
    task_class = task_for(loaded)
    return Setup(label, loaded, task_class, settings_for(task_class, dataset=dataset))


def _load(source: str | Path, root: str | Path | None) -> object:
    """The first rank loads before the others, so that only it downloads and processes."""
    loaded: list[object] = []
    distributed.on_first_rank(lambda: loaded.append(datasets.load(source, root)))
    return loaded[0] if loaded else datasets.load(source, root)
