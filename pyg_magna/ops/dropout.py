"""Feature dropout. torch's draws one random number at a time on the CPU, and stores the mask."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.kernels.masks import draw_keys, make_mask
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.ops.library import Operator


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
    return _call(x, draw_keys(1, x.device), float(p))


def _drop(x: Tensor, keys: Tensor, p: float) -> Tensor:
    kernels = kernels_for(x)
    out = kernels.empty(x.shape, x.dtype, x)
    kernels.drop(x.contiguous(), out, make_mask(p, keys, 0))
    return out


_call: Callable = Operator(
    "dropout",
    "(Tensor x, Tensor keys, float p) -> Tensor",
    1,
    _drop,
    lambda x, *_: x.new_empty(x.shape),
).differentiable(lambda ctx, grad: [_call(grad, *ctx.rest)])
