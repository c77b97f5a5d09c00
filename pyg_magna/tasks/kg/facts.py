"""A graph's facts: those that a model reasons over, and those that it is asked to rank."""

from collections import defaultdict

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.kg.answers import Answers, both_ways, filtered_ranks, rank_metrics
from pyg_magna.tasks.kg.scoring import WHOLE, CompletionModel, Scorer


def checked_splits(graph: KnowledgeGraph, *, required: tuple[str, ...]) -> dict[str, Tensor]:
    """The triples of each split, on the CPU. Those that are not ``required`` may be empty."""
    splits = {"train": graph.train, "val": graph.val, "test": graph.test}
    counts = torch.tensor([len(graph.entities), len(graph.relations), len(graph.entities)])
    for name, rows in splits.items():
        if rows.dtype != torch.long or rows.shape[1:] != (3,):
            raise UsageError(f"'{name}' must be an int64 tensor of shape [triples, 3]")
        if name in required and len(rows) == 0:
            raise UsageError(f"'{name}' holds no triples")
        if (rows < 0).any() or (rows.cpu() >= counts).any():
            raise UsageError(f"'{name}' has a number that names no entity or relation")
    return {name: rows.cpu() for name, rows in splits.items()}


def is_among(triples: Tensor, others: Tensor) -> Tensor:
    """Whether each of ``triples`` is a row of ``others``."""
    rows = torch.cat([triples, others])
    key = rows.new_zeros(len(rows))
    for column in rows.T:  # Renumbering keeps the key from overflowing.
        key = (key * (column.max() + 1) + column).unique(return_inverse=True)[1]
    return torch.isin(key[: len(triples)], key[len(triples) :])


class Facts:
    """The splits of a graph, on the CPU. A held-out fact is taken out of the training facts."""

    def __init__(self, splits: dict[str, Tensor], *, num_entities: int, num_relations: int) -> None:
        self.num_entities = num_entities
        self.held_out = {name: splits[name] for name in ("val", "test")}
        held_out = torch.cat(list(self.held_out.values()))
        self.train = splits["train"][~is_among(splits["train"], held_out)]
        if len(self.train) == 0:
            raise UsageError("every training triple is also a validation or test triple")
        # A repeated triple would stay visible when its twin is hidden.
        self.distinct = self.train.unique(dim=0)
        self.num_relations = num_relations
        self.triples = both_ways(self.distinct, num_relations)  # What a model reasons over.
        self._known = torch.cat([self.triples, both_ways(held_out, num_relations)])
        self._answers = Answers(self._known, 2 * num_relations)

    def known_answers(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs of a query's position and an entity that answers it in any split."""
        row, triple = self._answers.to(queries)
        return row, self._known[triple, 2]

    @torch.no_grad()
    def evaluate(self, model: CompletionModel, split: str, *, device: torch.device) -> Metrics:
        """The metrics of a held-out split's heads and tails, and the MRR of each part alone."""
        graph = self.triples.to(device), self.num_entities
        asked = both_ways(self.held_out[split], self.num_relations).to(device)
        ranks = self.ranks(model.scorer(*graph), asked, at_once=model.queries_at_once(*graph))
        whole = rank_metrics(ranks.pop(WHOLE))
        return whole | {f"{part}_mrr": rank_metrics(each)["mrr"] for part, each in ranks.items()}

    def ranks(self, score: Scorer, asked: Tensor, *, at_once: int) -> dict[str, Tensor]:
        """The filtered rank of each triple's tail, under each of the scorer's scores."""
        ranks = defaultdict(list)
        for triples in asked.split(at_once):
            row, entity = self.known_answers(triples[:, :2].cpu())
            known = row.to(asked.device), entity.to(asked.device)
            for name, scores in score(triples[:, :2]).items():
                ranks[name].append(filtered_ranks(scores, triples[:, 2], known).cpu())
        return {name: torch.cat(parts) for name, parts in ranks.items()}
