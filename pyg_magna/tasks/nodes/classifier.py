"""A network together with all that it needs to read the user's data."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import degree

from pyg_magna.graph import endpoints
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.edge_encoder import edge_data
from pyg_magna.tasks.nodes.settings import NodeSettings
from pyg_magna.tasks.scaling import ColumnScaler
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.wrapper import Wrapper


class NodeClassifier(Wrapper):
    """What a node task trains, stores and returns. ``net`` is the network itself.

    If the network takes labels as input, the classifier also keeps the training labels. It uses
    them whenever it is called on the graph that it was trained on.
    """

    known_labels: Tensor  # A row per node of the training graph. Only training nodes fill theirs.
    graph_id: Tensor

    def __init__(self, model_args: Values, *, settings: NodeSettings, reads_edges: bool) -> None:
        super().__init__(model_args, reads_edges=reads_edges)
        self.columns = model_args["in_channels"]
        self.scaler = (
            ColumnScaler(self.net_args["in_channels"]) if settings.scale_features else None
        )
        self.normalize = settings.normalize_features
        self.use_labels = settings.use_labels
        self.training_graph: Data | None = None  # Lends its edge data to a call that omits that.
        if self.use_labels:
            dtype = torch.float if self.form.regression else torch.bool
            self.register_buffer("known_labels", torch.zeros(0, 0, dtype=dtype))
            self.register_buffer("graph_id", torch.zeros(8, dtype=torch.uint8))
            if self.form.regression:
                self.net_args["label_channels"] = self.target.label_channels
        self.register_load_state_dict_pre_hook(_before_loading)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        *,
        labels: OptTensor = None,
        prepared: bool = False,
        **edges: Tensor,
    ) -> Tensor:
        """The logits of every node, or its amounts.

        Args:
            x: The features as the user passed them to ``train``.
            edge_index: The edges.
            labels: A one-hot row for each node whose label may be used, and zeros for the others.
                The default is the training labels on the training graph, and none on any other.
                A network that takes no labels ignores them.
            prepared: Whether the input comes from :meth:`prepare`. Training calls that once, not
                at every step. Amounts then stay standardised.
            **edges: ``edge_weight``, ``edge_attr`` and ``edge_type``, if training had them.
        """
        if prepared:
            return self.net(x, edge_index, **edges, **{"labels": labels} if self.use_labels else {})
        graph = self._conformed(x, edge_index, **edges)
        if self.use_labels and labels is None and self.was_trained_on(graph):
            labels = self.known_labels
        graph = self.prepare(graph)
        out = self.forward(
            graph.x, graph.edge_index, labels=labels, prepared=True, **edge_data(graph)
        )
        return self._in_users_units(out)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "form" not in state:  # Pickled by 0.4.0.
            self.form, self.edges, self.training_graph = Form(), None, None
            self.columns = None if self.scaler is None else len(self.scaler.center)

    def prepare(self, graph: Data) -> Data:
        """A copy of a checked graph, as the network reads it."""
        if graph.x.shape[1:] != (self.columns,) and (self.scaler or self.edges):
            shape = list(graph.x.shape)
            raise ValueError(f"'x' must have {self.columns} columns (got shape {shape})")
        graph = self.encoded(graph)
        x = graph.x.to(next(self.parameters()).dtype)
        graph.x = preprocess(x, scaler=self.scaler, normalize=self.normalize)
        return graph

    def _conformed(self, x: Tensor | None, edge_index: Adj, **edges: Tensor) -> Data:
        own = self.training_graph
        if own is not None and not edges and x is not None and is_edge_list(edge_index):
            listed = own.edge_index[:, : edge_index.size(1)]
            if len(x) == own.num_nodes and torch.equal(listed, edge_index.to(listed)):
                graph = Data(edge_index=own.edge_index, **edge_data(own)).to(x.device)
                return graph.update({"x": x})
        return super()._conformed(x, edge_index, **edges)

    def was_trained_on(self, graph: Data) -> bool:
        return len(graph.x) == len(self.known_labels) and torch.equal(
            identify_graph(graph.x, graph.edge_index), self.graph_id.cpu()
        )


def preprocess(x: Tensor, *, scaler: ColumnScaler | None, normalize: bool | str) -> Tensor:
    """Scale the columns, and then the rows."""
    if scaler is not None:
        x = scaler(x.to_dense())
    return F.normalize(x.to_dense(), p=2 if normalize == "l2" else 1) if normalize else x


def identify_graph(x: Tensor, edge_index: Adj) -> Tensor:
    """A hash of the features and degrees, which neither the edges' order nor their form changes."""
    degrees = degree(endpoints(edge_index)[1].long(), len(x), torch.long)
    digest = bytes.fromhex(fingerprint(x.to_dense().float(), degrees))
    return torch.tensor(list(digest), dtype=torch.uint8)


def _before_loading(
    model: NodeClassifier, weights: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    if (labels := weights.get(f"{prefix}known_labels")) is not None and model.use_labels:
        model.known_labels = model.known_labels.new_empty(labels.shape)
    # Releases up to 0.3.0 stored the bare network.
    if not prefix and not any(name.startswith("net.") for name in weights):
        for name in list(weights):
            weights[f"net.{name}"] = weights.pop(name)
