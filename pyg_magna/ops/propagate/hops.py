"""The hop loop on any device's kernels, forward and backward."""

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import HopGradients, Kernels, Step
from pyg_magna.ops.propagate.arguments import Arguments


def _start(kernels: Kernels, arguments: Arguments) -> Tensor:
    """``Z_0`` but for its fixed gain, which the first hop's carry takes over."""
    value, learned = arguments.operands.value, arguments.operands.learned_gains
    if learned is None:
        return value
    return torch.mul(
        value, learned[0], out=kernels.scratch(value.shape, arguments.settings.dtype, value)
    )


def _step(arguments: Arguments, hop: int) -> Step:
    settings, learned = arguments.settings, arguments.operands.learned_gains
    return Step(
        carry=settings.carry * settings.gains[0] if hop == 0 else settings.carry,
        restart=settings.gains[hop + 1],
        gain=None if learned is None else learned[hop + 1],
    )


def run_hops(
    kernels: Kernels, arguments: Arguments, index: Index, by_target: Tensor
) -> tuple[Tensor, Tensor | None]:
    """``Z_K`` plus the bias, and the states ``Z_1`` to ``Z_(K-1)`` if backward needs them."""
    value, settings, hops = arguments.operands.value, arguments.settings, arguments.hops
    state, states, bias = _start(kernels, arguments), None, arguments.operands.bias
    if hops == 0:
        out = (state * settings.gains[0]).to(settings.dtype)
        return out if bias is None else out.add_(bias), None

    shape = arguments.graph.num_targets, value.size(1)
    out = kernels.empty(shape, settings.dtype, value)
    buffers = [out]
    if hops > 1 and arguments.needs_states:
        states = kernels.scratch((hops - 1, *shape), settings.dtype, value)
        buffers = [*states.unbind(), out]
    elif hops > 1:
        buffers = ([kernels.scratch(shape, settings.dtype, value), out] * hops)[-hops:]
    for hop, buffer in enumerate(buffers):
        kernels.hop(
            rows=index.incoming,
            slot=index.slot,
            weights=by_target,
            state=state,
            value=value,
            out=buffer,
            step=_step(arguments, hop),
            mask=arguments.weight_mask(hop),
            bias=bias if hop == hops - 1 and settings.hop_dropout == 0 else None,
        )
        if settings.hop_dropout > 0:
            kernels.drop(x=buffer, out=buffer, mask=arguments.feature_mask(hop))
        state = buffer
    if bias is not None and settings.hop_dropout > 0:
        out += bias
    return out, states


def run_hops_backward(
    kernels: Kernels,
    arguments: Arguments,
    index: Index,
    *,
    by_source: Tensor,
    states: Tensor | None,
    grad: Tensor,
    grad_weights: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """Gradients of the value and the learned gains. The weights' goes to ``grad_weights``."""
    value, learned = arguments.operands.value, arguments.operands.learned_gains
    settings, hops = arguments.settings, arguments.hops
    grad_value = (kernels.scratch if settings.projected else kernels.empty)(
        value.shape, compute_dtype(settings.dtype), value
    )
    if hops == 0:
        grad = grad * settings.gains[0]
        grad_value.copy_(grad) if learned is None else grad_value.zero_()
        if grad_weights is not None:
            grad_weights.zero_()

    inputs = [value] * hops  # Without the weights' gradient, they are never read.
    if grad_weights is not None:
        inputs = [_start(kernels, arguments), *(() if states is None else states.unbind())]
    spare, grad_gains = None, []
    for hop in reversed(range(hops)):
        owns_grad = hop < hops - 1  # The last hop's is autograd's, and must stay as it is.
        if settings.hop_dropout > 0:
            dropped = grad if owns_grad else kernels.scratch(grad.shape, grad.dtype, grad)
            kernels.drop(x=grad, out=dropped, mask=arguments.feature_mask(hop))
            grad = dropped
        grad_state = None
        if hop > 0 or learned is not None:
            grad_state = (
                kernels.scratch(value.shape, settings.dtype, value) if spare is None else spare
            )
        if learned is not None:
            grad_gains.append(kernels.column_dots(grad, value) * settings.gains[hop + 1])
        kernels.hop_backward(
            rows=index.outgoing,
            weights=by_source,
            signed=settings.softmax,
            state=inputs[hop],
            grad=grad,
            out=HopGradients(grad_value, grad_state, grad_weights, accumulate=hop < hops - 1),
            step=_step(arguments, hop),
            mask=arguments.weight_mask(hop),
        )
        if grad_state is not None:
            spare, grad = grad if owns_grad else None, grad_state

    if learned is None:
        return grad_value, None
    grad_gains.append(kernels.column_dots(grad, value))
    return grad_value.addcmul_(grad, learned[0]), torch.stack(grad_gains[::-1]).to(learned.dtype)
