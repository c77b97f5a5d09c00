"""The hop loop on any device's kernels, forward and backward."""

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Kernels
from pyg_magna.ops.propagate.arguments import Problem


def _start(problem: Problem) -> Tensor:
    """``Z_0`` but for its fixed gain, which the first hop's carry takes over."""
    value, learned = problem.operands.value, problem.operands.learned_gains
    return value if learned is None else (value * learned[0]).to(problem.settings.dtype)


def _coefficients(problem: Problem, hop: int) -> tuple[float, float, Tensor | None]:
    gains, carry = problem.settings.gains, problem.settings.carry
    learned = problem.operands.learned_gains
    gain = None if learned is None else learned[hop + 1]
    return carry * gains[0] if hop == 0 else carry, gains[hop + 1], gain


def spread(
    kernels: Kernels, problem: Problem, index: Index, by_target: Tensor, keep: bool
) -> tuple[Tensor, Tensor | None]:
    """``Z_K``, and with ``keep`` the states ``Z_1`` to ``Z_(K-1)`` that backward reads."""
    value, dtype, hops = problem.operands.value, problem.settings.dtype, problem.hops
    shape = problem.graph.num_targets, *value.shape[1:]
    state = _start(problem)
    states = kernels.empty((hops - 1, *shape), dtype, value) if keep and hops > 1 else None
    if hops == 0:
        return (state * problem.settings.gains[0]).to(dtype), states

    out = kernels.empty(shape, dtype, value)
    buffers = [out]
    if states is not None:
        buffers = [*states.unbind(), out]
    elif hops > 1:
        buffers = ([kernels.empty(shape, dtype, value), out] * hops)[-hops:]
    for hop, buffer in enumerate(buffers):
        kernels.hop(
            index.incoming, index.slot, by_target, state, value, buffer,
            *_coefficients(problem, hop), problem.weight_mask(hop),
        )  # fmt: skip
        if problem.settings.hop_dropout > 0:
            kernels.drop(buffer, buffer, problem.feature_mask(hop))
        state = buffer
    return out, states


def spread_backward(
    kernels: Kernels, problem: Problem, index: Index, by_source: Tensor, states: Tensor | None,
    grad: Tensor, grad_weights: Tensor | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """Gradients of the value and the learned gains. The weights' goes to ``grad_weights``."""
    value, learned = problem.operands.value, problem.operands.learned_gains
    settings, hops = problem.settings, problem.hops
    grad_value = kernels.empty(value.shape, compute_dtype(settings.dtype), value)
    if hops == 0:
        grad = grad * settings.gains[0]
        grad_value.copy_(grad) if learned is None else grad_value.zero_()
        if grad_weights is not None:
            grad_weights.zero_()

    if settings.hop_dropout > 0:
        grad = grad.clone()  # It is dropped in place below, and this one is the caller's.
    inputs = [_start(problem), *(states.unbind() if hops > 1 and states is not None else ())]
    spare, grad_gains = None, []
    for hop in reversed(range(hops)):
        first = hop == hops - 1
        if settings.hop_dropout > 0:
            kernels.drop(grad, grad, problem.feature_mask(hop))
        grad_state = None
        if hop > 0 or learned is not None:
            grad_state = (
                kernels.empty(value.shape, settings.dtype, value) if spare is None else spare
            )
        if learned is not None:
            grad_gains.append(kernels.column_dots(grad, value) * settings.gains[hop + 1])
        kernels.hop_backward(
            index.outgoing, by_source, settings.softmax, inputs[hop], grad, grad_state,
            grad_value, not first, grad_weights, not first,
            *_coefficients(problem, hop), problem.weight_mask(hop),
        )  # fmt: skip
        if grad_state is not None:
            spare, grad = None if first else grad, grad_state

    if learned is None:
        return grad_value, None
    grad_gains.append(kernels.column_dots(grad, value))
    return grad_value.addcmul_(grad, learned[0]), torch.stack(grad_gains[::-1]).to(learned.dtype)
