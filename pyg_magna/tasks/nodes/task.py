"""Node classification, on one graph with masks or on separate graphs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.typing
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.loader import NeighborLoader

from pyg_magna.errors import UsageError
from pyg_magna.ops.dropout import dropout
from pyg_magna.tasks.base import SPLITS, Metrics, Task
from pyg_magna.tasks.data.checks import checked_graph, count_classes
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.nodes.consistency import disagreement
from pyg_magna.tasks.nodes.features import scale_rows, to_csr
from pyg_magna.tasks.nodes.metrics import METRICS, summed_loss
from pyg_magna.tasks.nodes.models import MODELS
from pyg_magna.tasks.nodes.settings import CONSISTENCY_SETTINGS, NodeSettings

_SPARSE_BELOW = 0.15  # Features with a smaller share of non-zeros are multiplied as CSR.


class Nodes(Task):
    """``y`` holds a class per node, or a row of zeros and ones for several labels."""

    kind = "nodes"
    description = "a node classifier"
    folder = Path(__file__).parent
    settings_type = NodeSettings
    models = MODELS

    settings: NodeSettings
    test_graphs: list[Data]  # The graphs that hold the test nodes, as the model reads them.

    def objectives(self) -> list[str]:
        return [self.metric] if self.multi_label else [self.metric, "brier"]

    def unsearchable(self) -> list[str]:
        return super().unsearchable() + (CONSISTENCY_SETTINGS if self.multi_label else [])

    def logits(self, model: torch.nn.Module, graph: Data) -> Tensor:
        """The model's output. In training, its input is dropped out first."""
        x = dropout(graph.x.to(self.device), self.settings.input_dropout, model.training)
        if model.training and self.settings.node_dropout > 0:
            kept = F.dropout(torch.ones(len(x), device=self.device), self.settings.node_dropout)
            x = scale_rows(x, kept)
        return model(x, graph.edge_index.to(self.device))

    def _checked(self, data: object) -> Data:
        graph = checked_graph(data, normalize=self.settings.normalize_features)
        x, y = graph.x, graph.y
        if y.dim() not in (1, 2) or len(y) != len(x):
            raise UsageError(f"'y' must have one row per node (got shape {list(y.shape)})")
        graph.y = y.squeeze(1) if y.dim() == 2 else y
        return graph

    def _describe(self, graphs: list[Data], *, labels: Tensor) -> None:
        """Set what follows from the data: the metric, the model's arguments and the sizes."""
        self.multi_label = labels.dim() == 2
        features, classes = graphs[0].num_features, count_classes(labels)
        if self.multi_label and self.settings.consistency > 0:
            raise UsageError("'consistency' needs one class per node")
        self.metric = "micro_f1" if self.multi_label else "accuracy"
        self.model_args = {"in_channels": features, "out_channels": classes}
        self.sizes = {
            "nodes": sum(graph.num_nodes for graph in graphs),
            "edges": sum(graph.num_edges for graph in graphs),
            "features": features,
            "classes": classes,
        }

    def _graph_loss(
        self, model: torch.nn.Module, graph: Data, *, rows: Tensor | slice, y: Tensor
    ) -> tuple[Tensor, int]:
        """The loss on ``rows``, and with ``consistency`` the disagreement on every node."""
        settings = self.settings
        if settings.consistency == 0:
            return summed_loss(self.logits(model, graph)[rows], y), y.numel()
        passes = [self.logits(model, graph) for _ in range(settings.passes)]
        loss = sum(summed_loss(logits[rows], y) for logits in passes) / len(passes)
        weight = settings.consistency * len(y) * min(1.0, (self.epoch + 1) / settings.ramp_epochs)
        penalty = disagreement(
            passes, temperature=settings.temperature, confidence=settings.confidence
        )
        return loss + weight * penalty, len(y)

    def _metrics(self, logits: Tensor, y: Tensor) -> Metrics:
        y = y.to(logits.device)
        names = dict.fromkeys([self.metric, self.objective or self.metric])
        metrics = {name: METRICS[name](logits, y) for name in names}
        return metrics | {"loss": float(summed_loss(logits, y)) / y.numel()}


