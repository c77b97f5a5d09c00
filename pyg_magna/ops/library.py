"""Operators for ``torch.library``, each of which takes one typed record of arguments.

This is the only place where arguments are positional: the schema, and the flat list that torch
passes around, are derived from the record's fields. Eager calls on ordinary tensors skip torch's
dispatcher, which on a small graph takes longer than the kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar, cast, get_type_hints

import torch
from torch import Tensor

from pyg_magna import _compat

Arguments = TypeVar("Arguments", bound=tuple)
Result = TypeVar("Result", bound=Tensor | tuple)
Record = TypeVar("Record", bound=NamedTuple)
Gradients = Sequence[Tensor | None]

_library = torch.library.Library("pyg_magna", "FRAGMENT")
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    int | None: "int?",
    float: "float",
    Sequence[float]: "float[]",
    bool: "bool",
    str: "str",
    torch.dtype: "ScalarType",
}


class Context(Protocol):
    """What we use of autograd's ``ctx``."""

    saved_tensors: tuple[Tensor | None, ...]
    needs_input_grad: tuple[bool, ...]
    rest: tuple

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...


class _Layout:
    """The fields of a named tuple, some of which may be named tuples themselves."""

    def __init__(self, record: type) -> None:
        self.record, self.hints = record, get_type_hints(record)
        self.nested = [
            None if hint in _SCHEMA_TYPES else _Layout(hint) for hint in self.hints.values()
        ]

    def leaves(self, prefix: str = "") -> Iterator[tuple[str, object]]:
        for (name, hint), nested in zip(self.hints.items(), self.nested, strict=True):
            yield from nested.leaves(f"{prefix}{name}.") if nested else [(prefix + name, hint)]

    def flatten(self, record: tuple) -> list:
        flat = []
        for value, nested in zip(record, self.nested, strict=True):
            flat += [value] if nested is None else nested.flatten(value)
        return flat

    def unflatten(self, flat: Iterator) -> tuple:
        return self.record(*[part.unflatten(flat) if part else next(flat) for part in self.nested])


