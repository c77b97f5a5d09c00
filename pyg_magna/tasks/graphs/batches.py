"""Holding many small graphs, and running a model on some of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import cumsum

from pyg_magna.tasks.edge_encoder import edge_data
from pyg_magna.tasks.graphs.classifier import GraphClassifier, preprocess
from pyg_magna.tasks.graphs.settings import GraphSettings

_EVALUATED_TOGETHER = 256


class Batches:
    """All graphs in one set of tensors, so that joining some needs no loop over them."""

    def __init__(
        self, graphs: Sequence[Data], *, settings: GraphSettings, device: torch.device
    ) -> None:
        x = preprocess(graphs, settings=settings)
        edge_index = torch.cat([graph.edge_index for graph in graphs], 1).long()
        counts = torch.tensor([[len(graph.x), graph.num_edges] for graph in graphs])
        self.identifying = x[:, : x.size(1) - settings.degree_columns], edge_index, counts
        self.x, self.edge_index, self.device = x.to(device), edge_index.to(device), device
        self.counts, self.begins = counts.to(device), cumsum(counts).to(device)
        self.edges = {
            name: torch.cat([graph[name] for graph in graphs]).to(device)
            for name in edge_data(graphs[0])
        }

    def join(self, chosen: Tensor) -> Data:
        counts = self.counts[chosen := chosen.to(self.device)]
        joined = cumsum(counts)[:-1]
        shift = self.begins[chosen] - joined
        batch, owner = map(torch.repeat_interleave, counts.T)
        nodes = torch.arange(len(batch), device=self.device) + shift[batch, 0]
        edges = torch.arange(len(owner), device=self.device) + shift[owner, 1]
        edge_index = self.edge_index[:, edges] + joined[owner, 0]
        further = {name: values[edges] for name, values in self.edges.items()}
        return Data(x=self.x[nodes], edge_index=edge_index, batch=batch, **further)

    def run(self, model: torch.nn.Module, chosen: Tensor, **kwargs: Any) -> Any:
        graph = self.join(chosen)
        if isinstance(getattr(model, "module", model), GraphClassifier):
            kwargs |= {"prepared": True} | edge_data(graph)
        return model(graph.x, graph.edge_index, graph.batch, **kwargs)

    @torch.no_grad()
    def outputs(self, model: torch.nn.Module, chosen: Tensor) -> Tensor:
        return torch.cat([self.run(model, part) for part in chosen.split(_EVALUATED_TOGETHER)])
