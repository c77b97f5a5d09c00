# mypy: disable-error-code="overload-cannot-match, override, misc"
import typing
from typing import Any, Optional, Tuple, Union

import torch
from torch import Tensor
from torch.nn import Parameter

from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, NoneType, OptTensor

from ._magna_conv import MAGNAConv
from ._magna_utils import MAX_WIDTH, check_count, to_edge_list

if typing.TYPE_CHECKING:
    from typing import overload
else:
    from torch.jit import _overload_method as overload

MAX_RELATIONS = 10_000_000


class RMAGNAConv(MAGNAConv):
    r"""The relation-aware attention diffusion operator from the `"Multi-hop
    Attention Graph Neural Network" <https://arxiv.org/abs/2009.14332>`_ paper.

    It is :class:`MAGNAConv` where an edge of type :math:`k` scores

    .. math::
        s_{i,j} = \mathrm{LeakyReLU} \left(
        \mathbf{a}_s^{\top} \tanh(\mathbf{W}_s \mathbf{x}_j) +
        \mathbf{a}_t^{\top} \tanh(\mathbf{W}_t \mathbf{x}_i) +
        \mathbf{a}_r^{\top} \tanh(\mathbf{W}_r \mathbf{r}_k) \right).

    Self-loops in the input are facts, and stay. Added ones use the learned
    vector :obj:`loop_emb`.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to take it
            from the first input.
        out_channels (int): Size of each head's output.
        num_relations (int, optional): Number of relations. If given, the layer
            owns their embeddings :obj:`rel_emb`. Otherwise :meth:`forward`
            takes them. (default: :obj:`None`)
        rel_channels (int, optional): Size of a relation embedding.
            (default: :obj:`in_channels`, or :obj:`out_channels` if that is
            :obj:`-1`)
        heads (int, optional): Number of heads. (default: :obj:`1`)
        *args (optional): Additional arguments of :class:`MAGNAConv`.
        **kwargs (optional): Additional arguments of :class:`MAGNAConv`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge types :math:`(|\mathcal{E}|)`,
          relation embeddings :math:`(|\mathcal{R}|, F_r)` *(optional)*
        - **output:** as for :class:`MAGNAConv`
    """
    # The code that is generated for the parent ignores an explainer's mask.
    propagate = MessagePassing.propagate

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: Optional[int] = None,
        rel_channels: Optional[int] = None,
        heads: int = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if rel_channels is None:
            rel_channels = in_channels if in_channels > 0 else out_channels
        check_count('rel_channels', rel_channels, 1, MAX_WIDTH)
        if num_relations is not None:
            check_count('num_relations', num_relations, 1, MAX_RELATIONS)
        super().__init__(in_channels, out_channels, heads, *args,
                         edge_dim=rel_channels, **kwargs)

        self.num_relations = num_relations
        self.rel_channels = rel_channels
        self.loop_emb = Parameter(torch.empty(rel_channels))
        self.rel_emb = None
        if num_relations is not None:
            self.rel_emb = Parameter(torch.empty(num_relations, rel_channels))

        self.reset_parameters()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        for embedding in self.loop_emb, self.rel_emb:
            if embedding is not None:
                torch.nn.init.normal_(embedding, std=self.rel_channels**-0.5)

    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        rel_emb: OptTensor = None,
        return_attention_weights: NoneType = None,
    ) -> Tensor:
        pass

    @overload
    def forward(  # noqa: F811
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        rel_emb: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        pass

    def forward(  # noqa: F811
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        rel_emb: OptTensor = None,
        return_attention_weights: Optional[bool] = None,
    ) -> Union[Tensor, Tuple[Tensor, Tuple[Tensor, Tensor]]]:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_type (torch.Tensor): The relation of each edge.
            rel_emb (torch.Tensor, optional): The relation embeddings, unless
                the layer owns them. (default: :obj:`None`)
            return_attention_weights (bool, optional): As for
                :class:`MAGNAConv`. (default: :obj:`None`)
        """
        edges = to_edge_list(edge_index)
        embeddings = self._embeddings(rel_emb)
        relation = self._term_by_slot(embeddings, edge_type, x.size(0))

        out, attention = self._attend_and_diffuse(x, edges, relation)
        if isinstance(return_attention_weights, bool):
            # TorchScript picks the overload by the type, not by the value.
            if torch.jit.is_scripting() or return_attention_weights:
                return out, attention
        return out

    def _embeddings(self, rel_emb: OptTensor) -> Tensor:
        if self.rel_emb is None:
            if rel_emb is not None:
                return rel_emb
        elif rel_emb is None:
            return self.rel_emb
        raise ValueError("Pass 'rel_emb' if, and only if, the layer has no "
                         "'num_relations'")

    def _term_by_type(self, rel_emb: Tensor) -> Tensor:
        r"""The term of each relation, and last that of added self-loops."""
        loop_emb = self.loop_emb.unsqueeze(0)
        return self._relation_term(torch.cat([rel_emb, loop_emb]))

    def _term_by_slot(self, rel_emb: Tensor, edge_type: Tensor,
                      num_nodes: int) -> Tensor:
        table = self._term_by_type(rel_emb)
        edges = table[:-1].index_select(0, edge_type.long())
        return torch.cat([edges, table[-1].expand(num_nodes, -1)])

    def _loops(self) -> str:
        return 'add' if self.add_self_loops else 'isolated'
