"""The knowledge-graph task: answer ``(head, relation, ?)`` in both directions."""

import math
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Metrics, Task
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.kg.answers import Answers, both_ways, filtered_ranks, rank_metrics
from pyg_magna.tasks.kg.loss import smoothed_loss
from pyg_magna.tasks.kg.models import (
    MODELS,
    DistMult,
    encoder_graph,
    loopless_relations,
    score_entities,
)
from pyg_magna.tasks.kg.settings import CompletionSettings

_LEAST_BATCHES = 16  # A batch's answers are hidden, so on a small graph it must stay small.


def queries_at_once(entities: Tensor) -> int:
    """How many queries to rank together. On the CPU, malloc reuses a buffer of up to 32 MB."""
    return max(1, (1 << (27 if entities.is_cuda else 22)) // len(entities))


def model_args(entities: list[str], relations: list[str]) -> dict[str, int]:
    """Each relation counts twice, because its inverse is a relation too."""
    return {"num_entities": len(entities), "num_relations": 2 * len(relations)}


class Completion(Task):
    """A batch holds queries. The triples that it asks for are hidden from the encoder."""

    kind = "triples"
    description = "a knowledge-graph model"
    folder = Path(__file__).parent
    settings_type = CompletionSettings
    models = MODELS
    metric = "mrr"

    settings: CompletionSettings

    def __init__(
        self, data: KnowledgeGraph, *, settings: CompletionSettings, device: torch.device
    ) -> None:
        super().__init__(data, settings=settings, device=device)
        self.data = data
        entities, relations = len(data.entities), len(data.relations)
        splits = {"train": data.train, "val": data.val, "test": data.test}
        for name, rows in splits.items():
            if rows.dtype != torch.long or rows.dim() != 2 or rows.size(1) != 3 or len(rows) == 0:
                raise UsageError(f"'{name}' must be an int64 tensor of shape [triples, 3]")
            if rows.min() < 0 or rows[:, ::2].max() >= entities or rows[:, 1].max() >= relations:
                raise UsageError(f"'{name}' has a number that names no entity or relation")

        # A repeated triple would stay visible when its twin is hidden.
        self.facts = data.train.cpu().unique(dim=0)
        self.triples = both_ways(self.facts, relations)
        self.answers = Answers(self.triples, 2 * relations)
        self.edge_index, self.edge_type = encoder_graph(self.triples.to(device))
        self.loopless = loopless_relations(self.triples, 2 * relations)
        self.held_out = {name: both_ways(splits[name].cpu(), relations) for name in ("val", "test")}
        self.all_triples = torch.cat([self.triples, *self.held_out.values()])
        self.all_answers = Answers(self.all_triples, 2 * relations)

        self.model_args = model_args(data.entities, data.relations)
        self.sizes = {"entities": entities, "relations": relations}
        self.sizes |= {name: len(rows) for name, rows in splits.items()}
        for name in self.held_out:
            unseen = ~torch.isin(splits[name].cpu()[:, ::2], self.facts[:, ::2])
            self.sizes[f"{name}_with_unseen_entity"] = int(unseen.any(1).sum())
        names = torch.tensor(
            list(ascii([data.entities, data.relations]).encode()), dtype=torch.uint8
        )
        self.fingerprint = fingerprint(names, *splits.values())

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, KnowledgeGraph)

    @property
    def num_items(self) -> int:
        return len(self.answers.queries)

    @property
    def batch_size(self) -> int:
        return min(self.settings.batch_size or 1024, math.ceil(self.num_items / _LEAST_BATCHES))

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, Tensor]:
        row, triple, counts = self.answers.of(batch)
        asked = self._choose_asked(row, counts)
        visible = torch.ones(2, len(self.facts), dtype=torch.bool)
        visible[:, triple[asked] % len(self.facts)] = False  # The triple and its inverse.

        queries, position = self.answers.queries[batch[share]], torch.full_like(batch, -1)
        position[share] = torch.arange(len(queries))
        mine = position[row] >= 0
        pairs, asked = torch.stack([position[row], self.triples[triple, 2]])[:, mine], asked[mine]
        # Neither the answers that are not asked for nor a head that is placed last are rivals.
        last = self.loopless[queries[:, 1]]
        last[pairs[0, pairs[1] == queries[pairs[0], 0]]] = False
        heads = torch.stack([torch.arange(len(queries)), queries[:, 0]])[:, last]
        weight = counts[share].float() ** self.settings.count_power
        skipped = torch.cat([pairs[:, ~asked], heads], 1)

        move = partial(Tensor.to, device=self.device, non_blocking=True)
        vectors, entities = model(
            move(queries), self.edge_index, self.edge_type, move(visible.flatten())
        )
        weight = move(weight)
        loss = smoothed_loss(
            vectors,
            entities,
            weight=weight,
            asked=move(pairs[:, asked]),
            skipped=move(skipped),
            smoothing=self.settings.label_smoothing,
        )
        return loss, weight.sum()

    def _choose_asked(self, row: Tensor, counts: Tensor) -> Tensor:
        """A share ``ask`` of each query's answers, and at least one. The others stay visible."""
        asked = torch.rand(len(row)) < self.settings.ask
        asked[cumsum(counts)[:-1] + torch.randint(2**31, counts.shape) % counts] = True
        return asked

    @torch.no_grad()
    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        model = cast(DistMult, model)
        entities, ranks = model.encode(self.edge_index, self.edge_type, edge_mask=None), []
        loopless = self.loopless.to(self.device)
        for triples in self.held_out[split].split(queries_at_once(entities)):
            row, known, _ = self.all_answers.of(self.all_answers.find(triples))
            known_pairs = row.to(self.device), self.all_triples[known, 2].to(self.device)
            triples = triples.to(self.device)
            scores = score_entities(model.ask(entities, triples), entities, triples, loopless)
            ranks.append(filtered_ranks(scores, triples[:, 2], known_pairs).cpu())
        return rank_metrics(torch.cat(ranks))

    def checkpoint_extras(self) -> dict[str, object]:
        names = {"entities": list(self.data.entities), "relations": list(self.data.relations)}
        return {**names, "triples": self.facts}
