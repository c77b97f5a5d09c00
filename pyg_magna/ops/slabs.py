"""Scores of edge features on any device, a slab at a time, so that no projection is held whole.

The two functions are those of ``cpu/features.py``, for any number of features.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.linear import matmul


def _slabs(x: Tensor, weight: Tensor, *joint: Any) -> Iterator[tuple[slice, Tensor]]:
    """Row ranges with the argument of their activation."""
    numbers = 1 << (24 if x.is_cuda else 18)  # The CPU's cache, or enough to fill a GPU.
    step = max(1, numbers // len(weight))
    transposed = weight.T.contiguous()
    for begin in range(0, len(x), step):
        rows = slice(begin, begin + step)
        slab = matmul(x[rows].to(weight.dtype), transposed)
        for nodes, end in zip(joint[:2], joint[2:], strict=True):
            if nodes is not None:
                slab += nodes.index_select(0, end[rows])
        yield rows, slab


def forward(out: Tensor, slope: float, x: Tensor, weight: Tensor, att: Tensor, *joint: Any) -> None:
    kernels, use_tanh = kernels_for(x), joint[0] is None
    for rows, slab in _slabs(x, weight, *joint):
        kernels.scores(
            slab if use_tanh else F.leaky_relu_(slab, slope), [att], use_tanh, [out[rows]]
        )


def _add_rows(total: Tensor, index: Tensor, rows: Tensor) -> None:
    """On each device, the one of torch's two ways that uses no atomics."""
    if total.is_cpu:
        total.index_add_(0, index, rows)
    else:
        total.index_put_((index,), rows, accumulate=True)


def backward(
    grads: list, grad: Tensor, slope: float, index: Index | None, x: Tensor, weight: Tensor,
    att: Tensor, *joint: Any,
) -> None:  # fmt: skip
    kernels, use_tanh = kernels_for(x), index is None
    for rows, slab in _slabs(x, weight, *joint):
        active = slab if use_tanh else F.leaky_relu(slab, slope)
        grads[2] += kernels.scores_backward(active, [att], use_tanh, [grad[rows]], active, False)[0]
        if not use_tanh:
            active = torch.ops.aten.leaky_relu_backward(active, slab, slope, False)
            for total, end in zip(grads[3:], joint[2:], strict=True):
                _add_rows(total, end[rows], active)
        grads[1] += matmul(x[rows].to(grad.dtype).T, active).T
        if grads[0] is not None:
            grads[0][rows] = matmul(active, weight)
