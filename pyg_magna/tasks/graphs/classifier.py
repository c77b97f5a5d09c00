"""A network for whole graphs, together with what it needs to read edges and give amounts."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import one_hot

from pyg_magna.tasks.data.conform import EDGE_INPUTS
from pyg_magna.tasks.edge_encoder import edge_data
from pyg_magna.tasks.graphs.settings import GraphSettings
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.wrapper import Wrapper


class GraphClassifier(Wrapper):
    """What a graph task trains, unless the bare network can take the user's data as it is."""

    def __init__(self, model_args: Values, *, settings: GraphSettings, reads_edges: bool) -> None:
        super().__init__(model_args, reads_edges=reads_edges)
        self.settings, self.columns = settings, model_args["in_channels"] - settings.degree_columns

    def is_needed(self) -> bool:
        form = self.form
        return form.mirrored or form.featureless or form.regression or self.edges is not None

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        batch: OptTensor = None,
        *,
        prepared: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The logits of every graph, or its amounts.

        Args:
            prepared: Whether ``x`` is preprocessed and the edges have their reverses. Amounts then
                stay standardised.
            **kwargs: ``edge_weight``, ``edge_attr`` and ``edge_type``, if training had them, and
                further arguments of the network.
        """
        edges = {name: kwargs.pop(name) for name in EDGE_INPUTS if name in kwargs}
        if prepared:
            graph = self.encoded(Data(x=x, edge_index=edge_index, **edges))
        else:
            graph = self._conformed(x, edge_index, **edges)
            # A caller may have appended the degrees, as for a bare network, but without reverses.
            graph.x = graph.x[:, : self.columns] if self.settings.max_degree else graph.x
            graph.x = preprocess([graph], settings=self.settings)
            graph = self.encoded(graph)
        out = self.net(graph.x, graph.edge_index, batch, **edge_data(graph), **kwargs)
        return out if prepared else self._in_users_units(out)


def preprocess(graphs: Sequence[Data], *, settings: GraphSettings) -> Tensor:
    """The features of all the graphs' nodes, normalised and with their degrees if so set."""
    x = torch.cat([graph.x for graph in graphs])
    x = F.normalize(x, p=1) if settings.normalize_features else x
    if settings.max_degree is None:
        return x
    degree = torch.cat([graph.edge_index[0].bincount(minlength=len(graph.x)) for graph in graphs])
    return torch.cat(
        [x, one_hot(degree.clamp(max=settings.max_degree), settings.degree_columns)], 1
    )
