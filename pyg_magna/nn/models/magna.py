from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import JumpingKnowledge, Linear
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import trim_to_layer

from pyg_magna.graph import num_edges
from pyg_magna.nn.models.count_encoder import CountEncoder, in_degree
from pyg_magna.nn.models.inference import infer
from pyg_magna.nn.models.magna_block import MAGNABlock
from pyg_magna.nn.models.parts import Norm, build_norm, drop, linear, normalise, upgrade_dropout
from pyg_magna.nn.reference._magna_utils import (
    MAX_DEPTH,
    MAX_WIDTH,
    check_count,
    check_probability,
)

MAX_RECEPTIVE_FIELD = 10_000
MAX_CLASSES = 10_000_000


class MAGNA(torch.nn.Module):
    r"""The `"Multi-hop Attention Graph Neural Network" <https://arxiv.org/abs/2009.14332>`_:
    a linear layer, a stack of :class:`MAGNABlock`, and a linear layer.

    It takes the keywords of PyG's :class:`~torch_geometric.nn.models.GAT`, and is called like it.

    Args:
        in_channels (int or tuple): Size of each input sample, or :obj:`-1` to take it from the
            first input. A tuple, as is usual for ``to_hetero``, means :obj:`-1` unless its sizes
            are equal.
        hidden_channels (int): Width of the blocks.
        num_layers (int): Number of blocks, at most 1,000.
        out_channels (int, optional): If given, a last linear layer maps to this size.
            (default: :obj:`None`)
        dropout (float, optional): Dropout on hidden features and, unless :obj:`att_dropout` is
            given, on attention weights. (default: :obj:`0`)
        act (str or Callable, optional): Follows the first linear layer. (default: :obj:`"relu"`)
        norm (bool or str or torch.nn.Module, optional): The norm in the blocks and after them, as
            for :class:`MAGNABlock`. (default: :obj:`True`)
        jk (str, optional): Joins the outputs of all blocks: :obj:`"last"`, :obj:`"cat"`,
            :obj:`"max"` or :obj:`"lstm"`. (default: :obj:`None`)
        act_first (bool, optional): Has no effect, because the activation always comes before the
            first block's norm. (default: :obj:`False`)
        act_kwargs (dict, optional): Arguments of the activation. (default: :obj:`None`)
        norm_kwargs (dict, optional): Arguments of the norm. (default: :obj:`None`)
        v2 (bool, optional): Short for :obj:`score="gatv2"`. (default: :obj:`False`)
        degree (bool, optional): Whether each node's standardised log-degree is an input. A softmax
            hides the number of neighbours. Not for ``to_hetero``. (default: :obj:`False`)
        **kwargs (optional): Additional arguments of :class:`MAGNABlock`. :obj:`residual=True`
            gives a node a path of its own beside its neighbours'.
    """

    supports_edge_weight = True
    supports_edge_attr = True
    supports_norm_batch = False

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable | None = "relu",
        norm: Norm = True,
        jk: str | None = None,
        *,
        act_first: bool = False,
        act_kwargs: dict[str, Any] | None = None,
        norm_kwargs: dict[str, Any] | None = None,
        v2: bool = False,
        degree: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels, 1, MAX_WIDTH)
        check_count("num_layers", num_layers, 1, MAX_DEPTH)
        if out_channels is not None:
            check_count("out_channels", out_channels, 1, MAX_CLASSES)
        if "K" in kwargs:
            check_count("K", kwargs["K"], 0, MAX_DEPTH)
            check_count("num_layers * K", num_layers * kwargs["K"], 0, MAX_RECEPTIVE_FIELD)
        check_probability("dropout", dropout)
        if jk not in (None, "last", "cat", "max", "lstm"):
            raise ValueError(f"'jk' must be 'last', 'cat', 'max' or 'lstm' (got {jk!r})")
        if v2 and kwargs.setdefault("score", "gatv2") != "gatv2":
            raise ValueError(f"'v2' means the score 'gatv2', but 'score' is {kwargs['score']!r}")
        if isinstance(in_channels, Sequence):
            in_channels = in_channels[0] if len(set(in_channels)) == 1 else -1
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.num_layers = num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels

        self.lin_in = Linear(in_channels, hidden_channels)
        self.degree_encoder = CountEncoder(hidden_channels) if degree else None
        self.act = activation_resolver(
            torch.nn.Identity() if act is None else act, **act_kwargs or {}
        )
        self.blocks: Any = torch.nn.ModuleList(
            MAGNABlock(
                hidden_channels, dropout=dropout, norm=norm, norm_kwargs=norm_kwargs, **kwargs
            )
            for _ in range(num_layers)
        )
        self.jk = (
            None if jk in (None, "last") else JumpingKnowledge(jk, hidden_channels, num_layers)
        )
        width = hidden_channels * (num_layers if jk == "cat" else 1)
        # A given module is as wide as one block, so it cannot follow their concatenation.
        too_narrow = isinstance(norm, torch.nn.Module) and width != hidden_channels
        self.norm = build_norm(None if too_narrow else norm, width, norm_kwargs)
        self.supports_norm_batch = bool(self.blocks[0].supports_norm_batch)
        maps = out_channels is not None or jk == "cat"
        self.lin_out = Linear(width, self.out_channels) if maps else None
        self.dropout = torch.nn.Dropout(dropout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_dropout(self)
        if not hasattr(self, "degree_encoder"):  # Pickled by 0.3.0.
            self.degree_encoder = None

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

        :obj:`edge_weight` acts as in :class:`MAGNAConv`. :obj:`batch` and :obj:`batch_size` go to
        a norm that acts per graph. Given the sampled counts, each block drops the :obj:`K`
        outermost hops that the one before it has used up. Other keywords, such as
        :obj:`edge_type`, go to every block.
        """
        counts = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        if isinstance(x, Proxy):  # Under `to_hetero`, which can neither trim nor pass keywords on.
            counts, kwargs = (None, None), {}
            if self.degree_encoder is not None:
                raise ValueError("'to_hetero' cannot convert a model with 'degree'")
        trims = counts[0] is not None or counts[1] is not None
        if trims:
            if x.dim() != 2:
                raise ValueError("Trimming needs 'x' of shape [N, F]: omit the sampled counts")
            self._check_trimming(*counts, kwargs)

        degrees = None if self.degree_encoder is None else in_degree(x, edge_index)
        x, outputs = self._embed(x, degrees), []
        for layer, block in enumerate(self.blocks):
            if trims and layer > 0:
                for hop in range((layer - 1) * block.conv.K, layer * block.conv.K):
                    x, edge_index, edge_attr = trim_to_layer(
                        hop + 1, *counts, x, edge_index, edge_attr
                    )
                edge_weight = None if edge_weight is None else edge_weight[: num_edges(edge_index)]
                batch = None if batch is None else batch[: x.size(0)]
            inputs = kwargs if edge_attr is None else kwargs | {"edge_attr": edge_attr}
            x = block(
                x, edge_index, edge_weight=edge_weight, batch=batch, batch_size=batch_size, **inputs
            )
            outputs.append(x)
        if trims:
            outputs = [out[: x.size(0)] for out in outputs]
        return self._read_out(outputs, batch, batch_size)

    def _embed(self, x: Tensor, degrees: OptTensor = None) -> Tensor:
        x = linear(self.lin_in, x)
        if self.degree_encoder is not None:
            x = x + self.degree_encoder(degrees)
        return drop(self.dropout, self.act(x))

    def _read_out(
        self, outputs: list[Tensor], batch: OptTensor = None, batch_size: int | None = None
    ) -> Tensor:
        x = outputs[-1]
        if self.jk is not None and isinstance(x, Proxy):
            x = self.jk(outputs)
        elif self.jk is not None:  # It takes only matrices.
            x = self.jk([out.flatten(0, -2) for out in outputs]).unflatten(0, x.shape[:-1])
        per_graph = self.supports_norm_batch and not isinstance(self.norm, torch.nn.Identity)
        x = normalise(self.norm, x, *(batch, batch_size) if per_graph else ())
        return x if self.lin_out is None else linear(self.lin_out, drop(self.dropout, x))

    def inference(
        self,
        loader: NeighborLoader,
        device: str | torch.device | None = None,
        embedding_device: str | torch.device = "cpu",
        progress_bar: bool = False,
        cache: bool = False,
    ) -> Tensor:
        """The output for every node, computed block by block without gradients.

        With ``num_neighbors=[-1]`` this is the result of :meth:`forward`, for any ``K``. The data's
        ``edge_weight`` is used, and so is its ``edge_attr`` or ``edge_type`` if the layers take it.

        Args:
            loader (torch_geometric.loader.NeighborLoader): Visits every node once. One hop is
                enough.
            device (torch.device, optional): Where batches are run. (default: the model's)
            embedding_device (torch.device, optional): Where the embeddings and attention weights
                of the whole graph are kept, and diffused. (default: :obj:`"cpu"`)
            progress_bar (bool, optional): Whether to show progress. (default: :obj:`False`)
            cache (bool, optional): Whether to keep the batches' edges on the device for the next
                block. (default: :obj:`False`)
        """
        return infer(
            self,
            loader,
            device=torch.device(device or self.lin_in.weight.device),
            embedding_device=torch.device(embedding_device),
            progress_bar=progress_bar,
            cache=cache,
        )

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
