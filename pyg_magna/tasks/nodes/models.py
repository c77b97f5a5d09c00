"""The models that node tasks train."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor
from torch_geometric.utils import degree, scatter

from pyg_magna.graph import endpoints
from pyg_magna.nn import MAGNA, AGNNConv, GATConv, GatedMAGNA, MAGNABlock, MAGNAConv
from pyg_magna.nn.conv.share import current_share
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import multiply, project
from pyg_magna.tasks.nodes.features import scale_rows
from pyg_magna.tasks.settings.options import Model
from pyg_magna.tasks.settings.shared import Values


def _fix_uniform_attention(model: torch.nn.Module) -> None:
    """With every attention vector at zero, all of a node's edges score the same."""
    if any(getattr(module, "score", None) == "dot" for module in model.modules()):
        raise ValueError("'uniform' cannot fix the score 'dot', which has no vector")
    for name, parameter in model.named_parameters():
        if name.rpartition(".")[2].startswith(("att", "beta")):
            parameter.requires_grad_(False).zero_()


class _DroppedLinear(Linear):
    """A projection followed by dropout."""

    def __init__(self, in_channels: int, out_channels: int, p: float) -> None:
        super().__init__(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return dropout(multiply(x, self.weight), self.p, self.training)


class GAT(torch.nn.Module):
    """The network of Velickovic et al. (2018): concatenated heads with ELU, then averaged heads."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        *,
        channels: int = 8,
        heads: int = 8,
        num_layers: int = 2,
        out_heads: int = 1,
        dropout: float = 0.0,
        skip: bool = False,
        att_dropout: float | None = None,
        projected_dropout: float = 0.0,
        uniform: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"'num_layers' must be 1 or more (got {num_layers})")
        att_dropout = dropout if att_dropout is None else att_dropout
        self.dropout, self.skip = dropout, skip
        widths = [in_channels] + [channels * heads] * (num_layers - 1)
        gat_conv = partial(GATConv, dropout=att_dropout, edge_dim=edge_dim)
        self.hidden = torch.nn.ModuleList(
            gat_conv(width, channels, heads=heads, residual=residual and layer > 0)
            for layer, width in enumerate(widths[:-1])
        )
        self.last = gat_conv(widths[-1], out_channels, heads=out_heads, concat=False)
        if projected_dropout > 0:
            for conv in self.modules():
                if isinstance(conv, GATConv):
                    width = conv.heads * conv.out_channels
                    conv.lin = _DroppedLinear(conv.in_channels, width, p=projected_dropout)
        if uniform:
            _fix_uniform_attention(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
    ) -> Tensor:
        """GATConv takes no weights. They are among the edge features too."""
        for layer, conv in enumerate(self.hidden):
            out = conv(x, edge_index, edge_attr)
            x = F.elu(out + x if self.skip and layer > 0 else out)
            x = dropout(x, self.dropout, self.training)
        return self.last(x, edge_index, edge_attr)


class AGNN(torch.nn.Module):
    """The network of Thekumparampil et al. (2018): cosine attention between two linear layers."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        hidden_channels: int = 16,
        num_layers: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.lin_in = Linear(in_channels, hidden_channels, weight_initializer="glorot")
        self.convs = torch.nn.ModuleList(
            AGNNConv(requires_grad=layer > 0) for layer in range(num_layers)
        )
        self.lin_out = Linear(hidden_channels, out_channels, weight_initializer="glorot")

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = project(self.lin_in, x).relu()
        for conv in self.convs:
            x = conv(x, edge_index)
        return self.lin_out(dropout(x, self.dropout, self.training))


class Stack(torch.nn.Module):
    """Bare ``MAGNAConv`` and linear layers, with ReLU and dropout between them.

    A node's input to a ``MAGNAConv`` is divided by its degree to ``degree_power``, and its output
    multiplied. At 0.5, uniform attention becomes GCN's symmetric weights. With
    ``average_hops``, every hop weighs the same, as in GRAND, and ``alpha`` has no effect.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        layers: Sequence[str],
        hidden_channels: int = 64,
        heads: int = 1,
        dropout: float = 0.0,
        att_dropout: float = 0.0,
        degree_power: float = 0.0,
        average_hops: bool = False,
        K: int = 6,
        uniform: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        if "magna" not in layers or not set(layers) <= {"magna", "linear"}:
            raise ValueError(f"'layers' must list 'magna' and any 'linear' (got {layers!r})")
        if heads < 1 or hidden_channels % heads != 0:
            raise ValueError(f"'heads' must divide 'hidden_channels' (got {heads})")
        self.dropout, self.degree_power = dropout, degree_power
        self.layers = torch.nn.ModuleList()
        theta = [1 / (K + 1)] * (K + 1) if average_hops else None
        options = {"share_weights": True, "dropout": att_dropout, "K": K, "theta": theta} | options
        for position, kind in enumerate(layers, 1):
            last = position == len(layers)
            width = out_channels if last else hidden_channels
            if kind == "linear":
                layer = Linear(in_channels, width)
            else:  # The last layer averages its heads, and the others join theirs.
                channels = width if last else width // heads
                layer = MAGNAConv(in_channels, channels, heads=heads, concat=not last, **options)
            self.layers.append(layer)
            in_channels = width
        if uniform:
            _fix_uniform_attention(self)

    def forward(self, x: Tensor, edge_index: Tensor, **edges: Tensor) -> Tensor:
        scale = self.degree_scale(edge_index, len(x), edge_weight=edges.get("edge_weight"))
        for position, layer in enumerate(self.layers):
            if position > 0:
                x = dropout(x.relu(), self.dropout, self.training)
            if isinstance(layer, Linear):
                x = project(layer, x)
            elif scale is None:
                x = layer(x, edge_index, **edges)
            else:
                x = scale_rows(layer(scale_rows(x, 1 / scale), edge_index, **edges), scale)
        return x

    def degree_scale(self, edge_index: Tensor, nodes: int, *, edge_weight: OptTensor) -> OptTensor:
        """What divides each node's input to a ``MAGNAConv``, and multiplies its output."""
        if self.degree_power == 0:
            return None
        share = current_share()
        target, nodes = endpoints(edge_index)[1].long(), share.num_nodes(nodes)
        if edge_weight is None:
            degrees = degree(target, nodes, next(self.parameters()).dtype) + 1
        else:
            degrees = scatter(edge_weight.detach(), target, dim_size=nodes) + 1
        return share.own_rows(degrees / degrees.mean()) ** self.degree_power


def blocks(
    in_channels: int,
    out_channels: int,
    *,
    hidden_channels: int = 64,
    num_layers: int = 1,
    uniform: bool = False,
    **options: Any,
) -> MAGNA:
    """The model of the MAGNA paper."""
    model = MAGNA(
        in_channels,
        hidden_channels=hidden_channels,
        num_layers=num_layers,
        out_channels=out_channels,
        **options,
    )
    if uniform:
        _fix_uniform_attention(model)
    return model


def gated_blocks(
    in_channels: int,
    out_channels: int,
    *,
    block: Literal["gated"],
    hidden_channels: int = 64,
    num_layers: int = 2,
    uniform: bool = False,
    **options: Any,
) -> GatedMAGNA:
    model = GatedMAGNA(
        in_channels,
        hidden_channels=hidden_channels,
        num_layers=num_layers,
        out_channels=out_channels,
        **options,
    )
    if uniform:
        _fix_uniform_attention(model)
    return model


MODELS = {
    "magna": Model(
        blocks,
        passes_to=[MAGNA, MAGNABlock, MAGNAConv],
        variants={
            "layers": Model(Stack, passes_to=[MAGNAConv]),
            "block": Model(gated_blocks, passes_to=[GatedMAGNA, MAGNAConv]),
        },
    ),
    "gat": Model(GAT),
    "agnn": Model(AGNN, ignores=["attention_decay"]),
}


def asks_for_other_blocks(options: Values) -> bool:
    """Whether these options of ``magna`` only make sense for the paper's blocks or a stack."""
    paper, gated = (MODELS["magna"].option_types(chosen) for chosen in ({}, {"block": "gated"}))
    return options.get("block", "gated") is None or bool(
        options.keys() & paper.keys() - gated.keys()
    )
