from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Dropout, Identity, LayerNorm, Linear

from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from ._magna_conv import MAGNAConv
from ._magna_utils import MAX_WIDTH, check_count, check_probability
from ._rmagna_conv import RMAGNAConv


class MAGNABlock(torch.nn.Module):
    r"""One block of the `"Multi-hop Attention Graph Neural Network"
    <https://arxiv.org/abs/2009.14332>`_ paper.

    .. math::
        \mathbf{H} &= \mathbf{X} +
        \mathrm{MAGNAConv}(\mathrm{LayerNorm}(\mathbf{X})) \mathbf{W}_o

        \mathbf{X}' &= \mathbf{H} +
        \mathrm{ReLU}(\mathrm{LayerNorm}(\mathbf{H}) \mathbf{W}_1) \mathbf{W}_2

    Args:
        channels (int): Size of each input and output sample.
        heads (int, optional): Number of heads. (default: :obj:`8`)
        dropout (float, optional): Dropout on both branches.
            (default: :obj:`0`)
        att_dropout (float, optional): Dropout on the attention weights.
            (default: :obj:`dropout`)
        norm (bool, optional): Whether to apply LayerNorm.
            (default: :obj:`True`)
        feed_forward (bool, optional): Whether to apply the second line.
            (default: :obj:`True`)
        ff_channels (int, optional): Hidden size of the second line.
            (default: :obj:`channels`)
        **kwargs (optional): Additional arguments of :class:`MAGNAConv`. With
            :obj:`num_relations` or :obj:`rel_channels`, the layer is an
            :class:`RMAGNAConv`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F)`,
          edge indices :math:`(2, |\mathcal{E}|)`, and the layer's other inputs
        - **output:** node features :math:`(|\mathcal{V}|, F)`
    """
    _conv_class: type = MAGNAConv
    _relational_class: type = RMAGNAConv

    def __init__(
        self,
        channels: int,
        heads: int = 8,
        dropout: float = 0.0,
        att_dropout: Optional[float] = None,
        norm: bool = True,
        feed_forward: bool = True,
        ff_channels: Optional[int] = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()

        ff_channels = ff_channels or channels
        check_count('channels', channels, 1, MAX_WIDTH)
        check_count('ff_channels', ff_channels, 1, MAX_WIDTH)
        check_count('heads', heads, 1, MAX_WIDTH)
        check_probability('dropout', dropout)
        concat = kwargs.get('concat', True)
        if concat and channels % heads != 0:
            raise ValueError(f"'heads' must divide 'channels' (got {heads} "
                             f"and {channels})")
        if norm not in (True, False):
            raise ValueError(f"'norm' must be True or False (got {norm!r})")

        self.channels = channels
        relational = 'num_relations' in kwargs or 'rel_channels' in kwargs
        conv_class = self._relational_class if relational else self._conv_class
        self.conv = conv_class(
            channels,
            channels // heads if concat else channels,
            heads=heads,
            dropout=dropout if att_dropout is None else att_dropout,
            **kwargs,
        )
        self.norm_conv = LayerNorm(channels) if norm else Identity()
        self.lin_out = Linear(channels, channels, bias=False)
        normed = norm and feed_forward
        self.norm_ff = LayerNorm(channels) if normed else Identity()
        self.lin_ff1 = Linear(channels, ff_channels) if feed_forward else None
        self.lin_ff2 = Linear(ff_channels, channels) if feed_forward else None
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        edge_type: OptTensor = None,
        rel_emb: OptTensor = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor, optional): For a :class:`MAGNAConv`.
            edge_type (torch.Tensor, optional): For an :class:`RMAGNAConv`.
            rel_emb (torch.Tensor, optional): For an :class:`RMAGNAConv`.
        """
        h = self.norm_conv(x)
        if hasattr(self.conv, 'loop_emb'):
            if edge_type is None or edge_attr is not None:
                raise ValueError("The layer takes 'edge_type' alone")
            h = self.conv(h, edge_index, edge_type, rel_emb)
        else:
            if edge_type is not None or rel_emb is not None:
                raise ValueError("The layer takes no relations")
            h = self.conv(h, edge_index, edge_attr)

        x = x + self.dropout(self.lin_out(h))
        if self.lin_ff1 is not None and self.lin_ff2 is not None:
            h = self.lin_ff1(self.norm_ff(x)).relu()
            x = x + self.dropout(self.lin_ff2(h))
        return x
