"""Several samples on one graph. Heads never mix, so the kernels take samples as further heads."""

from torch import Tensor


def fold(x: Tensor) -> Tensor:
    """``[B, rows, W, ...]`` as ``[rows, B * W, ...]``."""
    return x.transpose(0, 1).flatten(1, 2)


def unfold(x: Tensor, samples: int) -> Tensor:
    """The inverse of :func:`fold`, in memory of its own."""
    return x.unflatten(1, (samples, x.size(1) // samples)).transpose(0, 1).contiguous()


def repeat_heads(x: Tensor, samples: int, dim: int = 1) -> Tensor:
    """What all samples share, once for each."""
    return x.repeat(*[samples if k == dim else 1 for k in range(x.dim())])
