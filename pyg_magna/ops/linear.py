"""Dense products by the quicker of torch's BLAS and the CPU kernel."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna import _compat
from pyg_magna.ops.library import Context
from pyg_magna.ops.recomputation import as_in_forward

_Item = TypeVar("_Item")

_LEAST_PRODUCTS = 1 << 19  # Fewer take less time than a kernel's launch.
_LEAST_ROWS = 96
_ROW_PRODUCTS = 256  # However narrow a row is, BLAS takes as long over it as over this many.


@cache
def _kernel() -> ModuleType:
    return import_module("pyg_magna.kernels.cpu.product")


def _pays(x: Tensor, rows: int, *widths: int) -> bool:
    return (
        type(rows) is int  # Comparing a traced size would fix it.
        and rows >= _LEAST_ROWS
        and rows * max(widths[0] * widths[1], _ROW_PRODUCTS) >= _LEAST_PRODUCTS
        and max(widths) > 1
        and x.is_cpu
        and x.dtype == torch.float32
        and _kernel().beats_blas(max(widths))
    )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` inside an operator, where ``a`` is tall or the transpose of a tall matrix."""
    rows, terms = a.shape
    return (
        _kernel().product(a, b)
        if _pays(a, max(rows, terms), min(rows, terms), b.size(1))
        else a @ b
    )


def linears(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None], internal: bool = False
) -> Sequence[Tensor]:
    """``F.linear`` with each weight and bias, for an ``x`` of their width, type and device.

    ``internal`` results never reach the user.
    """
    if x.dim() == 3:
        outs = linears(x.flatten(0, 1), weights, biases, internal)
        return [out.unflatten(0, x.shape[:2]) for out in outs]
    tensors = x, *weights
    if (
        _pays(x, x.size(0), *weights[0].shape)
        and _compat.are_ordinary((*tensors, *biases))
        and as_in_forward("products", lambda: not _is_watched(tensors))
    ):
        return _apply(internal, *_compat.with_hooks_kept(tensors), *biases)
    return [F.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)]


def _is_watched(tensors: Sequence[Tensor]) -> bool:
    """A mode must see each product, which it may count or replace."""
    return _compat.may_be_in_dispatch_mode() or torch.overrides.has_torch_function(tensors)


class _Linears(torch.autograd.Function):
    """One node for all weights, so that the gradient of ``x`` is added up in the kernel."""

    @staticmethod
    @torch.compiler.disable
    def forward(ctx: Context, internal: bool, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        weights, biases = _halves(parameters)
        ctx.save_for_backward(x, *weights)
        outs = [_kernel().product(x, weight.T, internal=internal) for weight in weights]
        return tuple(
            [out if b is None else out.add_(b) for out, b in zip(outs, biases, strict=True)]
        )

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = saved = cast(tuple[Tensor, ...], ctx.saved_tensors)
        _, x_needs_grad, *needs = ctx.needs_input_grad
        weight_needs, bias_needs = _halves(needs)
        direct = not (torch.is_grad_enabled() or _compat.may_be_in_dispatch_mode())
        direct = direct and _compat.are_ordinary(saved + grads)
        product = _kernel().product if direct else _torch_product
        grad_x, grad_weights = None, []
        for grad, weight, need in zip(grads, weights, weight_needs, strict=True):
            grad_weights.append(product(grad.T, x) if need else None)
            if x_needs_grad:
                grad_x = product(grad, weight, grad_x)
        grad_biases = [
            grad.sum(0) if need else None for grad, need in zip(grads, bias_needs, strict=True)
        ]
        return None, grad_x, *grad_weights, *grad_biases


def _halves(items: Sequence[_Item]) -> tuple[Sequence[_Item], Sequence[_Item]]:
    """Those for the weights, and those for the biases."""
    return items[: len(items) // 2], items[len(items) // 2 :]


def _torch_product(a: Tensor, b: Tensor, total: Tensor | None = None) -> Tensor:
    return a @ b if total is None else total.addmm(a, b)


_apply = _compat.direct_apply(_Linears)
