import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn import Linear, SumAggregation
from torch_geometric.nn.inits import ones
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import softmax

from pyg_magna.graph import Graph, Loops, num_edges
from pyg_magna.nn import reference
from pyg_magna.nn.conv.edge_inputs import read_edge_attr, read_log_weight, slot_features
from pyg_magna.nn.conv.edges import AttentionWeights, Edges, Output, by_flow, count_nodes
from pyg_magna.nn.conv.fused import Fused, per_sample, run_kernels
from pyg_magna.nn.conv.magna_options import decay_weights, kth_largest
from pyg_magna.nn.conv.scores import SCORES
from pyg_magna.nn.conv.share import current_share
from pyg_magna.nn.precision import widen
from pyg_magna.nn.reference._magna_utils import MAX_WIDTH, check_count, check_probability
from pyg_magna.ops.dispatch import can_read_values
from pyg_magna.ops.feature_scores import feature_scores
from pyg_magna.ops.projection import project, project_together
from pyg_magna.ops.propagate import Operands, Settings


class Diffusion(NamedTuple):
    """``Z_0 = gains[0] V`` and ``Z_k = carry A Z_(k-1) + gains[k] V``, and what ``A`` reads."""

    value: Tensor  # [sources, H * C]
    key: Tensor  # [sources, H * C]
    query: Tensor  # [targets, H * C]
    carry: float
    gains: Sequence[float] | Tensor  # If learned, [K + 1, 1] or [K + 1, H * C].
    hop_dropout: float
    dtype: torch.dtype


