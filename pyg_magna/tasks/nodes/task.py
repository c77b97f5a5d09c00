"""Predicting the nodes of one graph with masks, or of separate graphs."""

from abc import abstractmethod
from collections.abc import Mapping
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
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.edge_encoder import EdgeEncoder, edge_data
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.nodes.classifier import NodeClassifier, identify_graph, preprocess
from pyg_magna.tasks.nodes.consistency import disagreement
from pyg_magna.tasks.nodes.features import compressed, scale_rows
from pyg_magna.tasks.nodes.models import MODELS, asks_for_other_blocks
from pyg_magna.tasks.nodes.settings import CONSISTENCY_SETTINGS, MOST_LABELS_SHOWN, NodeSettings
from pyg_magna.tasks.scaling import ColumnScaler
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.targets import count_outputs, target_for
from pyg_magna.tasks.training import distributed


class Nodes(Task):
    """``y`` holds a class or an amount per node, or a row of several labels or amounts."""

    kind = "nodes"
    description = "a node classifier"
    folder = Path(__file__).parent
    settings_type = NodeSettings
    models = MODELS
    edgeless_models = ("agnn",)

    settings: NodeSettings
    data: GraphData
    rows = slice(None)  # The nodes whose features this process holds.

    @classmethod
    def default_preset(cls, *, dataset: str | None, model: str, options: Values) -> Path | None:
        path = super().default_preset(dataset=dataset, model=model, options=options)
        general = path is not None and path.stem in ("nodes-magna", "featureless-magna")
        if general and asks_for_other_blocks(options):
            return cls.presets()["nodes-magna-paper"]
        return path

    @classmethod
    def create_model(cls, settings: Settings, model_args: Values) -> NodeClassifier:
        assert isinstance(settings, NodeSettings)
        reads_edges = settings.model not in cls.edgeless_models
        model = NodeClassifier(model_args, settings=settings, reads_edges=reads_edges)
        model.net = super().create_model(settings, model.net_args)
        return model

    def build_model(self) -> NodeClassifier:
        model = self.create_model(self.settings, self.model_args)
        model.scaler, model.edges, model.target = deepcopy((self.scaler, self.edges, self.target))
        return model.to(self.device)

    def objectives(self) -> list[str]:
        return self.target.objectives(self.y["val"])

    def unsearchable(self) -> list[str]:
        one_class_each = not (self.data.form.several or self.data.form.regression)
        return super().unsearchable() + ([] if one_class_each else CONSISTENCY_SETTINGS)

    def checkpoint_extras(self) -> Mapping[str, object]:
        return {"model_args": self.model_args}

    def validate(self, model: torch.nn.Module) -> Metrics:
        names = dict.fromkeys([self.metric, self.objective or self.metric])
        return self._metrics(self._predict(model, "val"), "val", names=list(names))

    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        return self._metrics(self._predict(model, split), split, names=None)

    def full_validation(self, model: torch.nn.Module, best: Metrics) -> Metrics:
        return self.evaluate(model, "val") | best

    def majority(self) -> Metrics:
        # Training nodes alone would not do: Planetoid's, for one, hold 20 of each class.
        row, y = self.target.trivial(torch.cat([self.y["train"], self.y["val"]])), self.y["test"]
        return self.target.scores(row.expand(len(y), -1), y)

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
            labels = labels * shown.unsqueeze(1)
        edges = {name: value.to(self.device) for name, value in edge_data(graph).items()}
        return model(x, graph.edge_index.to(self.device), labels=labels, prepared=True, **edges)

    def _describe(self, *, y: dict[str, Tensor]) -> None:
        """Set what follows from the data: the metric, the model's arguments and the sizes."""
        graphs, form, self.y = self.data.graphs, self.data.form, y
        features, outputs = graphs[0].num_features, count_outputs(form, torch.cat(list(y.values())))
        self.model_args = {"in_channels": features, "out_channels": outputs, "form": vars(form)}
        self.sizes = {
            "nodes": sum(graph.num_nodes for graph in graphs),
            "edges": sum(graph.num_edges for graph in graphs),
            "features": 0 if form.featureless else features,
        } | ({} if form.regression else {"classes": outputs})
        self.target = target_for(form, outputs)
        self.target.fit(y["train"])
        self.metric = self.settings.metric or self.objectives()[0]
        if self.metric == "auto":
            self.metric = self.target.balanced_metric(train=y["train"], val=y["val"])
        if self.metric not in self.objectives():
            raise unknown("metric", self.metric, ["auto", *self.objectives()])

    @staticmethod
    def _identifying(graph: Data, settings: NodeSettings) -> tuple[Tensor, Tensor, Tensor]:
        """What a fingerprint covers. Stored runs have hashed their features after the L1 norm."""
        normalize = settings.normalize_features is True
        return preprocess(graph.x, scaler=None, normalize=normalize), graph.edge_index, graph.y

    def _prepared(self, *, fit_on: list[int]) -> list[Data]:
        """The graphs, scaled once, as a returned model does at every call."""
        graphs, self.edges, self.scaler = self.data.graphs, None, None
        if self.data.form.has_edge_data and self.settings.model not in self.edgeless_models:
            self.edges = EdgeEncoder(self.data.form)
            self.edges.fit([graphs[k] for k in fit_on])
            graphs = [self.edges(graph, rows=self.rows) for graph in graphs]
        else:
            graphs = [Data(x=graph.x, edge_index=graph.edge_index, y=graph.y) for graph in graphs]
        if self.settings.scale_features:
            parts = [graphs[k].x for k in fit_on]
            self.scaler = self._fitted_scaler(torch.cat(parts) if len(parts) > 1 else parts[0])
        normalize = self.settings.normalize_features
        for graph in graphs:
            graph.x = preprocess(graph.x, scaler=self.scaler, normalize=normalize)
        return graphs

    def _fitted_scaler(self, x: Tensor) -> ColumnScaler:
        scaler = ColumnScaler(x.size(1))
        scaler.fit(x)
        return scaler

    def _total(self, value: Tensor) -> Tensor:
        """Summed over the processes that hold the rows of one graph."""
        return value

    def _graph_loss(
        self, model: torch.nn.Module, graph: Data, *, rows: Tensor | slice, y: Tensor
    ) -> tuple[Tensor, int]:
        """The loss on ``rows``, and with ``consistency`` the disagreement on every node."""
        settings, count, shown, asked_share = self.settings, y.numel(), None, 1.0
        if "known_labels" in graph:  # A label is either shown or asked for, never both.
            nodes = torch.arange(len(graph.x), device=self.device)
            least = settings.least_labels_shown
            share = least + (MOST_LABELS_SHOWN - least) * torch.rand(1, device=self.device)
            if self.sharded:
                share = distributed.from_first_rank(share.cpu()).to(self.device)
            shown = torch.rand(len(nodes), device=self.device) < share
            asked = ~shown[rows]
            rows, y = nodes[rows][asked], y.to(self.device)[asked]
            asked_share = 1 - (least + MOST_LABELS_SHOWN) / 2  # On average.

        repeats = settings.passes if settings.consistency > 0 else 1
        passes = [self.logits(model, graph, shown=shown) for _ in range(repeats)]
        losses = torch.stack([self.target.loss(logits[rows], y) for logits in passes])
        loss = losses.mean() / asked_share
        if settings.consistency == 0:
            return loss, count
        ramp = min(1.0, (self.epoch + 1) / settings.ramp_epochs)
        weight = settings.consistency * int(self._total(torch.tensor(count))) * ramp
        if self.data.form.regression:
            variances = torch.stack(passes).var(0, correction=0)
            entries = int(self._total(torch.tensor(variances.numel())))
            return loss + weight * (variances.sum() / entries), count
        if self.data.form.several:  # Each label is a choice between two classes.
            passes = [F.pad(logits.reshape(-1, 1), (1, 0)) for logits in passes]
        penalty = disagreement(
            passes,
            temperature=settings.temperature,
            confidence=settings.confidence,
            total=self._total,
        )
        return loss + weight * penalty, count

    def _metrics(self, logits: Tensor, split: str, *, names: list[str] | None) -> Metrics:
        logits, y = logits.cpu(), self.y[split]
        metrics = self.target.scores(logits, y, names=names)
        return metrics | {"loss": -self.target.log_likelihood(logits, y)}


