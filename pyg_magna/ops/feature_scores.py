"""The operator for scores of edge features, whose projection is computed again in backward."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Graph, prepared
from pyg_magna.kernels.features import FeatureOperands, Features
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops import feature_chunks
from pyg_magna.ops.batches import fold, repeat_heads, unfold
from pyg_magna.ops.library import Differentiable, Gradients, Operator, differentiable_gradients

_FEW_FEATURES = 64  # With more, the weight outgrows the CPU's nearest cache.


def feature_scores(x: Tensor, weight: Tensor, att: Tensor) -> Tensor:
    """``att . tanh(W x)`` as ``[rows, H]``, from ``x [rows, D]``, ``weight [H * C, D]`` and
    ``att [1, H, C]``."""
    return _scores.output(_Arguments(FeatureOperands(x, weight, att)))


def joint_scores(
    x: Tensor,
    weight: Tensor,
    att: Tensor,
    key: Tensor,
    query: Tensor,
    ends: Tensor,
    slope: float,
    graph: Graph,
) -> Tensor:
    """``att . leaky_relu(W x + key[ends[0]] + query[ends[1]])``, over the graph's slots."""
    if key.dim() == 3:
        samples = key.size(0)
        weight, att = repeat_heads(weight, samples, dim=0), repeat_heads(att, samples)
        return unfold(
            joint_scores(x, weight, att, fold(key), fold(query), ends, slope, graph), samples
        )
    operands = FeatureOperands(x, weight, att, key, query)
    return _scores.output(_Arguments(operands, ends, slope, graph.data, graph.counts))


class _Arguments(NamedTuple):
    operands: FeatureOperands
    ends: Tensor | None = None
    negative_slope: float = 0.0
    graph_data: Tensor | None = None
    graph_counts: Tensor | None = None


class _BackwardArguments(NamedTuple):
    grad: Tensor
    forward: _Arguments
    x_needs_grad: bool


def _implementation(x: Tensor) -> ModuleType:
    if not 0 < x.size(1) <= _FEW_FEATURES or prepared.is_scheduled(x):
        return feature_chunks
    return import_module("pyg_magna.kernels.cpu.features")


def _checked(arguments: _Arguments) -> Features:
    """Kernels trust these shapes, and a parameter may have been replaced by any tensor."""
    (x, weight, att, key, query), ends = arguments.operands, arguments.ends
    assert x is not None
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
    source, target = (None, None) if ends is None else ends.contiguous()
    return Features(
        x=x,
        weight=weight.T.to(compute_dtype(weight.dtype)).contiguous(),
        att=att.contiguous(),
        key=None if key is None else key.contiguous(),
        query=None if query is None else query.contiguous(),
        source=source,
        target=target,
        negative_slope=arguments.negative_slope,
    )


def _forward(arguments: _Arguments) -> Tensor:
    inputs = _checked(arguments)
    x = inputs.x
    out = kernels_for(x).scratch((x.size(0), inputs.att.size(1)), inputs.weight.dtype, x)
    _implementation(x).forward(inputs, out)
    return out


def _forward_fake(arguments: _Arguments) -> Tensor:
    x, weight, att, _, _ = arguments.operands
    assert x is not None
    return x.new_empty(x.size(0), att.size(1), dtype=compute_dtype(weight.dtype))


def _gradients_like(
    arguments: _BackwardArguments, make: Callable[[Tensor], Tensor]
) -> FeatureOperands:
    wanted = arguments.forward.operands
    wanted = wanted if arguments.x_needs_grad else wanted._replace(x=None)
    return FeatureOperands._make(None if y is None else make(y) for y in wanted)


def _backward(arguments: _BackwardArguments) -> FeatureOperands:
    forward, grad, index = arguments.forward, arguments.grad.contiguous(), None
    inputs, empty = _checked(forward), kernels_for(grad).empty
    if forward.graph_data is not None and forward.graph_counts is not None:
        assert inputs.key is not None and inputs.query is not None
        sizes = len(inputs.key), len(inputs.query), len(inputs.x)
        index = Graph(forward.graph_data, forward.graph_counts, *sizes).unpack()
    grads = _gradients_like(arguments, lambda y: empty(y.shape, grad.dtype, y).zero_())
    _implementation(inputs.x).backward(inputs, index, grad, grads)
    return FeatureOperands._make(
        None if g is None or y is None else g.to(y.dtype)
        for g, y in zip(grads, forward.operands, strict=True)
    )


def _differentiate(arguments: _Arguments, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    def reference(x: Tensor, weight: Tensor, att: Tensor, key: Tensor, query: Tensor) -> Tensor:
        dtype, ends = compute_dtype(weight.dtype), arguments.ends
        sums = x.to(dtype) @ weight.to(dtype).T
        if ends is None:
            active = sums.tanh()
        else:
            active = F.leaky_relu(sums + key[ends[0]] + query[ends[1]], arguments.negative_slope)
        return (active.unflatten(1, att.shape[1:]) * att).sum(-1).to(dtype)

    if torch.is_grad_enabled():
        return differentiable_gradients(reference, arguments.operands, grad)
    x_needs_grad, *_ = needs
    return _scores_backward(_BackwardArguments(grad, arguments, x_needs_grad))


_scores_backward = Operator(
    "feature_scores_backward",
    run=_backward,
    fake=lambda given: _gradients_like(given, lambda y: y.new_empty(y.shape)),
)
_scores = Differentiable(
    "feature_scores", run=_forward, fake=_forward_fake, backward=_differentiate
)
