"""Registering operators with ``torch.library``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("pyg_magna", "FRAGMENT")


def define(name: str, schema: str, run: Callable, fake: Callable) -> Any:
    """Define an operator for every device."""
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyg_magna::{name}", fake, lib=_library)
    return getattr(torch.ops.pyg_magna, name).default


def differentiable(op: Any, save: Callable, backward: Callable) -> Callable:
    """Give ``op`` a gradient, and return the quickest way to call it.

    ``torch.library.register_autograd`` does the first half, but takes time quadratic in the number
    of arguments on every call: more than all the kernels of a small graph together.
    """

    def forward(ctx: Any, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            output = op(*args)
        save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op._opname, (torch.autograd.Function,), methods)
    _library.impl(op._opname, lambda *args: function.apply(*args), "Autograd")

    def call(*args: Any) -> Any:
        return op(*args) if torch.compiler.is_compiling() else function.apply(*args)

    return call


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
