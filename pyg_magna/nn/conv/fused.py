"""What every layer shares: choosing between the kernels and the reference implementation."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn import SumAggregation
from torch_geometric.typing import OptPairTensor

from pyg_magna._compat import (
    OwnGeneratedCode,
    inspected_signatures,
    may_have_hooks,
    may_have_message_hooks,
    rebind_methods,
)
from pyg_magna.graph import Graph
from pyg_magna.nn.checks import check_nodes
from pyg_magna.nn.conv.edges import AttentionWeights, Edges, by_flow
from pyg_magna.nn.conv.explainers import Explainable
from pyg_magna.nn.conv.share import current_share
from pyg_magna.ops.dispatch import use_fused
from pyg_magna.ops.projection import is_plain_linear, project
from pyg_magna.ops.propagate import Operands, Settings, propagate_with_attention

_STEPS = "message", "edge_update", "aggregate", "update", "message_and_aggregate"


class Fused(Explainable, OwnGeneratedCode):
    """Comes first among a layer's bases.

    A class that says ``fuses=True`` has kernels for its message-passing steps as they then stand.
    """

    _fused_steps: ClassVar[dict[str, Callable]]

    def __init_subclass__(cls, fuses: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if fuses:
            cls._fused_steps = {name: getattr(cls, name) for name in _STEPS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle holds the signatures of the release that wrote it.
        super().__setstate__(state | inspected_signatures(type(self)))
        rebind_methods(self)

    def _runs_fused(
        self,
        x: Tensor,
        edges: Edges,
        lin_edge: torch.nn.Module | None = None,
        *,
        reason: str | None = None,
    ) -> bool:
        """Whether the kernels take this call. They read ``lin_edge``'s weight directly.

        ``reason`` is one against them that only the caller knows of.
        """
        reason = self._customisation() or reason
        if lin_edge is not None and edges.attr is not None and not is_plain_linear(lin_edge):
            if any([is_lazy(parameter) for parameter in lin_edge.parameters()]):
                lin_edge(edges.attr[:0])  # Gives it a size, which removes its hook.
            if not is_plain_linear(lin_edge):
                reason = reason or "the linear layer for edge features is hooked or replaced"
        if use_fused(x, reason, self):
            return True
        current_share().allow_reference(x, reason)
        edges.check_range()
        return False

    def _customisation(self) -> str | None:
        """What the user has asked for that the kernels would skip."""
        state, cls = self.__dict__, type(self)
        if self.explain:
            return "the layer is being explained"
        if self.flow != "source_to_target":
            return f"'flow' is '{self.flow}'"
        aggregation = self.aggr_module
        if type(aggregation) is not SumAggregation:
            return f"'aggr' is '{self.aggr}'"
        if may_have_hooks(aggregation) or may_have_message_hooks(self):
            return "a message-passing hook, or a hook for all modules, is registered"
        for name, step in cls._fused_steps.items():
            if name in state or getattr(cls, name) is not step:
                return f"'{name}' is overridden"
        overridden = self._overridden_step()
        return None if overridden is None else f"'{overridden}' is overridden"

    def _node_features(
        self,
        x: Tensor | OptPairTensor,
        lin_src: torch.nn.Module,
        lin_dst: torch.nn.Module,
        device: torch.device,
    ) -> tuple[Tensor, Tensor | None]:
        """The checked features of the sources and of the targets."""
        x_src, x_dst = (x, x) if isinstance(x, Tensor) else x
        if x_dst is not x_src and x_dst is not None:
            x_src, x_dst = by_flow(self.flow, x_src, x_dst)
        check_nodes(x_src, x_dst, lin_src, lin_dst, device)
        return x_src, x_dst

    def _dropout_rate(self) -> float:
        """Of the attention weights in this call."""
        if not 0 <= self.dropout <= 1:  # PyG's constructors do not check it.
            raise ValueError(f"'dropout' must lie in [0, 1] (got {self.dropout})")
        return float(self.dropout) if self.training else 0.0

    def _kernel_bias(self, dtype: torch.dtype) -> Tensor | None:
        """The bias, if the operator can add it, which saves a tensor the size of the output."""
        bias = self.bias
        return bias if bias is not None and self.concat and bias.dtype == dtype else None

    def _combine_heads(self, out: Tensor, x_dst: Tensor | None, *, has_bias: bool) -> Tensor:
        """Join the heads of ``out [targets, H * C]``, and add the residual and the bias."""
        if not self.concat:
            out = out.unflatten(-1, (self.heads, self.out_channels)).mean(dim=-2)
        if self.res is not None and x_dst is not None:
            out = out + project(self.res, x_dst, internal=True)
        return out if has_bias or self.bias is None else out + self.bias


def per_sample(function: Callable[..., Tensor], first: Tensor, *others: Tensor | None) -> Tensor:
    """``function`` of the tensors, or if ``first`` is ``[B, N, F]`` the stack of its B results."""
    if first.dim() == 2:
        return function(first, *others)
    samples = range(first.size(0))
    return torch.stack(
        [function(first[b], *[None if x is None else x[b] for x in others]) for b in samples]
    )


def run_kernels(
    edges: Edges,
    graph: Graph,
    operands: Operands,
    settings: Settings,
    *,
    return_weights: bool,
    after_dropout: bool = False,
) -> tuple[Tensor, AttentionWeights | None]:
    """The output and, if asked for, the attention weights that it was computed from."""
    if not return_weights:
        return current_share().propagate(graph, operands, settings), None
    # Finding the slots in use waits for the GPU, so that is left out where all are.
    listed = edges.listed(every_slot=edges.log_weight is None and not graph.may_have_unused_slots())
    out, alpha = propagate_with_attention(
        graph, operands, settings, slots=listed.slots, after_dropout=after_dropout
    )
    return out, listed.attention(alpha)
