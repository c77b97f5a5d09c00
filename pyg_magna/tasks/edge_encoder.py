"""Turning edge weights and features into what a network reads."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from pyg_magna.tasks.data.edges import EDGE_DATA
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.scaling import ColumnScaler

_SAMPLE = 2_000_000  # So many edges are plenty for a median.


class EdgeEncoder(torch.nn.Module):
    """Scales the edges' features, among which it counts the weight.

    A softmax hides how much arrives at a node. So the sum and the mean of each edge feature over a
    node's edges become features of that node.
    """

    mean_weight: Tensor

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.channels = form.edge_channels + form.weighted
        self.scaler = ColumnScaler(self.channels)
        self.register_buffer("mean_weight", torch.ones(()))  # An added self-loop weighs 1.

    def fit(self, graphs: Sequence[Data]) -> None:
        graphs = list(map(_without_weightless, graphs))
        columns = torch.cat(list(map(_columns, graphs)))
        self.scaler.fit(columns[:: 1 + len(columns) // _SAMPLE])
        if "edge_weight" in graphs[0]:
            self.mean_weight = torch.cat([graph.edge_weight for graph in graphs]).mean()

    def forward(self, graph: Data, rows: slice = slice(None)) -> Data:
        """A copy with ``2 * channels`` more columns in ``x``, which holds these ``rows``."""
        graph = _without_weightless(graph)
        columns, target = _columns(graph), graph.edge_index[1].long()
        graph.edge_attr = self.scaler(columns)
        sums = scatter(columns / self.scaler.scale, target, dim_size=graph.num_nodes)[rows]
        means = scatter(graph.edge_attr, target, dim_size=graph.num_nodes, reduce="mean")[rows]
        graph.x = torch.cat([graph.x.to_dense(), sums.clamp(-1e18, 1e18).asinh(), means], 1)
        if "edge_weight" in graph:
            graph.edge_weight = graph.edge_weight / self.mean_weight
        return graph


def edge_data(graph: Data) -> dict[str, Tensor]:
    """The keywords that a network takes besides ``x`` and ``edge_index``."""
    return {name: graph[name] for name in EDGE_DATA if name in graph}


def _columns(graph: Data) -> Tensor:
    return torch.column_stack(list(edge_data(graph).values()))


def _without_weightless(graph: Data) -> Data:
    """A copy without the edges of weight 0, which not every layer can mask."""
    graph = Data(**graph.to_dict())
    if "edge_weight" in graph and not (kept := graph.edge_weight > 0).all():
        graph.update({name: value[kept] for name, value in edge_data(graph).items()})
        graph.edge_index = graph.edge_index[:, kept]
    return graph
