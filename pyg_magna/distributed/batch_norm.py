"""Batch norm over the rows of all ranks. torch's ``SyncBatchNorm`` refuses CPU tensors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import BatchNorm1d, Module, SyncBatchNorm

from pyg_magna.distributed.ranks import Ranks
from pyg_magna.nn.precision import widen


def is_batch_norm(module: Module) -> bool:
    """Of any dimension, lazy or not, and with torch's own ``forward``."""
    return type(module).forward in (BatchNorm1d.forward, SyncBatchNorm.forward)


def uses_batch_statistics(norm: BatchNorm1d) -> bool:
    return norm.training or norm.running_mean is None


def batch_norm(norm: BatchNorm1d, x: Tensor, ranks: Ranks, *, allow_single: bool) -> Tensor:
    """``norm`` of all ranks' ``x``, with their statistics. One message goes each way."""
    if x.dim() < 2 or x.size(1) != norm.num_features:
        raise ValueError(f"A batch norm of {norm.num_features} channels got shape {list(x.shape)}")
    wide = widen(x)
    mean, variance = _Moments.apply(wide)
    own = torch.stack([torch.full_like(mean, x.numel() // x.size(1)), mean, variance])
    table = F.pad(own.unsqueeze(0), (0, 0, 0, 0, ranks.rank, ranks.size - ranks.rank - 1))
    counts, means, variances = ranks.sum(table).unbind(1)
    count = int(counts.detach()[:, 0].sum())
    if count <= 1:
        if not allow_single:
            raise ValueError("A batch norm needs more than 1 value per channel when training")
        return F.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
        )

    mean = (counts * means).sum(0) / count
    variance = (counts * (variances + (means - mean).square())).sum(0) / count
    if norm.training and norm.track_running_stats:
        _track(norm, mean=mean, variance=variance * (count / (count - 1)))
    scale = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = (0 if norm.bias is None else norm.bias) - mean * scale
    return _affine(wide, scale=scale, shift=shift).to(x.dtype)


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance, in fp64. ``var_mean`` takes many more passes over ``x``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = variance = x.new_zeros(x.size(1))
        if x.numel():
            mean, variance = torch.batch_norm_update_stats(x, None, None, 0.0)
        mean, variance = mean.to(torch.double, copy=True), variance.double()
        ctx.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_variance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        count = max(x.numel() // x.size(1), 1)
        scale = 2 * grad_variance / count
        return _affine(x, scale=scale, shift=grad_mean / count - mean * scale)


def _affine(x: Tensor, *, scale: Tensor, shift: Tensor) -> Tensor:
    per_channel = (-1, *[1] * (x.dim() - 2))
    return torch.addcmul(
        shift.to(x.dtype).view(per_channel), x, scale.to(x.dtype).view(per_channel)
    )


@torch.no_grad()
def _track(norm: BatchNorm1d, *, mean: Tensor, variance: Tensor) -> None:
    assert norm.num_batches_tracked is not None
    norm.num_batches_tracked += 1
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    for running, new in (norm.running_mean, mean), (norm.running_var, variance):
        if running is not None:
            running.lerp_(new.to(running.dtype), momentum)
