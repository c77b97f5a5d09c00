"""Completing triples by name, with a stored run."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.text import write_csv
from pyg_magna.tasks.data.triples_queries import read_queries
from pyg_magna.tasks.kg.chains import heaviest_chains
from pyg_magna.tasks.kg.path_model import PathCompletion
from pyg_magna.tasks.kg.scoring import WHOLE
from pyg_magna.tasks.kg.stored import (
    NewData,
    StoredRun,
    checkpoint_of,
    graph_for,
    model_for,
    stored_model,
)


class Prediction(NamedTuple):
    """One answer from :func:`predict`."""

    name: str
    """The entity."""
    score: float
    """The model's score. Higher is likelier."""
    known: bool
    """Whether the triple is a training, validation or test fact."""


class Chain(NamedTuple):
    """Facts that lead from a query's entity to an answer."""

    facts: list[tuple[str, str, str]]
    """Head, relation and tail, as the data lists them. A chain may follow a fact backwards."""
    weight: float
    """Hiding any one of the facts lowers the answer's score by at least this much."""


class ExplainedPrediction(NamedTuple):
    """A :class:`Prediction` with its reasons."""

    name: str
    score: float
    known: bool
    chains: list[Chain]
    """The heaviest first."""


class Predictor:
    """A stored model on one graph."""

    def __init__(self, run: StoredRun, data: NewData) -> None:
        stored = checkpoint_of(run)
        model = stored_model(stored)
        self.graph = graph_for(stored, data, inductive=model.inductive)
        self.model = model_for(self.graph, model)
        self._known = [self.graph.facts]
        if data is not None and self.graph.own_entities:  # What it has learnt is not new either.
            self._known.append(graph_for(stored, None, inductive=False).facts)

    def query(self, *, head: str | None, relation: str, tail: str | None) -> list[int]:
        """The numbers of the given entity and of the relation, or for heads of its inverse."""
        relations = self.graph.relations
        inverse = len(relations.names) if head is None else 0
        entity = self.graph.entities.number(str(tail if head is None else head))
        return [entity, relations.number(relation) + inverse]

    def read(self, queries: Path) -> tuple[list[list[str]], list[list[int]]]:
        """The cells of each query in a file, and its numbers."""
        table, numbers = read_queries(queries), []
        for row in table.rows:
            head, relation, tail = row.cells
            try:
                numbers.append(self.query(head=head or None, relation=relation, tail=tail or None))
            except UsageError as error:
                raise table.error(row, error) from None
        return [row.cells for row in table.rows], numbers

    @torch.no_grad()
    def answers(self, queries: Tensor, *, top: int, new: bool) -> Iterator[list[Prediction]]:
        """The best answers to each of ``queries [Q, 2]``."""
        names = self.graph.entities.names
        graph = self.graph.facts.triples, len(names)
        score = self.model.scorer(*graph)
        for part in queries.split(self.model.queries_at_once(*graph)):
            scores = score(part)[WHOLE]
            known = torch.zeros_like(scores, dtype=torch.bool)
            for facts in self._known:
                known[facts.known_answers(part)] = True
            for row, is_known in zip(scores, known, strict=True):
                order = row.argsort(descending=True, stable=True)
                best = (order[~is_known[order]] if new else order)[:top]
                found = best.tolist(), row[best].tolist(), is_known[best].tolist()
                yield [Prediction(names[k], *rest) for k, *rest in zip(*found, strict=True)]

    def explain(
        self, query: Tensor, answers: list[Prediction], *, top: int
    ) -> list[ExplainedPrediction]:
        """The answers to one query, each with up to ``top`` chains."""
        if not isinstance(self.model, PathCompletion):
            raise UsageError("only a run of --model path-magna can say why")
        entities, relations, facts, _ = self.graph

        def named(fact: int) -> tuple[str, str, str]:
            head, relation, tail = facts.distinct[fact].tolist()
            return entities.names[head], relations.names[relation], entities.names[tail]

        found = heaviest_chains(
            self.model,
            facts.triples,
            facts.num_entities,
            query=query,
            answers=[entities.number(answer.name) for answer in answers],
            top=top,
        )
        return [
            ExplainedPrediction(*answer, [Chain([*map(named, path)], w) for path, w in chains])
            for answer, chains in zip(answers, found, strict=True)
        ]


def predict(
    run: StoredRun,
    *,
    relation: str,
    head: str | None = None,
    tail: str | None = None,
    top: int = 10,
    new: bool = False,
    data: NewData = None,
    why: int = 0,
) -> list[Prediction] | list[ExplainedPrediction]:
    """Complete a triple by name, with the seed of a stored run that validated best.

    Args:
        run: The ``out`` folder of a run on a knowledge graph.
        relation: The triple's relation.
        head: Rank the tails for this entity. Give either this or ``tail``.
        tail: Rank the heads for this entity.
        top: How many answers to return.
        new: Leave out the answers that a training, validation or test fact already gives.
        data: Facts to reason over instead of the run's own: a file, a folder with ``train.txt``,
            or a :class:`KnowledgeGraph`. Only ``path-magna`` takes new entities.
        why: Give each answer up to this many chains of facts that it rests on.

    Returns:
        The answers, best first.

    Raises:
        ValueError: If a name is unknown, or the folder holds no such run.
    """
    if (head is None) == (tail is None):
        raise UsageError("give either 'head' or 'tail'")
    predictor = Predictor(run, data)
    query = torch.tensor(predictor.query(head=head, relation=relation, tail=tail))
    [found] = predictor.answers(query[None], top=top, new=new)
    return predictor.explain(query, found, top=why) if why > 0 else found


def predict_file(
    run: StoredRun,
    queries: str | Path,
    *,
    out: str | Path,
    top: int = 10,
    new: bool = False,
    data: NewData = None,
) -> int:
    """Answer a file of queries. ``run``, ``top``, ``new`` and ``data`` are as in :func:`predict`.

    Args:
        queries: A file in any form that :func:`read_triples` takes, in which each row leaves its
            head or its tail blank, or has ``?`` there.
        out: The CSV file to write. It has a row per answer: the query's ``head``, ``relation`` and
            ``tail``, then ``rank``, ``prediction``, ``score`` and ``known``.

    Returns:
        The number of queries.

    Raises:
        ValueError: If a query is malformed or has an unknown name. Nothing is written then.
    """
    predictor = Predictor(run, data)
    cells, numbers = predictor.read(Path(queries))
    if Path(out).exists() and Path(queries).samefile(out):
        raise UsageError(f"the answers would replace the queries in {out}; choose another file")
    write_answers(out, cells, predictor.answers(torch.tensor(numbers), top=top, new=new))
    return len(numbers)


def write_answers(
    out: str | Path,
    queries: list[list[str]],
    answers: Iterable[Sequence[Prediction | ExplainedPrediction]],
) -> None:
    """Write a CSV row per answer. Each query is a head, a relation and a tail, with one blank."""
    rows = (
        [*query, rank, name, round(score, 6), known]
        for query, found in zip(queries, answers, strict=True)
        for rank, (name, score, known, *_) in enumerate(found, 1)
    )
    write_csv(out, ["head", "relation", "tail", "rank", "prediction", "score", "known"], rows)


@torch.no_grad()
def embed(run: StoredRun, *, data: NewData = None) -> tuple[list[str], Tensor]:
    """The entities' names and their vectors. ``run`` and ``data`` are as in :func:`predict`."""
    predictor = Predictor(run, data)
    graph = predictor.graph
    return graph.entities.names, predictor.model.embed(graph.facts.triples).detach()
