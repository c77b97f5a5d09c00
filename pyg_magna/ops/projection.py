"""Applying a linear layer by the fastest route that gives its result."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor

from pyg_magna import _compat
from pyg_magna.graph import prepare
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.ops.linear import linears
from pyg_magna.ops.propagate import Operands, Settings, propagate
from pyg_magna.ops.recomputation import as_in_forward


def is_plain_linear(lin: torch.nn.Module) -> bool:
    """Whether calling ``lin`` does nothing but multiply. A lazy layer has a hook, so it is not."""
    return (
        type(lin) in (torch_geometric.nn.Linear, torch.nn.Linear)
        and not _compat.may_have_hooks(lin)
        and "forward" not in lin.__dict__
    )


def _can_bypass(lin: torch.nn.Module) -> bool:
    """Whether its weight may be used in place of a call."""
    return not torch.compiler.is_compiling() and as_in_forward(lin, lambda: is_plain_linear(lin))


def project(lin: torch_geometric.nn.Linear, x: Tensor, internal: bool = False) -> Tensor:
    """``lin(x)``. An ``internal`` result never reaches the user."""
    return multiply(x, lin.weight, lin.bias, internal) if _can_bypass(lin) else lin(x)


def project_together(
    lins: Sequence[torch_geometric.nn.Linear], x: Tensor, internal: bool = False
) -> Sequence[Tensor]:
    """``lin(x)`` for each."""
    if x.layout == torch.strided and all([_can_bypass(lin) for lin in lins]):
        weights = [lin.weight for lin in lins]
        if _kernels_take(x, *weights):
            return linears(x, weights, [lin.bias for lin in lins], internal=internal)
    return [project(lin, x, internal) for lin in lins]


def multiply(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, internal: bool = False
) -> Tensor:
    """``F.linear``, where ``x`` may be sparse."""
    if not _kernels_take(x, weight):
        return F.linear(x, weight, bias)
    if x.layout == torch.strided:
        (out,) = linears(x, [weight], [bias], internal=internal)
        return out
    if x.requires_grad or x.layout not in (torch.sparse_coo, torch.sparse_csr) or x.dense_dim():
        return F.linear(x, weight, bias)
    return _sparse_product(x, weight, bias)


def _kernels_take(x: Tensor, *weights: Tensor) -> bool:
    if (
        (x.layout == torch.strided and not x.is_cpu)
        or torch.compiler.is_compiling()
        or not (kernels_allowed(x) and x.dim() in ((2, 3) if x.layout == torch.strided else (2,)))
        or torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")
    ):
        return False
    wanted = x.dtype, x.device, x.size(-1)
    return all(
        [
            type(weight) in (Tensor, torch.nn.Parameter)
            and (weight.dtype, weight.device, weight.size(1)) == wanted
            for weight in weights
        ]
    )


def _sparse_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """One hop over the graph from features to nodes."""
    entries = _compat.coo_values(x) if x.layout == torch.sparse_coo else x.values()
    operands = Operands(weight.T, edge_score=entries.unsqueeze(1), bias=bias)
    graph = prepare(x, num_sources=x.size(1), num_targets=x.size(0))
    return propagate(graph, operands, Settings(heads=1, dtype=x.dtype, softmax=False))
