"""Graphs as the tasks take them, and the record of how they were read."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

Level = Literal["nodes", "separate", "graphs"]  # Nodes of one graph, of several, or whole graphs.

MAX_VALUES = 2**31  # In a matrix of features that is made from columns or types.


@dataclass(kw_only=True)
class Form:
    """How a run reads data. Checkpoints hold it, so that new data is read as the run's own was.

    The defaults are how releases up to 0.4.0 read everything.
    """

    level: Level = "nodes"
    target: str = "y"
    regression: bool = False
    several: bool = False  # Whether `y` holds a row of labels or amounts.
    classes: list[str] | None = None  # Their names, if they are not numbered.
    split: int = 0  # Which column of masks that hold several splits.
    featureless: bool = False  # If so, `x` is each node's log-degree.
    directed: bool = True
    mirrored: bool = False  # Whether the run's own data lacked the reverse of an edge.
    edge_inputs: list[str] = field(default_factory=list)  # The attributes that are read.
    edge_types: int = 0
    weighted: bool = False
    edge_channels: int = 0  # The width of `edge_attr`, with one-hot types.
    table: dict[str, Any] | None = None  # The columns of the user's tables.
    hetero: dict[str, Any] | None = None  # The node and edge types of a HeteroData.

    @property
    def has_edge_data(self) -> bool:
        return self.weighted or self.edge_channels > 0

    def labelled(self, y: Tensor) -> Tensor:
        """Which rows of ``y`` are known. An unknown one holds NaN, or a negative class."""
        known = y.isfinite() if self.regression else y >= 0
        return known if y.dim() == 1 else known.all(1)


@dataclass(kw_only=True)
class GraphData:
    """Checked graphs on the CPU, with ``x`` and ``edge_index``, and perhaps ``y``, masks,
    ``edge_weight`` and ``edge_attr``."""

    graphs: list[Data]
    form: Form
    splits: list[str] | None = None  # The split of each separate graph.
    ids: list[str] | None = None  # Of a table's nodes.
    rows: int | None = None  # If set, only so many first nodes are the user's question.
    notes: list[str] = field(default_factory=list)  # What was understood, for the user.

    def tested_graphs(self) -> list[int]:
        """The positions of the test graphs, or of all if none is marked as one."""
        marked = [k for k, split in enumerate(self.splits or ()) if split == "test"]
        return marked or list(range(len(self.graphs)))

    def has_same_graphs(self, other: "GraphData") -> bool:
        return len(self.graphs) == len(other.graphs) and all(
            torch.equal(a.x, b.x) and torch.equal(a.edge_index.long(), b.edge_index.long())
            for a, b in zip(self.graphs, other.graphs, strict=True)
        )

    def identifying(self) -> list[Tensor]:
        """What a fingerprint covers besides ``x``, ``edge_index``, ``y`` and the splits."""
        names = "edge_weight", "edge_attr"
        tensors = [graph[name] for graph in self.graphs for name in names if name in graph]
        if any(facts := [self.form.regression, self.form.classes, self.ids]):
            text = bytearray(json.dumps(facts).encode())
            tensors.append(torch.frombuffer(text, dtype=torch.uint8))
        return tensors
