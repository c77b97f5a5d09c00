from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Identity, LayerNorm, Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj

from .magna_conv import MAGNAConv
from .rmagna_conv import RMAGNAConv


class MAGNABlock(torch.nn.Module):
    r"""One block of the `"Multi-hop Attention Graph Neural Network"
    <https://arxiv.org/abs/2009.14332>`_ paper.

    .. math::
        \mathbf{H} &= \mathbf{X} + \mathrm{MAGNAConv}(\mathrm{LayerNorm}(\mathbf{X})) \mathbf{W}_o

        \mathbf{X}' &= \mathbf{H} +
        \mathrm{ReLU}(\mathrm{LayerNorm}(\mathbf{H}) \mathbf{W}_1) \mathbf{W}_2

    Args:
        channels (int): Size of each input and output sample.
        heads (int, optional): Number of heads. (default: :obj:`8`)
        dropout (float, optional): Dropout on both branches. (default: :obj:`0`)
        att_dropout (float, optional): Dropout on the attention weights.
            (default: :obj:`dropout`)
        norm (bool, optional): Whether to apply LayerNorm. (default: :obj:`True`)
        feed_forward (bool, optional): Whether to apply the second line. (default: :obj:`True`)
        ff_channels (int, optional): Hidden size of the second line. (default: :obj:`channels`)
        **kwargs (optional): Additional arguments of :class:`MAGNAConv`. With
            :obj:`num_relations` or :obj:`rel_channels`, the layer is an :class:`RMAGNAConv`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F)`, then the arguments of the layer
        - **output:** node features :math:`(|\mathcal{V}|, F)`
    """

    _plain_conv: type = MAGNAConv
    _relational_conv: type = RMAGNAConv

    def __init__(
        self,
        channels: int,
        heads: int = 8,
        dropout: float = 0.0,
        att_dropout: float | None = None,
        norm: bool = True,
        feed_forward: bool = True,
        ff_channels: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        concat = kwargs.get("concat", True)
        if heads < 1 or (concat and channels % heads != 0):
            raise ValueError(f"'heads' must divide 'channels' (got {heads} and {channels})")
        if not 0 <= dropout <= 1:
            raise ValueError(f"'dropout' must lie in [0, 1] (got {dropout})")
        if norm not in (True, False, None):
            raise ValueError(f"'norm' must be True or False (got {norm!r})")

        self.channels = channels
        self.dropout = dropout
        relational = "num_relations" in kwargs or "rel_channels" in kwargs
        self.conv = (self._relational_conv if relational else self._plain_conv)(
            channels,
            channels // heads if concat else channels,
            heads=heads,
            dropout=dropout if att_dropout is None else att_dropout,
            **kwargs,
        )
        self.norm_conv = LayerNorm(channels) if norm else Identity()
        self.lin_out = Linear(channels, channels, bias=False)
        self.norm_ff = LayerNorm(channels) if norm and feed_forward else Identity()
        self.lin_ff1 = Linear(channels, ff_channels or channels) if feed_forward else None
        self.lin_ff2 = Linear(ff_channels or channels, channels) if feed_forward else None

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    def forward(self, x: Tensor, edge_index: Adj, *args: Any, **kwargs: Any) -> Any:
        r"""Runs the forward pass of the module. Further arguments go to the layer, and attention
        weights that it returns are passed on.
        """
        if not isinstance(x, Tensor) or x.dim() != 2 or x.size(1) != self.channels:
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"'x' must be one tensor of shape [*, {self.channels}] (got {found})")
        result = self.conv(self.norm_conv(x), edge_index, *args, **kwargs)
        out = result if isinstance(result, Tensor) else result[0]
        x = x + self._drop(self._project(self.lin_out, out))
        if self.lin_ff1 is not None and self.lin_ff2 is not None:
            hidden = self._project(self.lin_ff1, self.norm_ff(x)).relu()
            x = x + self._drop(self._project(self.lin_ff2, hidden))
        return x if isinstance(result, Tensor) else (x, result[1])

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.training)

    def _project(self, lin: torch.nn.Module, x: Tensor) -> Tensor:
        return lin(x)