class MAGNAConv(Fused, reference.MAGNAConv, fuses=True):  # type: ignore[misc]
    r"""The attention diffusion operator from the `"Multi-hop Attention Graph Neural Network"
    <https://arxiv.org/abs/2009.14332>`_ paper, on fused kernels.

    .. math::
        s_{i,j} &= \mathrm{LeakyReLU} \left(
        \mathbf{a}_s^{\top} \tanh(\mathbf{W}_s \mathbf{x}_j) +
        \mathbf{a}_t^{\top} \tanh(\mathbf{W}_t \mathbf{x}_i) +
        \mathbf{a}_r^{\top} \tanh(\mathbf{W}_r \mathbf{e}_{i,j}) \right)

        A_{i,j} &= \mathrm{softmax}_j (s_{i,j} + \log w_{i,j})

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
        K (int, optional): Number of hops, at most 1,000. (default: :obj:`6`)
        alpha (float, optional): Restart probability. (default: :obj:`0.15`)
        theta (list[float] or str, optional): Outputs
            :math:`\sum_{k=0}^K \theta_k \mathbf{A}^k \mathbf{Z}^{(0)}` instead. Either
            :math:`K + 1` weights, :obj:`"heat"` for a heat kernel with time
            :math:`(1 - \alpha) / \alpha`, :obj:`"learn"` for a learned softmax, or :obj:`"gate"`
            for one learned, signed weight per hop and channel. The last two start at the default
            decay. (default: :obj:`None`)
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
        if top_k is not None:
            check_count("top_k", top_k, 1, MAX_WIDTH)
        check_probability("hop_dropout", hop_dropout)
        if not isinstance(score, str) or score not in SCORES:
            raise ValueError(f"'score' must be one of {tuple(SCORES)} (got {score!r})")
        if share_weights and isinstance(in_channels, Sequence) and len(set(in_channels)) > 1:
            raise ValueError(f"'share_weights' needs equal 'in_channels' (got {in_channels})")
        # Set first, because the base's constructor creates the parameters that they choose.
        self.residual = residual
        self.top_k = None if top_k is None else int(top_k)
        self.hop_dropout = hop_dropout
        self.share_weights = share_weights
        self.score = score
        super().__init__(
            in_channels=in_channels,  # type: ignore[arg-type]
            out_channels=out_channels,
            heads=heads,
            concat=concat,
            negative_slope=negative_slope,
            dropout=dropout,
            add_self_loops=add_self_loops,
            edge_dim=edge_dim,
            fill_value=fill_value,
            bias=bias,
            K=K,
            alpha=alpha,
            **kwargs,
        )
        self.theta = decay_weights(theta, self.K, self.alpha)
        name, lengths = theta if isinstance(theta, str) else None, self.K + 1
        self.theta_logits = Parameter(torch.empty(lengths)) if name == "learn" else None
        self.theta_gate = None
        if name == "gate":
            self.theta_gate = Parameter(torch.empty(lengths, heads * out_channels))
        self._reset_options()
        self._size_hops()

    def _create_parameters(self, in_channels: int | tuple[int, int], bias: bool) -> None:
        in_src, in_dst = self._input_widths()
        super()._create_parameters(in_src, bias)
        width = self.out_channels * (self.heads if self.concat else 1)
        self.res = None
        if self.residual:
            self.res = Linear(in_dst, width, bias=False, weight_initializer="glorot")

    def _create_score(self, in_channels: int) -> None:
        (in_src, in_dst), score = self._input_widths(), SCORES[self.score]
        own_weights = score.own_weights and not self.share_weights
        two_sets = isinstance(self.in_channels, Sequence) and not self.share_weights
        self.lin_src = self._linear(in_src) if own_weights else None
        self.lin_dst = self._linear(in_dst) if own_weights or two_sets else None
        for name in "att_src", "att_dst", "att", "beta":
            setattr(self, name, None)
        score.create_parameters(self)

    def _input_widths(self) -> tuple[int, int]:
        given = self.in_channels
        return by_flow(self.flow, *given) if isinstance(given, Sequence) else (given, given)

    def _size_hops(self) -> None:
        for hop in self.further_hops:  # GraphMaskExplainer asks every module for its sizes.
            vars(hop).update(in_channels=self.out_channels, out_channels=self.out_channels)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters of the module."""
        super().reset_parameters()
        self._reset_options()

    def _reset_options(self) -> None:
        ones(self.beta)
        if self.theta_logits is not None:
            start = torch.tensor(self.theta, dtype=torch.float64).clamp(min=1e-8)
            self.theta_logits.data.copy_(start.log())
        if self.theta_gate is not None:
            self.theta_gate.data.copy_(torch.tensor(self.theta, dtype=torch.float64).unsqueeze(1))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "theta_gate"):  # Pickled by 0.3.0.
            self.theta_gate = None
            self._size_hops()

    def forward(  # type: ignore[override]
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        edge_weight: OptTensor = None,
    ) -> Output:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or (torch.Tensor, torch.Tensor)): The node features ``[N, F]``, or
                ``[B, N, F]`` for B samples on one graph.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor, optional): The edge features. (default: :obj:`None`)
            size ((int, int), optional): The sizes of the two node sets. (default: :obj:`None`)
            return_attention_weights (bool, optional): If :obj:`True`, also returns the tuple
                :obj:`(edge_index, attention_weights)`: the one-hop matrix :math:`\mathbf{A}`
                before dropout, with the added self-loops. (default: :obj:`None`)
            edge_weight (torch.Tensor, optional): A weight :math:`w \geq 0` per edge, which
                multiplies :math:`\exp(s)` before the softmax's sum. An edge of weight 0 is as good
                as absent, and an added self-loop weighs 1. (default: :obj:`None`)
        """
        parameter, lin = self._any_parameter(), self.lin
        x_src, x_dst = self._node_features(x, lin, self.lin_dst or lin, parameter.device)
        loops: Loops = self._loops() if isinstance(x, Tensor) else "none"  # type: ignore[assignment]
        sources, targets = count_nodes(edge_index, x_src, x_dst, size, loops, self.flow)
        attr = read_edge_attr(edge_index, edge_attr, self.lin_rel, parameter)
        return self._forward(
            x_src,
            x_dst,
            Edges(edge_index, sources, targets, loops, self.flow, attr),
            log_weight=read_log_weight(edge_index, edge_weight, None, parameter),
            parameter=parameter,
            return_weights=bool(return_attention_weights),
        )

    def _forward(
        self,
        x_src: Tensor,
        x_dst: OptTensor,
        edges: Edges,
        *,
        log_weight: OptTensor,
        parameter: Tensor,
        return_weights: bool,
    ) -> Output:
        if log_weight is not None:
            edges.set_log_weight(log_weight)
        fused = self._runs_fused(x_src, edges, self.lin_rel if edges.edge_type is None else None)
        value, key, query = self._project_nodes(x_src, x_dst, edges, internal=fused)
        dtype, two_sets = torch.promote_types(value.dtype, parameter.dtype), edges.loops == "none"
        carry, gains = (1.0, (1.0, 0.0)) if two_sets else self._recurrence()
        hop_dropout = float(self.hop_dropout) if self.training and not two_sets else 0.0
        diffusion = Diffusion(value, key, query, carry, gains, hop_dropout, dtype)

        bias = None
        if fused:
            bias = None if two_sets else self._kernel_bias(dtype)
            out, attention = self._diffuse_fused(diffusion, edges, bias, return_weights)
        else:
            out, attention = self._diffuse_reference(diffusion, edges, return_weights)
        if two_sets:
            out = self._add_own_share(out, query, edges)
        out = self._combine_heads(out, x_dst, has_bias=bias is not None)
        return out if attention is None else (out, attention)

    def _project_nodes(
        self, x_src: Tensor, x_dst: OptTensor, edges: Edges, *, internal: bool
    ) -> Sequence[Tensor]:
        """The values, the keys and the queries."""
        lin, lin_src, lin_dst = lins = self.lin, self.lin_src, self.lin_dst
        if x_dst is x_src and lin_src is not None:
            return project_together(lins, x_src, internal=internal)
        value = project(lin, x_src, internal=internal)
        key = value if lin_src is None else project(lin_src, x_src, internal=internal)
        if x_dst is None:
            return value, key, value.new_zeros(*value.shape[:-2], edges.num_targets, value.size(-1))
        if x_dst is x_src and lin_dst is None:
            return value, key, value
        return value, key, project(lin_dst or lin, x_dst, internal=internal)

    def _recurrence(self) -> tuple[float, Sequence[float] | Tensor]:
        """The ``carry`` and ``gains`` of :class:`Diffusion`: with ``theta``, Horner's rule."""
        if self.theta is None:
            return 1.0 - self.alpha, [1.0] + [self.alpha] * self.K
        if self.theta_logits is not None:
            return 1.0, widen(self.theta_logits).softmax(dim=0).flip(0).unsqueeze(1)
        if self.theta_gate is not None:
            return 1.0, widen(self.theta_gate).flip(0)
        return 1.0, self.theta[::-1]

    def hop_weights(self) -> Tensor:
        r"""The weights :math:`\theta_k` in :math:`\sum_k \theta_k \mathbf{A}^k \mathbf{Z}^{(0)}`.

        Their shape is ``[K + 1, heads, out_channels]`` with :obj:`theta="gate"`, and otherwise
        ``[K + 1, 1, 1]``.
        """
        (carry, gains), like = self._recurrence(), widen(self._any_parameter())
        if self.theta_gate is not None and isinstance(gains, Tensor):
            return self._by_head(gains.flip(0))
        if isinstance(gains, Tensor):
            return gains.flip(0).unsqueeze(2)
        return like.new_tensor([g * carry**k for k, g in enumerate(gains[::-1])]).view(-1, 1, 1)

    def _add_own_share(self, gathered: Tensor, own: Tensor, edges: Edges) -> Tensor:
        """Between two node sets, the one hop gets the weight of all paths but the empty one."""
        stay: Tensor | float = self.alpha
        move: Tensor | float = 1.0 - self.alpha
        if self.theta is not None:
            gains = self._recurrence()[1]
            stay, move = gains[-1], sum(gains[:-1])
        isolated = current_share().own_rows(edges.isolated())
        reached = torch.where(isolated.unsqueeze(1), own, gathered)
        out = (move * reached + stay * own).to(gathered.dtype)
        return F.dropout(out, self.hop_dropout, self.training)

    def _diffuse_fused(
        self, diffusion: Diffusion, edges: Edges, bias: OptTensor, return_weights: bool
    ) -> tuple[Tensor, AttentionWeights | None]:
        graph, value, gains, learned = edges.prepare(), diffusion.value, diffusion.gains, None
        if isinstance(gains, Tensor):
            learned, gains = gains.expand(-1, value.size(-1)), [1.0] * (self.K + 1)
        score = SCORES[self.score].for_kernels(self, diffusion.key, diffusion.query)
        operands = Operands(
            value=value,
            key=None if score.key is value else score.key,
            query=None if score.query is value else score.query,
            att_src=score.att_src,
            att_dst=score.att_dst,
            edge_score=None if edges.attr is None else self._edge_term(edges.attr, edges, graph),
            learned_gains=learned,
            log_weight=edges.log_weight,
            bias=bias,
        )
        settings = Settings(
            heads=self.heads,
            dtype=diffusion.dtype,
            gains=gains,
            carry=diffusion.carry,
            use_tanh=score.use_tanh,
            negative_slope=float(self.negative_slope),
            top_k=self.top_k,
            dropout=self._dropout_rate(),
            hop_dropout=diffusion.hop_dropout,
            pair=score.pair,
            projected=True,
        )
        return run_kernels(edges, graph, operands, settings, return_weights=return_weights)

    def _diffuse_reference(
        self, diffusion: Diffusion, edges: Edges, return_weights: bool
    ) -> tuple[Tensor, AttentionWeights | None]:
        value, size = diffusion.value, (edges.num_sources, edges.num_targets)
        # Fake or batched tensors cannot tell who is isolated. In a sum, a hidden loop does no harm.
        readable = can_read_values(value if edges.log_weight is None else edges.log_weight)
        sums = type(self.aggr_module) is SumAggregation
        hide = edges.loops == "isolated" and sums and not (readable or return_weights)
        if hide and edges.log_weight is None:
            edges.set_log_weight(widen(value).new_zeros(num_edges(edges.adj)))
        listed, size = edges.listed(every_slot=hide), by_flow(self.flow, *size)

        relation = None if edges.attr is None else listed.take(self._edge_term(edges.attr, edges))
        log_weight = None if edges.log_weight is None else listed.take(edges.log_weight)
        gains: Sequence[float] | Tensor = diffusion.gains
        if isinstance(gains, Tensor):
            gains = self._by_head(gains.expand(-1, self.heads * self.out_channels))

        def attend(key: Tensor, query: Tensor) -> Tensor:
            key, query = SCORES[self.score].per_node(self, key, query)
            # edge_updater_type: (key: Tensor, query: Tensor, relation: OptTensor,
            #                     log_weight: OptTensor)
            return self.edge_updater(
                listed.edge_index,
                key=key,
                query=query,
                relation=relation,
                log_weight=log_weight,
                size=size,
            )

        def diffuse(value: Tensor, alpha: Tensor) -> Tensor:
            value = self._by_head(value)
            out = gains[0] * value
            for hop, gain in enumerate(gains[1:]):
                dropped = F.dropout(alpha, self.dropout, self.training)
                # propagate_type: (x: Tensor, alpha: Tensor)
                out = self._pass_messages(listed, hop, x=out, alpha=dropped, size=size)
                if edges.loops != "none":  # Between two node sets, the targets have no values.
                    out = F.dropout(diffusion.carry * out + gain * value, diffusion.hop_dropout)
            # With no hop this adds nothing, but gives every parameter a gradient.
            return out if self.K else out + alpha[:0].sum()

        alpha = per_sample(attend, diffusion.key, diffusion.query)
        if return_weights:  # The output is computed from the very tensor that is returned.
            alpha = alpha.to(diffusion.dtype)
        out = per_sample(diffuse, value, alpha).flatten(-2).to(diffusion.dtype)
        return out, listed.attention(alpha) if return_weights else None

    def edge_update(  # type: ignore[override]
        self,
        key_j: Tensor,
        query_i: Tensor,
        relation: OptTensor,
        log_weight: OptTensor,
        index: Tensor,
        dim_size: int,
    ) -> Tensor:
        """The attention weights of the reference implementation."""
        score, hidden = SCORES[self.score].per_edge(self, key_j, query_i, relation), None
        if log_weight is not None:
            hidden = log_weight.unsqueeze(1) == -math.inf
            # Finite, because the softmax is NaN for a node whose scores are all -inf.
            lowest = torch.finfo(score.dtype).min
            score = (score + log_weight.unsqueeze(1)).masked_fill(hidden, lowest)
        if self.top_k is not None:
            floor = kth_largest(score.detach(), index, dim_size, self.top_k)
            score = score.masked_fill(score < floor[index], -math.inf)
        alpha = softmax(score, index, num_nodes=dim_size)
        return alpha if hidden is None else alpha.masked_fill(hidden, 0)

    def _edge_term(self, attr: Tensor, edges: Edges, graph: Graph | None = None) -> Tensor:
        """The score's third term for every slot. With a ``graph``, the kernels compute it."""
        features = slot_features(attr, edges, self.fill_value, graph)
        if graph is None:
            return self._relation_term(features.to(attr.dtype))
        assert self.lin_rel is not None and self.att_rel is not None
        own = current_share().own_heads
        return feature_scores(features, own(self.lin_rel.weight, dim=0), own(self.att_rel, dim=1))

    def _by_head(self, x: Tensor) -> Tensor:
        return super()._by_head(widen(x))

    def _any_parameter(self) -> Tensor:
        """A parameter that tells the layer's device and type."""
        att = self.att_src
        return next(self.lin.parameters()) if att is None else att
