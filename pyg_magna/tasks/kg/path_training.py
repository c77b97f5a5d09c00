"""The loss of the path model, and the weight of its embedding score."""

from dataclasses import replace
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.kg.answers import both_ways, choose_asked, own_rows, rank_metrics
from pyg_magna.tasks.kg.embedding_training import EmbeddingTraining
from pyg_magna.tasks.kg.facts import Facts
from pyg_magna.tasks.kg.path_model import PathCompletion, path_graph
from pyg_magna.tasks.kg.scoring import WHOLE
from pyg_magna.tasks.kg.settings import CompletionSettings

EPOCH_QUERIES = 8192  # So that a large graph is validated and saved within minutes.
VALIDATION_QUERIES = 3000
_WEIGHTS = 0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 4.0, 8.0


class PathTraining:
    """The epochs move through one shuffled list, in which a query with many answers recurs."""

    usual_batch_size = 32

    def __init__(self, facts: Facts, *, settings: CompletionSettings, device: torch.device) -> None:
        self.facts, self.settings, self.device = facts, settings, device
        # An embedding reads no facts, so it can be asked for all answers at once.
        self.embedding = EmbeddingTraining(facts, settings=replace(settings, ask=1), device=device)
        self.answers = self.embedding.answers
        repeats = self.answers.ptr.diff().double() ** min(settings.count_power, 1)
        self.order = _shuffled(torch.repeat_interleave(repeats.round().long()))
        self.num_items = min(len(self.order), EPOCH_QUERIES)
        self.graph = *path_graph(facts.triples.to(device)), facts.num_entities
        self.hidden_with = _hidden_together(facts)

    def loss(
        self, model: torch.nn.Module, batch: Tensor, share: slice, *, epoch: int
    ) -> tuple[Tensor, Tensor]:
        numbers = self.order[(epoch * self.num_items + batch) % len(self.order)]
        row, triple, counts = self.answers.of(numbers)
        asked = choose_asked(row, counts, share=self.settings.ask)
        visible = torch.ones(len(self.hidden_with), dtype=torch.bool)
        visible[self.hidden_with[triple[asked] % len(visible)]] = False
        visible = visible.index_select(0, self.hidden_with)

        move = partial(Tensor.to, device=self.device, non_blocking=True)
        queries, row = self.answers.queries[numbers[share]], own_rows(row, len(batch), share)
        known = move(torch.stack([row, self.facts.triples[triple, 2]])[:, row >= 0])
        scores = model(move(queries), *self.graph, move(visible))
        loss = _ranking_loss(scores, asked=known[:, move(asked[row >= 0])], known=known)

        embedding = cast(PathCompletion, getattr(model, "module", model)).embedding
        if embedding is not None:
            drawn = torch.randint(self.embedding.num_items, (self.settings.embedding_batch_size,))
            total, weight = self.embedding.loss(embedding, drawn, slice(None), epoch=epoch)
            loss = loss + total / weight * len(queries)
        return loss, loss.new_tensor(len(queries))


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


def _hidden_together(facts: Facts) -> Tensor:
    """A number per fact. Asking for a fact hides all that have its number.

    Some splits hold out only facts whose two entities share no training fact. Training must then
    not lean on such links either, so all facts between two entities get one number.
    """

    def pair_keys(triples: Tensor) -> Tensor:
        return triples[:, ::2].amin(1) * facts.num_entities + triples[:, ::2].amax(1)

    keys, pair, counts = pair_keys(facts.distinct).unique(return_inverse=True, return_counts=True)
    linked_in_training = (counts[pair] > 1).float().mean()
    linked_in_validation = torch.isin(pair_keys(facts.held_out["val"]), keys).float().mean()
    return pair if linked_in_validation < linked_in_training / 2 else torch.arange(len(pair))


def _ranking_loss(scores: Tensor, *, asked: Tensor, known: Tensor) -> Tensor:
    """The sum over queries of the mean cross-entropy of an asked answer against the entities that
    are not ``known`` answers. Both are ``[2, pairs]``: query, entity."""
    lowest = scores.new_tensor(torch.finfo(scores.dtype).min / 2)  # All entities may be answers.
    rivals = scores.index_put((known[0], known[1]), lowest).logsumexp(1)
    losses = F.softplus(rivals[asked[0]] - scores[asked[0], asked[1]])
    return (losses / asked[0].bincount()[asked[0]]).sum()


@torch.no_grad()
def calibrate(model: PathCompletion, facts: Facts) -> Metrics:
    """Set the embedding's weight by a fixed sample of validation queries. Returns their metrics."""
    device = model.embedding_weight.device
    graph = facts.triples.to(device), facts.num_entities
    score = model.scorer(*graph)

    def mixtures(queries: Tensor) -> dict[str, Tensor]:
        parts = score(queries)
        if model.embedding is None:
            return {"0": parts[WHOLE]}
        return {str(w): parts["path"].add(parts["embedding"], alpha=w) for w in _WEIGHTS}

    asked = _shuffled(both_ways(facts.held_out["val"], facts.num_relations))[:VALIDATION_QUERIES]
    ranks = facts.ranks(mixtures, asked.to(device), at_once=model.queries_at_once(*graph))
    best = max(ranks, key=lambda weight: float(ranks[weight].reciprocal().mean()))
    model.embedding_weight.fill_(float(best))
    return rank_metrics(ranks[best])