class MaskedNodes(Nodes):
    """One graph, whole or through sampled neighbourhoods."""

    def __init__(self, data: GraphData, *, settings: NodeSettings, device: torch.device) -> None:
        super().__init__(data, settings=settings, device=device)
        self.data, (given,) = data, data.graphs
        self.nodes = {split: given[f"{split}_mask"].nonzero().squeeze(1) for split in SPLITS}
        self._describe(y={split: given.y[nodes] for split, nodes in self.nodes.items()})
        self.sizes |= {split: len(nodes) for split, nodes in self.nodes.items()}
        self.fingerprint = self.fingerprint_of(data, settings)
        (graph,) = self._prepared(fit_on=[0])
        if settings.use_labels:
            self.graph_id = self._graph_id()
            graph.known_labels = self._training_labels()[self.rows].clone()

        self.graph, self.loader = graph, None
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
        return isinstance(data, GraphData) and data.form.level == "nodes"

    @classmethod
    def fingerprint_of(cls, data: GraphData, settings: NodeSettings) -> str:
        (graph,) = data.graphs
        nodes = [graph[f"{split}_mask"].nonzero().squeeze(1) for split in SPLITS]
        return fingerprint(*cls._identifying(graph, settings), *nodes, *data.identifying())

    @property
    def num_items(self) -> int:
        return len(self.nodes["train"])

    def build_model(self) -> NodeClassifier:
        model = super().build_model()
        if model.use_labels:
            model.known_labels, model.graph_id = self._training_labels(), self.graph_id
        if model.edges is not None:
            model.training_graph = self.data.graphs[0]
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

    def _graph_id(self) -> Tensor:
        (graph,) = self.data.graphs
        return identify_graph(graph.x, graph.edge_index)

    def _training_labels(self) -> Tensor:
        """A row per node. Those of validation, test and unlabelled nodes hold only zeros."""
        known = self.target.as_input(self.y["train"])
        labels = known.new_zeros(self.sizes["nodes"], known.size(1))
        labels[self.nodes["train"]] = known
        return labels

    def _around(self, nodes: Tensor) -> tuple[Data, Tensor | slice]:
        """The graph to run on, and where ``nodes`` are in it."""
        if self.loader is None:
            return self.graph, nodes.to(self.device)
        return self.loader(nodes), slice(len(nodes))


