from typing import Any

from torch import Tensor
from torch.fx import Proxy
from torch_geometric.typing import Adj, OptTensor

from pyg_magna.nn import reference
from pyg_magna.nn.conv.edges import Output
from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.conv.rmagna_conv import RMAGNAConv
from pyg_magna.nn.models.parts import (
    Norm,
    Traceable,
    build_norm,
    drop,
    linear,
    normalise,
    takes_batch,
    upgrade_dropout,
)


class MAGNABlock(reference.MAGNABlock, Traceable):
    r"""One block of the `"Multi-hop Attention Graph Neural Network"
    <https://arxiv.org/abs/2009.14332>`_ paper.

    .. math::
        \mathbf{H} &= \mathbf{X} + \mathrm{MAGNAConv}(\mathrm{Norm}(\mathbf{X})) \mathbf{W}_o

        \mathbf{X}' &= \mathbf{H} +
        \mathrm{ReLU}(\mathrm{Norm}(\mathbf{H}) \mathbf{W}_1) \mathbf{W}_2

    Args:
        channels (int): Size of each input and output sample.
        heads (int, optional): Number of heads. (default: :obj:`8`)
        dropout (float, optional): Dropout on both branches. (default: :obj:`0`)
        att_dropout (float, optional): Dropout on the attention weights.
            (default: :obj:`dropout`)
        norm (bool or str or torch.nn.Module, optional): :obj:`True` for LayerNorm on each node,
            one of PyG's names such as :obj:`"batch_norm"`, or a module to copy.
            (default: :obj:`True`)
        feed_forward (bool, optional): Whether to apply the second line. (default: :obj:`True`)
        ff_channels (int, optional): Hidden size of the second line. (default: :obj:`channels`)
        norm_kwargs (dict, optional): Arguments of the norm. (default: :obj:`None`)
        **kwargs (optional): Additional arguments of :class:`MAGNAConv`. With
            :obj:`num_relations` or :obj:`rel_channels`, the layer is an :class:`RMAGNAConv`.
    """

    _conv_class = MAGNAConv
    _relational_class = RMAGNAConv
    norm_conv: Any
    norm_ff: Any
    supports_norm_batch = False

    def __init__(
        self,
        channels: int,
        heads: int = 8,
        dropout: float = 0.0,
        att_dropout: float | None = None,
        norm: Norm = True,
        feed_forward: bool = True,
        ff_channels: int | None = None,
        *,
        norm_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            channels=channels,
            heads=heads,
            dropout=dropout,
            att_dropout=att_dropout,
            norm=False,
            feed_forward=feed_forward,
            ff_channels=ff_channels,
            **kwargs,
        )
        self.norm_conv = build_norm(norm, channels, norm_kwargs)
        self.norm_ff = build_norm(norm if feed_forward else None, channels, norm_kwargs)
        self.supports_norm_batch = takes_batch(self.norm_conv)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_dropout(self)

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Adj,
        *args: Any,
        batch: OptTensor = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> Output:
        """Runs the forward pass of the module.

        ``batch`` and ``batch_size`` go to a norm that acts per graph. Further arguments, such as
        ``edge_weight``, go to the layer, and attention weights that it returns are passed on.
        """
        if not isinstance(x, Proxy) and (
            not isinstance(x, Tensor) or x.dim() not in (2, 3) or x.size(-1) != self.channels
        ):
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(
                f"'x' must be one tensor of shape [..., {self.channels}] (got {found})"
            )
        graphs = (batch, batch_size) if self.supports_norm_batch else ()
        result = self.conv(normalise(self.norm_conv, x, *graphs), edge_index, *args, **kwargs)
        if isinstance(result, tuple):
            return self._add_branches(x, result[0], graphs), result[1]
        return self._add_branches(x, result, graphs)

    def _add_branches(self, x: Tensor, diffused: Tensor, graphs: tuple = ()) -> Tensor:
        """All that follows the layer. ``graphs`` holds the norm's further arguments."""
        x = x + drop(self.dropout, linear(self.lin_out, diffused, internal=True))
        if self.lin_ff1 is None or self.lin_ff2 is None:
            return x
        hidden = linear(self.lin_ff1, normalise(self.norm_ff, x, *graphs), internal=True).relu()
        return x + drop(self.dropout, linear(self.lin_ff2, hidden, internal=True))