class Operator(Generic[Arguments, Result]):
    """``run(arguments)`` as an operator without a gradient. ``fake`` gives the result's shapes.

    The result is a tensor, or a named tuple of tensors that have a dimension or are None.
    """

    def __init__(
        self, name: str, run: Callable[[Arguments], Result], fake: Callable[[Arguments], Result]
    ) -> None:
        record, self.result_type = get_type_hints(run).values()
        self.layout = _Layout(record)
        leaves = {path: _SCHEMA_TYPES[hint] for path, hint in self.layout.leaves()}
        self.tensors = attrgetter(*[path for path, kind in leaves.items() if "Tensor" in kind])
        # Where torch.compile gives up on a caller, it would otherwise trace the launchers.
        self.run: Callable[[Arguments], Result] = torch.compiler.disable(run)

        parameters = ", ".join(f"{kind} {path.replace('.', '_')}" for path, kind in leaves.items())
        returns = ", ".join("Tensor" for _ in getattr(self.result_type, "_fields", ["out"]))
        tags = [torch.Tag.pt2_compliant_tag]
        # A CUDA graph's replay would keep a prepared graph's counts, which are read on the host.
        if any(path.endswith("counts") for path in leaves):
            tags.append(torch.Tag.cudagraph_unsafe)
        _library.define(f"{name}({parameters}) -> ({returns})", tags=tags)
        _library.impl(name, self._positional(self.run), "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.pyg_magna, name).default
        torch.library.register_fake(self.op, self._positional(fake), lib=_library)
        torch.library.register_autograd(
            self.op, self._differentiate, setup_context=self._set_up, lib=_library
        )

    def _set_up(self, ctx: Context, inputs: tuple, output: Tensor | tuple[Tensor, ...]) -> None:
        pass

    def _differentiate(
        self, ctx: Context, grad: Tensor | None, *_: None
    ) -> tuple[Tensor | None, ...]:
        raise RuntimeError(f"{self.op} has no gradient; trace with 'create_graph=True' to get one")

    def _positional(self, function: Callable[[Arguments], Result]) -> Callable:
        def positional(*flat: object) -> Tensor | tuple[Tensor, ...]:
            result = function(cast(Arguments, self.layout.unflatten(iter(flat))))
            if isinstance(result, Tensor):
                return result
            # An operator cannot return None, so a tensor of no dimensions stands for it.
            like = next(x for x in flat if isinstance(x, Tensor))
            return tuple(like.new_zeros(()) if x is None else x for x in result)

        return positional

    def _is_direct(self, arguments: Arguments) -> bool:
        """Whether the dispatcher would have nothing to do."""
        return not (
            torch.compiler.is_compiling() or _compat.may_be_in_dispatch_mode()
        ) and _compat.are_ordinary(self.tensors(arguments))

    def __call__(self, arguments: Arguments) -> Result:
        if self._is_direct(arguments):
            return self.run(arguments)
        result = self.op(*self.layout.flatten(arguments))
        return result if self.result_type is Tensor else self.result_type(*_with_nones(result))


def _with_nones(tensors: Sequence[Tensor]) -> list[Tensor | None]:
    return [x if x.dim() else None for x in tensors]


class Differentiable(Operator[Arguments, Result]):
    """An operator whose record starts with the tensors that get gradients.

    These operands are a named tuple, or one tensor in which the operator is linear. The result's
    first tensor is the output, and any others are saved for backward.

    ``backward(arguments, result, needs)`` returns the operands' gradients. It finds the output's
    gradient in the output's place in ``result``, and in ``needs`` whether each operand wants one.
    The operand of a linear operator is not saved, and is None.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Arguments], Result],
        fake: Callable[[Arguments], Result],
        backward: Callable[[Arguments, Result, Sequence[bool]], Gradients],
    ) -> None:
        super().__init__(name, run, fake)
        self.backward, self.operands = backward, self.layout.nested[0]
        self.num_operands = 1 if self.operands is None else len(self.operands.hints)

        def forward(ctx: Context, *given: tuple) -> Tensor:
            arguments = cast(Arguments, given[-1])
            result = self.run(arguments)
            out, *saved = [result] if isinstance(result, Tensor) else result
            self._save(ctx, arguments, saved)
            return out

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._differentiate)}
        self.apply = _compat.direct_apply(type(name, (torch.autograd.Function,), methods))

    def output(self, arguments: Arguments) -> Tensor:
        """Run under autograd."""
        if not self._is_direct(arguments):
            result = self.op(*self.layout.flatten(arguments))
            return result if self.result_type is Tensor else result[0]
        if self.operands is None:
            return self.apply(arguments[0], arguments)
        if _compat.MAY_LOSE_HOOKS:
            operands = self.operands.record(*_compat.with_hooks_kept(arguments[0]))
            arguments = self.layout.record(operands, *arguments[1:])
        return self.apply(*arguments[0], arguments)

    def _set_up(self, ctx: Context, inputs: tuple, output: Tensor | tuple[Tensor, ...]) -> None:
        saved = () if isinstance(output, Tensor) else output[1:]
        ctx.mark_non_differentiable(*saved)
        self._save(ctx, self.layout.unflatten(iter(inputs)), _with_nones(saved))

    def _save(self, ctx: Context, arguments: tuple, saved: Sequence[Tensor | None]) -> None:
        """Both routes save the same tensors, so a checkpoint may recompute one by the other."""
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*([None] if self.operands is None else arguments[0]), *saved)
        ctx.rest = arguments[1:]

    def _differentiate(
        self, ctx: Context, grad: Tensor | None, *_: None
    ) -> tuple[Tensor | None, ...]:
        needs, count = ctx.needs_input_grad, self.num_operands
        if grad is None:
            return (None,) * len(needs)
        saved = ctx.saved_tensors
        operands = None if self.operands is None else self.operands.record(*saved[:count])
        result = grad if self.result_type is Tensor else self.result_type(grad, *saved[count:])
        grads = self.backward(
            self.layout.record(operands, *ctx.rest), cast(Result, result), needs[:count]
        )
        return *[x if need else None for x, need in zip(grads, needs, strict=False)], *[None] * (
            len(needs) - count
        )


def replaced(record: Record, **changes: object) -> Record:
    """``record._replace``, which ``torch.compile`` cannot trace in torch 2.8."""
    kind = type(record)
    values = [changes.get(name, getattr(record, name)) for name in kind._fields]
    return kind(*values)  # type: ignore[call-overload]


def differentiable_gradients(
    reference: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> Gradients:
    """Gradients through ``reference(*inputs)``, for a backward pass that is differentiated too."""
    # Views cut the inputs' ties to each other, which would otherwise be counted twice.
    aliases = [None if x is None else x.view_as(x) for x in inputs]
    out = reference(*aliases)
    if not out.requires_grad:
        return [None] * len(inputs)
    wanted = [x for x in aliases if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=True, materialize_grads=True))
    return [next(found) if x is not None and x.requires_grad else None for x in aliases]
