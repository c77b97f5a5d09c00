"""The ``propagate`` operator: attention weights, then hops, as one differentiable call."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.kernels.precision import cast_to, compute_dtype
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.library import Differentiable, Gradients, Operator, differentiable_gradients
from pyg_magna.ops.propagate import weights
from pyg_magna.ops.propagate.arguments import Arguments, Operands, Result, checked, packed_as
from pyg_magna.ops.propagate.hops import run_hops, run_hops_backward
from pyg_magna.ops.propagate.reference import reference_propagate


def _forward(arguments: Arguments) -> Result:
    arguments = checked(arguments)
    kernels, index = kernels_for(arguments.operands.value), arguments.graph.unpack()
    by_target, by_source = weights.attention_weights(kernels, arguments, index)
    if arguments.settings.weights_only and by_source is not None:
        out = weights.returned_weights(kernels, arguments, index, by_source)
        return Result(out, by_source, states=None)
    out, states = run_hops(kernels, arguments, index, by_target)
    return Result(out, by_source, states)


def _forward_fake(arguments: Arguments) -> Result:
    value, settings, trains = arguments.operands.value, arguments.settings, arguments.needs_backward
    nodes = arguments.graph.num_targets, value.size(1)
    slots, by_source, states = (arguments.graph.num_slots, settings.heads), None, None
    if trains or settings.weights_only:
        by_source = value.new_empty(slots, dtype=compute_dtype(settings.dtype))
    if arguments.needs_states and arguments.hops > 1:
        states = value.new_empty((arguments.hops - 1, *nodes), dtype=settings.dtype)
    out = value.new_empty(slots if settings.weights_only else nodes, dtype=settings.dtype)
    return Result(out, by_source, states)


class _BackwardArguments(NamedTuple):
    grad: Tensor
    by_source: Tensor
    states: Tensor | None
    forward: Arguments
    needs: str  # The names of the operands that want a gradient, with spaces between.


def _backward(given: _BackwardArguments) -> Operands:
    arguments, needs, grad = checked(given.forward), frozenset(given.needs.split()), given.grad
    value, settings, graph = arguments.operands.value, arguments.settings, arguments.graph
    kernels, index = kernels_for(value), graph.unpack()
    # A saved-tensor hook may have handed back any tensor.
    slots, states = (graph.num_slots, settings.heads), given.states
    by_source = packed_as("saved weights", given.by_source, slots, value.device)
    by_source = cast_to(by_source, compute_dtype(settings.dtype))
    if states is not None:
        states = packed_as("saved states", states, (arguments.hops - 1, *grad.shape), value.device)
    if not grad.is_contiguous():
        grad = kernels.scratch(grad.shape, grad.dtype, grad).copy_(grad)

    grad_weights = grad_gains = None
    if settings.weights_only:
        grad_weights = weights.returned_weights_backward(kernels, arguments, index, grad)
        grad_value = torch.zeros_like(value, dtype=by_source.dtype)
    else:
        if settings.softmax or "edge_score" in needs:
            grad_weights = weights.slot_buffer(
                kernels, arguments, index, padded="edge_score" in needs
            )
        grad_value, grad_gains = run_hops_backward(
            kernels,
            arguments,
            index,
            by_source=by_source,
            states=states,
            grad=grad,
            grad_weights=grad_weights,
        )
    grads = {}
    if grad_weights is not None:
        grads = weights.attention_weights_backward(
            kernels,
            arguments,
            index,
            by_source=by_source,
            grad_weights=grad_weights,
            grad_value=grad_value,
            needs=needs,
        )
    if "bias" in needs and arguments.operands.bias is not None:
        grads["bias"] = cast_to(grad.sum(0), arguments.operands.bias.dtype)
    return Operands(cast_to(grad_value, value.dtype), learned_gains=grad_gains, **grads)


def _backward_fake(given: _BackwardArguments) -> Operands:
    skipped = {"edge_score", "log_weight", "bias"} - set(given.needs.split())
    return Operands._make(
        None if x is None or name in skipped else x.new_empty(x.shape)
        for name, x in given.forward.operands._asdict().items()
    )


def _differentiate(arguments: Arguments, result: Result, needs: Sequence[bool]) -> Gradients:
    grad, by_source, states = result
    names = list(compress(Operands._fields, needs))
    saved = arguments.needs_states if "edge_score" in names else arguments.needs_backward
    if by_source is None or not saved:
        raise RuntimeError("This layer was traced without gradients; trace it again with them")

    def reference(*operands: Tensor) -> Tensor:
        return reference_propagate(arguments._replace(operands=Operands(*operands)), by_source)

    if torch.is_grad_enabled():
        return differentiable_gradients(reference, arguments.operands, grad)
    return _backward_operator(
        _BackwardArguments(grad, by_source, states, arguments, needs=" ".join(names))
    )


_backward_operator = Operator("propagate_backward", run=_backward, fake=_backward_fake)
operator = Differentiable("propagate", run=_forward, fake=_forward_fake, backward=_differentiate)
