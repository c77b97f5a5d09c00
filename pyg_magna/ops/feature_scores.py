"""``att . tanh(W x)`` for many rows, a slab at a time, so that ``W x`` is never held whole."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.library import Operator, differentiable_gradients
from pyg_magna.ops.precision import compute_dtype


def feature_scores(x: Tensor, weight: Tensor, att: Tensor) -> Tensor:
    """Scores ``[rows, H]`` from ``x [rows, D]``, ``weight [H * C, D]`` and ``att [1, H, C]``."""
    return _call(x, weight, att)


def _slabs(x: Tensor, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Row ranges with their projections, which share one buffer."""
    numbers = 1 << (24 if x.is_cuda else 18)  # The CPU's cache, or enough to fill a GPU.
    step = max(1, numbers // len(weight))
    buffer = weight.new_empty(min(step, len(x)), len(weight))
    for begin in range(0, len(x), step):
        rows = slice(begin, begin + step)
        part = x[rows].to(weight.dtype)
        yield rows, torch.mm(part, weight.T, out=buffer[: len(part)])


def _forward(x: Tensor, weight: Tensor, att: Tensor) -> Tensor:
    kernels, dtype, att = kernels_for(x), compute_dtype(weight.dtype), att.contiguous()
    out = kernels.empty((len(x), att.size(1)), dtype, x)
    for rows, projected in _slabs(x, weight.to(dtype)):
        kernels.scores(projected, [att], True, [out[rows]])
    return out


def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, att: Tensor, x_needs_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    kernels, grad, att = kernels_for(x), grad.contiguous(), att.contiguous()
    wide = weight.to(grad.dtype)
    grad_x = grad.new_empty(x.shape if x_needs_grad else 0)
    grad_weight, grad_att = grad.new_zeros(weight.shape), grad.new_zeros(att.shape)
    for rows, projected in _slabs(x, wide):
        grad_att += kernels.scores_backward(projected, [att], True, [grad[rows]], projected, False)[
            0
        ]
        grad_weight.addmm_(projected.T, x[rows].to(grad.dtype))
        if x_needs_grad:
            torch.mm(projected, wide, out=grad_x[rows])
    return grad_x.to(x.dtype), grad_weight.to(weight.dtype), grad_att.to(att.dtype)


def _plain(x: Tensor, weight: Tensor, att: Tensor) -> tuple[Tensor]:
    dtype = compute_dtype(weight.dtype)
    projected = (x.to(dtype) @ weight.to(dtype).T).unflatten(1, att.shape[1:])
    return ((projected.tanh() * att).sum(-1).to(dtype),)


_backward_op = Operator(
    "feature_scores_backward",
    "(Tensor grad, Tensor x, Tensor weight, Tensor att, bool x_needs_grad)"
    " -> (Tensor, Tensor, Tensor)",
    4,
    _backward,
    lambda _, x, weight, att, needed: (
        x.new_empty(x.shape if needed else 0),
        weight.new_empty(weight.shape),
        att.new_empty(att.shape),
    ),
)


def _differentiate(ctx: Any, grad: Tensor) -> tuple:
    if torch.is_grad_enabled():
        return tuple(differentiable_gradients(_plain, ctx.saved_tensors, [grad]))
    grad_x, *others = _backward_op(grad, *ctx.saved_tensors, ctx.needs_input_grad[0])
    return grad_x if ctx.needs_input_grad[0] else None, *others


_call = Operator(
    "feature_scores",
    "(Tensor x, Tensor weight, Tensor att) -> Tensor",
    3,
    _forward,
    lambda x, weight, att: x.new_empty(x.size(0), att.size(1), dtype=compute_dtype(weight.dtype)),
).differentiable(_differentiate, lambda ctx, operands, _: operands)
