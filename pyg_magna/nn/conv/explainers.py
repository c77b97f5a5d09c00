"""Keeping PyG's explainers on the caller's edges.

They take the i-th message for that of the caller's i-th edge, which it is not once a layer has
replaced self-loops. So while a layer passes messages, it notes which edges they belong to.
"""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from torch_geometric.nn import MessagePassing

from pyg_magna._compat import LayerMixin
from pyg_magna.graph import num_edges
from pyg_magna.nn.conv.edges import EdgeList

_GRAPH_MASK_INPUTS = "latest_messages", "latest_source_embeddings", "latest_target_embeddings"


class _Pass(NamedTuple):
    conv: MessagePassing
    listed: EdgeList
    hop: int
    masked_by_hook: bool


_current: ContextVar[_Pass | None] = ContextVar("current_pass", default=None)


class Explainable(LayerMixin):
    def _pass_messages(self, listed: EdgeList, hop: int = 0, /, **kwargs: Any) -> Tensor:
        """``propagate`` over the listed edges."""
        edge_index = kwargs.pop("edge_index", listed.edge_index)
        if torch.compiler.is_compiling() and not self.explain:  # PyG then runs no hook either.
            return self.propagate(edge_index, **kwargs)
        replaced = vars(self).get("explain_message")
        with ExitStack() as undo:
            # An override's `super().propagate` may be generated code, which never applies a mask.
            by_hook = bool(self.explain) and self._overridden_step() == "propagate"
            undo.callback(_current.reset, _current.set(_Pass(self, listed, hop, by_hook)))
            if _is_from_explainer(replaced):
                # GraphMaskExplainer gives each module its own gates, so each hop gets its own.
                owner = self.further_hops[hop - 1] if hop else self
                undo.callback(self.__dict__.update, explain_message=replaced)
                self.__dict__["explain_message"] = partial(
                    _gate, owner, owner.explain_message, listed
                )
            elif by_hook:
                hook = self.register_message_forward_hook(
                    lambda _, __, out: _mask(self, listed, out)
                )
                undo.enter_context(hook)
            return self.propagate(edge_index, **kwargs)

    def explain_message(self, inputs: Tensor, dim_size: int) -> Tensor:
        """Multiplies each message by its edge's mask. As in PyG, added loops are not masked."""
        current = _current.get()
        if current is None or current.conv is not self:
            return MessagePassing.explain_message(self, inputs, dim_size)
        return inputs if current.masked_by_hook else _mask(self, current.listed, inputs)

    def register_message_forward_hook(self, hook: Callable) -> RemovableHandle:
        """As in PyG. Only the hook of ``AttentionExplainer`` sees the caller's edge order."""
        if _is_from_explainer(hook):
            hook = partial(_report_attention, hook)
        return super().register_message_forward_hook(hook)


class AnyWidth:
    """The ``in_channels`` and ``out_channels`` of a layer that takes features of any width.

    They exist only for GraphMaskExplainer, whose gates then read the features pooled to this size.
    """

    def __get__(self, conv: MessagePassing | None, cls: type) -> int:
        if conv is None or not _is_from_explainer(vars(conv).get("explain_message")):
            raise AttributeError
        return 16


def _is_from_explainer(function: Callable | None) -> bool:
    if isinstance(function, partial) and function.func is _gate:
        return True
    return (getattr(function, "__module__", None) or "").startswith("torch_geometric.explain.")


def _mask(conv: MessagePassing, listed: EdgeList, messages: Tensor) -> Tensor:
    edges, apply_mask = listed.edges, partial(MessagePassing.explain_message, conv)
    try:  # On one row per edge of the caller's, PyG's method gives the mask as it is.
        mask = apply_mask(messages.new_ones(num_edges(edges.adj), 1), edges.num_targets)
    except AssertionError:  # The model has changed the edges, and PyG may know how.
        return apply_mask(messages, edges.num_targets)
    mask = listed.take(F.pad(mask, (0, 0, 0, edges.num_loops()), value=1))
    edge_dim = conv.node_dim % messages.dim()
    return messages * mask.view(-1, *[1] * (messages.dim() - edge_dim - 1))


def _message_of_slot(listed: EdgeList) -> Tensor:
    """The row of each slot's message. A replaced self-loop has that of its replacement."""
    edges, rows = listed.edges, torch.arange(listed.edge_index.size(1)).to(listed.edge_index)
    if listed.slots is None:
        return rows
    source, target = edges.ends()
    slot = torch.arange(len(source) + edges.num_loops(), device=rows.device)
    rows = torch.zeros_like(slot).index_copy(0, listed.slots, rows)
    if edges.loops == "replace":
        given = slot[: len(source)]
        given.copy_(torch.where(source == target, len(source) + source.long(), given))
    return rows[slot]


def _report_attention(hook: Callable, conv: MessagePassing, args: tuple, out: Tensor) -> None:
    current, (inputs,) = _current.get(), args
    if current is None or current.conv is not conv:
        hook(conv, args, out)
    elif current.hop == 0:  # All hops share one attention matrix.
        alpha = inputs.get("alpha")
        if alpha is None and "x_norm_j" not in inputs:  # The layer keeps the caller's order.
            return hook(conv, args, out)
        if alpha is None:  # AGNNConv finds its weights inside `message`.
            alpha = conv.message(**inputs | {"x_j": torch.ones_like(inputs["x_j"][:, :1])})
        hook(conv, (inputs | {"alpha": alpha[_message_of_slot(current.listed)]},), out)


def _gate(
    owner: MessagePassing, gate: Callable, listed: EdgeList, out: Tensor, x_i: Tensor, x_j: Tensor
) -> Tensor:
    """Run GraphMaskExplainer's ``explain_message`` with a row per slot, and one gate per row."""
    rows, shape = _message_of_slot(listed), out.shape
    out = gate(*(x[rows].view(len(rows), -1, shape[-1]).transpose(0, 1) for x in (out, x_i, x_j)))
    for name in _GRAPH_MASK_INPUTS:
        # It would find a gate for each head, and then mistake heads for edges. And it sizes its
        # networks by `out_channels`, which a layer without weights cannot know.
        seen = getattr(owner, name).mean(0)
        setattr(owner, name, F.adaptive_avg_pool1d(seen, owner.out_channels))
    return listed.take(out.transpose(0, 1)).reshape(shape)
