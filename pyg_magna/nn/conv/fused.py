"""What every fused layer shares: knowing when the kernels would skip what the user asked for."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, SumAggregation

from pyg_magna.ops.dispatch import kernels_allowed, use_fused
from pyg_magna.ops.projection import has_hooks, is_plain_linear

_STEPS = ("message", "edge_update", "aggregate", "update", "message_and_aggregate")
_GENERATED = ("propagate", "edge_updater")
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


# At run time a plain mixin: tools that list MessagePassing's subclasses by name, PyKEEN among them,
# would otherwise find two called GATConv, and fail.
_Base: Any = MessagePassing if TYPE_CHECKING else object


class Fused(_Base):
    """Comes first among a layer's bases, before the class that defines it."""

    _definition: type

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG puts generated code on a class when it is first built. A subclass built later would
        # take that for the original, and then ignore explainers' masks.
        for name in _GENERATED if issubclass(cls, MessagePassing) else ():
            inherited = getattr(cls, name)
            generated = inherited.__module__.endswith(f"_{name}")
            if name not in cls.__dict__ and (
                generated or inherited is getattr(MessagePassing, name)
            ):
                setattr(cls, name, getattr(MessagePassing, name))

    def _runs_fused(self, x: Tensor, lin_edge: torch.nn.Module | None = None) -> bool:
        """``lin_edge`` is a layer whose weight the kernels would use without calling it."""
        reason = self._customisation()
        if reason is None and lin_edge is not None and not is_plain_linear(lin_edge):
            reason = "the linear layer for edge features is hooked or replaced"
        return use_fused(x, reason)

    def _combine_heads(self, out: Tensor, res: Tensor | None) -> Tensor:
        """Adds in place where it can: a fresh buffer costs several times the addition."""
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(dim=1)
        for term in res, self.bias:
            if term is not None:
                out = (
                    out.add_(term)
                    if term.dtype == out.dtype and kernels_allowed(out)
                    else out + term
                )
        return out

    def _customisation(self) -> str | None:
        state, cls = self.__dict__, type(self)
        if self._explain:
            return "the layer is being explained"
        if self.flow != "source_to_target":
            return f"'flow' is '{self.flow}'"
        aggregation = self.aggr_module
        if type(aggregation) is not SumAggregation:
            return f"'aggr' is '{self.aggr}'"
        if has_hooks(aggregation) or any([state[name] for name in _HOOKS]):
            return "a message-passing hook is registered"
        for name in _STEPS:
            if name in state or getattr(cls, name) is not getattr(self._definition, name):
                return f"'{name}' is overridden"
        for name in _GENERATED:
            original = getattr(cls, f"_orig_{name}", None) or getattr(cls, name)
            # Explaining leaves one of the class's own two versions on the instance.
            versions = original, getattr(cls, name)
            if original is not getattr(MessagePassing, name) or (
                name in state and getattr(state[name], "__func__", None) not in versions
            ):
                return f"'{name}' is overridden"
        return None


def build_lazy(lin: Any, x: Tensor) -> None:
    """Give a lazy layer its size, where the kernels read its weight and never call it."""
    if hasattr(lin, "_hook"):
        lin(x.new_zeros(0, x.size(1) if x.dim() > 1 else 1))
