"""The knowledge-graph task: answer ``(head, relation, ?)`` in both directions."""

import math
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_magna.tasks.base import SPLITS, Metrics, Task
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.kg.answers import Answers
from pyg_magna.tasks.kg.facts import Facts, checked_splits, is_among
from pyg_magna.tasks.kg.loss import smoothed_loss
from pyg_magna.tasks.kg.models import MODELS, CompletionModel, encoder_graph, loopless_relations
from pyg_magna.tasks.kg.settings import CompletionSettings

_LEAST_BATCHES = 16  # A batch's answers are hidden, so on a small graph it must stay small.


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
        splits = checked_splits(data, required=SPLITS)
        self.facts = Facts(splits, num_entities=entities, num_relations=relations)
        self.triples = self.facts.triples
        self.answers = Answers(self.triples, 2 * relations)
        self.edge_index, self.edge_type = encoder_graph(self.triples.to(device))
        self.loopless = loopless_relations(self.triples, 2 * relations)

        self.model_args = model_args(data.entities, data.relations)
        train, held_out = self.facts.train, self.facts.held_out
        self.sizes = {"entities": entities, "relations": relations, "train": len(train)}
        self.sizes |= {name: len(rows) for name, rows in held_out.items()}
        for name, rows in held_out.items():
            unseen = ~torch.isin(rows[:, ::2], train[:, ::2])
            self.sizes[f"{name}_with_unseen_entity"] = int(unseen.any(1).sum())
        self.sizes["unseen_relations"] = relations - len(train[:, 1].unique())
        for name, rows in held_out.items():
            self.sizes[f"{name}_removed_from_train"] = int(is_among(rows, splits["train"]).sum())
        names = torch.tensor(
            list(ascii([data.entities, data.relations]).encode()), dtype=torch.uint8
        )
        # Of the triples that are trained on: a run that learnt held-out facts must not resume.
        self.fingerprint = fingerprint(names, train, *held_out.values())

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
        visible = torch.ones(2, len(self.facts.distinct), dtype=torch.bool)
        visible[:, triple[asked] % visible.size(1)] = False  # The triple and its inverse.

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

    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        return self.facts.evaluate(cast(CompletionModel, model), split, device=self.device)

    def checkpoint_extras(self) -> dict[str, object]:
        names = {"entities": list(self.data.entities), "relations": list(self.data.relations)}
        # torch.save stores all of a view's base.
        held_out = {f"{name}_triples": rows.clone() for name, rows in self.facts.held_out.items()}
        return {**names, "triples": self.facts.distinct, **held_out}
