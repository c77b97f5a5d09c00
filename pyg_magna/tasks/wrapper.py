"""What the models of node and graph tasks hold besides their network."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj

from pyg_magna.tasks.data.conform import conform_edges
from pyg_magna.tasks.data.edges import log_degree
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.edge_encoder import EdgeEncoder
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.targets import target_for


class Wrapper(torch.nn.Module):
    """Reads a graph as training did. The subclass's task sets ``net``, the network itself."""

    net: torch.nn.Module

    def __init__(self, model_args: Values, *, reads_edges: bool) -> None:
        super().__init__()
        self.form = Form(**model_args.get("form", {}))
        self.target = target_for(self.form, model_args["out_channels"])
        self.edges = EdgeEncoder(self.form) if reads_edges and self.form.has_edge_data else None
        self.net_args = {name: model_args[name] for name in ("in_channels", "out_channels")}
        if self.edges is not None:
            self.net_args["in_channels"] += 2 * self.edges.channels
            self.net_args["edge_dim"] = self.edges.channels

    def __getattr__(self, name: str) -> Any:
        """The network's attributes, such as its layers, are the wrapper's too."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "net" or name.startswith("_"):
                raise
            return getattr(self.net, name)

    def encoded(self, graph: Data) -> Data:
        """A copy of a checked graph, with its edge data as the network takes it."""
        if self.edges is None:
            return Data(x=graph.x, edge_index=graph.edge_index)
        return self.edges(graph)

    def _conformed(self, x: Tensor | None, edge_index: Adj, **edges: Tensor) -> Data:
        """The user's arguments as a checked graph."""
        form = self.form
        if not (form.mirrored or form.featureless or self.edges is not None):
            return Data(x=x, edge_index=edge_index)
        if self.edges is None:
            form = Form(directed=form.directed)
        given = Data(edge_index=edge_index, **edges)
        graph = conform_edges(given, form, nodes=int(edge_index.max()) + 1 if x is None else len(x))
        graph.x = log_degree(graph.edge_index, graph.num_nodes) if self.form.featureless else x
        return graph.to(next(self.parameters()).device)

    def _in_users_units(self, out: Tensor) -> Tensor:
        return self.target.answer(out).to(out) if self.form.regression else out
