"""Scores of edge features, a slab at a time, so that their projection is never held whole."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import prepared
from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.library import Operator, differentiable_gradients
from pyg_magna.ops.linear import matmul
from pyg_magna.ops.precision import compute_dtype

_FEW_FEATURES = 64
_ARGUMENTS = (
    "Tensor x, Tensor weight, Tensor att, Tensor? key, Tensor? query, Tensor? ends, float slope"
)


def feature_scores(x: Tensor, weight: Tensor, att: Tensor) -> Tensor:
    """``att . tanh(W x)`` as ``[rows, H]``, from ``x [rows, D]``, ``weight [H * C, D]`` and
    ``att [1, H, C]``."""
    return _call(x, weight, att, None, None, None, 0.0)


def joint_scores(
    x: Tensor, weight: Tensor, att: Tensor, key: Tensor, query: Tensor, ends: Tensor, slope: float
) -> Tensor:
    """``att . leaky(W x + key[ends[0]] + query[ends[1]])``, for ``ends`` known to be in range."""
    return _call(x, weight, att, key, query, ends, slope)


def _register_kernels(x: Tensor, ends: Tensor | None) -> Any:
    """The CPU's kernels that need no slab, if they take this call."""
    takes = ends is None and x.size(1) <= _FEW_FEATURES and not prepared.is_scheduled(x)
    return import_module("pyg_magna.ops.cpu.features") if takes else None


def _slabs(
    x: Tensor, weight: Tensor, key: Any, query: Any, ends: Tensor | None
) -> Iterator[tuple[slice, Tensor]]:
    """Row ranges with the argument of their activation."""
    numbers = 1 << (24 if x.is_cuda else 18)  # The CPU's cache, or enough to fill a GPU.
    step = max(1, numbers // len(weight))
    transposed = weight.T.contiguous()
    for begin in range(0, len(x), step):
        rows = slice(begin, begin + step)
        slab = matmul(x[rows].to(weight.dtype), transposed)
        for nodes, end in zip((key, query), () if ends is None else ends, strict=False):
            slab += nodes.index_select(0, end[rows])
        yield rows, slab


def _forward(x: Tensor, weight: Tensor, att: Tensor, *joint: Any) -> Tensor:
    kernels, dtype, att = kernels_for(x), compute_dtype(weight.dtype), att.contiguous()
    key, query, ends, slope = joint
    out = kernels.empty((len(x), att.size(1)), dtype, x)
    if direct := _register_kernels(x, ends):
        direct.feature_scores(x.to(dtype).contiguous(), weight.T.to(dtype).contiguous(), att, out)
        return out
    for rows, slab in _slabs(x, weight.to(dtype), key, query, ends):
        slab = slab if ends is None else F.leaky_relu_(slab, slope)
        kernels.scores(slab, [att], ends is None, [out[rows]])
    return out


def _add_rows(total: Tensor, index: Tensor, rows: Tensor) -> None:
    """On each device, the one of torch's two ways that uses no atomics."""
    if total.is_cpu:
        total.index_add_(0, index, rows)
    else:
        total.index_put_((index,), rows, accumulate=True)


def _backward(grad: Tensor, x: Tensor, weight: Tensor, att: Tensor, *rest: Any) -> tuple:
    grad, att = grad.contiguous(), att.contiguous()
    key, query, ends, slope, x_needs_grad = rest
    wide, operands = weight.to(grad.dtype), (x if x_needs_grad else None, weight, att, key, query)
    grads: list[Any] = [None if y is None else grad.new_zeros(y.shape) for y in operands]
    if direct := _register_kernels(x, ends):
        args = x.to(grad.dtype).contiguous(), wide.T.contiguous(), att, grad, grads[0]
        for total, found in zip(grads[1:], direct.feature_scores_backward(*args), strict=False):
            total += found
    else:
        _add_by_slab(grads, grad, x, wide, att, key, query, ends, slope)
    return tuple(None if y is None else g.to(y.dtype) for g, y in zip(grads, operands, strict=True))


def _add_by_slab(
    grads: list, grad: Tensor, x: Tensor, weight: Tensor, att: Tensor, *joint: Any
) -> None:
    kernels, (key, query, ends, slope) = kernels_for(x), joint
    for rows, slab in _slabs(x, weight, key, query, ends):
        active = slab if ends is None else F.leaky_relu(slab, slope)
        grads[2] += kernels.scores_backward(
            active, [att], ends is None, [grad[rows]], active, False
        )[0]
        if ends is not None:
            active = torch.ops.aten.leaky_relu_backward(active, slab, slope, False)
            for total, end in zip(grads[3:], ends, strict=True):
                _add_rows(total, end[rows], active)
        grads[1] += matmul(x[rows].to(grad.dtype).T, active).T
        if grads[0] is not None:
            grads[0][rows] = matmul(active, weight)


def _plain(x: Tensor, weight: Tensor, att: Tensor, *joint: Any) -> tuple[Tensor]:
    dtype, (key, query, ends, slope) = compute_dtype(weight.dtype), joint
    sums = x.to(dtype) @ weight.to(dtype).T
    active = (
        sums.tanh() if ends is None else F.leaky_relu(sums + key[ends[0]] + query[ends[1]], slope)
    )
    return ((active.unflatten(1, att.shape[1:]) * att).sum(-1).to(dtype),)


_backward_op = Operator(
    "feature_scores_backward",
    f"(Tensor grad, {_ARGUMENTS}, bool x_needs_grad) -> ({', '.join(['Tensor'] * 5)})",
    6,
    _backward,
    lambda _, x, *rest: tuple(
        None if y is None else y.new_empty(y.shape) for y in (x if rest[-1] else None, *rest[:4])
    ),
)


def _differentiate(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    if torch.is_grad_enabled():
        return differentiable_gradients(
            lambda *xs: _plain(*xs, *ctx.rest), ctx.saved_tensors, [grad]
        )
    needs = ctx.needs_input_grad
    grads = _backward_op(grad, *ctx.saved_tensors, *ctx.rest, needs[0])
    return [x if need else None for x, need in zip(grads, needs, strict=False)]


_call = Operator(
    "feature_scores",
    f"({_ARGUMENTS}) -> Tensor",
    5,
    _forward,
    lambda x, weight, att, *_: x.new_empty(
        x.size(0), att.size(1), dtype=compute_dtype(weight.dtype)
    ),
).differentiable(_differentiate, lambda ctx, operands, _: operands)
