"""Completing a triple by name, from a run's folder."""

from pathlib import Path
from typing import NamedTuple

import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.kg.answers import both_ways
from pyg_magna.tasks.kg.models import encoder_graph, loopless_relations, score_entities
from pyg_magna.tasks.kg.task import Completion, model_args
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.training.restore import best_checkpoint, restore_model


class Prediction(NamedTuple):
    """One answer from :func:`predict`."""

    name: str
    """The entity."""
    score: float
    """The model's score. Higher is likelier."""
    known: bool
    """Whether the triple is among the training triples."""


def _number(kind: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise unknown(kind, name, names)
    return names.index(name)


@torch.no_grad()
def predict(
    run: str | Path,
    *,
    relation: str,
    head: str | None = None,
    tail: str | None = None,
    top: int = 10,
    new: bool = False,
) -> list[Prediction]:
    """Complete a triple by name, with the seed of a stored run that validated best.

    Args:
        run: The ``out`` folder of a run on a knowledge graph.
        relation: The triple's relation.
        head: Rank the tails for this entity. Give either this or ``tail``.
        tail: Rank the heads for this entity.
        top: How many answers to return.
        new: Leave out the answers that the training triples already give.

    Returns:
        The answers, best first.

    Raises:
        ValueError: If a name is unknown, or the folder holds no such run.
    """
    if (head is None) == (tail is None):
        raise UsageError("give either 'head' or 'tail'")
    stored = best_checkpoint(Path(run), kind=Completion.kind)
    names, relations = stored.extras["entities"], stored.extras["relations"]
    entity = _number("entity", str(tail if head is None else head), names)
    kind = _number("relation", relation, relations) + (len(relations) if head is None else 0)

    model = restore_model(stored, model_args(names, relations))
    triples, query = (
        both_ways(stored.extras["triples"], len(relations)),
        torch.tensor([[entity, kind]]),
    )
    vector, entities = model(query, *encoder_graph(triples))
    scores = score_entities(
        vector, entities, query, loopless_relations(triples, 2 * len(relations))
    )[0]

    known = set(triples[(triples[:, :2] == query).all(1), 2].tolist())
    order = [
        k for k in scores.argsort(descending=True, stable=True).tolist() if not (new and k in known)
    ]
    return [Prediction(names[k], float(scores[k]), k in known) for k in order[:top]]
