"""Operators for ``torch.library``, with a short way in for plain eager calls.

On a small graph, torch's general Python route to a custom operator takes longer than the kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("pyg_magna", "FRAGMENT")
_PLAIN = {Tensor, torch.nn.Parameter, type(None)}


def _filled(function: Callable) -> Callable:
    """An operator cannot return None, so an empty tensor stands for it."""

    def filled(*args: Any) -> Any:
        result = function(*args)
        if isinstance(result, Tensor):
            return result
        return tuple(args[0].new_empty(0) if x is None else x for x in result)

    return filled


class Operator:
    """An operator on every device. Its first ``operands`` arguments are its float tensors."""

    def __init__(
        self, name: str, schema: str, operands: int, run: Callable, fake: Callable
    ) -> None:
        # Where torch.compile gives up on a caller, it would otherwise trace the launchers.
        run = torch.compiler.disable(run)
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, _filled(run), "CompositeExplicitAutograd")
        torch.library.register_fake(f"pyg_magna::{name}", _filled(fake), lib=_library)
        self.name, self.operands, self.run = name, operands, run
        self.op = getattr(torch.ops.pyg_magna, name).default

    def is_plain(self, args: tuple) -> bool:
        """Whether the dispatcher would have nothing to do. Gradients come first, if at all."""
        return are_plain(args[: self.operands], 2)

    def __call__(self, *args: Any) -> Any:
        """Run without autograd."""
        if self.is_plain(args):
            return self.run(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*args)

    def differentiable(self, backward: Callable, saved: Callable = lambda *_: ()) -> Callable:
        """Give the operator a gradient, and return the function that layers call.

        ``saved(ctx, operands, outputs)`` picks the tensors that ``backward(ctx, *grads)`` finds in
        ``ctx.saved_tensors``. The other arguments are in ``ctx.rest``.
        """

        def forward(ctx: Any, *args: Any) -> Any:
            *operands, ctx.rest = args
            outputs = self(*operands, *ctx.rest)
            ctx.save_for_backward(*saved(ctx, operands, outputs))
            return outputs

        methods = {
            "forward": staticmethod(forward),
            "backward": staticmethod(lambda ctx, *grads: (*backward(ctx, *grads), None)),
        }
        function: Any = type(self.name, (torch.autograd.Function,), methods)
        op, count, start = self.op, self.operands, direct_apply(function)

        def apply(*args: Any) -> Any:
            return start(*args[:count], args[count:])

        _library.impl(self.name, _filled(apply), "Autograd")
        return lambda *args: op(*args) if torch.compiler.is_compiling() else apply(*args)


def direct_apply(function: Any) -> Callable:
    """``Function.apply`` only adds support for ``torch.func``, under which no kernel runs."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def are_plain(tensors: Sequence[Any], gradients: int | None = None) -> bool:
    """Whether a kernel may read these as they are. Among the first ``gradients``, autograd may
    have handed over batched, lazily negated or all-zero tensors."""
    if not _PLAIN.issuperset(map(type, tensors)) or torch._C._len_torch_dispatch_stack():
        return False
    for x in tensors[:gradients]:
        if x is not None and (
            not torch._C._has_storage(x)
            or x._is_zerotensor()
            or x.is_neg()
            or torch._is_functional_tensor(x)
        ):
            return False
    return not tensors[0].is_meta


def differentiable_gradients(
    plain: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Gradients through ``plain(*inputs)``, for a backward pass that is itself differentiated."""
    # Views cut the inputs' ties to each other, which would otherwise be counted twice.
    aliases = [None if x is None else x.view_as(x) for x in inputs]
    pairs = [
        (out, grad)
        for out, grad in zip(plain(*aliases), grads, strict=True)
        if grad is not None and out.requires_grad
    ]
    wanted = [x for x in aliases if x is not None and x.requires_grad]
    outs, seeds = zip(*pairs, strict=True) if pairs else ((), ())
    found = iter(
        torch.autograd.grad(outs, wanted, seeds, create_graph=True, materialize_grads=True)
    )
    return [next(found) if x is not None and x.requires_grad else None for x in aliases]
