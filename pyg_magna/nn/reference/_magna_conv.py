# mypy: disable-error-code="overload-cannot-match, arg-type"
import typing
from typing import Any, Optional, Tuple, Union

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import ModuleList, Parameter

from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import glorot, reset, zeros
from torch_geometric.typing import Adj, NoneType, OptTensor
from torch_geometric.utils import softmax

from ._magna_utils import (
    MAX_DEPTH,
    MAX_WIDTH,
    Hop,
    append_loop_attr,
    append_loops,
    check_count,
    check_probability,
    to_edge_list,
    used_slots,
)

if typing.TYPE_CHECKING:
    from typing import overload
else:
    from torch.jit import _overload_method as overload


class MAGNAConv(MessagePassing):
    r"""The attention diffusion operator from the `"Multi-hop Attention Graph
    Neural Network" <https://arxiv.org/abs/2009.14332>`_ paper.

    .. math::
        s_{i,j} &= \mathrm{LeakyReLU} \left(
        \mathbf{a}_s^{\top} \tanh(\mathbf{W}_s \mathbf{x}_j) +
        \mathbf{a}_t^{\top} \tanh(\mathbf{W}_t \mathbf{x}_i) +
        \mathbf{a}_r^{\top} \tanh(\mathbf{W}_r \mathbf{e}_{i,j}) \right)

        A_{i,j} &= \mathrm{softmax}_j (s_{i,j})

        \mathbf{Z}^{(0)} &= \mathbf{X} \mathbf{W}^{\top}

        \mathbf{Z}^{(k+1)} &= (1 - \alpha) \mathbf{A} \mathbf{Z}^{(k)} +
        \alpha \mathbf{Z}^{(0)}

    Each head outputs :math:`\mathbf{Z}^{(K)}`. A node that no edge enters
    attends to itself.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to take it
            from the first input.
        out_channels (int): Size of each head's output.
        heads (int, optional): Number of heads. (default: :obj:`1`)
        concat (bool, optional): If :obj:`False`, heads are averaged.
            (default: :obj:`True`)
        negative_slope (float, optional): Slope of the LeakyReLU.
            (default: :obj:`0.2`)
        dropout (float, optional): Dropout on the attention weights, drawn
            afresh at every hop. (default: :obj:`0`)
        add_self_loops (bool, optional): If :obj:`True`, every node gets
            exactly one self-loop. (default: :obj:`True`)
        edge_dim (int, optional): Size of the edge features.
            (default: :obj:`None`)
        fill_value (float or torch.Tensor or str, optional): The features of
            added self-loops, or the reduction over a node's incoming edges
            that gives them. (default: :obj:`"mean"`)
        bias (bool, optional): Whether to learn an additive bias.
            (default: :obj:`True`)
        K (int, optional): Number of hops, at most 1,000. (default: :obj:`6`)
        alpha (float, optional): Restart probability. (default: :obj:`0.15`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V}|, H * F_{out})`, and
          with :obj:`return_attention_weights=True` also
          :math:`((2, |\mathcal{E}'|), (|\mathcal{E}'|, H))`, where
          :math:`\mathcal{E}'` includes the added self-loops
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: Optional[int] = None,
        fill_value: Union[float, Tensor, str] = 'mean',
        bias: bool = True,
        *,
        K: int = 6,
        alpha: float = 0.15,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault('aggr', 'add')
        super().__init__(node_dim=0, **kwargs)

        check_count('heads', heads, 1, MAX_WIDTH)
        check_count('out_channels', out_channels, 1, MAX_WIDTH // heads)
        check_count('K', K, 0, MAX_DEPTH)
        check_probability('alpha', alpha)
        check_probability('dropout', dropout)
        if isinstance(fill_value, int):  # For TorchScript.
            fill_value = float(fill_value)

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = float(dropout)
        self.add_self_loops = add_self_loops
        self.edge_dim = edge_dim
        self.fill_value = fill_value
        self.K = int(K)
        self.alpha = float(alpha)

        self._create_parameters(in_channels, bias)
        self.further_hops = ModuleList(Hop(self.flow) for _ in range(K - 1))

        MAGNAConv.reset_parameters(self)  # A subclass is not yet built.

    def _create_parameters(self, in_channels: int, bias: bool) -> None:
        self.lin = self._linear(in_channels)
        self._create_score(in_channels)
        self.lin_rel = self.att_rel = None
        if self.edge_dim is not None:
            self.lin_rel = self._linear(self.edge_dim)
            self.att_rel = self._vector()
        width = self.out_channels * (self.heads if self.concat else 1)
        self.bias = Parameter(torch.empty(width)) if bias else None

    def _create_score(self, in_channels: int) -> None:
        self.lin_src, self.att_src = self._linear(in_channels), self._vector()
        self.lin_dst, self.att_dst = self._linear(in_channels), self._vector()

    def _linear(self, in_channels: int) -> Linear:
        width = self.heads * self.out_channels
        return Linear(in_channels, width, False, weight_initializer='glorot')

    def _vector(self) -> Parameter:
        return Parameter(torch.empty(1, self.heads, self.out_channels))

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith('att'):
                glorot(parameter)
        zeros(self.bias)

    @overload
    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: NoneType = None,
    ) -> Tensor:
        pass

    @overload
    def forward(  # noqa: F811
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = True,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        pass

    def forward(  # noqa: F811
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: Optional[bool] = None,
    ) -> Union[Tensor, Tuple[Tensor, Tuple[Tensor, Tensor]]]:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor, optional): The edge features.
                (default: :obj:`None`)
            return_attention_weights (bool, optional): If :obj:`True`, also
                returns the tuple :obj:`(edge_index, attention_weights)`: the
                one-hop matrix :math:`\mathbf{A}` before dropout.
                (default: :obj:`None`)
        """
        edges = to_edge_list(edge_index)
        relation: OptTensor = None
        if edge_attr is not None:
            if edge_attr.dim() == 1:
                edge_attr = edge_attr.view(-1, 1)
            replaced = edges[0] == edges[1]
            if not self.add_self_loops:
                replaced = torch.zeros_like(replaced)
            edge_attr = append_loop_attr(edge_attr, self._target(edges),
                                         replaced, x.size(0), self.fill_value)
            relation = self._relation_term(edge_attr)

        out, attention = self._attend_and_diffuse(x, edges, relation)
        if isinstance(return_attention_weights, bool):
            # TorchScript picks the overload by the type, not by the value.
            if torch.jit.is_scripting() or return_attention_weights:
                return out, attention
        return out

    def _attend_and_diffuse(
        self,
        x: Tensor,
        edge_index: Tensor,
        relation: OptTensor,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        target, num_nodes = self._target(edge_index), x.size(0)
        slots = used_slots(edge_index, target, num_nodes, self._loops())
        edge_index = append_loops(edge_index, num_nodes)[:, slots]
        if relation is not None:
            relation = relation[slots]

        key = self._term(self.lin_src(x), self.att_src)
        query = self._term(self.lin_dst(x), self.att_dst)
        # edge_updater_type: (key: Tensor, query: Tensor, relation: OptTensor)
        alpha = self.edge_updater(edge_index, key=key, query=query,
                                  relation=relation)

        out = value = self._by_head(self.lin(x))
        for _ in range(self.K):
            dropped = F.dropout(alpha, self.dropout, self.training)
            # propagate_type: (x: Tensor, alpha: Tensor, slots: Tensor)
            out = self.propagate(edge_index, x=out, alpha=dropped, slots=slots)
            out = (1 - self.alpha) * out + self.alpha * value

        out = out.flatten(1) if self.concat else out.mean(dim=1)
        if self.bias is not None:
            out = out + self.bias
        return out, (edge_index, alpha)

    def edge_update(self, key_j: Tensor, query_i: Tensor, relation: OptTensor,
                    index: Tensor, dim_size: Optional[int]) -> Tensor:
        score = self._score(key_j, query_i, relation)
        return softmax(score, index, num_nodes=dim_size)

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha.unsqueeze(-1) * x_j

    def explain_message(self, inputs: Tensor, slots: Tensor,
                        dim_size: int) -> Tensor:
        mask = self._edge_mask
        mask = mask.sigmoid() if self._apply_sigmoid else mask
        mask = F.pad(mask, (0, dim_size), value=1)  # Added loops stay.
        return inputs * mask[slots].view(-1, 1, 1)

    def _score(self, key_j: Tensor, query_i: Tensor,
               relation: OptTensor) -> Tensor:
        score = key_j + query_i
        if relation is not None:
            score = score + relation
        return F.leaky_relu(score, self.negative_slope)

    def _term(self, x: Tensor, att: Tensor) -> Tensor:
        r"""One of the score's three terms, per head."""
        return (self._by_head(x).tanh() * att).sum(dim=-1)

    def _relation_term(self, edge_attr: Tensor) -> Tensor:
        if self.lin_rel is None:
            raise ValueError("'edge_attr' needs a layer with 'edge_dim'")
        return self._term(self.lin_rel(edge_attr), self.att_rel)

    def _loops(self) -> str:
        return 'replace' if self.add_self_loops else 'isolated'

    def _target(self, edge_index: Tensor) -> Tensor:
        return edge_index[1 if self.flow == 'source_to_target' else 0]

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.out_channels))

    def __repr__(self) -> str:
        return (f'{self.__class__.__name__}({self.in_channels}, '
                f'{self.out_channels}, heads={self.heads}, K={self.K}, '
                f'alpha={self.alpha})')
