"""Predicting whole graphs, with stratified cross-validation."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.nn import GAM
from pyg_magna.tasks.base import Metrics, Task
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.graphs.batches import Batches
from pyg_magna.tasks.graphs.classifier import GraphClassifier
from pyg_magna.tasks.graphs.models import MODELS
from pyg_magna.tasks.graphs.settings import GraphSettings
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.targets import Target, count_outputs, target_for


class Graphs(Task):
    """Each fold tests on a fifth of the graphs, and validates on an eighth of the others."""

    kind = "graphs"
    description = "a graph classifier"
    folder = Path(__file__).parent
    settings_type = GraphSettings
    models = MODELS
    edgeless_models = ("gam", "gam-memory")
    folds = 5

    settings: GraphSettings

    def __init__(self, data: GraphData, *, settings: GraphSettings, device: torch.device) -> None:
        super().__init__(data, settings=settings, device=device)
        self.data, graphs, form = data, data.graphs, data.form
        if len(graphs) < 2 * self.folds:
            raise UsageError(f"cross-validation needs {2 * self.folds} graphs (got {len(graphs)})")
        if settings.model in self.edgeless_models and (form.regression or form.several):
            raise UsageError(f"{settings.model!r} needs one class per graph in 'y'")
        self.y = y = torch.cat([graph.y for graph in graphs])
        if not (labelled := form.labelled(y)).all():
            raise UsageError(f"graph {int(labelled.int().argmin())}: 'y' is negative or NaN")
        self.batches = Batches(graphs, settings=settings, device=device)
        (x, edge_index, counts), outputs = self.batches.identifying, count_outputs(form, y)
        self.sizes = {"graphs": len(y), "nodes": len(x), "edges": edge_index.size(1)}
        self.sizes |= {"features": 0 if form.featureless else x.size(1)}
        self.sizes |= {} if form.regression else {"classes": outputs}
        self.fingerprint = fingerprint(x, y, edge_index, counts, *data.identifying())
        self.model_args = {"in_channels": self.batches.x.size(1), "out_channels": outputs}
        self.model_args["form"] = vars(form)

        # Sorted by class or amount, so that every fifth graph makes a stratified fold.
        self.order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
        if not form.several:
            self.order = self.order[y[self.order].argsort(stable=True)]
        self.targets = [target_for(form, outputs) for _ in range(self.folds)]
        for fold, target in enumerate(self.targets):
            target.fit(y[self._split("train", fold)])
        self.metric = self.target.objectives(y[self._split("val", 0)])[0]

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, GraphData) and data.form.level == "graphs"

    @classmethod
    def create_model(cls, settings: Settings, model_args: Values) -> torch.nn.Module:
        assert isinstance(settings, GraphSettings)
        reads_edges = settings.model not in cls.edgeless_models
        model = GraphClassifier(model_args, settings=settings, reads_edges=reads_edges)
        model.net = super().create_model(settings, model.net_args)
        return model if model.is_needed() else model.net

    def build_model(self) -> torch.nn.Module:
        model = self.create_model(self.settings, self.model_args)
        if isinstance(model, GraphClassifier):
            model.target = deepcopy(self.target)
            if model.edges is not None:
                model.edges.fit([self.batches.join(self.split("train")).cpu()])
        return model.to(self.device)

    def tuned_changes(self) -> Values:
        return {"tuned": True}

    def checkpoint_extras(self) -> Mapping[str, object]:
        return {"model_args": self.model_args}

    @property
    def target(self) -> Target:
        return self.targets[self.fold]

    def split(self, split: str) -> Tensor:
        """The graphs of this fold's split. What a search has validated on is tested by no fold."""
        chosen = self._split(split, self.fold)
        if split == "test" and self.settings.tuned:
            return chosen[~torch.isin(chosen, self._split("val", 0))]
        return chosen

    def _split(self, split: str, fold: int) -> Tensor:
        tested = torch.arange(len(self.order)) % self.folds == fold
        if split == "test":
            return self.order[tested]
        others = self.order[~tested]
        return others[(torch.arange(len(others)) % 8 == 0) == (split == "val")]

    @property
    def num_items(self) -> int:
        return len(self.split("train"))

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        chosen = self.split("train")[batch[share]]
        inner, y = getattr(model, "module", model), self.y[chosen]  # DDP hides `loss`.
        if isinstance(net := getattr(inner, "net", inner), GAM):
            walks = self.batches.run(model, chosen, return_walks=True)
            return net.loss(walks, y.long().to(self.device)) * len(y), len(y)
        return self.target.loss(self.batches.run(model, chosen), y), y.numel()

    def validate(self, model: torch.nn.Module) -> Metrics:
        return self._metrics(model, "val", names=[self.metric])

    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        return self._metrics(model, split, names=None)

    def full_validation(self, model: torch.nn.Module, best: Metrics) -> Metrics:
        return self.evaluate(model, "val") | best

    def _metrics(self, model: torch.nn.Module, split: str, *, names: list[str] | None) -> Metrics:
        chosen = self.split(split)
        out, y = self.batches.outputs(model, chosen).cpu(), self.y[chosen]
        metrics = self.target.scores(out, y, names=names)
        return metrics | {"loss": -self.target.log_likelihood(out, y)}
