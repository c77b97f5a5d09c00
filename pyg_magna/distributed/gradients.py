"""Summing gradients over the ranks.

The order in which parameters get their gradients may differ between ranks, so each gradient is held
back until the backward pass ends, and all are then summed in one message. Only what a pass adds is
summed, so gradients can be accumulated over several.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from pyg_magna import _compat
from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import ShardingError


@dataclass
class _Held:
    grad: Tensor
    stand_in: Tensor  # The zeros that autograd went on with.
    accumulated: bool = False  # If not, `torch.autograd.grad` is about to return the stand-in.


class GradientSums:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.parameters: list[Tensor] = []
        self.held: dict[int, dict[int, _Held]] = {}  # By backward pass, and then by parameter.
        self.seen: set[int] = set()  # The parameters whose first hook has run, but not the second.

    def __deepcopy__(self, memo: dict) -> "GradientSums":
        return GradientSums(self.ranks)  # Copied parameters have no hooks.

    def watch(self, model: Module) -> None:
        """Hook the parameters that are new, or have since been sized or unfrozen."""
        watched = set(map(id, self.parameters))
        for parameter in model.parameters():
            if parameter.requires_grad and id(parameter) not in watched and not is_lazy(parameter):
                number = len(self.parameters)
                parameter.register_hook(partial(self._hold, number))
                parameter.register_post_accumulate_grad_hook(partial(self._note, number))
                self.parameters.append(parameter)

    def summed(self, x: Tensor, name: str) -> Tensor:
        """An input that all ranks pass whole, such that its gradient is whole on each of them."""
        own = set(map(id, self.parameters))
        from_model = {id(leaf) in own for leaf in _leaves(x)}
        if from_model == {True}:  # Its gradient is summed once it reaches the parameters.
            return x
        if True in from_model:
            raise ShardingError(
                f"'{name}' depends on parameters both inside and outside the sharded model; "
                "compute it inside"
            )
        x = x.view_as(x) if x.layout == torch.strided else x.clone()
        x.register_hook(lambda grad: None if grad is None else self.ranks.sum(grad))
        return x

    def _hold(self, number: int, grad: Tensor | None) -> Tensor | None:
        self.seen.add(number)
        if grad is None:
            return None
        task, stand_in = _compat.backward_pass_number(), torch.zeros_like(grad)
        first = task not in self.held
        self.held.setdefault(task, {})[number] = _Held(grad, stand_in)
        if first:
            _compat.after_backward(partial(self._sum, task, torch.is_grad_enabled()))
        return stand_in

    def _note(self, number: int, parameter: Tensor) -> None:
        if _compat.MAY_LOSE_HOOKS and number not in self.seen:
            raise ShardingError(
                f"torch dropped the hook that sums the gradient of a parameter of shape "
                f"{list(parameter.shape)}. Release 2.8 does so if a custom autograd function "
                "saves the parameter inside a checkpoint; pass that function a view of it"
            )
        self.seen.discard(number)
        if held := self.held.get(_compat.backward_pass_number(), {}).get(number):
            held.accumulated = True

    def _sum(self, task: int, differentiable: bool) -> None:
        held = self.held.pop(task)
        groups: dict[tuple, list[tuple[Tensor, _Held | None]]] = {}
        for number, parameter in enumerate(self.parameters):
            if parameter.requires_grad:
                kind = parameter.dtype, parameter.device
                groups.setdefault(kind, []).append((parameter, held.get(number)))
        with torch.set_grad_enabled(differentiable):
            for group in groups.values():
                self._sum_group(group)

    def _sum_group(self, group: list[tuple[Tensor, _Held | None]]) -> None:
        grads = [torch.zeros_like(x) if held is None else held.grad.to_dense() for x, held in group]
        # A parameter may be in the loss of only some ranks, or of none.
        parts = [*grads, grads[0].new_tensor([held is not None for _, held in group])]
        joined = self.ranks.sum(torch.cat([part.flatten() for part in parts]))
        *totals, users = joined.split([part.numel() for part in parts])
        for (parameter, held), total, used in zip(group, totals, users, strict=True):
            if held is not None or used:
                _deliver(total.view(parameter.shape), parameter, held)


def _deliver(total: Tensor, parameter: Tensor, held: _Held | None) -> None:
    if held is not None and not held.accumulated:
        held.stand_in.add_(total)
    elif parameter.grad is None:
        parameter.grad = total.clone()
    elif parameter.grad.is_sparse or torch.is_grad_enabled():
        parameter.grad = total + parameter.grad
    else:
        parameter.grad.add_(total)


def _leaves(x: Tensor) -> list[Tensor]:
    """The tensors that ``x`` was computed from, and that get a gradient."""
    if x.grad_fn is None:
        return [x]
    seen, waiting = {x.grad_fn}, [x.grad_fn]
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= earlier
        waiting += earlier
    return [node.variable for node in seen if hasattr(node, "variable")]
