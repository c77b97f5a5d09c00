from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from .magna_conv import Edges, MAGNAConv
from .magna_utils import check_features, to_edge_list


class RMAGNAConv(MAGNAConv):
    r"""The relation-aware attention diffusion operator from the `"Multi-hop Attention Graph Neural
    Network" <https://arxiv.org/abs/2009.14332>`_ paper.

    It is :class:`MAGNAConv` where an edge of type :math:`k` scores

    .. math::
        s_{i,j} = \mathrm{LeakyReLU} \left(
        \mathbf{a}_s^{\top} \tanh(\mathbf{W}_s \mathbf{x}_j) +
        \mathbf{a}_t^{\top} \tanh(\mathbf{W}_t \mathbf{x}_i) +
        \mathbf{a}_r^{\top} \tanh(\mathbf{W}_r \mathbf{r}_k) \right).

    Self-loops in the input are facts, and stay. Added ones use the learned vector :obj:`loop_emb`.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to take it from the first input.
        out_channels (int): Size of each head's output.
        num_relations (int, optional): Number of relations. If given, the layer owns their
            embeddings :obj:`rel_emb`. Otherwise :meth:`forward` takes them. (default: :obj:`None`)
        rel_channels (int, optional): Size of a relation embedding.
            (default: :obj:`in_channels`, or :obj:`out_channels` if that is :obj:`-1`)
        heads (int, optional): Number of heads. (default: :obj:`1`)
        *args, **kwargs (optional): Additional arguments of :class:`MAGNAConv`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`, edge types :math:`(|\mathcal{E}|)`,
          relation embeddings :math:`(|\mathcal{R}|, F_r)` *(optional)*
        - **output:** as for :class:`MAGNAConv`
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int | None = None,
        rel_channels: int | None = None,
        heads: int = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if rel_channels is None:
            rel_channels = in_channels if in_channels > 0 else out_channels
        for name, count in ("num_relations", num_relations), ("rel_channels", rel_channels):
            if count is not None and count < 1:
                raise ValueError(f"'{name}' must be 1 or more (got {count})")
        super().__init__(in_channels, out_channels, heads, *args, edge_dim=rel_channels, **kwargs)  # type: ignore[misc]

        self.num_relations = num_relations
        self.rel_channels = rel_channels
        self.loop_emb = Parameter(torch.empty(rel_channels))
        self.rel_emb = None
        if num_relations is not None:
            self.rel_emb = Parameter(torch.empty(num_relations, rel_channels))

        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for embedding in self.loop_emb, self.rel_emb:
            if embedding is not None:
                torch.nn.init.normal_(embedding, std=self.rel_channels**-0.5)

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        rel_emb: OptTensor = None,
        return_attention_weights: bool | None = None,
        edge_mask: OptTensor = None,
    ) -> Any:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_type (torch.Tensor): The relation of each edge.
            rel_emb (torch.Tensor, optional): The relation embeddings, unless the layer owns them.
                (default: :obj:`None`)
            return_attention_weights (bool, optional): As for :class:`MAGNAConv`.
                (default: :obj:`None`)
            edge_mask (torch.Tensor, optional): One boolean per edge. Where it is :obj:`False`, the
                edge gets a weight of exactly zero. (default: :obj:`None`)
        """
        if not isinstance(x, Tensor):
            raise ValueError("'x' must be one tensor: join node sets with 'to_homogeneous()'")
        edges = self._edges(x, edge_index, None)
        if (rel_emb is None) == (self.rel_emb is None):
            raise ValueError("Pass 'rel_emb' if, and only if, the layer has no 'num_relations'")
        rel_emb = self.rel_emb if rel_emb is None else rel_emb
        assert rel_emb is not None
        check_features("rel_emb", rel_emb, self.lin_rel, x.device)
        shape = to_edge_list(edge_index).shape[1:]
        checks = [("edge_type", edge_type, (torch.int64, torch.int32))]
        if edge_mask is not None:
            checks.append(("edge_mask", edge_mask, (torch.bool,)))  # type: ignore[arg-type]
        for name, given, dtypes in checks:
            if not isinstance(given, Tensor):
                raise ValueError(f"'{name}' must be a tensor (got {type(given).__name__})")
            if given.dtype not in dtypes or given.shape != shape or given.device != x.device:
                raise ValueError(
                    f"'{name}' must be {dtypes[0]} of shape {list(shape)} on {x.device} "
                    f"(got {given.dtype} of shape {list(given.shape)} on {given.device})"
                )
        edges = Edges(edge_index, edges.size, False, rel_emb, edge_type, edge_mask)
        return self._forward(x, edges, bool(return_attention_weights))

    def _relation_scores(self, edges: Edges, used: Tensor) -> Tensor:
        table = self._type_scores(edges)
        loops = table[-1].expand(edges.size[1], -1)
        return torch.cat([table[:-1].index_select(0, edges.type), loops])[used]

    def _type_scores(self, edges: Edges) -> Tensor:
        r"""The term of each relation, and last that of the added self-loops."""
        return self._feature_scores(torch.cat([edges.attr, self.loop_emb.unsqueeze(0)]))

    def _loops(self, edges: Edges) -> str:
        return "add" if self.add_self_loops else "isolated"
