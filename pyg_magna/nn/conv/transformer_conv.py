# mypy: disable-error-code="overload-cannot-match"
# ruff: noqa: F811
from typing import TYPE_CHECKING

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, NoneType, OptTensor, PairTensor, SparseTensor

from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.nn.checks import check_nodes
from pyg_magna.nn.conv.edge_inputs import read_edge_attr
from pyg_magna.nn.conv.edges import EdgeList, Edges, Output, by_flow, count_nodes
from pyg_magna.nn.conv.fused import Fused, per_sample
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import pyg_dtype, widen
from pyg_magna.nn.reference._magna_utils import to_edge_list
from pyg_magna.ops.edge_products import dot_with_targets, sum_into_targets
from pyg_magna.ops.library import replaced
from pyg_magna.ops.projection import multiply, project, project_together
from pyg_magna.ops.propagate import Operands, Settings, edge_softmax, propagate

if TYPE_CHECKING:
    from typing import overload
else:
    from pyg_magna._compat import script_overload as overload


class TransformerConv(Fused, torch_geometric.nn.TransformerConv, fuses=True):
    """PyG's :class:`~torch_geometric.nn.conv.TransformerConv` on fused kernels.

    Arguments, ``state_dict`` and results are PyG's, except that scores and sums stay in fp32 when
    the features are fp16 or bf16.
    """

    _alpha: OptTensor

    @overload
    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: NoneType = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Tensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        pass

    @overload
    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: SparseTensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> tuple[Tensor, SparseTensor]:
        pass

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        """Runs the layer, with the arguments of PyG's. ``x`` may also be ``[B, N, F]``."""
        x = (x, x) if isinstance(x, Tensor) else x
        if not torch.jit.is_scripting():
            out, alpha = self._forward(
                x, edge_index, edge_attr, isinstance(return_attention_weights, bool)
            )
        else:  # TorchScript compiles only these lines, so its layer runs without this package.
            query = self._by_head(self.lin_query(x[1]))
            key, value = self._by_head(self.lin_key(x[0])), self._by_head(self.lin_value(x[0]))
            out = self.propagate(edge_index, query=query, key=key, value=value, edge_attr=edge_attr)
            out, alpha = self._add_root(out, self.lin_skip(x[1])), self._take_weights()

        if isinstance(return_attention_weights, bool):  # As in PyG, False returns them too.
            assert alpha is not None
            if isinstance(edge_index, Tensor):
                return out, (edge_index, alpha)
            else:
                return out, edge_index.set_value(alpha.movedim(-2, 0), layout="coo")
        else:
            return out

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, self.out_channels))

    def _take_weights(self) -> OptTensor:
        """PyG's ``message`` leaves them on the layer."""
        alpha = self._alpha
        self._alpha = None
        return alpha

    def _add_root(self, heads: Tensor, root: OptTensor) -> Tensor:
        """Join the heads, and mix in each target's own projection."""
        out = heads.flatten(-2) if self.concat else heads.mean(dim=-2)
        if root is None or not self.root_weight:
            return out
        if self.lin_beta is None:
            return out + root
        else:
            share = self.lin_beta(torch.cat([out, root, out - root], dim=-1)).sigmoid()
            return share * root + (1 - share) * out

    def _forward(
        self, x: PairTensor, adj: Adj, attr: OptTensor, return_weights: bool
    ) -> tuple[Tensor, OptTensor]:
        (x_src, x_dst), lin_edge = x, self.lin_edge
        parameter = next(self.lin_value.parameters())
        if x_dst is None:
            raise ValueError("'x' must hold the features of both node sets")
        check_nodes(x_src, x_dst, self.lin_key, self.lin_query, parameter.device)
        size, reason = count_nodes(adj, x_src, x_dst, None, "none", self.flow), None
        if lin_edge is not None:
            attr = read_edge_attr(adj, attr, lin_edge, parameter)
            if attr is None:
                raise ValueError("The layer has an 'edge_dim', so it needs 'edge_attr'")
        elif attr is not None:  # PyG adds them to the values as they are.
            reason = "'edge_attr' was given without 'edge_dim'"
        edges = Edges(adj, *size, "none", self.flow, attr)

        fused = self._runs_fused(x_src, edges, lin_edge, reason=reason)
        lins = [self.lin_query, self.lin_skip] if self.root_weight else [self.lin_query]
        if x_dst is x_src:
            key, value, query, *root = project_together(
                [self.lin_key, self.lin_value, *lins], x_src, internal=fused
            )
        else:
            key, value = project_together([self.lin_key, self.lin_value], x_src, internal=fused)
            query, *root = (project(lin, x_dst, internal=fused) for lin in lins)
        attend = self._attend_fused if fused else self._attend_reference
        heads, alpha = attend(
            edges, Operands(value, key, query), pyg_dtype(value, value), return_weights
        )
        return self._add_root(heads, root[0] if root else None), alpha

    def _attend_fused(
        self, edges: Edges, nodes: Operands, dtype: torch.dtype, return_weights: bool
    ) -> tuple[Tensor, OptTensor]:
        graph, attr, wide = edges.prepare(), edges.attr, compute_dtype(dtype)
        scale, p, share = self.out_channels**-0.5, self._dropout_rate(), current_share()
        att = nodes.value.new_full((1, self.heads, self.out_channels), scale, dtype=wide)
        settings = Settings(
            heads=self.heads, dtype=dtype, dropout=p, pair="product", projected=True
        )
        if attr is None and not return_weights:
            out = share.propagate(graph, replaced(nodes, att_src=att), settings)
            return self._by_head(out), None

        assert nodes.key is not None and nodes.query is not None
        value, key, query = share.to_heads(nodes.value, nodes.key, nodes.query)
        operands = Operands(value, key, query, att_src=share.own_heads(att, dim=1))
        heads = value.size(-1) // self.out_channels

        # Edge features are linear in both places. So the query is projected down to their width
        # for the score, and they are projected up to the values' only after they are summed.
        with torch.autocast(nodes.value.device.type, enabled=False):
            if attr is not None:
                attr, weight = attr.to(wide), self._edge_weight_by_head(wide)
                weight = share.own_heads(share.own_heads(weight, dim=0), dim=1)
                query = multiply(query.to(wide), weight.T * scale, internal=True)
                score = dot_with_targets(attr, query.unflatten(-1, (heads, -1)), graph)
                operands = replaced(operands, edge_score=score)
            alpha = edge_softmax(
                graph,
                operands,
                replaced(
                    settings, heads=heads, dropout=0.0, dtype=dtype if return_weights else wide
                ),
            )
            dropped = share.drop_weights(alpha, p)
            hop = Settings(heads=heads, dtype=dtype, softmax=False, projected=True)
            out = propagate(graph, Operands(value, edge_score=dropped), hop)
            if attr is not None:
                sums = sum_into_targets(attr, dropped.to(wide), graph).flatten(-2)
                out = (out + multiply(sums, weight, internal=True)).to(dtype)
        return self._by_head(share.to_rows(out)), alpha

    def _edge_weight_by_head(self, dtype: torch.dtype) -> Tensor:
        """``[H * C, H * D]``, a block per head. One such product is quicker than H narrow ones."""
        weight = self.lin_edge.weight.to(dtype).view(self.heads, self.out_channels, 1, -1)
        own_head = torch.eye(self.heads, dtype=dtype, device=weight.device)[:, None, :, None]
        return (weight * own_head).flatten(2).flatten(0, 1)

    def _attend_reference(
        self, edges: Edges, nodes: Operands, dtype: torch.dtype, return_weights: bool
    ) -> tuple[Tensor, OptTensor]:
        listed, weights = EdgeList(edges, to_edge_list(edges.adj), slots=None), []
        size = by_flow(self.flow, edges.num_sources, edges.num_targets)

        def attend(*projected: Tensor) -> Tensor:
            # Returned weights must be the tensor that was used, so they keep the output's dtype.
            value, key, query = (
                self._by_head(x if return_weights else widen(x)) for x in projected
            )
            # GraphMaskExplainer reads both ends of an edge under this name.
            gated = "explain_message" in self.__dict__
            ends = {"x": by_flow(self.flow, value, query)} if gated else {}
            out = self._pass_messages(
                listed, query=query, key=key, value=value, edge_attr=edges.attr, size=size, **ends
            )
            weights.append(self._take_weights())
            return out

        out = per_sample(attend, nodes.value, nodes.key, nodes.query).to(dtype)
        if not return_weights:
            return out, None
        return out, weights[0] if out.dim() == 3 else torch.stack(weights)
