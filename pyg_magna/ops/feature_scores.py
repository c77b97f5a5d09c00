"""The operator for scores of edge features, whose projection is computed again in backward."""

from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Graph, prepared
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops import slabs
from pyg_magna.ops.library import Operator, differentiable_gradients

_FEW_FEATURES = 64  # With more, the weight outgrows the CPU's nearest cache.
_ARGUMENTS = (
    "Tensor x, Tensor weight, Tensor att, Tensor? key, Tensor? query, Tensor? ends, float slope, "
    "Tensor? graph, Tensor? counts"
)


def feature_scores(x: Tensor, weight: Tensor, att: Tensor) -> Tensor:
    """``att . tanh(W x)`` as ``[rows, H]``, from ``x [rows, D]``, ``weight [H * C, D]`` and
    ``att [1, H, C]``."""
    return _call(x, weight, att, None, None, None, 0.0, None, None)


def joint_scores(
    x: Tensor, weight: Tensor, att: Tensor, key: Tensor, query: Tensor, ends: Tensor, slope: float,
    graph: Graph,
) -> Tensor:  # fmt: skip
    """``att . leaky(W x + key[ends[0]] + query[ends[1]])``, for the ends of the graph's slots."""
    return _call(x, weight, att, key, query, ends, slope, graph.data, graph.counts)


def _route(x: Tensor) -> Any:
    if not 0 < x.size(1) <= _FEW_FEATURES or prepared.is_scheduled(x):
        return slabs
    return import_module("pyg_magna.kernels.cpu.features")


def _operands(x: Tensor, weight: Tensor, att: Tensor, key: Any, query: Any, ends: Any) -> tuple:
    """Checked, because kernels trust their shapes and a parameter may have been replaced."""
    width, nodes = att.numel(), [y for y in (key, query) if y is not None]
    if (
        weight.shape != (width, x.size(1))
        or any([y.size(1) != width for y in nodes])
        or any([y.device != x.device for y in (weight, att, *nodes)])
    ):
        raise ValueError(
            f"The layer's weights do not fit {x.size(1)} edge features on {x.device} and an "
            f"attention vector of shape {list(att.shape)}"
        )
    ends = (None, None) if ends is None else ends.unbind()
    return x, weight.to(compute_dtype(weight.dtype)), att.contiguous(), key, query, *ends


def _forward(x: Tensor, weight: Tensor, att: Tensor, *rest: Any) -> Tensor:
    out = kernels_for(x).empty((x.size(0), att.size(1)), compute_dtype(weight.dtype), x)
    _route(x).forward(out, rest[3], *_operands(x, weight, att, *rest[:3]))
    return out


def _backward(grad: Tensor, x: Tensor, weight: Tensor, att: Tensor, *rest: Any) -> tuple:
    key, query, ends, slope, data, counts, x_needs_grad = rest
    index = None if data is None else Graph(data, counts, len(key), len(query), len(x)).unpack()
    given, empty = (x if x_needs_grad else None, weight, att, key, query), kernels_for(x).empty
    grads: list[Any] = [y if y is None else empty(y.shape, grad.dtype, y).zero_() for y in given]
    operands = _operands(x, weight, att, key, query, ends)
    _route(x).backward(grads, grad.contiguous(), slope, index, *operands)
    return tuple(None if y is None else g.to(y.dtype) for g, y in zip(grads, given, strict=True))


def _plain(x: Tensor, weight: Tensor, att: Tensor, *rest: Any) -> tuple[Tensor]:
    dtype, (key, query, ends, slope) = compute_dtype(weight.dtype), rest[:4]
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
