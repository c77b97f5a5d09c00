"""One graph on several processes, each of which holds some of the nodes' rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_magna.distributed import ShardingError, shard
from pyg_magna.distributed.layout import split_evenly
from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import check_modules
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.nodes.classifier import NodeClassifier, identify_graph
from pyg_magna.tasks.nodes.settings import NodeSettings
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.scaling import ColumnScaler
from pyg_magna.tasks.setup import Setup
from pyg_magna.tasks.training import distributed


@dataclass(kw_only=True)
class GraphRows(GraphData):
    """One graph whose ``x`` holds only this process's rows, and the hashes of the whole."""

    fingerprint: str
    graph_id: Tensor


def shared_out(setup: Setup, device: torch.device) -> Setup:
    """This process's part of ``setup``, if several train on one whole graph."""
    data, ranks = setup.data, distributed.world_size()
    if ranks == 1 or setup.task_class is not MaskedNodes:
        return setup
    assert isinstance(data, GraphData) and isinstance(setup.settings, NodeSettings)
    recipes = [recipe.settings for recipe in setup.recipes().values()] or [setup.settings]
    if any(getattr(settings, "num_neighbors", None) is not None for settings in recipes):
        return setup
    try:
        if not kernels_allowed(torch.empty(0, device=device)):
            raise ShardingError("Cannot shard without the fused kernels")
        for settings in recipes:
            with torch.device("meta"):
                model = MaskedNodes.create_model(settings, {"in_channels": 1, "out_channels": 2})
            check_modules(model.net)
    except ShardingError as error:
        notes = [*data.notes, f"every process runs the whole graph. {error}"]
        return setup._replace(data=replace(data, notes=notes))

    (whole,) = data.graphs
    # Copies, so that nothing keeps the whole features or their file in memory.
    graph = Data(**{name: value.clone() for name, value in whole.items() if name != "x"})
    graph.x, graph.num_nodes = whole.x.tensor_split(ranks)[distributed.rank()].clone(), len(whole.x)
    rows = GraphRows(
        **vars(replace(data, graphs=[graph])),
        fingerprint=MaskedNodes.fingerprint_of(data, setup.settings),
        graph_id=identify_graph(whole.x, whole.edge_index),
    )
    return setup._replace(data=rows, task_class=ShardedNodes)


class ShardedNodes(MaskedNodes):
    """Every step runs one sharded model on the whole graph."""

    sharded = True
    data: GraphRows

    def __init__(self, data: GraphRows, *, settings: NodeSettings, device: torch.device) -> None:
        self.ranks = Ranks()
        self.everyones_rows = split_evenly(data.graphs[0].num_nodes, self.ranks.size)
        own = self.everyones_rows[self.ranks.rank]
        self.rows = slice(own.start, own.stop)
        super().__init__(data, settings=settings, device=device)

    @classmethod
    def fingerprint_of(cls, data: GraphData, settings: NodeSettings) -> str:
        assert isinstance(data, GraphRows)
        return data.fingerprint

    def build_model(self) -> NodeClassifier:
        model = super().build_model()
        shard(model.net)
        return model

    def for_one_process(self, model: torch.nn.Module) -> torch.nn.Module:
        alone = super().build_model()
        alone.load_state_dict(model.state_dict())
        return alone.eval()

    def loss(self, model: torch.nn.Module, batch: Tensor, share: slice) -> tuple[Tensor, int]:
        nodes = self._own(self.nodes["train"][batch[share]])
        rows = (nodes - self.rows.start).to(self.device)
        return self._graph_loss(model, self.graph, rows=rows, y=self.graph.y[nodes])

    @torch.no_grad()
    def _predict(self, model: torch.nn.Module, split: str) -> Tensor:
        logits = self.logits(model, self.graph)[self._own(self.nodes[split]) - self.rows.start]
        return torch.cat(self.ranks.gather_objects(logits.cpu()))

    def _own(self, nodes: Tensor) -> Tensor:
        return nodes[(nodes >= self.rows.start) & (nodes < self.rows.stop)]

    def _graph_id(self) -> Tensor:
        return self.data.graph_id

    def _total(self, value: Tensor) -> Tensor:
        return distributed.total(value.to(self.device, copy=True))

    def _fitted_scaler(self, x: Tensor) -> ColumnScaler:
        """A median needs a whole column, so each process fits some of the columns."""
        outgoing = [[part] for part in x.to(self.device).tensor_split(self.ranks.size, dim=1)]
        width = outgoing[self.ranks.rank][0].size(1)
        parts = self.ranks.exchange(
            outgoing, [[(len(rows), width)] for rows in self.everyones_rows]
        )
        own = super()._fitted_scaler(torch.cat([part.cpu() for (part,) in parts]))
        scaler, fitted = ColumnScaler(x.size(1)), self.ranks.gather_objects((own.center, own.scale))
        scaler.center, scaler.scale = map(torch.cat, zip(*fitted, strict=True))
        return scaler
