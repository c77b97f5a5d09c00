"""The knowledge-graph task: answer ``(head, relation, ?)`` in both directions."""

import math
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from pyg_magna.tasks.base import SPLITS, Metrics, Task
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.triples import KnowledgeGraph
from pyg_magna.tasks.kg.embedding_training import EmbeddingTraining
from pyg_magna.tasks.kg.facts import Facts, checked_splits, is_among
from pyg_magna.tasks.kg.models import MODELS
from pyg_magna.tasks.kg.path_model import PathCompletion
from pyg_magna.tasks.kg.path_training import PathTraining, calibrate
from pyg_magna.tasks.kg.scoring import CompletionModel
from pyg_magna.tasks.kg.settings import CompletionSettings

_LEAST_BATCHES = 16  # A batch's answers are hidden, so on a small graph it must stay small.


def model_args(entities: list[str], relations: list[str]) -> dict[str, int]:
    """Each relation counts twice, because its inverse is a relation too."""
    return {"num_entities": len(entities), "num_relations": 2 * len(relations)}


class Completion(Task):
    """A batch holds queries. The triples that it asks for are hidden from the model."""

    kind = "triples"
    description = "a knowledge-graph model"
    folder = Path(__file__).parent
    settings_type = CompletionSettings
    models = MODELS
    default_model = "path-magna"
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
        self.training: PathTraining | EmbeddingTraining = (
            PathTraining if settings.model == "path-magna" else EmbeddingTraining
        )(self.facts, settings=settings, device=device)

        self.model_args = model_args(data.entities, data.relations)
        train, held_out = self.facts.train, self.facts.held_out
        self.sizes = {"entities": entities, "relations": relations, "train": len(train)}
        self.sizes |= {name: len(rows) for name, rows in held_out.items()}
        for name, rows in held_out.items():
            unseen = ~torch.isin(rows[:, ::2].contiguous(), train[:, ::2].flatten())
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
        return self.training.num_items

    @property
    def batch_size(self) -> int:
        wanted = self.settings.batch_size or self.training.usual_batch_size
        return min(wanted, math.ceil(self.num_items / _LEAST_BATCHES))

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, Tensor]:
        return self.training.loss(model, batch, share, epoch=self.epoch)

    def validate(self, model: torch.nn.Module) -> Metrics:
        if isinstance(model, PathCompletion):
            return calibrate(model, self.facts)
        return self.evaluate(model, "val")

    def full_validation(self, model: torch.nn.Module, best: Metrics) -> Metrics:
        return self.evaluate(model, "val") if isinstance(model, PathCompletion) else best

    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        return self.facts.evaluate(cast(CompletionModel, model), split, device=self.device)

    def checkpoint_extras(self) -> dict[str, object]:
        names = {"entities": list(self.data.entities), "relations": list(self.data.relations)}
        # torch.save stores all of a view's base.
        held_out = {f"{name}_triples": rows.clone() for name, rows in self.facts.held_out.items()}
        return {**names, "triples": self.facts.distinct, **held_out}
