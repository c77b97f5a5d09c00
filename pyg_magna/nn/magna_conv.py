import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_magna.graph import Graph, check_edges, prepare
from pyg_magna.nn._definitions import magna_conv as definition
from pyg_magna.nn._definitions.magna_conv import Edges
from pyg_magna.nn.fused import Fused, build_lazy
from pyg_magna.nn.slots import with_loop_features
from pyg_magna.ops.dispatch import check_reference_edges
from pyg_magna.ops.feature_scores import feature_scores
from pyg_magna.ops.problem import Operands, Settings
from pyg_magna.ops.projection import project
from pyg_magna.ops.propagate import propagate


class FusedDiffusion(Fused):
    """Runs the definition's attention and hops as one fused operator."""

    _definition = definition.MAGNAConv

    def _diffuse(
        self, value: Tensor, key: Tensor, query: OptTensor, edges: Edges, return_weights: bool
    ) -> tuple[Tensor, Tensor]:
        if edges.attr is not None:
            build_lazy(self.lin_rel, edges.attr)
        reads_weight = edges.attr is not None and edges.type is None
        if not self._runs_fused(value, self.lin_rel if reads_weight else None):
            self._check_ranges(edges)
            return super()._diffuse(value, key, query, edges, return_weights)

        loops = self._loops(edges)
        mask = edges.mask
        if mask is not None:  # Which nodes are isolated now depends on the mask, so it picks loops.
            loops = "add"
        graph = prepare(edges.adj, *edges.size, loops)  # type: ignore[arg-type]
        if mask is not None:
            looped = F.pad(mask, (0, edges.size[1]), value=True)
            mask = looped if self.add_self_loops else torch.cat([mask, self._isolated(edges)])

        carry, gains = self._recurrence(edges.bipartite)
        learned = gains if isinstance(gains, Tensor) else None
        operands = Operands(
            value,
            None if key is value else key,
            None if query is value else query,
            self.att_src,
            None if query is None else self.att_dst,
            None if edges.attr is None else self._slot_scores(edges, graph),
            learned,
        )
        settings = Settings(
            self.heads,
            torch.promote_types(value.dtype, self.att_src.dtype),
            gains if learned is None else [1.0] * (self.K + 1),
            carry,
            squash=True,
            slope=float(self.negative_slope),
            top_k=self.top_k,
            dropout=float(self.dropout) if self.training else 0.0,
            hop_dropout=float(self.hop_dropout) if self.training and not edges.bipartite else 0.0,
            return_weights=return_weights,
        )
        out, alpha = propagate(graph, operands, settings, mask)
        return out, alpha[self._with_loops(edges)[1]] if return_weights else alpha

    def _slot_scores(self, edges: Edges, graph: Graph) -> Tensor:
        """The relation term of every slot."""
        assert self.lin_rel is not None and self.att_rel is not None
        attr = with_loop_features(edges.attr, edges.adj, graph, self._loops(edges), self.fill_value)
        return feature_scores(attr, self.lin_rel.weight, self.att_rel)

    def _check_ranges(self, edges: Edges) -> None:
        check_reference_edges(edges.adj, *self._by_flow(*edges.size))

    def _edges(self, x: Tensor | OptPairTensor, adj: Adj, size: Size) -> Edges:
        edges = super()._edges(x, adj, size)
        check_edges(adj, self.att_src.device)
        return edges

    def _project(self, lin: torch.nn.Module, x: Tensor) -> Tensor:
        return project(lin, x)


class MAGNAConv(FusedDiffusion, definition.MAGNAConv):
    __doc__ = definition.MAGNAConv.__doc__

    # PyG reads these from the source of the first class with this name:
    # edge_updater_type: (key: Tensor, query: Tensor, relation: OptTensor, mask: OptTensor)
    # propagate_type: (x: Tensor, alpha: Tensor, used: Tensor)
