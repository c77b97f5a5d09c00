"""A stored model beside the graph that it is asked about: the run's own, or a new one."""

from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import torch

from pyg_magna.tasks.data.triples import KnowledgeGraph, read_graph
from pyg_magna.tasks.data.triples_names import KnownNames, Numbering
from pyg_magna.tasks.kg.facts import Facts, checked_splits
from pyg_magna.tasks.kg.models import CompletionModel
from pyg_magna.tasks.kg.task import Completion, model_args
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.restore import best_checkpoint, restore_model

StoredRun: TypeAlias = str | Path | Checkpoint
NewData: TypeAlias = str | Path | KnowledgeGraph | None

_NOT_INDUCTIVE = (
    ". This model knows only the entities that it was trained on; to answer on new ones, train "
    "with --model path-magna"
)


class Graph(NamedTuple):
    """Relations are numbered as in the run. So are entities, unless the model is inductive."""

    entities: KnownNames
    relations: KnownNames
    facts: Facts


def checkpoint_of(run: StoredRun) -> Checkpoint:
    """Of a folder, the seed that validated best."""
    return run if isinstance(run, Checkpoint) else best_checkpoint(Path(run), kind=Completion.kind)


def stored_model(stored: Checkpoint) -> CompletionModel:
    arguments = model_args(stored.extras["entities"], stored.extras["relations"])
    return cast(CompletionModel, restore_model(stored, arguments))


def graph_for(
    stored: Checkpoint, data: NewData, *, inductive: bool, required: tuple[str, ...] = ("train",)
) -> Graph:
    """The run's own graph, or ``data`` matched to the run by name."""
    extras = stored.extras
    names, relations = extras["entities"], KnownNames("relation", extras["relations"])
    if data is None:
        none = extras["triples"][:0]  # Older checkpoints hold only the training facts.
        splits = {name: extras.get(f"{name}_triples", none) for name in ("val", "test")}
        splits["train"] = extras["triples"]
    else:
        entities = Numbering() if inductive else KnownNames("entity", names, advice=_NOT_INDUCTIVE)
        if isinstance(data, str | Path):
            data = read_graph(Path(data), required=required, entities=entities, relations=relations)
            splits = checked_splits(data, required=required)
        else:
            splits = _renumbered(data, required=required, entities=entities, relations=relations)
        names = entities.names
    facts = Facts(splits, num_entities=len(names), num_relations=len(relations.names))
    return Graph(KnownNames("entity", names), relations, facts)


def _renumbered(
    data: KnowledgeGraph, *, required: tuple[str, ...], entities: Numbering, relations: Numbering
) -> dict[str, torch.Tensor]:
    splits = checked_splits(data, required=required)
    relation = torch.tensor([relations.number(name) for name in data.relations])
    entity = torch.tensor([entities.number(name) for name in data.entities])
    return {
        name: torch.stack([entity[rows[:, 0]], relation[rows[:, 1]], entity[rows[:, 2]]], 1)
        for name, rows in splits.items()
    }
