"""Asking a run on whole graphs."""

from functools import partial
from typing import cast

import torch
from torch import Tensor

from pyg_magna.tasks.answers.graph_data import GraphDataAnswers, embeddings
from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.graphs.batches import Batches
from pyg_magna.tasks.graphs.settings import GraphSettings
from pyg_magna.tasks.graphs.task import Graphs
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.restore import winning_settings


class GraphAnswers(GraphDataAnswers):
    def columns(self) -> int:
        return self.model_args["in_channels"] - _settings(self.best).degree_columns

    def outputs(self, data: GraphData, *, embed: bool) -> Tensor:
        batches = _batches(data, self.best, self.model)
        run = partial(batches.outputs, self.model, torch.arange(len(data.graphs)))
        return (embeddings(self.model, run) if embed else run()).cpu()

    def scores(self, data: GraphData) -> tuple[list[Metrics], str]:
        y, task = torch.cat([graph.y for graph in data.graphs]), self._own_task(data)
        chosen = torch.tensor(data.tested_graphs())
        metrics = []
        for (number, seed), model in zip(self.seeds.items(), self.models, strict=True):
            if task is not None:  # Each model was trained on the other folds.
                task.fold = number % task.folds
                chosen = task.split("test")
            out = _batches(data, seed, model).outputs(model, chosen)
            metrics.append(self.target(model).scores(out, self.checked_labels(y[chosen], data)))
        return metrics, f"{len(chosen):,} graphs" if task is None else "each model's own test fold"

    def _own_task(self, data: GraphData) -> Graphs | None:
        """The run's cross-validation, if ``data`` is what it was trained on."""
        if not self.form.labelled(torch.cat([graph.y for graph in data.graphs])).all():
            return None
        if len(data.graphs) < 2 * Graphs.folds:
            return None
        task = self.own.task(data)
        assert isinstance(task, Graphs)
        return task if task.fingerprint == self.best.identity["data"] else None


def _settings(seed: Checkpoint) -> GraphSettings:
    return cast(GraphSettings, winning_settings(seed))


def _batches(data: GraphData, seed: Checkpoint, model: torch.nn.Module) -> Batches:
    return Batches(data.graphs, settings=_settings(seed), device=next(model.parameters()).device)
