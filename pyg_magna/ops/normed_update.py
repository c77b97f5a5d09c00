"""The residual update of a state by its messages."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna import _compat
from pyg_magna.ops.dispatch import can_read_values, kernels_allowed
from pyg_magna.ops.library import Context, differentiable_gradients

_EPS = 1e-5


def normed_update(message: Tensor, x: Tensor, weight: Tensor, norm: Tensor) -> Tensor:
    """``x + relu(rms_norm(message @ weight[0] + x @ weight[1]) * norm[0] + norm[1])``."""
    given = message, x, weight, norm
    if (
        all([each.is_cpu and each.dtype == torch.float32 for each in given])
        and kernels_allowed(x)
        and not torch.is_autocast_enabled("cpu")
        and all(map(can_read_values, given))
        and len(x) > 0
        and _kernel().takes(x.size(1))
    ):
        return _apply(*[each.contiguous() for each in _compat.with_hooks_kept(given)])
    return _reference(*given)


def _reference(message: Tensor, x: Tensor, weight: Tensor, norm: Tensor) -> Tensor:
    mixed = message @ weight[0] + x @ weight[1]
    return x + (F.rms_norm(mixed, mixed.shape[1:], eps=_EPS) * norm[0] + norm[1]).relu()


@cache
def _kernel() -> ModuleType:
    return import_module("pyg_magna.kernels.cpu.update")


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, *given: Tensor) -> Tensor:
        out, mixed = _kernel().update(_kernel().Inputs(*given), _EPS)
        ctx.save_for_backward(*given, mixed)
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *given, mixed = cast(tuple[Tensor, ...], ctx.saved_tensors)
        if torch.is_grad_enabled() or not can_read_values(grad):
            with torch.enable_grad():
                return tuple(differentiable_gradients(_reference, given, grad))
        inputs = _kernel().Inputs(*given)
        return tuple(_kernel().update_backward(inputs, _EPS, z=mixed, grad=grad.contiguous()))


_apply = _compat.direct_apply(_Update)
