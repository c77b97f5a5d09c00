from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_magna.graph import Graph, check_edges, prepare
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.nn.conv.fused import Fused, build_lazy
from pyg_magna.nn.conv.slots import with_loop_features
from pyg_magna.nn.reference import magna_conv as definition
from pyg_magna.nn.reference.magna_conv import Edges
from pyg_magna.nn.reference.magna_utils import unit_length
from pyg_magna.ops.dispatch import check_reference_edges
from pyg_magna.ops.feature_scores import feature_scores
from pyg_magna.ops.projection import project, project_together
from pyg_magna.ops.propagate import propagate, propagate_with_attention
from pyg_magna.ops.propagate.arguments import Operands, Settings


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
        learned = None
        if isinstance(gains, Tensor):
            learned = gains.reshape(self.K + 1, -1).expand(-1, value.size(1))
        dtype = torch.promote_types(value.dtype, self._parameter.dtype)
        pair, vectors = "", (self.att_src, None if query is None else self.att_dst)
        if self._scores_pairs:
            pair = "sum" if self.score == "gatv2" else "product"
            key, query, vectors = self._pair_terms(key, query, edges.size[1], dtype)
        operands = Operands(
            value,
            None if key is value else key,
            None if query is value else query,
            *vectors,
            None if edges.attr is None else self._slot_scores(edges, graph),
            learned,
            None if mask is None else mask.to(compute_dtype(dtype)).log(),
        )
        settings = Settings(
            self.heads,
            dtype,
            gains if learned is None else [1.0] * (self.K + 1),
            carry,
            use_tanh=self.score == "magna",
            negative_slope=float(self.negative_slope),
            top_k=self.top_k,
            dropout=float(self.dropout) if self.training else 0.0,
            hop_dropout=float(self.hop_dropout) if self.training and not edges.bipartite else 0.0,
            pair=pair,
        )
        if not return_weights:
            return propagate(graph, operands, settings), value
        slots = self._with_loops(edges)[1].nonzero().squeeze(1)
        return propagate_with_attention(graph, operands, settings, slots=slots)

    def _pair_terms(
        self, key: Tensor, query: OptTensor, targets: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, tuple]:
        """Both ends of a pair score, and the weight of each channel in it."""
        query = key.new_zeros(targets, key.size(1)) if query is None else query
        if self.score == "cosine":
            shared, key = query is key, unit_length(self._by_head(key)).flatten(1)
            query = key if shared else unit_length(self._by_head(query)).flatten(1)
        if self.att is not None:
            return key, query, (self.att, None)
        ones = key.new_ones(1, self.heads, self.out_channels, dtype=compute_dtype(dtype))
        return key, query, (ones * self._pair_weight(), None)

    def _slot_scores(self, edges: Edges, graph: Graph) -> Tensor:
        """The relation term of every slot."""
        assert self.lin_rel is not None and self.att_rel is not None
        attr = with_loop_features(edges.attr, edges.adj, graph, self._loops(edges), self.fill_value)
        return feature_scores(attr, self.lin_rel.weight, self.att_rel)

    def _check_ranges(self, edges: Edges) -> None:
        check_reference_edges(edges.adj, *self._by_flow(*edges.size))

    def _edges(self, x: Tensor | OptPairTensor, adj: Adj, size: Size) -> Edges:
        edges = super()._edges(x, adj, size)
        check_edges(adj, self._parameter.device)
        return edges

    def _project_nodes(self, x_src: Tensor, x_dst: OptTensor, bipartite: bool) -> Any:
        lins = self.lin, self.lin_src, self.lin_dst
        if bipartite or None in lins:
            return super()._project_nodes(x_src, x_dst, bipartite)
        return project_together(lins, x_src)

    def _project(self, lin: torch.nn.Module, x: Tensor) -> Tensor:
        return project(lin, x)


class MAGNAConv(FusedDiffusion, definition.MAGNAConv):
    __doc__ = definition.MAGNAConv.__doc__

    # PyG reads these from the source of the first class with this name:
    # edge_updater_type: (key: Tensor, query: Tensor, relation: OptTensor, mask: OptTensor)
    # propagate_type: (x: Tensor, alpha: Tensor, used: Tensor)
