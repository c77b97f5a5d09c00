"""A network together with all that it needs to read the user's data."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import degree

from pyg_magna.graph import endpoints
from pyg_magna.tasks.data.fingerprint import fingerprint
from pyg_magna.tasks.nodes.features import ColumnScaler
from pyg_magna.tasks.nodes.settings import NodeSettings


class NodeClassifier(torch.nn.Module):
    """What a node task trains, stores and returns. ``net`` is the network itself.

    If the network takes labels as input, the classifier also keeps the training labels. It uses
    them whenever it is called on the graph that it was trained on.
    """

    known_labels: Tensor  # A row per node of the training graph. Only training nodes have ones.
    graph_id: Tensor

    def __init__(self, net: torch.nn.Module, *, in_channels: int, settings: NodeSettings) -> None:
        super().__init__()
        self.net = net
        self.scaler = ColumnScaler(in_channels) if settings.scale_features else None
        self.normalize = settings.normalize_features
        self.use_labels = settings.use_labels
        if self.use_labels:
            self.register_buffer("known_labels", torch.zeros(0, 0, dtype=torch.bool))
            self.register_buffer("graph_id", torch.zeros(8, dtype=torch.uint8))
        self.register_load_state_dict_pre_hook(_before_loading)

    def forward(
        self, x: Tensor, edge_index: Adj, *, labels: OptTensor = None, prepared: bool = False
    ) -> Tensor:
        """The logits of every node.

        Args:
            x: The features as the user passed them to ``train``.
            edge_index: The edges.
            labels: A one-hot row for each node whose label may be used, and zeros for the others.
                The default is the training labels on the training graph, and none on any other.
                A network that takes no labels ignores them.
            prepared: Whether ``x`` is already scaled. Training scales it once, not at every step.
        """
        if not prepared:
            if self.use_labels and labels is None and self._was_trained_on(x, edge_index):
                labels = self.known_labels
            x = self._preprocess(x)
        if self.use_labels:
            return self.net(x, edge_index, labels=labels)
        return self.net(x, edge_index)

    def __getattr__(self, name: str) -> Any:
        """The network's attributes, such as its layers, are the classifier's too."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "net" or name.startswith("_"):
                raise
            return getattr(self.net, name)

    def _preprocess(self, x: Tensor) -> Tensor:
        x = x.to(next(self.parameters()).dtype)
        if self.scaler is not None and x.shape[1:] != self.scaler.center.shape:
            columns = len(self.scaler.center)
            raise ValueError(f"'x' must have {columns} columns (got shape {list(x.shape)})")
        return preprocess(x, scaler=self.scaler, normalize=self.normalize)

    def _was_trained_on(self, x: Tensor, edge_index: Adj) -> bool:
        return len(x) == len(self.known_labels) and torch.equal(
            identify_graph(x, edge_index), self.graph_id.cpu()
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