class InductiveNodes(Nodes):
    """Batches of whole graphs. Training sees no graph of the other splits."""

    def __init__(self, data: GraphData, *, settings: NodeSettings, device: torch.device) -> None:
        super().__init__(data, settings=settings, device=device)
        self.data, splits = data, data.splits or []
        members = {split: [k for k, its in enumerate(splits) if its == split] for split in SPLITS}
        if not all(members.values()):
            raise UsageError("the data needs a list of graphs for 'train', 'val' and 'test'")
        if settings.num_neighbors is not None:
            raise UsageError("'num_neighbors' applies only to one graph with masks")
        if not all(data.form.labelled(graph.y).all() for graph in data.graphs):
            raise UsageError("with separate graphs, 'y' must be neither negative classes nor NaN")
        self._describe(y={s: torch.cat([data.graphs[k].y for k in members[s]]) for s in SPLITS})
        self.sizes |= {f"{split}_graphs": len(members[split]) for split in SPLITS}
        parts = [part for graph in data.graphs for part in self._identifying(graph, settings)]
        self.fingerprint = fingerprint(*parts, *data.identifying())
        graphs = self._prepared(fit_on=members["train"])
        self.graphs = {split: [graphs[k] for k in members[split]] for split in SPLITS}
        for graph in graphs:
            graph.to(device)

    @classmethod
    def accepts(cls, data: object) -> bool:
        return isinstance(data, GraphData) and data.form.level == "separate"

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
