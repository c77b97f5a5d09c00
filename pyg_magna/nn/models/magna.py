from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import JumpingKnowledge, Linear
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import trim_to_layer

from pyg_magna.nn.models.magna_block import MAGNABlock
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project


class MAGNA(torch.nn.Module):
    r"""The `"Multi-hop Attention Graph Neural Network" <https://arxiv.org/abs/2009.14332>`_:
    a linear layer, a stack of :class:`MAGNABlock`, and a linear layer.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to take it from the first input.
        hidden_channels (int): Width of the blocks.
        num_layers (int): Number of blocks.
        out_channels (int, optional): If given, a last linear layer maps to this size.
            (default: :obj:`None`)
        dropout (float, optional): Dropout on hidden features and, unless :obj:`att_dropout` is
            given, on attention weights. (default: :obj:`0`)
        act (str or Callable, optional): Follows the first linear layer. (default: :obj:`"relu"`)
        norm (bool, optional): Whether to apply LayerNorm, in the blocks and after them.
            (default: :obj:`True`)
        jk (str, optional): Joins the outputs of all blocks: :obj:`"last"`, :obj:`"cat"`,
            :obj:`"max"` or :obj:`"lstm"`. (default: :obj:`None`)
        **kwargs (optional): Additional arguments of :class:`MAGNABlock`.
    """

    supports_edge_weight = False
    supports_edge_attr = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable | None = "relu",
        norm: bool = True,
        jk: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"'num_layers' must be 1 or more (got {num_layers})")
        if jk not in (None, "last", "cat", "max", "lstm"):
            raise ValueError(f"'jk' must be 'last', 'cat', 'max' or 'lstm' (got {jk!r})")
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.num_layers = num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.dropout = dropout

        self.lin_in = Linear(in_channels, hidden_channels)
        self.act = torch.nn.Identity() if act is None else activation_resolver(act)
        self.blocks: Any = torch.nn.ModuleList(
            MAGNABlock(hidden_channels, dropout=dropout, norm=norm, **kwargs)
            for _ in range(num_layers)
        )
        self.jk = (
            None if jk in (None, "last") else JumpingKnowledge(jk, hidden_channels, num_layers)
        )
        width = hidden_channels * (num_layers if jk == "cat" else 1)
        self.norm = torch.nn.LayerNorm(width) if norm else torch.nn.Identity()
        maps = out_channels is not None or jk == "cat"
        self.lin_out = Linear(width, self.out_channels) if maps else None

    @property
    def receptive_field(self) -> int:
        """The depth of neighbour sampling at which the output is exact: layers times ``K``."""
        return sum(block.conv.K for block in self.blocks)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
        num_sampled_nodes_per_hop: list[int] | None = None,
        num_sampled_edges_per_hop: list[int] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        r"""Runs the model, with the arguments of :class:`torch_geometric.nn.models.GAT`.

        As there, :obj:`edge_weight` is ignored. LayerNorm acts per node, so :obj:`batch` and
        :obj:`batch_size` are not needed. Given the sampled counts, each block drops the :obj:`K`
        outermost hops that the one before it has used up. Other keywords, such as
        :obj:`edge_type`, go to every block.
        """
        counts = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        trims = counts[0] is not None or counts[1] is not None
        if trims:
            self._check_trimming(*counts, kwargs)

        x = self.act(project(self.lin_in, x))
        x = dropout(x, self.dropout, self.training)
        outputs = []
        for layer, block in enumerate(self.blocks):
            if trims and layer > 0:
                for hop in range((layer - 1) * block.conv.K, layer * block.conv.K):
                    x, edge_index, edge_attr = trim_to_layer(
                        hop + 1, *counts, x, edge_index, edge_attr
                    )
            features = {} if edge_attr is None else {"edge_attr": edge_attr}
            x = block(x, edge_index, **features, **kwargs)
            outputs.append(x)
        if self.jk is not None:
            x = self.jk([out[: x.size(0)] for out in outputs])
        x = self.norm(x)
        if self.lin_out is None:
            return x
        return project(self.lin_out, dropout(x, self.dropout, self.training))

    def _check_trimming(
        self, nodes: list[int] | None, edges: list[int] | None, extra: dict
    ) -> None:
        if nodes is None or edges is None:
            raise ValueError(
                "Pass both 'num_sampled_nodes_per_hop' and 'num_sampled_edges_per_hop'"
            )
        if extra:
            raise ValueError(f"Trimming cannot cut '{next(iter(extra))}': omit the sampled counts")
        if len(edges) < self.receptive_field:
            raise ValueError(
                f"'num_sampled_edges_per_hop' covers {len(edges)} hops, but trimming needs the "
                f"receptive field of {self.receptive_field}: sample deeper, or omit the counts"
            )

    def __repr__(self) -> str:
        return f"MAGNA({self.in_channels}, {self.out_channels}, num_layers={self.num_layers})"
