"""One end's term of an additive score, for a caller that needs it apart from ``propagate``."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.kernels.precision import cast_to, compute_dtype
from pyg_magna.kernels.protocol import kernels_for
from pyg_magna.ops.library import Differentiable, Gradients, differentiable_gradients
from pyg_magna.ops.propagate.arguments import packed_as


def node_scores(x: Tensor, att: Tensor, *, use_tanh: bool, dtype: torch.dtype) -> Tensor:
    """``att . x`` or ``att . tanh(x)`` as ``[..., H]``, from ``x [..., H * C]`` and
    ``att [1, H, C]``, for a layer whose output has the type ``dtype``."""
    arguments = _Arguments(_Operands(x.flatten(0, -2), att), use_tanh, compute_dtype(dtype))
    scores = _scores.output(arguments) if x.numel() else _reference(arguments)
    return scores.unflatten(0, x.shape[:-1])


class _Operands(NamedTuple):
    x: Tensor
    att: Tensor


class _Arguments(NamedTuple):
    operands: _Operands
    use_tanh: bool
    dtype: torch.dtype


def _reference(arguments: _Arguments) -> Tensor:
    x, att = (operand.to(arguments.dtype) for operand in arguments.operands)
    x = x.unflatten(1, att.shape[1:])
    return ((x.tanh() if arguments.use_tanh else x) * att).sum(-1)


def _checked(operands: _Operands) -> _Operands:
    """Kernels trust their shapes."""
    (x, att), heads = operands, operands.att.size(1)
    att = packed_as("att", att, (1, heads, x.size(1) // heads), x.device)
    return _Operands(packed_as("x", x, (x.size(0), att.numel()), x.device), att)


def _empty_scores(arguments: _Arguments) -> Tensor:
    x, att = arguments.operands
    return x.new_empty(x.size(0), att.size(1), dtype=arguments.dtype)


def _forward(arguments: _Arguments) -> Tensor:
    (x, att), out = _checked(arguments.operands), _empty_scores(arguments)
    kernels_for(x).scores(x=x, atts=[att], use_tanh=arguments.use_tanh, outs=[out])
    return out


def _backward(arguments: _Arguments, grad: Tensor, needs: Sequence[bool]) -> Gradients:
    if torch.is_grad_enabled():
        return differentiable_gradients(
            lambda x, att: _reference(arguments._replace(operands=_Operands(x, att))),
            arguments.operands,
            grad,
        )
    x, att = _checked(arguments.operands)
    kernels = kernels_for(x)
    grad_x = kernels.scratch(x.shape, x.dtype, x)
    (grad_att,) = kernels.scores_backward(
        x=x,
        atts=[att],
        use_tanh=arguments.use_tanh,
        grads=[grad.contiguous()],
        grad_x=grad_x,
        accumulate=False,
    )
    return grad_x, cast_to(grad_att, att.dtype)


_scores: Differentiable[_Arguments, Tensor] = Differentiable(
    "node_scores", run=_forward, fake=_empty_scores, backward=_backward
)
