"""The precision of scores, sums and outputs."""

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    """Scores and sums are never narrower than fp32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit_length(x: Tensor) -> Tensor:
    """Normalise the last dimension. Zeros stay zeros, and their gradient fits ``x``'s type."""
    wide = widen(x)
    length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    scale = length.clamp(min=1e-12).reciprocal()
    return wide * (scale * (length != 0) if x.dtype == torch.float16 else scale)


def pyg_dtype(x: Tensor, parameter: Tensor) -> torch.dtype:
    """The dtype that PyG's layers end in, when they weigh the messages ``x``."""
    if x.is_cuda and x.dtype != torch.double and torch.is_autocast_enabled("cuda"):
        return torch.float32  # There, autocast runs every sum in fp32.
    return torch.promote_types(x.dtype, parameter.dtype)
