"""From the arguments that training and tuning share to data, settings and a task."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import torch
from torch_geometric.data import Data, Dataset, HeteroData

from pyg_magna.tasks.base import Task
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.data.objects import read_objects
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.data.text import printable
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.registry import task_for, task_of_kind
from pyg_magna.tasks.settings.changes import recipes_of
from pyg_magna.tasks.settings.presets import load_settings
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.training import distributed

Source: TypeAlias = (
    str
    | Path
    | Data
    | HeteroData
    | Mapping[str, Sequence[Data]]
    | Sequence[Data]
    | Dataset
    | KnowledgeGraph
)


class Origin(NamedTuple):
    """How a stored run or search began. It goes on as that release would have run it."""

    format: int
    settings: Values


class Setup(NamedTuple):
    label: str  # Names the data in the result.
    data: object
    task_class: type[Task]
    settings: Settings
    inputs: Sequence[Path] = ()  # The user's files.

    def notes(self) -> list[str]:
        """What was understood of the data, fit for a terminal."""
        if not isinstance(self.data, GraphData):
            return []
        model, notes = self.settings.model, self.data.notes
        if self.data.form.has_edge_data and model in self.task_class.edgeless_models:
            notes = [*notes, f"left out: the edge features, which {model!r} cannot read"]
        return list(map(printable, notes))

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
    reading: Reading | None = None,
    origin: Origin | None = None,
) -> Setup:
    """Load the data, and find its task and settings. See ``train`` and ``load_settings``."""
    reading = reading or Reading()
    settings_for = partial(
        load_settings,
        model=model,
        preset=preset,
        changes=changes,
        format_1_settings=origin.settings if origin and origin.format == 1 else None,
        as_in_format_2=origin is not None and origin.format <= 2,
    )
    label, dataset, loaded, inputs = "data", None, data, []
    if isinstance(data, str | Path) and datasets.is_table(data, reading):
        from pyg_magna.tasks.data.tables.graph import read_tables  # DuckDB loads only for tables.

        settings_for(task_of_kind("nodes"))  # Loading may take long, so bad settings fail first.
        label, loaded = Path(data).name, read_tables(data, reading)
        inputs = datasets.files_in(data, reading.edges)
    elif isinstance(data, str | Path):
        source = datasets.resolve(data)
        label, dataset = datasets.label(source), source if isinstance(source, str) else None
        if kind := datasets.kind(source):
            settings_for(task_of_kind(kind), dataset=dataset)
        loaded, inputs = _load(source, root), [] if dataset else datasets.files_in(source)
    if isinstance(loaded, KnowledgeGraph):
        reading.allow_only(data="triples")
    elif not isinstance(loaded, GraphData):
        as_given = origin is not None and origin.format <= 2 and reading == Reading()
        loaded = read_objects(loaded, reading, as_given=as_given)
    if isinstance(loaded, GraphData) and loaded.form.featureless and loaded.form.level == "nodes":
        dataset = "featureless"
    task_class = task_for(loaded)
    return Setup(label, loaded, task_class, settings_for(task_class, dataset=dataset), inputs)


def _load(source: str | Path, root: str | Path | None) -> object:
    """The first rank loads before the others, so that only it downloads and processes."""
    loaded: list[object] = []
    distributed.on_first_rank(
        lambda: loaded.append(datasets.load(source, root)), may_take_long=True
    )
    return loaded[0] if loaded else datasets.load(source, root)
