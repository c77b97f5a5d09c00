from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.models.count_encoder import CountEncoder, in_degree, l1_norm
from pyg_magna.nn.models.parts import Norm, build_norm
from pyg_magna.nn.reference._magna_utils import MAX_DEPTH, MAX_WIDTH, check_count, check_probability
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project

_CONV_DEFAULTS: dict[str, Any] = dict(
    K=4, theta="gate", residual=True, add_self_loops=False, share_weights=True
)


class GatedMAGNA(torch.nn.Module):
    r"""A node classifier for graphs whose neighbours may or may not share a class: a linear
    layer, a stack of residual blocks, and a linear layer. A block computes

    .. math::
        \mathbf{X}' = \mathbf{X} + \mathrm{ReLU}(\mathrm{Norm}(
        \mathrm{MAGNAConv}(\mathbf{X}) + \mathbf{X} \mathbf{W}^{\top})).

    The layer has :obj:`theta="gate"`, so it can add or subtract each hop in each channel. It adds
    no self-loops, because :math:`\mathbf{W}` gives a node a path of its own.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to take it from the first input.
        hidden_channels (int): Width of the blocks.
        num_layers (int): Number of blocks.
        out_channels (int): Size of each output sample.
        heads (int, optional): Number of heads. (default: :obj:`4`)
        dropout (float, optional): Dropout on what each block adds. (default: :obj:`0`)
        embedding_dropout (float, optional): Dropout before the first block. (default: :obj:`0`)
        att_dropout (float, optional): Dropout on the attention weights. (default: :obj:`0`)
        norm (bool or str or torch.nn.Module, optional): :obj:`True` for LayerNorm on each node,
            the name of one of PyG's norms, a module to copy, or :obj:`None`.
            (default: :obj:`"batch_norm"`)
        norm_kwargs (dict, optional): Arguments of the norm. (default: :obj:`None`)
        degree (bool, optional): Whether each node's standardised log-degree is an input. A softmax
            hides the number of neighbours. (default: :obj:`True`)
        feature_count (bool, optional): Whether the L1 norm of each node's features is an input in
            the same way. For a bag of words, that is the length of the text.
            (default: :obj:`False`)
        use_labels (bool, optional): Whether known labels are an input, as in `"Masked Label
            Prediction" <https://arxiv.org/abs/2009.03509>`_. (default: :obj:`False`)
        label_channels (int, optional): Size of a label. (default: :obj:`out_channels`)
        **kwargs (optional): Additional arguments of :class:`MAGNAConv`, where :obj:`K` defaults
            to 4 and :obj:`share_weights` to :obj:`True`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        *,
        heads: int = 4,
        dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        att_dropout: float = 0.0,
        norm: Norm = "batch_norm",
        norm_kwargs: dict[str, Any] | None = None,
        degree: bool = True,
        feature_count: bool = False,
        use_labels: bool = False,
        label_channels: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels, 1, MAX_WIDTH)
        check_count("num_layers", num_layers, 1, MAX_DEPTH)
        check_probability("dropout", dropout)
        check_probability("embedding_dropout", embedding_dropout)
        concat = kwargs.get("concat", True)
        if heads < 1 or (concat and hidden_channels % heads != 0):
            raise ValueError(
                f"'heads' must divide 'hidden_channels' (got {heads} and {hidden_channels})"
            )
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.num_layers, self.out_channels = num_layers, out_channels
        self.dropout, self.embedding_dropout = dropout, embedding_dropout

        # As more columns of `x`, the counts and the labels would start with the small weights
        # that suit a thousand words. With layers of their own, they count from the first step.
        self.lin_in = Linear(in_channels, hidden_channels)
        self.degree_encoder = CountEncoder(hidden_channels) if degree else None
        self.count_encoder = CountEncoder(hidden_channels) if feature_count else None
        self.lin_labels = None
        if use_labels:
            self.lin_labels = Linear(label_channels or out_channels, hidden_channels, bias=False)
        kwargs = _CONV_DEFAULTS | kwargs
        self.convs = ModuleList(
            MAGNAConv(
                hidden_channels,
                hidden_channels // heads if concat else hidden_channels,
                heads=heads,
                dropout=att_dropout,
                **kwargs,
            )
            for _ in range(num_layers)
        )
        if norm == "batch_norm":  # A sampled batch may be a single node without neighbours.
            norm_kwargs = {"allow_single_element": True} | (norm_kwargs or {})
        self.norms = ModuleList(
            build_norm(norm, hidden_channels, norm_kwargs) for _ in range(num_layers)
        )
        self.lin_out = Linear(hidden_channels, out_channels)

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
        *,
        labels: OptTensor = None,
    ) -> Tensor:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor): The node features, dense or sparse.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_weight (torch.Tensor, optional): As for :class:`MAGNAConv`. (default: :obj:`None`)
            edge_attr (torch.Tensor, optional): With :obj:`edge_dim`, the edge features.
                (default: :obj:`None`)
            labels (torch.Tensor, optional): With :obj:`use_labels`, a one-hot row per node, or a
                row of zeros where the label is unknown. In training, hide the labels of the nodes
                that the loss is taken on. (default: :obj:`None`)
        """
        features, x = x, project(self.lin_in, x)
        if self.count_encoder is not None:
            x = x + self.count_encoder(l1_norm(features))
        if self.degree_encoder is not None:
            x = x + self.degree_encoder(in_degree(x, edge_index))
        if self.lin_labels is None and labels is not None:
            raise ValueError("'labels' were given, but the model has no 'use_labels'")
        if self.lin_labels is not None:
            shape = x.size(0), self.lin_labels.in_channels
            labels = x.new_zeros(shape) if labels is None else labels
            if labels.shape != shape:
                raise ValueError(f"'labels' must have shape {shape} (got {tuple(labels.shape)})")
            x = x + project(self.lin_labels, labels.to(self.lin_labels.weight.dtype))
        x = dropout(x, self.embedding_dropout, self.training)
        edges = {"edge_weight": edge_weight, "edge_attr": edge_attr}
        edges = {name: value for name, value in edges.items() if value is not None}
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + dropout(norm(conv(x, edge_index, **edges)).relu(), self.dropout, self.training)
        return project(self.lin_out, x)

    def __repr__(self) -> str:
        return f"GatedMAGNA({self.in_channels}, {self.out_channels}, num_layers={self.num_layers})"
