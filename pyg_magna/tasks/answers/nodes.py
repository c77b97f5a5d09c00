"""Asking a run on nodes."""

from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import OptTensor

from pyg_magna.tasks.answers.graph_data import GraphDataAnswers, embeddings
from pyg_magna.tasks.answers.same_nodes import same_nodes
from pyg_magna.tasks.base import SPLITS, Metrics
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.edge_encoder import edge_data
from pyg_magna.tasks.nodes.classifier import NodeClassifier

_GROUPS = 10  # Nodes with a known label are predicted in groups, each with its labels hidden.


class Question:
    """One graph as a model reads it, with the labels that may be its input.

    Those are the run's training labels, on the nodes that are still the same, and the labels that
    the graph itself marks as training labels.
    """

    def __init__(self, model: torch.nn.Module, graph: Data, *, own_nodes: OptTensor) -> None:
        self.model, device = cast(NodeClassifier, model), next(model.parameters()).device
        self.graph = self.model.prepare(Data(**graph.to_dict()).to(device))
        self.labels: OptTensor = None
        self.group = torch.full((len(graph.x),), -1)  # -1 for a node whose label is no input.
        if not self.model.use_labels or self.model.form.level != "nodes":
            return
        stored, target, nodes = self.model.known_labels.cpu(), self.model.target, len(graph.x)
        if own_nodes is None:
            own_nodes = torch.arange(nodes) if self.model.was_trained_on(graph) else self.group
        labels = stored[own_nodes] * (own_nodes >= 0).unsqueeze(1)
        for split in SPLITS if "y" in graph else ():
            marked = _marked(graph, split)
            labels[marked] = 0
            if split == "train":
                y = graph.y[marked]
                usable = self.model.form.labelled(y)
                if not (self.model.form.regression or self.model.form.several):
                    usable &= y < target.channels
                labels[marked[usable]] = target.as_input(y[usable])
        order = own_nodes.where(own_nodes >= 0, torch.arange(nodes))
        self.labels, self.group = labels.to(device), (order % _GROUPS).where(labels.any(1), -1)

    def shown(self, hidden_group: int) -> OptTensor:
        if self.labels is None or hidden_group < 0:
            return self.labels
        return self.labels * (self.group != hidden_group).to(self.labels.device).unsqueeze(1)

    def run(self, labels: OptTensor, *, x: OptTensor = None) -> Tensor:
        graph = self.graph
        x = graph.x if x is None else x
        return self.model(x, graph.edge_index, labels=labels, prepared=True, **edge_data(graph))

    def outputs(self, *, embed: bool) -> Tensor:
        """A row per node. No node's own label is an input to its row."""
        joined = None
        for group in self.group.unique().tolist():
            run = partial(self.run, self.shown(group))
            out = (embeddings(self.model, run) if embed else run()).cpu()
            joined = out if joined is None else out.where((self.group == group)[:, None], joined)
        return cast(Tensor, joined)


class NodeAnswers(GraphDataAnswers):
    def columns(self) -> int:
        return self.model_args["in_channels"]

    def question(self, data: GraphData, graph: Data) -> Question:
        return Question(self.model, graph, own_nodes=self._own_nodes(data))

    def outputs(self, data: GraphData, *, embed: bool) -> Tensor:
        parts = [self.question(data, graph).outputs(embed=embed) for graph in data.graphs]
        return torch.cat(parts)[: data.rows]

    def scores(self, data: GraphData) -> tuple[list[Metrics], str]:
        own_nodes, graphs = self._own_nodes(data), [data.graphs[k] for k in data.tested_graphs()]
        nodes, which = zip(*(self._scored(graph, own_nodes) for graph in graphs), strict=True)
        y = torch.cat([graph.y[rows] for graph, rows in zip(graphs, nodes, strict=True)])
        y, metrics = self.checked_labels(y, data), []
        for model in self.models:
            parts = []
            for graph, rows in zip(graphs, nodes, strict=True):
                question = Question(model, graph, own_nodes=own_nodes)
                if question.labels is not None:
                    question.labels[rows] = 0
                parts.append(question.run(question.labels).cpu()[rows])
            metrics.append(self.target(model).scores(torch.cat(parts), y))
        return metrics, f"{len(y):,} {which[0]}"

    def _own_nodes(self, data: GraphData) -> OptTensor:
        own = self.own.if_kept() if self.form.level == "nodes" and len(data.graphs) == 1 else None
        return None if own is None else same_nodes(data, own)

    def _scored(self, graph: Data, own_nodes: OptTensor) -> tuple[Tensor, str]:
        """The nodes marked as test nodes, or else those that neither trained nor chose a model."""
        if len(marked := _marked(graph, "test")):
            return marked, "test nodes"
        scored = self.form.labelled(graph.y)
        everyone = int(scored.sum())
        scored[_marked(graph, "train")] = scored[_marked(graph, "val")] = False
        if own_nodes is not None:
            (own,), places = self.own.get().graphs, own_nodes[: len(scored)]
            used = torch.cat([_marked(own, "train"), _marked(own, "val")])
            scored &= ~torch.isin(places, used)
        others = " outside training and validation" * (int(scored.sum()) < everyone)
        return scored.nonzero().squeeze(1), f"labelled nodes{others}"


def _marked(graph: Data, split: str) -> Tensor:
    return graph.get(f"{split}_mask", torch.zeros(0)).nonzero().squeeze(1)
