import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import glorot, ones, zeros
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import is_sparse, softmax
from torch_geometric.utils.loop import compute_loop_attr

from .magna_utils import (
    Hop,
    attention_like,
    check_features,
    decay_weights,
    kth_largest,
    sparse_edge_attr,
    to_edge_list,
    unit_length,
    widen,
)

SCORES = "magna", "gat", "gatv2", "cosine", "dot"


class Edges(NamedTuple):
    r"""The graph of one call."""

    adj: Adj  # As the caller gave it.
    size: tuple[int, int]  # Sources and targets.
    bipartite: bool
    attr: OptTensor = None  # Features per edge, or per relation if `type` is given.
    type: OptTensor = None
    mask: OptTensor = None


class MAGNAConv(MessagePassing):
    r"""The multi-hop attention diffusion operator from the `"Multi-hop Attention Graph Neural
    Network" <https://arxiv.org/abs/2009.14332>`_ paper.

    .. math::
        s_{i,j} &= \mathrm{LeakyReLU} \left(
        \mathbf{a}_s^{\top} \tanh(\mathbf{W}_s \mathbf{x}_j) +
        \mathbf{a}_t^{\top} \tanh(\mathbf{W}_t \mathbf{x}_i) +
        \mathbf{a}_r^{\top} \tanh(\mathbf{W}_r \mathbf{e}_{i,j}) \right)

        A_{i,j} &= \mathrm{softmax}_j (s_{i,j})

        \mathbf{Z}^{(0)} &= \mathbf{X} \mathbf{W}^{\top}

        \mathbf{Z}^{(k+1)} &= (1 - \alpha) \mathbf{A} \mathbf{Z}^{(k)} + \alpha \mathbf{Z}^{(0)}

    Each head outputs :math:`\mathbf{Z}^{(K)}`. A node that no edge enters attends to itself.
    Between two node sets no path is longer than one edge, so the output is
    :math:`(1 - \alpha) \mathbf{A} \mathbf{Z}^{(0)} + \alpha \mathbf{W}_t \mathbf{x}_i`.

    Args:
        in_channels (int or tuple): Size of each input sample, or :obj:`-1` to take it from the
            first input. A tuple gives the sizes of two node sets.
        out_channels (int): Size of each head's output.
        heads (int, optional): Number of heads. (default: :obj:`1`)
        concat (bool, optional): If :obj:`False`, heads are averaged. (default: :obj:`True`)
        negative_slope (float, optional): Slope of the LeakyReLU. (default: :obj:`0.2`)
        dropout (float, optional): Dropout on the attention weights, drawn afresh at every hop.
            (default: :obj:`0`)
        add_self_loops (bool, optional): If :obj:`True`, every node gets exactly one self-loop.
            (default: :obj:`True`)
        edge_dim (int, optional): Size of the edge features. (default: :obj:`None`)
        fill_value (float or torch.Tensor or str, optional): The features of added self-loops, or
            the reduction over a node's incoming edges that gives them. (default: :obj:`"mean"`)
        bias (bool, optional): Whether to learn an additive bias. (default: :obj:`True`)
        residual (bool, optional): Whether to add a learned skip connection.
            (default: :obj:`False`)
        K (int, optional): Number of hops. (default: :obj:`6`)
        alpha (float, optional): Restart probability. (default: :obj:`0.15`)
        theta (list[float] or str, optional): Outputs
            :math:`\sum_{k=0}^K \theta_k \mathbf{A}^k \mathbf{Z}^{(0)}` instead. Either
            :math:`K + 1` weights, :obj:`"heat"` for a heat kernel with time
            :math:`(1 - \alpha) / \alpha`, :obj:`"learn"` for a learned softmax, or :obj:`"gate"`
            for one learned, signed weight per hop and channel. Both start at the default decay.
            (default: :obj:`None`)
        top_k (int, optional): Keeps, per node and head, only the scores at or above the
            :math:`k`-th largest. (default: :obj:`None`)
        hop_dropout (float, optional): Dropout on the features after every hop.
            (default: :obj:`0`)
        share_weights (bool, optional): If :obj:`True`, :math:`\mathbf{W}` also serves as
            :math:`\mathbf{W}_s` and :math:`\mathbf{W}_t`. (default: :obj:`False`)
        score (str, optional): :obj:`"magna"` as above. :obj:`"gat"` reads :math:`\mathbf{W}
            \mathbf{x}` on both ends, without the tanh. :obj:`"gatv2"` is :math:`\mathbf{a}^{\top}
            \mathrm{LeakyReLU}(\mathbf{W}_s \mathbf{x}_j + \mathbf{W}_t \mathbf{x}_i)`,
            :obj:`"cosine"` is :math:`\beta \cos(\mathbf{W} \mathbf{x}_j, \mathbf{W} \mathbf{x}_i)`
            and :obj:`"dot"` is the scaled product of :math:`\mathbf{W}_s \mathbf{x}_j` and
            :math:`\mathbf{W}_t \mathbf{x}_i`. The edge term is added to these three as it is.
            (default: :obj:`"magna"`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or
          :math:`((|\mathcal{V_s}|, F_{s}), (|\mathcal{V_t}|, F_{t}))` if bipartite,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V_t}|, H * F_{out})`, and with
          :obj:`return_attention_weights=True` also
          :math:`((2, |\mathcal{E}'|), (|\mathcal{E}'|, H))`, where :math:`\mathcal{E}'` includes
          the added self-loops
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        K: int = 6,
        alpha: float = 0.15,
        theta: Sequence[float] | str | None = None,
        top_k: int | None = None,
        hop_dropout: float = 0.0,
        share_weights: bool = False,
        score: str = "magna",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=0, **kwargs)

        counts = [("out_channels", out_channels, 1), ("heads", heads, 1), ("K", K, 0)]
        for name, count, least in counts + ([] if top_k is None else [("top_k", top_k, 1)]):
            if not hasattr(count, "__index__") or count < least:
                raise ValueError(f"'{name}' must be an integer of {least} or more (got {count!r})")
        for name, p in ("alpha", alpha), ("dropout", dropout), ("hop_dropout", hop_dropout):
            if not hasattr(p, "__float__") or not 0 <= p <= 1:
                raise ValueError(f"'{name}' must lie in [0, 1] (got {p!r})")
        if score not in SCORES:
            raise ValueError(f"'score' must be one of {SCORES} (got {score!r})")
        widths = in_channels if isinstance(in_channels, Sequence) else (in_channels, in_channels)
        in_src, in_dst = self._by_flow(*widths)
        if share_weights and in_src != in_dst:
            raise ValueError(f"'share_weights' needs equal 'in_channels' (got {in_channels})")

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.edge_dim = edge_dim
        self.fill_value = fill_value
        self.residual = residual
        self.K = int(K)
        self.alpha = float(alpha)
        self.theta = decay_weights(theta, self.K, self.alpha)
        self.top_k = None if top_k is None else int(top_k)
        self.hop_dropout = hop_dropout
        self.share_weights = share_weights
        self.score = score

        def linear(width: int, out: int = heads * out_channels) -> Linear:
            return Linear(width, out, bias=False, weight_initializer="glorot")

        def vector() -> Parameter:
            return Parameter(torch.empty(1, heads, out_channels))

        total = out_channels * (heads if concat else 1)
        self.lin = linear(in_src)
        own_keys = not share_weights and score not in ("gat", "cosine")
        two_sets = not share_weights and isinstance(in_channels, Sequence)
        self.lin_src = linear(in_src) if own_keys else None
        self.lin_dst = linear(in_dst) if own_keys or two_sets else None
        self.lin_rel = None if edge_dim is None else linear(edge_dim)
        self.res = linear(in_dst, total) if residual else None
        self.att_src: Any = None if self._scores_pairs else vector()
        self.att_dst: Any = None if self._scores_pairs else vector()
        self.att: Any = vector() if score == "gatv2" else None
        self.beta = Parameter(torch.empty(1, heads, 1)) if score == "cosine" else None
        self.att_rel = None if edge_dim is None else vector()
        self.bias = Parameter(torch.empty(total)) if bias else None
        learns = isinstance(theta, str) and theta == "learn"
        self.theta_logits = Parameter(torch.empty(self.K + 1)) if learns else None
        gates = isinstance(theta, str) and theta == "gate"
        self.theta_gate = (
            Parameter(torch.empty(self.K + 1, heads * out_channels)) if gates else None
        )
        self.further_hops = ModuleList(Hop(self.flow) for _ in range(self.K - 1))

        MAGNAConv.reset_parameters(self)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in self.lin, self.lin_src, self.lin_dst, self.lin_rel, self.res:
            if lin is not None:
                lin.reset_parameters()
        for att in self.att_src, self.att_dst, self.att, self.att_rel:
            glorot(att)
        ones(self.beta)
        zeros(self.bias)
        if self.theta_logits is not None:
            start = torch.tensor(self.theta, dtype=torch.float64).clamp(min=1e-8)
            self.theta_logits.data.copy_(start.log())
        if self.theta_gate is not None:
            self.theta_gate.data.copy_(torch.tensor(self.theta, dtype=torch.float64).unsqueeze(1))

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or (torch.Tensor, torch.Tensor)): The input node features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor, optional): The edge features. (default: :obj:`None`)
            size ((int, int), optional): The sizes of the two node sets. (default: :obj:`None`)
            return_attention_weights (bool, optional): If :obj:`True`, also returns the tuple
                :obj:`(edge_index, attention_weights)`: the one-hop matrix :math:`\mathbf{A}`
                before dropout. (default: :obj:`None`)
        """
        edges = self._edges(x, edge_index, size)
        if edge_attr is None and self.edge_dim is not None:
            edge_attr = sparse_edge_attr(edge_index)
        if edge_attr is not None:
            if self.edge_dim is None:
                raise ValueError("'edge_attr' was given, but the layer has no 'edge_dim'")
            edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
            rows = to_edge_list(edge_index).size(1)
            check_features("edge_attr", edge_attr, self.lin_rel, self._parameter.device, rows)
        edges = Edges(edge_index, edges.size, edges.bipartite, edge_attr)
        return self._forward(x, edges, bool(return_attention_weights))

    def _forward(self, x: Tensor | OptPairTensor, edges: Edges, return_weights: bool) -> Any:
        x_src, x_dst = self._by_flow(*x) if edges.bipartite else (x, x)
        value, key, query = self._project_nodes(x_src, x_dst, edges.bipartite)
        out, alpha = self._diffuse(value, key, query, edges, return_weights)

        if edges.bipartite:
            own, other = self._bipartite_shares()
            out = other * out
            if query is not None:
                alone = self._isolated(edges).unsqueeze(1)
                out = out + query * torch.where(alone, own + other, own * out.new_ones(()))
            out = F.dropout(out, self.hop_dropout, self.training)

        res = None if self.res is None or x_dst is None else self._project(self.res, x_dst)
        out = self._combine_heads(out, res)
        if not return_weights:
            return out
        return out, attention_like(edges.adj, self._with_loops(edges)[0], alpha)

    def _project_nodes(self, x_src: Tensor, x_dst: OptTensor, bipartite: bool) -> Any:
        r"""The values, and what the scores read of the sources and of the targets."""
        value = key = self._project(self.lin, x_src)
        if self.lin_src is not None:
            key = self._project(self.lin_src, x_src)
        query = None if x_dst is None else value
        if x_dst is not None and (self.lin_dst is not None or bipartite):
            query = self._project(self.lin_dst or self.lin, x_dst)
        return value, key, query

    def _combine_heads(self, out: Tensor, res: OptTensor) -> Tensor:
        out = out if self.concat else self._by_head(out).mean(dim=1)
        if res is not None:
            out = out + res
        return out if self.bias is None else out + self.bias

    def _diffuse(
        self, value: Tensor, key: Tensor, query: OptTensor, edges: Edges, return_weights: bool
    ) -> tuple[Tensor, Tensor]:
        r"""Returns :math:`\mathbf{Z}^{(K)}` and the entries of :math:`\mathbf{A}`."""
        dtype = torch.promote_types(value.dtype, self._parameter.dtype)
        edge_index, used = self._with_loops(edges)
        size = self._by_flow(*edges.size)

        key, query = self._node_terms(key, query, edges.size[1])
        alpha_rel = None if edges.attr is None else self._relation_scores(edges, used)
        mask = None
        if edges.mask is not None:
            mask = F.pad(edges.mask, (0, used.size(0) - edges.mask.size(0)), value=True)[used]

        # edge_updater_type: (key: Tensor, query: Tensor, relation: OptTensor, mask: OptTensor)
        alpha = self.edge_updater(
            edge_index, key=key, query=query, relation=alpha_rel, mask=mask, size=size
        )

        carry, gains = self._recurrence(edges.bipartite)
        value = self._by_head(widen(value))
        out = gains[0] * value
        for gain in gains[1:]:
            dropped = F.dropout(alpha, self.dropout, self.training)
            # propagate_type: (x: Tensor, alpha: Tensor, used: Tensor)
            out = self.propagate(edge_index, x=out, alpha=dropped, used=used, size=size)
            if not edges.bipartite:
                out = F.dropout(carry * out + gain * value, self.hop_dropout, self.training)
        if self.K == 0:  # Adds nothing, but gives every parameter a gradient.
            out = out + alpha[:0].sum()
        return out.flatten(1).to(dtype), alpha.to(dtype)

    def _node_terms(self, key: Tensor, query: OptTensor, targets: int) -> tuple[Tensor, Tensor]:
        r"""What a score reads of each source and each target: a vector or a number per head."""
        query = key.new_zeros(targets, key.size(1)) if query is None else query
        ends = [self._by_head(x) for x in (key, query)]
        key, query = (unit_length(x) if self.score == "cosine" else widen(x) for x in ends)
        if self._scores_pairs:
            return key, query
        if self.score == "magna":
            key, query = key.tanh(), query.tanh()
        return (key * self.att_src).sum(dim=-1), (query * self.att_dst).sum(dim=-1)

    @property
    def _scores_pairs(self) -> bool:
        r"""Whether the score needs both ends' channels at once."""
        return self.score not in ("magna", "gat")

    def _pair_weight(self) -> Any:
        return self.out_channels**-0.5 if self.beta is None else self.beta

    @property
    def _parameter(self) -> Tensor:
        r"""A parameter that tells the layer's device and type."""
        return next(self.lin.parameters()) if self.att_src is None else self.att_src

    def edge_update(
        self,
        key_j: Tensor,
        query_i: Tensor,
        relation: OptTensor,
        mask: OptTensor,
        index: Tensor,
        dim_size: int,
    ) -> Tensor:
        if self.score == "gatv2":
            score = (F.leaky_relu(key_j + query_i, self.negative_slope) * self.att).sum(dim=-1)
        elif self._scores_pairs:
            score = (key_j * query_i * self._pair_weight()).sum(dim=-1)
        else:
            score = key_j + query_i
        if relation is not None:
            score = score + relation
        if not self._scores_pairs:
            score = F.leaky_relu(score, self.negative_slope)
        if mask is not None:
            score = score.masked_fill(~mask.unsqueeze(1), -math.inf)
        if self.top_k is not None:
            floor = kth_largest(score.detach(), index, dim_size, self.top_k)
            score = score.masked_fill(score < floor[index], -math.inf)
        return softmax(score, index, num_nodes=dim_size)

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha.unsqueeze(-1) * x_j

    def explain_message(self, inputs: Tensor, used: Tensor) -> Tensor:
        mask = self._edge_mask
        if mask is None:
            raise ValueError("Could not find an 'edge_mask' to explain")
        mask = mask.sigmoid() if self._apply_sigmoid else mask
        return inputs * F.pad(mask, (0, used.size(0) - mask.size(0)), value=1)[used].view(-1, 1, 1)

    def _relation_scores(self, edges: Edges, used: Tensor) -> Tensor:
        r"""The relation term of every edge in use, added self-loops included."""
        attr, edge_index = edges.attr, to_edge_list(edges.adj)
        given = used[: edge_index.size(1)]
        attr, edge_index = attr[given], edge_index[:, given]
        if not edges.bipartite:
            edge_index = torch.stack(self._by_flow(*edge_index))
            loops = compute_loop_attr(
                edge_index, widen(attr), edges.size[1], False, self.fill_value
            )
            attr = torch.cat([attr, loops[used[given.size(0) :]].to(attr.dtype)])
        return self._feature_scores(attr)

    def _feature_scores(self, attr: Tensor) -> Tensor:
        assert self.lin_rel is not None and self.att_rel is not None
        projected = self._by_head(widen(self.lin_rel(attr)))
        return (projected.tanh() * self.att_rel).sum(dim=-1)

    def _recurrence(self, bipartite: bool) -> tuple[float, Any]:
        r"""Returns :math:`c` and :math:`g` for :math:`\mathbf{Z}^{(0)} = g_0 \mathbf{V}` and
        :math:`\mathbf{Z}^{(k)} = c \mathbf{A} \mathbf{Z}^{(k-1)} + g_k \mathbf{V}`.
        """
        if bipartite:
            return 1.0, [1.0, 0.0]
        if self.theta_logits is not None:
            return 1.0, widen(self.theta_logits).softmax(dim=0).flip(0)
        if self.theta_gate is not None:
            return 1.0, self._by_head(widen(self.theta_gate)).flip(0)
        if self.theta is not None:
            return 1.0, self.theta[::-1]
        return 1.0 - self.alpha, [1.0] + [self.alpha] * self.K

    def _bipartite_shares(self) -> tuple[Any, Any]:
        r"""The weight of the empty path, and that of all longer paths together."""
        if self.theta is None:
            return self.alpha, 1.0 - self.alpha
        gains = self._recurrence(bipartite=False)[1]
        gains = gains if self.theta_gate is None else gains.flatten(1).to(self.theta_gate.dtype)
        return gains[-1], sum(gains[:-1])

    def _loops(self, edges: Edges) -> str:
        if edges.bipartite:
            return "none"
        return "replace" if self.add_self_loops else "isolated"

    def _with_loops(self, edges: Edges) -> tuple[Tensor, Tensor]:
        r"""The edges to run on, and which of the given edges and candidate loops they are."""
        edge_index, loops = to_edge_list(edges.adj), self._loops(edges)
        used = torch.ones_like(edge_index[0], dtype=torch.bool)
        if loops == "none":
            return edge_index, used
        if loops == "replace":
            used = edge_index[0] != edge_index[1]
        nodes = torch.arange(edges.size[1], device=used.device)
        looped = self._isolated(edges) if loops == "isolated" else used.new_ones(edges.size[1])
        used = torch.cat([used, looped])
        return torch.cat([edge_index, nodes.expand(2, -1)], dim=1)[:, used], used

    def _isolated(self, edges: Edges) -> Tensor:
        r"""Which targets no unmasked edge enters."""
        target, size = self._by_flow(*to_edge_list(edges.adj))[1], edges.size[1]
        if edges.mask is not None:
            target = target.where(edges.mask, size)
        return target.new_ones(size + 1, dtype=torch.bool).index_fill(0, target, False)[:size]

    def _edges(self, x: Tensor | OptPairTensor, adj: Adj, size: Size) -> Edges:
        r"""Checks the node features, and finds the size of both node sets."""
        bipartite = not isinstance(x, Tensor)
        x_src, x_dst = self._by_flow(*x) if bipartite else (x, x)
        check_features("x", x_src, self.lin, self._parameter.device)
        if x_dst is not None:
            check_features("x", x_dst, self.lin_dst or self.lin, self._parameter.device)
        name = "size"
        if size is None and is_sparse(adj):
            name, size = "edge_index", (adj.size(1), adj.size(0))
        elif size is None and x_dst is None and isinstance(adj, EdgeIndex):
            size = adj.sparse_size()
        sources, targets = self._by_flow(*(size or (None, None)))
        found = x_src.size(0), (targets if x_dst is None else x_dst.size(0))
        if (sources is not None and sources != found[0]) or (
            targets is not None and targets != found[1]
        ):
            raise ValueError(f"'{name}' has {(sources, targets)} nodes, but 'x' has {found}")
        if is_sparse(adj) and self.flow != "source_to_target":
            raise ValueError("'flow' must be 'source_to_target' if 'edge_index' is a sparse matrix")
        return Edges(adj, (found[0], found[0] if found[1] is None else found[1]), bipartite)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.out_channels))

    def _by_flow(self, first: Any, second: Any) -> tuple[Any, Any]:
        r"""Converts between (source, target) and the order of the rows of :obj:`edge_index`."""
        return (first, second) if self.flow == "source_to_target" else (second, first)

    def _project(self, lin: torch.nn.Module, x: Tensor) -> Tensor:
        return lin(x)

    def __repr__(self) -> str:
        return (
            f"{self.__class__.__name__}({self.in_channels}, {self.out_channels}, "
            f"heads={self.heads}, K={self.K}, alpha={self.alpha})"
        )
