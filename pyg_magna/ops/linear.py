"""Dense products by the quicker of torch's BLAS and the CPU kernel."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.ops.library import are_plain, direct_apply

_LEAST_PRODUCTS = 1 << 19  # Fewer take less time than a kernel's launch.
_LEAST_ROWS = 96
_ROW_PRODUCTS = 256  # However narrow a row is, BLAS takes as long over it as over this many.


@cache
def _kernel() -> Any:
    return import_module("pyg_magna.kernels.cpu.product")


def _pays(x: Tensor, rows: int, *widths: int) -> bool:
    return (
        rows >= _LEAST_ROWS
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


def linears(x: Tensor, *weights: Tensor) -> Sequence[Tensor]:
    """``F.linear`` with each weight, for a matrix ``x`` of their width, type and device."""
    if _pays(x, x.size(0), *weights[0].shape) and are_plain((x, *weights)):
        return _apply(x, *weights)
    return [F.linear(x, weight) for weight in weights]


class _Linears(torch.autograd.Function):
    """One node for all weights, so that the gradient of ``x`` is added up in the kernel."""

    @staticmethod
    @torch.compiler.disable
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, *weights)
        return tuple([_kernel().product(x, weight.T) for weight in weights])

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, *weights), (x_needs, *needs) = ctx.saved_tensors, ctx.needs_input_grad
        plain = not torch.is_grad_enabled() and are_plain(grads)
        product = _kernel().product if plain else _torch_product
        grad_x, grad_weights = None, []
        for grad, weight, need in zip(grads, weights, needs, strict=True):
            grad_weights.append(product(grad.T, x) if need else None)
            if x_needs:
                grad_x = product(grad, weight, grad_x)
        return grad_x, *grad_weights


def _torch_product(a: Tensor, b: Tensor, total: Tensor | None = None) -> Tensor:
    return a @ b if total is None else total.addmm(a, b)


_apply = direct_apply(_Linears)