class MaskedNodes(Nodes):
    """One graph, whole or through sampled neighbourhoods."""

    def __init__(self, data: Data, *, settings: NodeSettings, device: torch.device) -> None:
        super().__init__(data, settings=settings, device=device)
        graph = self._checked(data)
        self.nodes = {split: _masked_nodes(data, split, len(graph.x)) for split in SPLITS}
        labelled = torch.cat(list(self.nodes.values()))
        if len(labelled.unique()) < len(labelled):
            raise UsageError("'train_mask', 'val_mask' and 'test_mask' overlap")
        self._describe([graph], labels=graph.y[labelled])
        self.sizes |= {split: len(nodes) for split, nodes in self.nodes.items()}
        self.fingerprint = fingerprint(graph.x, graph.edge_index, graph.y, *self.nodes.values())

        self.graph, self.test_graphs, self.loader = graph, [graph], None
        if settings.num_neighbors is None:
            if graph.x.count_nonzero() < _SPARSE_BELOW * graph.x.numel():
                graph.x = to_csr(graph.x)
            graph.to(device)
        elif torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE:
            self.loader = NeighborLoader(graph, num_neighbors=list(settings.num_neighbors))
        else:
            raise UsageError(
                "'num_neighbors' needs PyG's samplers: install pyg-lib or torch_sparse"
            )

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, Data)

    @property
    def num_items(self) -> int:
        return len(self.nodes["train"])

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        nodes = self.nodes["train"][batch[share]]
        graph, rows = self._around(nodes)
        return self._graph_loss(model, graph, rows=rows, y=self.graph.y[nodes])

    @torch.no_grad()
    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        nodes = self.nodes[split]
        parts = [nodes] if self.loader is None else nodes.split(self.batch_size)
        logits = [self.logits(model, graph)[rows] for graph, rows in map(self._around, parts)]
        return self._metrics(torch.cat(logits), self.graph.y[nodes])

    def _around(self, nodes: Tensor) -> tuple[Data, Tensor | slice]:
        """The graph to run on, and where ``nodes`` are in it."""
        if self.loader is None:
            return self.graph, nodes.to(self.device)
        return self.loader(nodes), slice(len(nodes))


class InductiveNodes(Nodes):
    """Batches of whole graphs. Training sees no graph of the other splits."""

    def __init__(
        self, data: Mapping[str, Sequence[Data]], *, settings: NodeSettings, device: torch.device
    ) -> None:
        super().__init__(data, settings=settings, device=device)
        if not all(len(data.get(split, ())) for split in SPLITS):
            raise UsageError("the data needs a list of graphs for 'train', 'val' and 'test'")
        if settings.num_neighbors is not None:
            raise UsageError("'num_neighbors' applies only to one graph with masks")
        self.graphs = {split: [self._checked(graph) for graph in data[split]] for split in SPLITS}
        self.test_graphs = self.graphs["test"]
        graphs = [graph for split in SPLITS for graph in self.graphs[split]]
        self._describe(graphs, labels=torch.cat([graph.y for graph in graphs]))
        self.sizes |= {f"{split}_graphs": len(data[split]) for split in SPLITS}
        self.fingerprint = fingerprint(*(x for graph in graphs for _, x in graph))
        for graph in graphs:
            graph.to(device)

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, Mapping)

    @property
    def num_items(self) -> int:
        return len(self.graphs["train"])

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        graphs = [self.graphs["train"][k] for k in batch[share].tolist()]
        # A graph on its own stays in the layers' cache from epoch to epoch.
        joined = graphs[0] if len(graphs) == 1 else Batch.from_data_list(graphs)
        return self._graph_loss(model, joined, rows=slice(None), y=joined.y)

    @torch.no_grad()
    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        logits = torch.cat([self.logits(model, graph) for graph in self.graphs[split]])
        return self._metrics(logits, torch.cat([graph.y for graph in self.graphs[split]]))


def _masked_nodes(data: Data, split: str, num_nodes: int) -> Tensor:
    mask = getattr(data, f"{split}_mask", None)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != (num_nodes,):
        raise UsageError(f"the data needs '{split}_mask', with one boolean per node")
    if not mask.any():
        raise UsageError(f"'{split}_mask' selects no node")
    return mask.cpu().nonzero().squeeze(1)
