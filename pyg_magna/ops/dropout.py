"""Feature dropout. torch's draws one random number at a time on the CPU, and stores the mask."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.kernels.masks import draw_seeds, make_mask
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.ops.library import Differentiable, Gradients


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """``F.dropout``. Of a CSR matrix, only the stored entries are drawn."""
    if not training or p == 0:
        return x
    if x.layout == torch.sparse_csr:
        entries = dropout(x.values(), p, training)
        parts = x.crow_indices(), x.col_indices(), entries
        return torch.sparse_csr_tensor(*parts, x.shape, check_invariants=False)
    if not (0 < p < 1 and x.is_cpu and kernels_allowed(x)):
        return F.dropout(x, p)
    return _dropout.output(_Arguments(x, seeds=draw_seeds(1, x.device), p=float(p)))


class _Arguments(NamedTuple):
    x: Tensor
    seeds: Tensor
    p: float


def _forward(arguments: _Arguments) -> Tensor:
    x, kernels = arguments.x, kernels_for(arguments.x)
    out = kernels.empty(x.shape, x.dtype, x)
    kernels.drop(x=x.contiguous(), out=out, mask=make_mask(arguments.p, arguments.seeds, row=0))
    return out


def _backward(arguments: _Arguments, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    return [_dropout.output(_Arguments(grad, arguments.seeds, arguments.p))]


_dropout: Differentiable[_Arguments, Tensor] = Differentiable(
    "dropout", run=_forward, fake=lambda given: given.x.new_empty(given.x.shape), backward=_backward
)
