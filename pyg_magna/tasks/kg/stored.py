"""A stored model beside the graph that it is asked about: the run's own, or a new one."""

from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import torch
from torch import Tensor

from pyg_magna.tasks.data.triples import KnowledgeGraph, read_graph
from pyg_magna.tasks.data.triples_names import KnownNames, Numbering
from pyg_magna.tasks.kg.facts import Facts, checked_splits, is_among
from pyg_magna.tasks.kg.path_model import PathCompletion
from pyg_magna.tasks.kg.scoring import CompletionModel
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
    """Relations are numbered as in the run. So are entities, if they are the run's own."""

    entities: KnownNames
    relations: KnownNames
    facts: Facts
    own_entities: bool


def checkpoint_of(run: StoredRun) -> Checkpoint:
    """Of a folder, the seed that validated best."""
    return run if isinstance(run, Checkpoint) else best_checkpoint(Path(run), kind=Completion.kind)


def stored_model(stored: Checkpoint) -> CompletionModel:
    arguments = model_args(stored.extras["entities"], stored.extras["relations"])
    return cast(CompletionModel, restore_model(stored, arguments))


def model_for(graph: Graph, model: CompletionModel) -> CompletionModel:
    """``model``, from which the embeddings are removed if they are of other entities."""
    if isinstance(model, PathCompletion) and not graph.own_entities:
        model.embedding = None
    return model


def graph_for(
    stored: Checkpoint, data: NewData, *, inductive: bool, required: tuple[str, ...] = ("train",)
) -> Graph:
    """The run's own graph, or ``data`` matched to the run by name."""
    extras = stored.extras
    names, relations = extras["entities"], KnownNames("relation", extras["relations"])
    own_entities = True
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
        if inductive:
            number = _own_numbers(entities.names, splits["train"], stored)
            if number is None:
                names, own_entities = entities.names, False
            else:
                splits = {name: _with_entities(rows, number) for name, rows in splits.items()}
    facts = Facts(splits, num_entities=len(names), num_relations=len(relations.names))
    return Graph(KnownNames("entity", names), relations, facts, own_entities)


def _own_numbers(names: list[str], facts: Tensor, stored: Checkpoint) -> Tensor | None:
    """The run's number for each name, if these are its entities.

    Names alone do not tell: two unrelated graphs may both count their entities from 0.
    """
    own = {name: number for number, name in enumerate(stored.extras["entities"])}
    if not own.keys() >= set(names):
        return None
    number = torch.tensor([own[name] for name in names])
    shared = is_among(_with_entities(facts, number), stored.extras["triples"])
    return number if 2 * shared.sum() >= len(facts) else None


def _with_entities(rows: Tensor, number: Tensor) -> Tensor:
    return torch.stack([number[rows[:, 0]], rows[:, 1], number[rows[:, 2]]], 1)


def _renumbered(
    data: KnowledgeGraph, *, required: tuple[str, ...], entities: Numbering, relations: Numbering
) -> dict[str, Tensor]:
    splits = checked_splits(data, required=required)
    relation = torch.tensor([relations.number(name) for name in data.relations])
    entity = torch.tensor([entities.number(name) for name in data.entities])
    return {
        name: torch.stack([entity[rows[:, 0]], relation[rows[:, 1]], entity[rows[:, 2]]], 1)
        for name, rows in splits.items()
    }
