"""Applying a linear layer by the fastest route that gives its result."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch.nn.modules import module as hooks

from pyg_magna.graph import prepare
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.ops.linear import linears
from pyg_magna.ops.propagate import propagate
from pyg_magna.ops.propagate.arguments import Operands, Settings


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def is_plain_linear(lin: torch.nn.Module) -> bool:
    """Whether calling ``lin`` does nothing but multiply. A lazy layer has a hook, so it is not."""
    return (
        type(lin) in (torch_geometric.nn.Linear, torch.nn.Linear)
        and not has_hooks(lin)
        and "forward" not in lin.__dict__
    )


def _can_bypass(lin: torch.nn.Module) -> bool:
    """Whether its weight may be used in place of a call."""
    return (
        not torch.compiler.is_compiling()
        and is_plain_linear(lin)
        and not (hooks._global_forward_hooks or hooks._global_forward_pre_hooks)
    )


def project(lin: Any, x: Tensor) -> Tensor:
    """``lin(x)``."""
    return multiply(x, lin.weight, lin.bias) if _can_bypass(lin) else lin(x)


def project_together(lins: Sequence[Any], x: Tensor) -> Sequence[Tensor]:
    """``lin(x)`` for each."""
    if x.layout == torch.strided and all([_can_bypass(lin) and lin.bias is None for lin in lins]):
        weights = [lin.weight for lin in lins]
        if _kernels_take(x, *weights):
            return linears(x, *weights)
    return [project(lin, x) for lin in lins]


def multiply(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``, where ``x`` may be sparse."""
    if not _kernels_take(x, weight):
        return F.linear(x, weight, bias)
    if x.layout == torch.strided:
        (out,) = linears(x, weight)
        return out if bias is None else out.add_(bias)
    if x.requires_grad or x.layout not in (torch.sparse_coo, torch.sparse_csr) or x.dense_dim():
        return F.linear(x, weight, bias)
    out = _sparse_product(x, weight)
    return out if bias is None else out + bias


def _kernels_take(x: Tensor, *weights: Tensor) -> bool:
    if (
        (x.layout == torch.strided and not x.is_cpu)
        or torch.compiler.is_compiling()
        or not (kernels_allowed(x) and x.dim() == 2)
        or torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")
    ):
        return False
    wanted = x.dtype, x.device, x.size(1)
    return all(
        [
            type(weight) in (Tensor, torch.nn.Parameter)
            and (weight.dtype, weight.device, weight.size(1)) == wanted
            for weight in weights
        ]
    )


def _sparse_product(x: Tensor, weight: Tensor) -> Tensor:
    """One hop over the graph from features to nodes."""
    entries = x._values() if x.layout == torch.sparse_coo else x.values()
    operands = Operands(weight.T, edge_score=entries.unsqueeze(1))
    graph = prepare(x, x.size(1), x.size(0))
    return propagate(graph, operands, Settings(1, x.dtype, softmax=False))
