"""Classifying whole graphs, with stratified cross-validation."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data, Dataset
from torch_geometric.utils import cumsum

from pyg_magna.errors import UsageError
from pyg_magna.nn import GAM
from pyg_magna.tasks.base import Metrics, Task
from pyg_magna.tasks.data.checks import checked_graph, count_classes
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.graphs.models import MODELS
from pyg_magna.tasks.graphs.settings import GraphSettings

_EVALUATED_TOGETHER = 256


class Graphs(Task):
    """Each fold tests on a fifth of the graphs, and validates on an eighth of the others."""

    kind = "graphs"
    description = "a graph classifier"
    folder = Path(__file__).parent
    settings_type = GraphSettings
    models = MODELS
    metric = "accuracy"
    folds = 5

    settings: GraphSettings

    def __init__(
        self, data: Sequence[Data], *, settings: GraphSettings, device: torch.device
    ) -> None:
        super().__init__(data, settings=settings, device=device)
        if len(data) < 2 * self.folds:
            raise UsageError(f"cross-validation needs {2 * self.folds} graphs (got {len(data)})")
        graphs = [checked_graph(graph, normalize=settings.normalize_features) for graph in data]
        for number, graph in enumerate(graphs):
            if (
                graph.y.numel() != 1
                or graph.x.shape[1:] != graphs[0].x.shape[1:]
                or not len(graph.x)
            ):
                raise UsageError(
                    f"graph {number} needs one class in 'y', a node, and features like the first's"
                )
        x, y = torch.cat([g.x for g in graphs]), torch.cat([g.y.view(1) for g in graphs])
        edge_index = torch.cat([graph.edge_index for graph in graphs], 1).long()
        counts = torch.tensor([[len(graph.x), graph.num_edges] for graph in graphs])
        classes = count_classes(y)
        self.sizes = {"graphs": len(y), "nodes": len(x), "edges": edge_index.size(1)}
        self.sizes |= {"features": x.size(1), "classes": classes}
        self.fingerprint = fingerprint(x, y, edge_index, counts)
        if settings.max_degree is not None:
            degree = torch.cat([g.edge_index[0].bincount(minlength=len(g.x)) for g in graphs])
            one_hot = x.new_zeros(len(x), settings.max_degree + 1)
            one_hot[torch.arange(len(x)), degree.clamp(max=settings.max_degree).long()] = 1
            x = torch.cat([x, one_hot], 1)
        self.model_args = {"in_channels": x.size(1), "out_channels": classes}

        # Sorted by class, so that every fifth graph makes a stratified fold.
        shuffled = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
        self.order = shuffled[y[shuffled].argsort(stable=True)]
        self.x, self.y, self.edge_index = x.to(device), y.long().to(device), edge_index.to(device)
        self.counts, self.begins = counts.to(device), cumsum(counts).to(device)

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, list | Dataset)

    def _split(self, split: str) -> Tensor:
        tested = torch.arange(len(self.order)) % self.folds == self.fold
        if split == "test":
            return self.order[tested]
        others = self.order[~tested]
        return others[(torch.arange(len(others)) % 8 == 0) == (split == "val")]

    @property
    def num_items(self) -> int:
        return len(self._split("train"))

    def _join(self, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """``x``, ``edge_index`` and ``batch`` of the chosen graphs, with no loop over them."""
        counts = self.counts[chosen]
        joined = cumsum(counts)[:-1]
        shift = self.begins[chosen] - joined
        batch, owner = map(torch.repeat_interleave, counts.T)
        nodes = torch.arange(len(batch), device=self.device) + shift[batch, 0]
        edges = torch.arange(len(owner), device=self.device) + shift[owner, 1]
        return self.x[nodes], self.edge_index[:, edges] + joined[owner, 0], batch

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        chosen = self._split("train")[batch[share]].to(self.device)
        inner = getattr(model, "module", model)  # DistributedDataParallel hides `loss`.
        y = self.y[chosen]
        if isinstance(inner, GAM):
            return inner.loss(model(*self._join(chosen), return_walks=True), y) * len(y), len(y)
        return F.cross_entropy(model(*self._join(chosen)), y, reduction="sum"), len(y)

    @torch.no_grad()
    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        chosen = self._split(split).to(self.device)
        parts = chosen.split(_EVALUATED_TOGETHER)
        logits, y = torch.cat([model(*self._join(part)) for part in parts]), self.y[chosen]
        right = int((logits.argmax(1) == y).sum())
        return {"accuracy": right / len(y), "loss": float(F.cross_entropy(logits, y))}
