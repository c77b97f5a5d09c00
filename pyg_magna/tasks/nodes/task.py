"""Node classification, on one graph with masks or on separate graphs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.typing
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import OptTensor

from pyg_magna.errors import UsageError
from pyg_magna.ops.dropout import dropout
from pyg_magna.tasks.base import SPLITS, Metrics, Task
from pyg_magna.tasks.data.checks import checked_graph, count_classes
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.nodes.classifier import NodeClassifier, identify_graph, preprocess
from pyg_magna.tasks.nodes.consistency import disagreement
from pyg_magna.tasks.nodes.features import ColumnScaler, compressed, scale_rows
from pyg_magna.tasks.nodes.metrics import (
    METRICS,
    balanced_metric,
    majority_logits,
    reported_metrics,
    summed_loss,
)
from pyg_magna.tasks.nodes.models import MODELS, asks_for_other_blocks
from pyg_magna.tasks.nodes.settings import CONSISTENCY_SETTINGS, NodeSettings
from pyg_magna.tasks.settings.shared import Settings, Values

# Each step shows the model a random share of the training labels, up to this one. So it learns to
# work with all of them, as in evaluation, and with none, as on a new graph.
_MOST_LABELS_SHOWN = 0.9


class Nodes(Task):
    """``y`` holds a class per node, or a row of zeros and ones for several labels."""

    kind = "nodes"
    description = "a node classifier"
    folder = Path(__file__).parent
    settings_type = NodeSettings
    models = MODELS

    settings: NodeSettings
    test_graphs: list[Data]  # The graphs that hold the test nodes, as the network reads them.

    @classmethod
    def default_preset(cls, *, dataset: str | None, model: str, options: Values) -> Path | None:
        path = super().default_preset(dataset=dataset, model=model, options=options)
        if path is not None and path.stem == "nodes-magna" and asks_for_other_blocks(options):
            return cls.presets()["nodes-magna-paper"]
        return path

    @classmethod
    def create_model(cls, settings: Settings, model_args: Values) -> NodeClassifier:
        assert isinstance(settings, NodeSettings)
        net = super().create_model(settings, model_args)
        return NodeClassifier(net, in_channels=model_args["in_channels"], settings=settings)

    def build_model(self) -> NodeClassifier:
        model = self.create_model(self.settings, self.model_args)
        model.scaler = deepcopy(self.scaler)
        return model.to(self.device)

    def objectives(self) -> list[str]:
        return [*self.reported("val"), "log_likelihood"] + ([] if self.multi_label else ["brier"])

    def unsearchable(self) -> list[str]:
        return super().unsearchable() + (CONSISTENCY_SETTINGS if self.multi_label else [])

    def reported(self, split: str) -> list[str]:
        return reported_metrics(self.y[split], classes=self.sizes["classes"])

    def validate(self, model: torch.nn.Module) -> Metrics:
        names = dict.fromkeys([self.metric, self.objective or self.metric])
        return self._metrics(self._predict(model, "val"), "val", names=list(names))

    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        return self._metrics(self._predict(model, split), split, names=self.reported(split))

    def full_validation(self, model: torch.nn.Module, best: Metrics) -> Metrics:
        return self.evaluate(model, "val") | best

    def majority(self) -> Metrics:
        # Training nodes alone would not do: Planetoid's, for one, hold 20 of each class.
        known = torch.cat([self.y["train"], self.y["val"]])
        y, row = self.y["test"], majority_logits(known, classes=self.sizes["classes"])
        return {name: METRICS[name](row.expand(len(y), -1), y) for name in self.reported("test")}

    @abstractmethod
    def _predict(self, model: torch.nn.Module, split: str) -> Tensor:
        """The logits of a split's nodes, in the order of ``self.y[split]``."""

    def logits(self, model: torch.nn.Module, graph: Data, *, shown: OptTensor = None) -> Tensor:
        """The model's output. In training, its input is dropped out first.

        Args:
            shown: The nodes whose training labels are an input. The default is all of them.
        """
        x = dropout(graph.x.to(self.device), self.settings.input_dropout, model.training)
        if model.training and self.settings.node_dropout > 0:
            kept = F.dropout(torch.ones(len(x), device=self.device), self.settings.node_dropout)
            x = scale_rows(x, kept)
        labels = graph.known_labels.to(self.device) if "known_labels" in graph else None
        if labels is not None and shown is not None:
            labels = labels & shown.unsqueeze(1)
        return model(x, graph.edge_index.to(self.device), labels=labels, prepared=True)

    def _checked(self, data: object) -> Data:
        graph = checked_graph(data, normalize=False)
        x, y = graph.x, graph.y
        if y.dim() not in (1, 2) or len(y) != len(x):
            raise UsageError(f"'y' must have one row per node (got shape {list(y.shape)})")
        graph.y = y.squeeze(1) if y.dim() == 2 else y
        return graph

    def _describe(self, graphs: list[Data], *, y: dict[str, Tensor]) -> None:
        """Set what follows from the data: the metric, the model's arguments and the sizes."""
        self.y, labels = y, torch.cat(list(y.values()))
        self.multi_label = labels.dim() == 2
        features, classes = graphs[0].num_features, count_classes(labels)
        self.model_args = {"in_channels": features, "out_channels": classes}
        self.sizes = {
            "nodes": sum(graph.num_nodes for graph in graphs),
            "edges": sum(graph.num_edges for graph in graphs),
            "features": features,
            "classes": classes,
        }
        self.metric = self.settings.metric or self.reported("val")[0]
        if self.metric == "auto":
            self.metric = balanced_metric(train=y["train"], val=y["val"], classes=classes)
        if self.metric not in self.objectives():
            raise unknown("metric", self.metric, ["auto", *self.objectives()])

    def _identifying(self, graph: Data) -> tuple[Tensor, Tensor, Tensor]:
        """What a fingerprint covers. Stored runs have hashed their features after the L1 norm."""
        normalize = self.settings.normalize_features is True
        return preprocess(graph.x, scaler=None, normalize=normalize), graph.edge_index, graph.y

    def _preprocess(self, graphs: list[Data], *, fit_on: list[Data]) -> None:
        """Scale the features once, as a returned model does at every call."""
        self.scaler = ColumnScaler(self.sizes["features"]) if self.settings.scale_features else None
        if self.scaler is not None:
            self.scaler.fit(torch.cat([graph.x for graph in fit_on]))
        normalize = self.settings.normalize_features
        for graph in graphs:
            graph.x = preprocess(graph.x, scaler=self.scaler, normalize=normalize)

    def _graph_loss(
        self, model: torch.nn.Module, graph: Data, *, rows: Tensor | slice, y: Tensor
    ) -> tuple[Tensor, int]:
        """The loss on ``rows``, and with ``consistency`` the disagreement on every node."""
        settings, count, shown, asked_share = self.settings, y.numel(), None, 1.0
        if "known_labels" in graph:  # A label is either shown or asked for, never both.
            nodes = torch.arange(graph.num_nodes, device=self.device)
            share = _MOST_LABELS_SHOWN * torch.rand(1, device=self.device)
            shown = torch.rand(len(nodes), device=self.device) < share
            asked = ~shown[rows]
            rows, y = nodes[rows][asked], y.to(self.device)[asked]
            asked_share = 1 - _MOST_LABELS_SHOWN / 2  # On average.

        repeats = settings.passes if settings.consistency > 0 else 1
        passes = [self.logits(model, graph, shown=shown) for _ in range(repeats)]
        losses = torch.stack([summed_loss(logits[rows], y) for logits in passes])
        loss = losses.mean() / asked_share
        if settings.consistency == 0:
            return loss, count
        if self.multi_label:  # Each label is a choice between two classes.
            passes = [F.pad(logits.reshape(-1, 1), (1, 0)) for logits in passes]
        weight = settings.consistency * count * min(1.0, (self.epoch + 1) / settings.ramp_epochs)
        penalty = disagreement(
            passes, temperature=settings.temperature, confidence=settings.confidence
        )
        return loss + weight * penalty, count

    def _metrics(self, logits: Tensor, split: str, *, names: list[str]) -> Metrics:
        logits, y = logits.cpu(), self.y[split]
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
        self._describe([graph], y={split: graph.y[nodes] for split, nodes in self.nodes.items()})
        self.sizes |= {split: len(nodes) for split, nodes in self.nodes.items()}
        self.fingerprint = fingerprint(*self._identifying(graph), *self.nodes.values())
        if settings.use_labels:
            self.graph_id = identify_graph(graph.x, graph.edge_index)
            graph.known_labels = self._training_labels()
        self._preprocess([graph], fit_on=[graph])

        self.graph, self.test_graphs, self.loader = graph, [graph], None
        if settings.num_neighbors is None:
            graph.x = compressed(graph.x)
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

    def build_model(self) -> NodeClassifier:
        model = super().build_model()
        if model.use_labels:
            model.known_labels, model.graph_id = self.graph.known_labels.clone(), self.graph_id
        return model.to(self.device)

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        nodes = self.nodes["train"][batch[share]]
        graph, rows = self._around(nodes)
        return self._graph_loss(model, graph, rows=rows, y=self.graph.y[nodes])

    @torch.no_grad()
    def _predict(self, model: torch.nn.Module, split: str) -> Tensor:
        nodes = self.nodes[split]
        parts = [nodes] if self.loader is None else nodes.split(self.batch_size)
        logits = [self.logits(model, graph)[rows] for graph, rows in map(self._around, parts)]
        return torch.cat(logits)

    def _training_labels(self) -> Tensor:
        """A row per node. Those of validation, test and unlabelled nodes hold only zeros."""
        y, classes = self.y["train"], self.sizes["classes"]
        labels = torch.zeros(self.sizes["nodes"], classes, dtype=torch.bool)
        labels[self.nodes["train"]] = (y if self.multi_label else F.one_hot(y.long(), classes)) > 0
        return labels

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
        y = {split: torch.cat([graph.y for graph in self.graphs[split]]) for split in SPLITS}
        self._describe(graphs, y=y)
        self.sizes |= {f"{split}_graphs": len(data[split]) for split in SPLITS}
        self.fingerprint = fingerprint(*(x for graph in graphs for x in self._identifying(graph)))
        self._preprocess(graphs, fit_on=self.graphs["train"])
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
    def _predict(self, model: torch.nn.Module, split: str) -> Tensor:
        return torch.cat([self.logits(model, graph) for graph in self.graphs[split]])


def _masked_nodes(data: Data, split: str, num_nodes: int) -> Tensor:
    mask = getattr(data, f"{split}_mask", None)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != (num_nodes,):
        raise UsageError(f"the data needs '{split}_mask', with one boolean per node")
    if not mask.any():
        raise UsageError(f"'{split}_mask' selects no node")
    return mask.cpu().nonzero().squeeze(1)
