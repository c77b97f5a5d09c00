"""Scores of edge features on any device, a chunk of rows at a time.

The two functions are those of ``kernels/cpu/features.py``, for any number of features. The
projection of all the rows is never held at once.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.features import FeatureOperands, Features
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.linear import matmul


def _chunks(inputs: Features) -> Iterator[tuple[slice, Tensor]]:
    """Row ranges with the input of their activation."""
    x, weight = inputs.x, inputs.weight
    numbers = 1 << (24 if x.is_cuda else 18)  # The CPU's cache, or enough to fill a GPU.
    step = max(1, numbers // weight.size(1))
    for begin in range(0, len(x), step):
        rows = slice(begin, begin + step)
        chunk = matmul(x[rows].to(weight.dtype), weight)
        for nodes, end in (inputs.key, inputs.source), (inputs.query, inputs.target):
            if nodes is not None and end is not None:
                chunk += nodes.index_select(0, end[rows])
        yield rows, chunk


def forward(inputs: Features, out: Tensor) -> None:
    kernels, use_tanh = kernels_for(out), inputs.key is None
    for rows, chunk in _chunks(inputs):
        active = chunk if use_tanh else F.leaky_relu_(chunk, inputs.negative_slope)
        kernels.scores(x=active, atts=[inputs.att], use_tanh=use_tanh, outs=[out[rows]])


def _add_rows(total: Tensor, index: Tensor, rows: Tensor) -> None:
    """On each device, the one of torch's two ways that uses no atomics."""
    if total.is_cpu:
        total.index_add_(0, index, rows)
    else:
        total.index_put_((index,), rows, accumulate=True)


def backward(inputs: Features, index: Index | None, grad: Tensor, out: FeatureOperands) -> None:
    """Add to the gradients in ``out``."""
    kernels, use_tanh, slope = kernels_for(grad), inputs.key is None, inputs.negative_slope
    for rows, chunk in _chunks(inputs):
        # The activation's gradient takes the activation's place.
        active = chunk if use_tanh else F.leaky_relu(chunk, slope)
        (grad_att,) = kernels.scores_backward(
            x=active,
            atts=[inputs.att],
            use_tanh=use_tanh,
            grads=[grad[rows]],
            grad_x=active,
            accumulate=False,
        )
        out.att.add_(grad_att)
        if not use_tanh:
            active = torch.ops.aten.leaky_relu_backward(active, chunk, slope, False)
        for total, end in (out.key, inputs.source), (out.query, inputs.target):
            if total is not None and end is not None:
                _add_rows(total, end[rows], active)
        out.weight.add_(matmul(inputs.x[rows].to(grad.dtype).T, active).T)
        if out.x is not None:
            out.x[rows] = matmul(active, inputs.weight.T)
